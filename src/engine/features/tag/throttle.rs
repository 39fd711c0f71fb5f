//! Spares the origin most of a tagged client's misses, whether or not it honours the cache-only header.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::client::KnownClient;
use super::turn_table::{Turn, TurnHolder, TurnTable};
use crate::base::{KeyHasher, Reason, StreamId, Time};
use crate::decision::GateHit;
use crate::state::Store;

/// Requests that may wait for a turn in one worker.
const MAX_WAITING: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(10);
/// How soon a client that has no turn gets one.
const NEXT_TURN_MS: u64 = 1000;

pub struct Throttle {
    turns: TurnTable,
    waiting: FxHashSet<StreamId>,
    /// Makes a key for each route, so that misses on one route do not shut the others.
    route_hasher: KeyHasher,
}

/// A tagged client's request, and its place in the throttle.
pub struct Ticket {
    holders: Vec<TurnHolder>,
    gives_up_at: Time,
    has_turn: bool,
    /// What the request gets if it has no turn.
    pub refusal: GateHit,
}

pub enum Admission {
    Now,
    RetryAt(Time),
    Never,
}

impl Throttle {
    pub fn new(store: &Store, namespace: &str) -> Self {
        let route_hasher = KeyHasher::unkeyed().part(0, namespace.as_bytes());
        Self { turns: TurnTable::new(store), waiting: FxHashSet::default(), route_hasher }
    }

    /// The ticket of a request with these `hits`, if one is a tag that sends it to the cache.
    pub fn ticket(
        &self,
        hits: &[GateHit],
        client: &KnownClient,
        route: &str,
        now: Time,
    ) -> Option<Box<Ticket>> {
        let tag = hits.iter().find(|hit| hit.problem.reason == Reason::Tagged && hit.sends_to_cache())?;
        let route = self.route_hasher.part(0, route.as_bytes()).finish();
        let mut holders = vec![TurnHolder::client(client.own.within(route))];
        if let Some(address) = client.tagged_address {
            holders.push(TurnHolder::address(address.within(route)));
        }
        let refusal = tag.cache_miss().lasting(NEXT_TURN_MS);
        Some(Box::new(Ticket { holders, gives_up_at: now + LONGEST_WAIT, has_turn: false, refusal }))
    }

    /// Whether the ticket's client has used up its turns.
    pub fn is_spent(&self, ticket: &Ticket, now: Time) -> bool {
        self.turns.is_spent(&ticket.holders, now)
    }

    /// Tries to give a turn to a request that has passed its gates.
    pub fn admit(&mut self, stream: StreamId, ticket: &mut Ticket, now: Time) -> Admission {
        self.waiting.remove(&stream);
        match self.turns.take(&ticket.holders, now) {
            Turn::Taken => {
                ticket.has_turn = true;
                Admission::Now
            }
            Turn::Busy if now < ticket.gives_up_at && self.waiting.len() < MAX_WAITING => {
                self.waiting.insert(stream);
                Admission::RetryAt(now + RETRY)
            }
            Turn::Busy | Turn::Spent => Admission::Never,
        }
    }

    /// Ends a request's turn, or its wait for one. The client gets the turn back unless it `missed`.
    pub fn finish(&mut self, stream: StreamId, ticket: &Ticket, missed: bool, now: Time) {
        self.waiting.remove(&stream);
        if ticket.has_turn {
            self.turns.end(&ticket.holders, missed, now);
        }
    }
}
