//! Work that only one of an Envoy's workers needs to do.

use super::store::{Store, cell_name};
use crate::base::Time;

/// A chore that one of an Envoy's workers does in each period, whichever comes first.
pub(crate) struct Chore {
    store: Store,
    cell: String,
    period_ms: u64,
    last_ms: u64,
}

impl Chore {
    pub fn new(store: &Store, chore: &str, period_ms: u64) -> Self {
        Self { store: store.clone(), cell: cell_name("turn", chore), period_ms, last_ms: 0 }
    }

    pub fn take(&mut self, now: Time) -> bool {
        let is_due = |last_ms: u64| now.ms().abs_diff(last_ms) >= self.period_ms;
        if !is_due(self.last_ms) {
            return false;
        }
        let (taken, last_ms) = self.store.update(&self.cell, |last_ms: &mut u64| {
            let taken = is_due(*last_ms);
            *last_ms = if taken { now.ms() } else { *last_ms };
            (taken, *last_ms)
        });
        self.last_ms = last_ms;
        taken
    }
}
