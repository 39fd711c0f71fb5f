//! Makes a worker's reports for the console, and sees each stored: through failed syncs, outages and reloads.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::stopwatch::Stopwatch;
use super::top_clients::TopClients;
use crate::base::{Key, Place, Random, Request, StreamId, Time};
use crate::decision::GateHit;
use crate::policy::Policy;
use crate::protocol::{Announcement, Anomaly, LimitSize, MAX_ENVOY_NAME_BYTES, MAX_STATS_ITEMS, StatsReport};
use crate::state::{Chore, Outbox, OutcomeCounts, Reporting, Store, cell_name};

const PERIOD: Duration = Duration::from_secs(1);
const ANNOUNCE_PERIOD: Duration = Duration::from_millis(2500);
/// The most reports that replaced workers may leave behind. A reload leaves at most two for each worker that had
/// traffic, and only an outage lets them pile up.
const MAX_UNSENT: usize = 512;

pub struct StatsReporter {
    announcement: Announcement,
    announcing: Chore,
    random: Random,
    sender: Key,
    /// How many reports it has made.
    sealed: u64,
    counts: OutcomeCounts,
    top_clients: TopClients,
    stopwatch: Stopwatch,
    is_policy_wanted: bool,
    /// False once a request has shown that Envoy has no GeoIP filter. Asking costs a host call.
    has_places: bool,
    /// `None` when the next report need not wait.
    last_period_at: Option<Time>,
    store: Store,
    /// The cell in which replaced workers leave what they had not delivered.
    unsent_cell: String,
}

impl StatsReporter {
    pub fn new(policy: &Policy, store: &Store, mut random: Random) -> Self {
        let sender = random.key();
        let name = format!("stats.{}", policy.namespace);
        let id = store.update(&cell_name("envoy", ""), |id: &mut Option<Key>| *id.get_or_insert(sender));
        let version = env!("CARGO_PKG_VERSION").into();
        Self {
            announcement: Announcement { id, name: "".into(), policy: policy.digest(), version },
            announcing: Chore::new(store, &name, ANNOUNCE_PERIOD),
            top_clients: TopClients::new(random.key()),
            random,
            sender,
            sealed: 0,
            counts: OutcomeCounts::default(),
            stopwatch: Stopwatch::default(),
            is_policy_wanted: false,
            has_places: true,
            last_period_at: None,
            store: store.clone(),
            unsent_cell: cell_name("estate", &name),
        }
    }

    pub fn name_envoy(&mut self, name: &str) {
        self.announcement.name = name[..name.floor_char_boundary(MAX_ENVOY_NAME_BYTES)].into();
    }

    pub fn place_of(&mut self, request: &Request<'_>) -> Place {
        let place = if self.has_places { Place::of(request) } else { None };
        self.has_places = place.is_some();
        place.unwrap_or_default()
    }

    /// Counts a request that has been decided.
    pub fn count(
        &mut self,
        stream: StreamId,
        address: IpAddr,
        place: Place,
        route: &Arc<str>,
        hits: &[GateHit],
        now: Time,
    ) {
        self.top_clients.count(address, place, route, hits, now);
        if !hits.iter().any(GateHit::stops) {
            self.stopwatch.offer(stream, route, now);
        }
    }

    pub fn times(&self, stream: StreamId) -> bool {
        self.stopwatch.times(stream)
    }

    pub fn stop_timing(&mut self, stream: StreamId, status: Option<u16>, now: Time) {
        self.stopwatch.stop(stream, status, &mut self.counts, now);
    }

    /// Once in each period, has the next sync carry a report. A new one is made only when all others are stored.
    pub fn report(
        &mut self,
        policy: &Policy,
        sizes: impl Iterator<Item = LimitSize>,
        anomalies: impl Iterator<Item = Anomaly>,
        reporting: &mut Reporting,
        now: Time,
    ) {
        if self.last_period_at.is_some_and(|last| now.distance(last) < PERIOD) {
            return;
        }
        self.last_period_at = Some(now);
        let mut decisions = reporting.telemetry.take_counts();
        self.counts.absorb(&decisions);
        let outbox = &mut reporting.outbox;
        if !outbox.has_stats() {
            // Only a worker that has delivered a report takes these on. Callouts from Envoy's main thread may never
            // arrive.
            if self.sealed > 0 {
                outbox
                    .add_stats(self.store.update(&self.unsent_cell, std::mem::take::<VecDeque<StatsReport>>));
            }
            let is_policy_wanted = std::mem::take(&mut self.is_policy_wanted);
            let announces = self.announcing.take(now) || is_policy_wanted || self.sealed == 0;
            if announces || !self.counts.is_empty() {
                outbox.add_stats([StatsReport {
                    sizes: sizes.take(MAX_STATS_ITEMS).collect(),
                    anomalies: anomalies.take(MAX_STATS_ITEMS).collect(),
                    envoy: if announces { Some(self.announcement.clone()) } else { None },
                    outline: if is_policy_wanted { Some(policy.outline()) } else { None },
                    ..self.seal()
                }]);
            }
        }
        outbox.release_stats(decisions.take());
    }

    pub fn on_stored(&mut self, wants_policy: bool, outbox: &Outbox) {
        self.is_policy_wanted |= wants_policy;
        if self.is_policy_wanted || outbox.has_stats() {
            self.last_period_at = None;
        }
    }

    /// Leaves what is undelivered to the workers of the next policy.
    pub fn hand_over(&mut self, reporting: &mut Reporting) {
        self.counts.absorb(&reporting.telemetry.take_counts());
        let mut unsent = reporting.outbox.take_stats();
        unsent.push_back(self.seal());
        unsent.retain(|report| !report.tallies.is_empty());
        for report in &mut unsent {
            report.envoy = None;
            report.outline = None;
        }
        let fits = self.store.update(&self.unsent_cell, |left: &mut VecDeque<StatsReport>| {
            let room = MAX_UNSENT.saturating_sub(left.len());
            left.extend(unsent.iter().take(room).cloned());
            unsent.len() <= room
        });
        if !fits {
            reporting.telemetry.event("report_dropped");
        }
    }

    fn seal(&mut self) -> StatsReport {
        self.sealed += 1;
        let clients = self.top_clients.take(self.random.key());
        StatsReport { sender: self.sender, number: self.sealed, tallies: self.counts.take(), ..clients }
    }
}
