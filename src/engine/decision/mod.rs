//! What the gates found, and what that means for a request or its response.

mod hit;
mod notice;
mod page;
mod reply;
mod status;
mod wording;

pub use self::hit::GateHit;
pub(crate) use self::notice::{Audience, Notice};
pub(crate) use self::page::{Language, Page, wants_page};
pub use self::reply::Reply;
pub(crate) use self::reply::quota_headers;
use crate::base::Action;

/// The headers that CDNs obey in place of Cache-Control.
const CDN_HEADERS: [&str; 4] =
    ["cdn-cache-control", "cloudflare-cdn-cache-control", "surrogate-control", "x-accel-expires"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The answer for the client. With none, the message goes on, with `edits`.
    pub reply: Option<Reply>,
    /// Closes the stream with no answer.
    pub drops: bool,
    pub edits: Vec<Edit>,
    /// The line for the access log.
    pub note: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Edit {
    Set(&'static str, String),
    Add(&'static str, String),
    Remove(&'static str),
}

impl Decision {
    /// The hit that answers for a request: the harshest that stops it, and of those the longest.
    pub fn refusal(hits: &[GateHit]) -> Option<&GateHit> {
        let rank =
            |it: &&GateHit| (it.gate.action == Action::Drop, it.gate.action == Action::Refuse, it.wait_ms);
        hits.iter().rev().filter(|it| it.stops()).max_by_key(rank)
    }

    pub fn from_hits(route: &str, hits: &[GateHit]) -> Self {
        if let Some(refusal) = Self::refusal(hits) {
            let drops = refusal.gate.action == Action::Drop;
            let reply = if drops { None } else { Some(Reply::new(refusal, hits)) };
            return Self { reply, drops, edits: Vec::new(), note: Some(refusal.note(route)) };
        }
        let mut edits = Vec::new();
        if hits.iter().any(GateHit::sends_to_cache) {
            edits.push(Edit::Set("x-nilgate-cache-only", "1".to_owned()));
        }
        let flags: Vec<_> =
            hits.iter().filter(|it| it.gate.enforces(Action::Flag)).map(|it| &*it.gate.name).collect();
        if !flags.is_empty() {
            edits.push(Edit::Set("x-nilgate-flag", flags.join(", ")));
        }
        let notable = hits.iter().filter(|hit| !hit.gate.action.spares());
        let note = notable.min_by_key(|it| (!it.gate.action.stops(), it.gate.mode)).map(|it| it.note(route));
        Self { edits, note, ..Self::default() }
    }

    /// Tells the client, in the origin's response, of its `quotas` and of the other limits that it is near.
    pub fn tell_quotas(&mut self, quotas: &[GateHit], hits: &[GateHit]) {
        let is_told = |hit: &GateHit| quotas.iter().any(|quota| quota.gate.id == hit.gate.id);
        let headers =
            quota_headers(quotas.iter().chain(hits.iter().filter(|hit| hit.warns() && !is_told(hit))));
        self.edits.extend(headers.map(|(name, value)| Edit::Add(name, value)));
    }

    /// Keeps a response out of shared caches.
    pub fn private() -> Self {
        let mut edits = Vec::from(CDN_HEADERS.map(Edit::Remove));
        edits.push(Edit::Set("cache-control", "private, no-store".to_owned()));
        Self { edits, ..Self::default() }
    }
}

/// How a request stood with one gate of its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateResult {
    Clear,
    Caught,
    /// A limit is to charge it.
    Counted,
    /// A limit is to refuse it if its key is over, and charges nothing.
    Peeked,
    /// The limiter is to say whether what it asks for exists.
    LookedUp,
    /// The gate does not apply. This holds the reason, for `explain`.
    Skipped(&'static str),
    /// An earlier gate has allowed or refused it.
    NotReached,
    Off,
}
