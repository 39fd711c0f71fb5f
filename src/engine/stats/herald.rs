//! Makes a worker's bulletins, and keeps each until it is stored: through failed syncs, outages and reloads.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use super::stopwatch::Stopwatch;
use super::witness::Witness;
use super::{Announcement, Bulletin, Counts, MAX_BULLETIN_ITEMS, MAX_ENVOY_NAME_BYTES};
use crate::adaptive::Watcher;
use crate::edge::StreamId;
use crate::key::{Key, Random};
use crate::link::Turn;
use crate::monitor::Monitor;
use crate::policy::Policy;
use crate::protocol::{Synced, Tally};
use crate::ruling::Finding;
use crate::store::{Store, cell_name};

const PERIOD_MS: u64 = 1000;
const ANNOUNCE_PERIOD_MS: u64 = 2500;
/// A reload leaves at most two for each worker that had traffic, and only an outage lets them pile up.
const MAX_BEQUEATHED: usize = 512;

pub struct Herald {
    announcement: Announcement,
    turn: Turn,
    random: Random,
    sender: Key,
    sealed: u64,
    counts: Counts,
    witness: Witness,
    stopwatch: Stopwatch,
    /// Oldest first. A new one is sealed only once this is empty.
    outbox: VecDeque<Bulletin>,
    is_in_flight: bool,
    is_policy_wanted: bool,
    /// `None` when the next bulletin need not wait.
    looked_ms: Option<u64>,
    store: Store,
    /// The cell in which replaced workers leave what they had not delivered.
    estate: String,
}

impl Herald {
    pub fn new(policy: &Policy, store: &Store, mut random: Random) -> Self {
        let (sender, name) = (random.key(), format!("stats.{}", policy.namespace));
        let id = store.update(&cell_name("envoy", ""), |id: &mut Option<Key>| *id.get_or_insert(sender));
        let version = env!("CARGO_PKG_VERSION").into();
        Self {
            announcement: Announcement { id, name: "".into(), policy: policy.digest(), version },
            turn: Turn::new(store, &name, ANNOUNCE_PERIOD_MS),
            witness: Witness::new(random.key()),
            random,
            sender,
            sealed: 0,
            counts: Counts::default(),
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
        refusal: Option<&Finding>,
        now_us: u64,
    ) {
        self.witness.see(address, route, refusal, now_us / 1000);
        if refusal.is_none() {
            self.stopwatch.offer(stream, route, now_us);
        }
    }

    pub fn times(&self, stream: StreamId) -> bool {
        self.stopwatch.times(stream)
    }

    pub fn stop_timing(&mut self, stream: StreamId, status: Option<u16>, now_us: u64) {
        self.stopwatch.stop(stream, status, &mut self.counts, now_us);
    }

    /// The bulletin that is due, and the tallies for the limiter's own metrics, which are never sent twice.
    pub fn send(
        &mut self,
        policy: &Policy,
        monitor: &mut Monitor,
        watcher: &Watcher,
        now_ms: u64,
    ) -> Option<(Bulletin, Vec<Tally>)> {
        if self.looked_ms.is_some_and(|looked_ms| now_ms.abs_diff(looked_ms) < PERIOD_MS) {
            return None;
        }
        self.looked_ms = Some(now_ms);
        let mut decisions = monitor.take_counts();
        self.counts.absorb(&decisions);
        if self.outbox.is_empty() {
            // Only a worker that has been heard inherits: callouts from Envoy's main thread may never be.
            if self.sealed > 0 {
                self.outbox = self.store.update(&self.estate, std::mem::take);
            }
            let is_wanted = std::mem::take(&mut self.is_policy_wanted);
            let announces = self.turn.take(now_ms) || is_wanted || self.sealed == 0;
            if announces || !self.counts.is_empty() {
                let bulletin = Bulletin {
                    sizes: watcher.sizes(now_ms).take(MAX_BULLETIN_ITEMS).collect(),
                    anomalies: watcher.anomalies().take(MAX_BULLETIN_ITEMS).collect(),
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
    pub fn answered(&mut self, synced: Option<&Synced>) {
        let was_sent = std::mem::take(&mut self.is_in_flight);
        let Some(synced) = synced.filter(|synced| was_sent && !synced.bulletin_lost) else { return };
        let had_outline = self.outbox.pop_front().is_some_and(|sent| sent.outline.is_some());
        self.is_policy_wanted |= synced.wants_policy && !had_outline;
        if self.is_policy_wanted || !self.outbox.is_empty() {
            self.looked_ms = None;
        }
    }

    /// Leaves what is undelivered to the workers of the next policy.
    pub fn bequeath(&mut self, monitor: &mut Monitor) {
        self.counts.absorb(&monitor.take_counts());
        let last = self.seal();
        let unsent = self.outbox.drain(..).chain([last]).filter(|it| !it.tallies.is_empty());
        let legacy: Vec<_> = unsent.map(|it| Bulletin { envoy: None, outline: None, ..it }).collect();
        let fits = self.store.update(&self.estate, |estate: &mut VecDeque<Bulletin>| {
            let room = MAX_BEQUEATHED.saturating_sub(estate.len());
            estate.extend(legacy.iter().take(room).cloned());
            legacy.len() <= room
        });
        if !fits {
            monitor.event("report_dropped");
        }
    }

    fn seal(&mut self) -> Bulletin {
        self.sealed += 1;
        let seen = self.witness.testify(self.random.key());
        Bulletin { sender: self.sender, number: self.sealed, tallies: self.counts.take(), ..seen }
    }
}
