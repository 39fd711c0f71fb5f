//! Counts by route, gate and outcome. They always fit a sync, and each outcome's total is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::Outcome;
use crate::protocol::{MAX_SYNC_ITEMS, OTHER, Tally};

/// The most counts under their own route and gate. This leaves room for every outcome under [`OTHER`].
const MAX_NAMED: usize = MAX_SYNC_ITEMS - 64;

pub struct OutcomeCounts {
    counts: BTreeMap<(Arc<str>, Arc<str>, Outcome), u64>,
    other: Arc<str>,
}

impl Default for OutcomeCounts {
    fn default() -> Self {
        Self { counts: BTreeMap::new(), other: OTHER.into() }
    }
}

impl OutcomeCounts {
    pub fn add(&mut self, route: &Arc<str>, gate: &Arc<str>, outcome: Outcome, count: u64) {
        let mut labels = (route.clone(), gate.clone(), outcome);
        if self.counts.len() >= MAX_NAMED && !self.counts.contains_key(&labels) {
            labels = (self.other.clone(), self.other.clone(), outcome);
        }
        *self.counts.entry(labels).or_default() += count;
    }

    pub fn absorb(&mut self, other: &Self) {
        for ((route, gate, outcome), count) in &other.counts {
            self.add(route, gate, *outcome, *count);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn take(&mut self) -> Vec<Tally> {
        let mut tallies = Vec::with_capacity(self.counts.len());
        for ((route, gate, outcome), count) in std::mem::take(&mut self.counts) {
            tallies.push(Tally { route, gate, outcome: outcome.label().into(), count });
        }
        tallies
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::NO_NAME;

    #[test]
    fn more_routes_than_fit_lose_no_count() {
        let mut counts = OutcomeCounts::default();
        let gate = Arc::from(NO_NAME);
        for route in (0..2000).chain(0..2000) {
            counts.add(&route.to_string().into(), &gate, Outcome::Passed, 1);
        }
        let tallies = counts.take();
        assert!(tallies.len() <= MAX_SYNC_ITEMS);
        assert_eq!(tallies.iter().map(|tally| tally.count).sum::<u64>(), 4000);
        assert_eq!(tallies.iter().find(|tally| &*tally.route == "0").unwrap().count, 2);
    }
}
