//! Times the origin on a sample of requests. Reading a response costs host calls, which the rest are spared.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::{LATENCY_BINS, NO_NAME, Outcome, StreamId, Time, latency_bound_ms};
use crate::state::OutcomeCounts;

const SAMPLE_PERIOD: Duration = Duration::from_millis(10);
const MAX_TIMED: usize = 1024;

#[derive(Default)]
pub struct Stopwatch {
    /// Each request's route, and when it was forwarded.
    timed: BTreeMap<StreamId, (Arc<str>, Time)>,
    last_started_at: Time,
}

impl Stopwatch {
    pub fn offer(&mut self, stream: StreamId, route: &Arc<str>, now: Time) {
        if now.distance(self.last_started_at) >= SAMPLE_PERIOD && self.timed.len() < MAX_TIMED {
            self.last_started_at = now;
            self.timed.insert(stream, (route.clone(), now));
        }
    }

    pub fn times(&self, stream: StreamId) -> bool {
        self.timed.contains_key(&stream)
    }

    /// Counts how long the origin took. `status` is `None` for a client that left. Its wait counts, or an origin that
    /// hangs would look fast.
    pub fn stop(&mut self, stream: StreamId, status: Option<u16>, counts: &mut OutcomeCounts, now: Time) {
        let Some((route, started_at)) = self.timed.remove(&stream) else { return };
        let took = now.since(started_at);
        let last = LATENCY_BINS.len() - 1;
        let bin = (0..last).find(|bin| took <= Duration::from_millis(latency_bound_ms(*bin))).unwrap_or(last);
        let gate = Arc::from(NO_NAME);
        counts.add(&route, &gate, Outcome::Latency(bin), 1);
        if status.is_some_and(|status| status >= 500) {
            counts.add(&route, &gate, Outcome::OriginError, 1);
        }
    }
}
