//! Whether an Envoy is under a flood, which can by itself make the limiter or Redis slow. All its workers share this.

use crate::base::Time;
use crate::state::{Store, cell_name};

/// This many requests that wait in one worker are a flood.
const FLOOD_QUESTIONS: usize = 256;
/// How long it lasts after that.
const LASTS_MS: u64 = 1000;
/// How often a flooded worker tells the others.
const TELL_EVERY_MS: u64 = 100;

pub struct Flood {
    store: Store,
    cell: String,
    told_ms: u64,
}

impl Flood {
    pub fn new(store: &Store, cluster: &str) -> Self {
        Self { store: store.clone(), cell: cell_name("flood", cluster), told_ms: 0 }
    }

    /// Notes how many requests wait in this worker.
    pub fn observe(&mut self, waiting: usize, now: Time) {
        if waiting >= FLOOD_QUESTIONS && now.ms().abs_diff(self.told_ms) >= TELL_EVERY_MS {
            self.told_ms = now.ms();
            self.store.update(&self.cell, |seen_ms: &mut u64| *seen_ms = now.ms());
        }
    }

    /// Reads shared data, so it is for failures only.
    pub fn is_on(&self, now: Time) -> bool {
        self.store.update(&self.cell, |seen_ms: &mut u64| now.ms().abs_diff(*seen_ms) < LASTS_MS)
    }
}
