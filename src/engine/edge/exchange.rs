//! What is remembered of one request between events.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::parts::Part;
use super::rounds::AwaitedRound;
use crate::base::{Mode, Place, StreamId, Time};
use crate::decision::{Audience, GateHit};
use crate::features::challenge::{PassHolder, PassOffer, Prompt};
use crate::features::existence::{ExistenceCheck, WriteRequest};
use crate::features::tag::{Ticket, Visit};
use crate::limit::{ExceededCharge, Hold, LimitHits, PendingCharge, quotas};
use crate::policy::{Empty, LONGEST_DELAY, Route};
use crate::protocol::Verdict;
use crate::state::BanCandidate;

pub struct Exchange {
    pub stream: StreamId,
    pub route: Option<Arc<Route>>,
    /// The route's name in metrics and logs.
    pub label: Arc<str>,
    pub address: IpAddr,
    /// Known only where statistics are kept.
    pub place: Place,
    pub audience: Audience,
    /// The path and query, where the answer may reset a count.
    pub target: Vec<u8>,
    pub phase: Phase,
    pub part: Part,
    pub hits: Vec<GateHit>,
    /// What is left of the limits that always say so.
    pub quotas: Vec<GateHit>,

    pub exceeded: Vec<ExceededCharge>,
    pub holds: Vec<Hold>,
    /// Refuses the request that is asking, even if the limiter would admit it.
    pub certain_refusal: Option<Verdict>,
    /// It has been counted as a request that waited for the limiter.
    pub has_waited: bool,
    /// When it is refused, if it is still held.
    pub hold_ends_at: Option<Time>,
    /// When the leases on its slots are next renewed.
    pub renew_at: Option<Time>,

    pub ban_candidates: Vec<BanCandidate>,

    pub visit: Option<Visit>,
    pub ticket: Option<Box<Ticket>>,
    /// The cookie for a refusal that stands for an empty result.
    pub set_cookie: Option<String>,

    pub prompt: Option<Box<Prompt>>,
    pub pass_offer: PassOffer,
    /// One for each challenge whose pass the origin may grant.
    pub pass_holders: Vec<PassHolder>,

    pub existence: Option<Box<ExistenceCheck>>,
    pub awaited_round: Option<Box<AwaitedRound>>,
    /// Set if the request may make something, and the response name new IDs.
    pub write: Option<Box<WriteRequest>>,

    pub forwarded_at: Time,
    /// The origin's status was below 400.
    pub succeeded: bool,
}

pub enum Phase {
    Undecided,
    Asking(Rc<[PendingCharge]>),
    Held(Box<HeldQuestion>),
    /// Its ID might be new.
    AwaitingRound(Rc<[PendingCharge]>),
    /// Admitted by a leaky bucket, or waiting for its turn in the throttle.
    Delayed {
        until: Time,
    },
    Forwarded,
    /// Holds the response so far, which may yet prove an empty result.
    Watching(Vec<u8>),
    Answered,
}

/// A question that the limiter cannot decide while other Envoys may have unreported admissions.
pub struct HeldQuestion {
    pub charges: Rc<[PendingCharge]>,
    /// The provisional refusal that the limiter gave.
    pub verdict: Verdict,
    /// When to ask again, unless the key is released sooner.
    pub retry_at: Time,
}

impl Exchange {
    /// Takes in a verdict on `charges`. `local_ms` and `remote_ms` are as for [`Hold::all`]. If the request's pass
    /// may yet let it by, the verdict is set aside, and this returns the charges to count instead.
    #[must_use]
    pub fn apply(
        &mut self,
        charges: &[PendingCharge],
        verdict: &Verdict,
        local_ms: &[u64],
        remote_ms: &[u64],
        now: Time,
    ) -> Option<Vec<PendingCharge>> {
        let mut found = LimitHits::new(charges, verdict);
        if let Some(with_pass) = self.pass_offer.make(&found) {
            return Some(if self.is_guess() { PendingCharge::for_guess(&with_pass) } else { with_pass });
        }
        self.pass_offer.answer_for_bad_pass(&mut found);
        self.add_hits(found);
        if self.is_refused() {
            return None;
        }
        self.quotas = quotas(charges, verdict, now);
        self.holds = Hold::all(charges, verdict, local_ms, remote_ms);
        self.schedule_renewal(now);
        // Whatever a limiter says, no request hangs.
        let delay_ms = PendingCharge::delay_ms(charges, verdict).min(LONGEST_DELAY.ms);
        if delay_ms > 0 {
            self.phase = Phase::Delayed { until: now + Duration::from_millis(delay_ms) };
        }
        None
    }

