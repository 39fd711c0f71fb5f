//! The filter's side of the protocol: what to send to the limiter, and when.

mod batcher;
mod breaker;
mod feed;
mod flood;
mod news;
mod refusals;
mod reporter;
mod waiting;

pub(crate) use self::batcher::{Batcher, Inquiry, LateCharge};
pub(crate) use self::breaker::Breaker;
pub(crate) use self::feed::MarkFeed;
pub(crate) use self::flood::Flood;
pub(crate) use self::news::{News, TagNews, Tagged};
pub(crate) use self::refusals::{Refusal, Standing, Trust};
pub(crate) use self::reporter::Reporter;
use crate::store::{Store, cell_name};

/// How long a batch's callout outlasts the verdicts' timeout. Envoy's timer runs on while a busy worker has yet to
/// read the answer, and a verdict that comes late still says which charges to hand back.
pub(crate) const GRACE_MS: u64 = 5000;

/// One POST to the limiter's cluster. Its end goes to [`crate::edge::Edge::on_answer`], whatever it is.
#[derive(Debug)]
pub struct Callout {
    pub id: CallId,
    pub path: &'static str,
    pub body: Vec<u8>,
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallId {
    Batch(u32),
    Sync,
}

/// A chore that one of an Envoy's workers does in each period, whichever comes first.
pub(crate) struct Turn {
    store: Store,
    cell: String,
    period_ms: u64,
    last_ms: u64,
}

impl Turn {
    pub fn new(store: &Store, chore: &str, period_ms: u64) -> Self {
        Self { store: store.clone(), cell: cell_name("turn", chore), period_ms, last_ms: 0 }
    }

    pub fn take(&mut self, now_ms: u64) -> bool {
        let is_due = |last_ms: u64| now_ms.abs_diff(last_ms) >= self.period_ms;
        if !is_due(self.last_ms) {
            return false;
        }
        let (taken, last_ms) = self.store.update(&self.cell, |last_ms: &mut u64| {
            let taken = is_due(*last_ms);
            *last_ms = if taken { now_ms } else { *last_ms };
            (taken, *last_ms)
        });
        self.last_ms = last_ms;
        taken
    }
}
