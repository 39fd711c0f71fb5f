//! Work that only one of an Envoy's workers needs to do.

use std::time::Duration;

use super::store::{Store, cell_name};
use crate::base::Time;

/// A chore that one of an Envoy's workers does in each period, whichever comes first.
pub(crate) struct Chore {
    store: Store,
    cell: String,
    period: Duration,
    /// When it was last done, as far as this worker knows.
    done_at: Time,
}

impl Chore {
    pub fn new(store: &Store, chore: &str, period: Duration) -> Self {
        Self { store: store.clone(), cell: cell_name("turn", chore), period, done_at: Time::default() }
    }

    /// Whether the chore is due, and falls to this worker.
    pub fn take(&mut self, now: Time) -> bool {
        if now.distance(self.done_at) < self.period {
            return false;
        }
        let (taken, done_ms) = self.store.update(&self.cell, |done_ms: &mut u64| {
            let is_due = now.distance(Time::from_ms(*done_ms)) >= self.period;
            if is_due {
                *done_ms = now.ms();
            }
            (is_due, *done_ms)
        });
        self.done_at = Time::from_ms(done_ms);
        taken
    }
}
