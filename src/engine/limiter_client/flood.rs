//! Whether an Envoy is under a flood, which can by itself make the limiter or Redis slow. All its workers share this.

use std::time::Duration;

use crate::base::Time;
use crate::state::{Store, cell_name};

/// This many requests that wait in one worker are a flood.
const FLOOD_QUESTIONS: usize = 256;
/// How long it lasts after that.
const LASTS: Duration = Duration::from_secs(1);
/// How often a flooded worker tells the others.
const TELL_EVERY: Duration = Duration::from_millis(100);

pub struct Flood {
    store: Store,
    cell: String,
    told_at: Time,
}

impl Flood {
    pub fn new(store: &Store, cluster: &str) -> Self {
        Self { store: store.clone(), cell: cell_name("flood", cluster), told_at: Time::default() }
    }

    /// Notes how many requests wait in this worker.
    pub fn observe(&mut self, waiting: usize, now: Time) {
        if waiting >= FLOOD_QUESTIONS && now.distance(self.told_at) >= TELL_EVERY {
            self.told_at = now;
            self.store.update(&self.cell, |seen_ms: &mut u64| *seen_ms = now.ms());
        }
    }

    /// Whether there is a flood. This reads shared data, so it is for failures only.
    pub fn is_on(&self, now: Time) -> bool {
        let seen_ms = self.store.read(&self.cell);
        now.distance(Time::from_ms(seen_ms)) < LASTS
    }
}
