//! Times the origin on a sample of requests. Reading a response costs host calls, which the rest are spared.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{StreamId, Time};
use crate::state::OutcomeCounts;

const SAMPLE_PERIOD_US: u64 = 10_000;
const MAX_TIMED: usize = 1024;

/// The outcome of a timed request that got a 5xx, Envoy's own among them.
pub const ORIGIN_ERROR: &str = "origin_error";
/// The outcomes of timed requests, by the most milliseconds that they took. The last has no bound.
pub const LATENCY_BINS: [&str; 16] = [
    "ms_1", "ms_2", "ms_4", "ms_8", "ms_16", "ms_32", "ms_64", "ms_128", "ms_256", "ms_512", "ms_1024",
    "ms_2048", "ms_4096", "ms_8192", "ms_16384", "ms_more",
];

pub fn latency_bound_ms(bin: usize) -> u64 {
    1 << bin
}

#[derive(Default)]
pub struct Stopwatch {
    /// Each request's route, and when it was forwarded.
    timed: BTreeMap<StreamId, (Arc<str>, u64)>,
    started_us: u64,
}

impl Stopwatch {
    pub fn offer(&mut self, stream: StreamId, route: &Arc<str>, now: Time) {
        if now.us().abs_diff(self.started_us) >= SAMPLE_PERIOD_US && self.timed.len() < MAX_TIMED {
            self.started_us = now.us();
            self.timed.insert(stream, (route.clone(), now.us()));
        }
    }

    pub fn times(&self, stream: StreamId) -> bool {
        self.timed.contains_key(&stream)
    }

    /// `status` is `None` for a client that left. Its wait counts, or an origin that hangs would look fast.
    pub fn stop(&mut self, stream: StreamId, status: Option<u16>, counts: &mut OutcomeCounts, now: Time) {
        let Some((route, started_us)) = self.timed.remove(&stream) else { return };
        let (took_us, gate) = (now.us().saturating_sub(started_us), Arc::from("-"));
        let last = LATENCY_BINS.len() - 1;
        let bin = (0..last).find(|bin| took_us <= latency_bound_ms(*bin) * 1000).unwrap_or(last);
        counts.add(&route, &gate, LATENCY_BINS[bin], 1);
        if status.is_some_and(|status| status >= 500) {
            counts.add(&route, &gate, ORIGIN_ERROR, 1);
        }
    }
}