    pub fn add_hits(&mut self, found: LimitHits) {
        self.hits.extend(found.hits);
        self.exceeded.extend(found.exceeded);
    }

    pub fn empty(&self) -> Option<&Empty> {
        self.route.as_ref()?.empty.as_deref()
    }

    /// Whether its result is counted. A miss from a cache says nothing about the content.
    pub fn judges_result(&self) -> bool {
        self.empty().is_some_and(|empty| empty.gate.mode != Mode::Off) && self.cache_only().is_none()
    }

    pub fn cache_only(&self) -> Option<&GateHit> {
        self.hits.iter().find(|hit| hit.sends_to_cache())
    }

    pub fn is_asking(&self) -> bool {
        matches!(self.phase, Phase::Asking(_))
    }

    pub fn is_refused(&self) -> bool {
        self.hits.iter().any(GateHit::stops)
    }

    /// Whether it asks for what is known not to exist.
    pub fn is_guess(&self) -> bool {
        self.existence.as_ref().is_some_and(|check| check.is_guess())
    }

    /// The refusal of a guess: a cache miss if the client is sent to the cache, and otherwise the gate's own.
    pub fn refusal_of_guess(&self) -> Option<GateHit> {
        match self.cache_only() {
            Some(cause) => Some(cause.cache_miss()),
            None => self.existence.as_ref()?.refusal(),
        }
    }

    pub fn schedule_renewal(&mut self, now: Time) {
        let leases =
            self.holds.iter().filter(|hold| hold.is_slot()).map(|hold| hold.charge.meter().window_ms);
        self.renew_at = leases.min().map(|lease_ms| now + Duration::from_millis(lease_ms) / 3);
    }

    /// When it next needs attention.
    pub fn alarm(&self) -> Option<Time> {
        match &self.phase {
            Phase::Delayed { until } => Some(self.renew_at.map_or(*until, |renew_at| renew_at.min(*until))),
            Phase::Held(question) => Some(question.retry_at),
            Phase::AwaitingRound(_) => self.awaited_round.as_ref().map(|awaited| awaited.gives_up_at),
            _ => self.renew_at,
        }
    }

    /// Keeps the length of its waits when the clock steps.
    pub fn shift_times(&mut self, step_us: i64) {
        self.forwarded_at = self.forwarded_at.shifted(step_us);
        self.renew_at = self.renew_at.map(|at| at.shifted(step_us));
        self.hold_ends_at = self.hold_ends_at.map(|at| at.shifted(step_us));
        if let Some(awaited) = &mut self.awaited_round {
            awaited.gives_up_at = awaited.gives_up_at.shifted(step_us);
        }
        match &mut self.phase {
            Phase::Delayed { until } => *until = until.shifted(step_us),
            Phase::Held(question) => question.retry_at = question.retry_at.shifted(step_us),
            _ => {}
        }
    }

    /// Whether nothing that happens to the request from now on matters.
    pub fn is_over(&self) -> bool {
        match self.phase {
            Phase::Forwarded | Phase::Answered if matches!(self.part, Part::Headers(_)) => false,
            Phase::Forwarded => !self.needs_response(),
            Phase::Answered => self.renew_at.is_none(),
            _ => false,
        }
    }

    fn needs_response(&self) -> bool {
        !self.holds.is_empty()
            || !self.quotas.is_empty()
            || !self.pass_holders.is_empty()
            || self.write.is_some()
            || self.existence.is_some()
            || self.judges_result()
            || self.hits.iter().any(|hit| hit.warns() || hit.sends_to_cache())
    }
}
