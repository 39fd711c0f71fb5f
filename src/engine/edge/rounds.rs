//! Requests for IDs that might be new. Each is held until `ids sync` has read the table again, and then looked up afresh.
//!
//! Verdicts say how far an index's rounds have come. While none arrives, the request that has waited longest asks.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Edge;
use super::exchange::{Exchange, Phase};
use crate::base::{Outcome, StreamId, Time};
use crate::limit::PendingCharge;
use crate::limiter_client::NoVerdict;
use crate::protocol::{RoundWait, Rounds};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// More than a worker can receive between two rounds.
const MAX_WAITING: usize = 16_384;
/// How long there may be no news of an index's rounds.
const SILENCE: Duration = Duration::from_millis(10);
/// The most that are looked up again at one time. All at once would outlast their verdicts' timeout.
const MAX_ASKING: usize = 192;

#[derive(Default)]
pub struct RoundWaits {
    by_index: BTreeMap<Arc<str>, IndexWaits>,
    asking: Vec<StreamId>,
}

#[derive(Default)]
struct IndexWaits {
    /// Each request, after the round that it needs.
    waiting: BTreeSet<(u64, StreamId)>,
    ended: u64,
    heard_at: Time,
}

/// What one request waits for.
pub struct AwaitedRound {
    index: Arc<str>,
    round: u64,
    pub gives_up_at: Time,
}

impl RoundWaits {
    pub fn add(&mut self, stream: StreamId, awaited: &AwaitedRound) {
        self.by_index.entry(awaited.index.clone()).or_default().waiting.insert((awaited.round, stream));
    }

    pub fn remove(&mut self, stream: StreamId, awaited: &AwaitedRound) {
        if let Some(waits) = self.by_index.get_mut(&awaited.index) {
            waits.waiting.remove(&(awaited.round, stream));
        }
    }

    pub fn count(&self) -> usize {
        self.by_index.values().map(|waits| waits.waiting.len()).sum()
    }

    /// The request to ask about next, and how it then stands.
    fn next_due(&mut self, now: Time) -> Option<(StreamId, RoundWait)> {
        let mut oldest_first = Vec::from_iter(self.by_index.values_mut().filter(|it| !it.waiting.is_empty()));
        oldest_first.sort_by_key(|waits| waits.waiting.first().map(|(_, stream)| *stream));
        for waits in oldest_first {
            let &(round, stream) = waits.waiting.first()?;
            if round <= waits.ended {
                return Some((stream, RoundWait::Over));
            }
            if now.distance(waits.heard_at) >= SILENCE {
                waits.heard_at = now;
                return Some((stream, RoundWait::Begun));
            }
        }
        None
    }
}

impl Edge {
    /// Holds a request whose verdict has `rounds`. With no room or time for that, it is asked about as one that
    /// cannot wait.
    pub(super) fn await_round(
        &mut self,
        mut exchange: Box<Exchange>,
        charges: Rc<[PendingCharge]>,
        rounds: Rounds,
        now: Time,
    ) {
        let check = exchange
            .existence
            .as_ref()
            .filter(|check| matches!(check.wait, RoundWait::Possible | RoundWait::Begun));
        let Some(index) = check.and_then(|check| check.enforced_index()).cloned() else {
            // Whatever a limiter says, no request hangs.
            self.do_without_verdict(&mut exchange, charges, NoVerdict::Flood, now);
            return self.conclude_later(exchange, now);
        };
        let waits = self.round_waits.by_index.entry(index.name.clone()).or_default();
        waits.ended = rounds.ended;
        waits.heard_at = now;
        exchange.phase = Phase::AwaitingRound(charges);
        if exchange.awaited_round.is_none() {
            if self.round_waits.count() >= MAX_WAITING {
                return self.give_up_round(exchange, now);
            }
            self.reporting.telemetry.decision(&exchange.label, &index.gate.name, Outcome::AwaitedRound);
            let awaited = AwaitedRound {
                index: index.name.clone(),
                round: rounds.next,
                gives_up_at: now + LONGEST_WAIT,
            };
            exchange.awaited_round = Some(Box::new(awaited));
        }
        self.keep(exchange);
    }

    pub(super) fn give_up_round(&mut self, exchange: Box<Exchange>, now: Time) {
        self.reporting.telemetry.event("round_given_up");
        self.look_again(exchange, RoundWait::Impossible, now);
    }

    /// Asks about the requests whose rounds have ended, and for news of the others'.
    pub(super) fn drive_rounds(&mut self, now: Time) {
        let exchanges = &self.exchanges;
        self.round_waits.asking.retain(|stream| exchanges.get(stream).is_some_and(|it| it.is_asking()));
        while self.round_waits.asking.len() < MAX_ASKING
            && let Some((stream, wait)) = self.round_waits.next_due(now)
            && let Some(exchange) = self.take(stream)
        {
            self.round_waits.asking.push(stream);
            self.look_again(exchange, wait, now);
        }
    }

    fn look_again(&mut self, mut exchange: Box<Exchange>, wait: RoundWait, now: Time) {
        if let Some(check) = &mut exchange.existence {
            check.wait = wait;
        }
        if let Phase::AwaitingRound(charges) = std::mem::replace(&mut exchange.phase, Phase::Undecided) {
            self.count(&mut exchange, charges.to_vec(), now);
        }
        self.conclude_later(exchange, now);
    }
}
