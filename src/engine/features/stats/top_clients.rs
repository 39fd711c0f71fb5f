//! Notes who sends most and who is stopped, with no allocation.

use std::net::IpAddr;
use std::sync::Arc;

use super::sketch::{Sketch, Subscriber};
use super::top_groups::TopGroups;
use crate::base::{Action, Key, Outcome, Place, Time};
use crate::decision::{Decision, GateHit};
use crate::protocol::{Incident, StatsReport};

/// The clients from each sketch that go into a statistics report.
const REPORTED_CLIENTS: usize = 24;
const SAMPLED_STOPS: usize = 8;

#[derive(Default)]
pub struct TopClients {
    seed: Key,
    heavy: Sketch<Subscriber>,
    refused: Sketch<Subscriber>,
    groups: TopGroups,
    /// A sample of refusals. A client has one slot, so its flood does not crowd out the others.
    stops: [Option<SampledRefusal>; SAMPLED_STOPS],
}

struct SampledRefusal {
    address: IpAddr,
    route: Arc<str>,
    gate: Arc<str>,
    outcome: Outcome,
    reason: &'static str,
    at_ms: u64,
}

impl TopClients {
    pub fn new(seed: Key) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn count(&mut self, address: IpAddr, place: Place, route: &Arc<str>, hits: &[GateHit], now: Time) {
        let refusal = Decision::refusal(hits);
        let is_exempt = hits.iter().any(|hit| hit.gate.enforces(Action::Exempt));
        self.groups.count(address, place, refusal.is_some(), is_exempt, self.seed);
        let client = Subscriber::of(address);
        let hash = client.hash(self.seed);
        self.heavy.add(client, hash);
        let Some(refusal) = refusal else { return };
        self.refused.add(client, hash);
        self.stops[hash % SAMPLED_STOPS] = Some(SampledRefusal {
            address,
            route: route.clone(),
            gate: refusal.gate.name.clone(),
            outcome: refusal.outcome(),
            reason: refusal.problem.reason.code(),
            at_ms: now.ms(),
        });
    }

    /// Returns what it has noted, and starts afresh with `seed`, so that no two clients share a slot for long.
    pub fn take(&mut self, seed: Key) -> StatsReport {
        self.seed = seed;
        let mut incidents = Vec::new();
        for stop in self.stops.iter_mut().filter_map(Option::take) {
            let SampledRefusal { address, route, gate, outcome, reason, at_ms } = stop;
            let incident =
                Incident { address, route, gate, outcome: outcome.label().into(), reason: reason.into() };
            incidents.push((incident, at_ms));
        }
        StatsReport {
            heavy: heaviest(&mut self.heavy),
            refused: heaviest(&mut self.refused),
            groups: self.groups.take(),
            incidents,
            ..StatsReport::default()
        }
    }
}

fn heaviest(sketch: &mut Sketch<Subscriber>) -> Vec<(IpAddr, u64)> {
    sketch.take(REPORTED_CLIENTS).into_iter().map(|(client, count)| (client.address(), count)).collect()
}
