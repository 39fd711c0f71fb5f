//! The engine's [`Host`]: Envoy's shared data, statistics and log.

use std::cell::RefCell;

use nilgate_engine::base::{Host, Signal};
use rustc_hash::FxHashMap;

use crate::envoy;

/// The version of a cell that was never stored. With none, Envoy would overwrite another worker's first write.
const UNSTORED: u32 = u32::MAX;

#[derive(Default)]
pub struct Shared {
    counters: RefCell<Counters>,
}

/// As many as the policy has routes, gates and outcomes.
#[derive(Default)]
struct Counters {
    ids: FxHashMap<Vec<u8>, Option<u32>>,
    /// Reused, so that counting allocates nothing.
    lookup: Vec<u8>,
}

impl Host for Shared {
    fn load(&self, cell: &str) -> (Vec<u8>, u32) {
        let mut version = UNSTORED;
        (envoy::load(cell, &mut version), version)
    }

    fn store(&self, cell: &str, value: &[u8], version: u32) -> bool {
        envoy::store(cell, value, version)
    }

    fn signal(&self, signal: Signal<'_>) {
        match signal {
            Signal::Decision { route, gate, outcome } => {
                self.count(
                    "decisions_total",
                    &[("route", route), ("gate", gate), ("outcome", outcome.label())],
                );
            }
            Signal::Event(event) => self.count("events_total", &[("event", event)]),
            Signal::Outage(is_on) => envoy::set_gauge("nilgate.outage", is_on.into()),
            Signal::Limit { route, gate, size } => {
                envoy::set_gauge(&name("adaptive_limit", &[("route", route), ("gate", gate)]), size.into());
            }
            Signal::Anomaly { route, sign, is_on } => {
                envoy::set_gauge(&name("anomaly", &[("route", route), ("sign", sign)]), is_on.into());
            }
            Signal::HeldBytes { change } => envoy::add_to_gauge("nilgate.held_body_bytes", change),
            Signal::Log(line) => envoy::log(line),
        }
    }
}

impl Shared {
    fn count(&self, family: &str, labels: &[(&str, &str)]) {
        let Counters { ids, lookup } = &mut *self.counters.borrow_mut();
        lookup.clear();
        for (_, value) in labels {
            lookup.extend_from_slice(value.as_bytes());
            lookup.push(0);
        }
        let id = ids.get(lookup).copied().unwrap_or_else(|| {
            *ids.entry(lookup.clone()).or_insert(envoy::define_counter(&name(family, labels)))
        });
        if let Some(id) = id {
            envoy::increment(id);
        }
    }
}

/// The bootstrap's `stats_tags` split it at its dots.
fn name(family: &str, labels: &[(&str, &str)]) -> String {
    let label = |(name, value): &(&str, &str)| format!(".{name}.{}", value.replace('.', "_"));
    format!("nilgate.{family}{}", labels.iter().map(label).collect::<String>())
}
