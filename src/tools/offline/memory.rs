//! The engine's host where there is no Envoy: its cells in a map, and its decisions in a list.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use nilgate_engine::base::{Host, Outcome, Signal};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

/// One worker's shared data and signals. The engine's tables bound the cells, and the policy bounds the labels.
#[derive(Default)]
pub struct Memory {
    /// By a hash of the name, and with small values in place, so that a look is one trip to memory.
    cells: RefCell<FxHashMap<u64, SmallVec<[u8; 104]>>>,
    signals: RefCell<Signals>,
}

/// A kind of decision, as metrics name it.
pub struct Label {
    pub route: String,
    pub gate: String,
    pub outcome: Outcome,
}

#[derive(Default)]
struct Signals {
    labels: Vec<Label>,
    /// Here and in `decisions`, indexes of `labels`.
    by_route: BTreeMap<String, Vec<usize>>,
    decisions: Vec<usize>,
    events: BTreeSet<&'static str>,
}

impl Memory {
    /// Hands over the decisions since the last call, as indexes of the labels.
    pub fn take_decisions<T>(&self, take: impl FnOnce(&[usize], &[Label]) -> T) -> T {
        let signals = &mut *self.signals.borrow_mut();
        let taken = take(&signals.decisions, &signals.labels);
        signals.decisions.clear();
        taken
    }

    pub fn labels(&self) -> Ref<'_, [Label]> {
        Ref::map(self.signals.borrow(), |signals| &signals.labels[..])
    }

    pub fn events(&self) -> Ref<'_, BTreeSet<&'static str>> {
        Ref::map(self.signals.borrow(), |signals| &signals.events)
    }

    pub(super) fn clear_cells(&self) {
        self.cells.borrow_mut().clear();
    }
}

/// With one worker no write can conflict, so versions are not kept.
impl Host for Memory {
    fn load(&self, cell: &str) -> (Vec<u8>, u32) {
        (self.cells.borrow().get(&hash(cell)).map(|value| value.to_vec()).unwrap_or_default(), 0)
    }

    fn store(&self, cell: &str, value: &[u8], _: u32) -> bool {
        self.cells.borrow_mut().insert(hash(cell), SmallVec::from_slice(value));
        true
    }

    fn signal(&self, signal: Signal<'_>) {
        let signals = &mut *self.signals.borrow_mut();
        match signal {
            Signal::Decision { route, gate, outcome } => {
                let label = signals.label(route, gate, outcome);
                signals.decisions.push(label);
            }
            Signal::Event(event) => _ = signals.events.insert(event),
            _ => {}
        }
    }
}

/// Hashes a cell's name. A weak hash will do: the names are few, and none comes from a log.
fn hash(cell: &str) -> u64 {
    FxBuildHasher.hash_one(cell)
}

impl Signals {
    fn label(&mut self, route: &str, gate: &str, outcome: Outcome) -> usize {
        let is_it =
            |index: &&usize| (self.labels[**index].outcome, &*self.labels[**index].gate) == (outcome, gate);
        if let Some(known) = self.by_route.get(route).and_then(|indexes| indexes.iter().find(is_it)) {
            return *known;
        }
        self.by_route.entry(route.into()).or_default().push(self.labels.len());
        self.labels.push(Label { route: route.into(), gate: gate.into(), outcome });
        self.labels.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_buckets_share_a_hash() {
        let tables =
            ["counters", "streaks", "marks", "bans", "misses", "series", "governors", "controllers", "turns"];
        let names = tables.iter().flat_map(|table| (0..16_384).map(move |at| format!("ng1.{table}.{at}")));
        assert_eq!(BTreeSet::from_iter(names.map(|name| hash(&name))).len(), tables.len() * 16_384);
    }
}
