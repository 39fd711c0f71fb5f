//! Makes a worker's bulletins, and keeps each until it is stored: through failed syncs, outages and reloads.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use super::stopwatch::Stopwatch;
use super::top_clients::TopClients;
use crate::base::{Key, Random, StreamId, Time};
use crate::decision::GateHit;
use crate::features::adaptive::AdaptiveLimits;
use crate::policy::Policy;
use crate::protocol::{
    Announcement, MAX_ENVOY_NAME_BYTES, MAX_STATS_ITEMS, StatsReport, SyncResponse, Tally,
};
use crate::state::{Chore, OutcomeCounts, Store, Telemetry, cell_name};

const PERIOD_MS: u64 = 1000;
const ANNOUNCE_PERIOD_MS: u64 = 2500;
/// A reload leaves at most two for each worker that had traffic, and only an outage lets them pile up.
const MAX_UNSENT: usize = 512;

pub struct StatsReporter {
    announcement: Announcement,
    turn: Chore,
    random: Random,
    sender: Key,
    sealed: u64,
    counts: OutcomeCounts,
    witness: TopClients,
    stopwatch: Stopwatch,
    /// Oldest first. A new one is sealed only once this is empty.
    outbox: VecDeque<StatsReport>,
    is_in_flight: bool,
    is_policy_wanted: bool,
    /// `None` when the next bulletin need not wait.
    looked_ms: Option<u64>,
    store: Store,
    /// The cell in which replaced workers leave what they had not delivered.
    estate: String,
}

impl StatsReporter {
    pub fn new(policy: &Policy, store: &Store, mut random: Random) -> Self {
        let (sender, name) = (random.key(), format!("stats.{}", policy.namespace));
        let id = store.update(&cell_name("envoy", ""), |id: &mut Option<Key>| *id.get_or_insert(sender));
        let version = env!("CARGO_PKG_VERSION").into();
        Self {
            announcement: Announcement { id, name: "".into(), policy: policy.digest(), version },
            turn: Chore::new(store, &name, ANNOUNCE_PERIOD_MS),
            witness: TopClients::new(random.key()),
            random,
            sender,
            sealed: 0,
            counts: OutcomeCounts::default(),
            stopwatch: Stopwatch::default(),
            outbox: VecDeque::new(),
            is_in_flight: false,
            is_policy_wanted: false,
            looked_ms: None,
            store: store.clone(),
            estate: cell_name("estate", &name),
        }
    }

    pub fn name_envoy(&mut self, name: &str) {
        self.announcement.name = name[..name.floor_char_boundary(MAX_ENVOY_NAME_BYTES)].into();
    }

    /// Once for each request that is ruled on.
    pub fn see(
        &mut self,
        stream: StreamId,
        address: IpAddr,
        route: &Arc<str>,
        refusal: Option<&GateHit>,
        now: Time,
    ) {
        self.witness.see(address, route, refusal, now);
        if refusal.is_none() {
            self.stopwatch.offer(stream, route, now);
        }
    }

    pub fn times(&self, stream: StreamId) -> bool {
        self.stopwatch.times(stream)
    }

    pub fn stop_timing(&mut self, stream: StreamId, status: Option<u16>, now: Time) {
        self.stopwatch.stop(stream, status, &mut self.counts, now);
    }

    /// The bulletin that is due, and the tallies for the limiter's own metrics, which are never sent twice.
    pub fn send(
        &mut self,
        policy: &Policy,
        telemetry: &mut Telemetry,
        adaptive: &AdaptiveLimits,
        now: Time,
    ) -> Option<(StatsReport, Vec<Tally>)> {
        if self.looked_ms.is_some_and(|looked_ms| now.ms().abs_diff(looked_ms) < PERIOD_MS) {
            return None;
        }
        self.looked_ms = Some(now.ms());
        let mut decisions = telemetry.take_counts();
        self.counts.absorb(&decisions);
        if self.outbox.is_empty() {
            // Only a worker that has been heard inherits: callouts from Envoy's main thread may never be.
            if self.sealed > 0 {
                self.outbox = self.store.update(&self.estate, std::mem::take);
            }
            let is_wanted = std::mem::take(&mut self.is_policy_wanted);
            let announces = self.turn.take(now) || is_wanted || self.sealed == 0;
            if announces || !self.counts.is_empty() {
                let bulletin = StatsReport {
                    sizes: adaptive.sizes(now).take(MAX_STATS_ITEMS).collect(),
                    anomalies: adaptive.anomalies().take(MAX_STATS_ITEMS).collect(),
                    envoy: announces.then(|| self.announcement.clone()),
                    outline: is_wanted.then(|| policy.outline()),
                    ..self.seal()
                };
                self.outbox.push_back(bulletin);
            }
        }
        let bulletin = self.outbox.front()?.clone();
        self.is_in_flight = true;
        Some((bulletin, decisions.take()))
    }

    /// `None` if the sync failed. A limiter from before bulletins seems to store them all.
    pub fn answered(&mut self, synced: Option<&SyncResponse>) {
        let was_sent = std::mem::take(&mut self.is_in_flight);
        let Some(synced) = synced.filter(|synced| was_sent && !synced.bulletin_lost) else { return };
        let had_outline = self.outbox.pop_front().is_some_and(|sent| sent.outline.is_some());
        self.is_policy_wanted |= synced.wants_policy && !had_outline;
        if self.is_policy_wanted || !self.outbox.is_empty() {
            self.looked_ms = None;
        }
    }

    /// Leaves what is undelivered to the workers of the next policy.
    pub fn bequeath(&mut self, telemetry: &mut Telemetry) {
        self.counts.absorb(&telemetry.take_counts());
        let last = self.seal();
        let unsent = self.outbox.drain(..).chain([last]).filter(|it| !it.tallies.is_empty());
        let legacy: Vec<_> = unsent.map(|it| StatsReport { envoy: None, outline: None, ..it }).collect();
        let fits = self.store.update(&self.estate, |estate: &mut VecDeque<StatsReport>| {
            let room = MAX_UNSENT.saturating_sub(estate.len());
            estate.extend(legacy.iter().take(room).cloned());
            legacy.len() <= room
        });
        if !fits {
            telemetry.event("report_dropped");
        }
    }

    fn seal(&mut self) -> StatsReport {
        self.sealed += 1;
        let seen = self.witness.testify(self.random.key());
        StatsReport { sender: self.sender, number: self.sealed, tallies: self.counts.take(), ..seen }
    }
}
