//! Spares the origin most of a tagged client's misses, whether or not it honours the cache-only header.

use super::Edge;
use super::exchange::{Exchange, Phase};
use crate::base::{Key, KeyHasher, Reason, StreamId, Time};
use crate::decision::GateHit;
use crate::features::tag::{Turn, TurnHolder};

/// Requests that may wait for a turn in one worker.
const MAX_WAITING: usize = 256;
const LONGEST_WAIT_US: u64 = 5_000_000;
const RETRY_US: u64 = 10_000;
/// How soon a client that has no turn gets one.
const NEXT_TURN_MS: u64 = 1000;

/// A tagged client's request, and its place in the throttle.
pub struct Ticket {
    /// On this route alone, so that misses on one route do not shut the others.
    holders: Vec<TurnHolder>,
    gives_up_us: u64,
    has_turn: bool,
}

impl Edge {
    /// Gives a ticket to a request that a tag sends to the cache, or refuses it if its client's turns are spent.
    pub(super) fn issue_ticket(
        &self,
        exchange: &mut Exchange,
        client: Key,
        tagged_address: Option<Key>,
        now: Time,
    ) {
        if exchange.cache_only_tag().is_none() || exchange.is_refused() {
            return;
        }
        let route = KeyHasher::unkeyed().part(0, self.policy.namespace.as_bytes());
        let route = route.part(0, exchange.label.as_bytes()).finish();
        let mut holders = vec![TurnHolder::client(client.within(route))];
        if let Some(address) = tagged_address {
            holders.push(TurnHolder::address(address.within(route)));
        }
        if self.throttle.is_spent(&holders, now) {
            exchange.refuse_turn();
        } else {
            exchange.ticket =
                Some(Ticket { holders, gives_up_us: now.us() + LONGEST_WAIT_US, has_turn: false });
        }
    }

    /// Lets a request that has passed its gates go on, delays it, or refuses it.
    pub(super) fn take_turn(&mut self, stream: StreamId, exchange: &mut Exchange, now: Time) {
        let Some(ticket) = &mut exchange.ticket else { return };
        self.awaiting_turns.remove(&stream);
        let may_wait = now.us() < ticket.gives_up_us && self.awaiting_turns.len() < MAX_WAITING;
        match self.throttle.take(&ticket.holders, now) {
            Turn::Taken => ticket.has_turn = true,
            Turn::Busy if may_wait => {
                self.awaiting_turns.insert(stream);
                exchange.phase = Phase::Delayed { until_us: now.us() + RETRY_US };
            }
            Turn::Busy | Turn::Spent => {
                exchange.refuse_turn();
                self.settle_as_miss(exchange, now);
            }
        }
    }

    pub(super) fn end_turn(&mut self, exchange: &mut Exchange, missed: bool, now: Time) {
        if let Some(ticket) = exchange.ticket.take_if(|ticket| ticket.has_turn) {
            self.throttle.end(&ticket.holders, missed, now);
        }
    }
}

impl Exchange {
    fn cache_only_tag(&self) -> Option<&GateHit> {
        self.hits.iter().find(|it| it.problem.reason == Reason::Tagged && it.sends_to_cache())
    }

    fn refuse_turn(&mut self) {
        let refusal = self.cache_only_tag().map(|tag| tag.cache_miss().lasting(NEXT_TURN_MS));
        self.hits.extend(refusal);
    }
}
