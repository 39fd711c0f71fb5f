//! The requests that a worker holds for their bodies, within a bound for each address and one for all.
//!
//! Past a bound the oldest unfinished body is given up, and not the newest. A customer's body comes at once, so
//! whoever fills the room with slow ones shuts nobody out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::Edge;
use crate::base::{Body, Grouping, Request, Signal, StreamId, Time};
use crate::policy::RouteChoice;

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_ADDRESS_BYTES: usize = 4 << 20;
const MAX_WORKER_BYTES: usize = 64 << 20;
/// The multiple of a bound at which bodies are turned away. They are given up on ticks, and more come in between.
const OVERSHOOT: usize = 2;
/// About what Envoy keeps for a request, besides its headers and body.
const REQUEST_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Bodies {
    held: BTreeMap<StreamId, HeldBody>,
    all: Share,
    by_address: BTreeMap<IpAddr, Share>,
    /// The addresses that are past their bound.
    crowded: BTreeSet<IpAddr>,
    /// What the gauge was last told.
    reported_bytes: usize,
}

struct HeldBody {
    address: IpAddr,
    since: Time,
    head_bytes: usize,
    body_bytes: usize,
    /// The request's route, until the body has come. After that the request may still wait for its verdict.
    choice: Option<RouteChoice>,
}

#[derive(Default)]
struct Share {
    bytes: usize,
    /// The requests whose bodies are still coming. Envoy numbers streams in order, so the first is the oldest.
    unfinished: BTreeSet<StreamId>,
}

/// What is kept of a request's headers while its body is awaited.
pub struct Head {
    address: IpAddr,
    bytes: usize,
    choice: RouteChoice,
}

impl Head {
    pub fn of(request: &Request<'_>, choice: RouteChoice) -> Self {
        let header_bytes: usize =
            request.headers.0.iter().map(|(name, value)| name.len() + value.len()).sum();
        Self {
            address: Grouping::CLIENT.apply(request.peer.address),
            bytes: REQUEST_BYTES + header_bytes,
            choice,
        }
    }
}

impl Bodies {
    /// Holds a request for its body. Returns false if there is no room.
    pub fn hold(&mut self, stream: StreamId, head: Head, now: Time) -> bool {
        let has_room = self.has_room(head.address, head.bytes);
        if has_room {
            self.hold_anyway(stream, head, now);
        }
        has_room
    }

    /// For a request that has been admitted. If there is no room, the next tick gives up the oldest.
    pub fn hold_anyway(&mut self, stream: StreamId, head: Head, now: Time) {
        let Head { address, bytes: head_bytes, choice } = head;
        self.charge(address, head_bytes);
        self.all.unfinished.insert(stream);
        self.by_address.entry(address).or_default().unfinished.insert(stream);
        let held = HeldBody { address, since: now, head_bytes, body_bytes: 0, choice: Some(choice) };
        self.held.insert(stream, held);
    }

    /// Notes that the body has `body_bytes` by now. Returns false if there is no room.
    fn grow(&mut self, stream: StreamId, body_bytes: usize) -> bool {
        let Some(held) = self.held.get(&stream) else { return true };
        let more = body_bytes.saturating_sub(held.body_bytes);
        if !self.has_room(held.address, more) {
            return false;
        }
        self.charge(held.address, more);
        self.held.entry(stream).and_modify(|held| held.body_bytes += more);
        true
    }

    /// Ends the wait for the body, and returns the route that the request had. Its bytes still count.
    pub fn finish(&mut self, stream: StreamId) -> Option<RouteChoice> {
        let held = self.held.get_mut(&stream)?;
        self.all.unfinished.remove(&stream);
        self.by_address.get_mut(&held.address)?.unfinished.remove(&stream);
        held.choice.take()
    }

    pub fn release(&mut self, stream: StreamId) {
        self.finish(stream);
        let Some(held) = self.held.remove(&stream) else { return };
        let bytes = held.head_bytes + held.body_bytes;
        self.all.bytes -= bytes;
        let Some(share) = self.by_address.get_mut(&held.address) else { return };
        share.bytes -= bytes;
        if share.bytes <= MAX_ADDRESS_BYTES {
            self.crowded.remove(&held.address);
        }
        if share.bytes == 0 {
            self.by_address.remove(&held.address);
        }
    }

    /// Keeps the time that each request has left, when the clock steps.
    pub fn shift_times(&mut self, step_us: i64) {
        for held in self.held.values_mut() {
            held.since = held.since.shifted(step_us);
        }
    }

    pub fn holds(&self, stream: StreamId) -> bool {
        self.held.contains_key(&stream)
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded_out().is_some()
    }

    /// The oldest unfinished body of an address that is past its bound, or else of a worker that is.
    fn crowded_out(&self) -> Option<StreamId> {
        for address in &self.crowded {
            if let Some(share) = self.by_address.get(address)
                && let Some(oldest) = share.unfinished.first()
            {
                return Some(*oldest);
            }
        }
        if self.all.bytes > MAX_WORKER_BYTES { self.all.unfinished.first().copied() } else { None }
    }

    fn has_room(&self, address: IpAddr, bytes: usize) -> bool {
        let own_bytes = self.by_address.get(&address).map_or(0, |share| share.bytes) + bytes;
        own_bytes <= OVERSHOOT * MAX_ADDRESS_BYTES && self.all.bytes + bytes <= OVERSHOOT * MAX_WORKER_BYTES
    }

    fn charge(&mut self, address: IpAddr, bytes: usize) {
        self.all.bytes += bytes;
        let share = self.by_address.entry(address).or_default();
        share.bytes += bytes;
        if share.bytes > MAX_ADDRESS_BYTES {
            self.crowded.insert(address);
        }
    }
}

impl Edge {
    /// The requests that wait for their bodies, oldest first.
    pub fn awaited_bodies(&self) -> &BTreeSet<StreamId> {
        &self.bodies.all.unfinished
    }

    /// Notes that an awaited body has `bytes` by now. Returns what to present the request with, if it must wait no
    /// longer.
    pub fn on_body_data(&mut self, stream: StreamId, bytes: usize) -> Option<Body<'static>> {
        if bytes > self.policy.max_body {
            Some(Body::TooLarge)
        } else if !self.bodies.grow(stream, bytes) {
            Some(Body::CrowdedOut)
        } else {
            None
        }
    }

    /// A request whose body is given up, with what to present it with. Call it on each tick, until it has none.
    pub fn give_up_body(&mut self, now: Time) -> Option<(StreamId, Body<'static>)> {
        let oldest = *self.bodies.all.unfinished.first()?;
        if now.since(self.bodies.held.get(&oldest)?.since) > MAX_WAIT {
            return Some((oldest, Body::TooSlow));
        }
        Some((self.bodies.crowded_out()?, Body::CrowdedOut))
    }

    /// Stops waiting for a request's body. Returns its route, so that an edge which takes over need not find it again.
    pub fn forget_body(&mut self, stream: StreamId) -> Option<RouteChoice> {
        let choice = self.bodies.finish(stream);
        self.bodies.release(stream);
        choice
    }

    pub(super) fn report_held_bytes(&mut self) {
        let bytes = self.bodies.all.bytes;
        let change = bytes as i64 - self.bodies.reported_bytes as i64;
        if change != 0 {
            self.bodies.reported_bytes = bytes;
            self.reporting.telemetry.signal(Signal::HeldBytes { change });
        }
    }
}
