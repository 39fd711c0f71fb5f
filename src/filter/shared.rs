//! The engine's [`Host`]: Envoy's shared data, statistics and log.

use std::cell::RefCell;

use nilgate_engine::base::{Host, Signal};
use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use rustc_hash::FxHashMap;

use crate::envoy;

/// The version of a cell that was never stored. With none, Envoy would overwrite another worker's first write.
const UNSTORED: u32 = u32::MAX;

/// A metric's labels, each a name and a value.
type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct EnvoyHost {
    metrics: RefCell<Metrics>,
}

/// The metrics defined so far. The policy's routes, gates and outcomes bound their number.
#[derive(Default)]
struct Metrics {
    /// Envoy's IDs, by family and label values.
    ids: FxHashMap<Vec<u8>, u32>,
    /// The key being looked up. It is reused, so that counting allocates nothing.
    key: Vec<u8>,
}

impl Host for EnvoyHost {
    fn load(&self, cell: &str) -> (Vec<u8>, u32) {
        let (value, version) = hostcalls::get_shared_data(cell).unwrap_or_default();
        (value.unwrap_or_default(), version.unwrap_or(UNSTORED))
    }

    fn store(&self, cell: &str, value: &[u8], version: u32) -> bool {
        hostcalls::set_shared_data(cell, Some(value), Some(version)).is_ok()
    }

    fn signal(&self, signal: Signal<'_>) {
        let mut metrics = self.metrics.borrow_mut();
        match signal {
            Signal::Decision { route, gate, outcome } => {
                let labels = [("route", route), ("gate", gate), ("outcome", outcome.label())];
                metrics.count("decisions_total", &labels);
            }
            Signal::Event(event) => metrics.count("events_total", &[("event", event)]),
            Signal::Outage(is_on) => metrics.set_gauge("outage", &[], is_on.into()),
            Signal::Limit { route, gate, size } => {
                metrics.set_gauge("adaptive_limit", &[("route", route), ("gate", gate)], size.into());
            }
            Signal::Anomaly { route, sign, is_on } => {
                metrics.set_gauge("anomaly", &[("route", route), ("sign", sign)], is_on.into());
            }
            Signal::HeldBytes { change } => metrics.add_to_gauge("held_body_bytes", change),
            // Warnings show at Envoy's default log level.
            Signal::Log(line) => log::warn!("{line}"),
        }
    }
}

impl Metrics {
    fn count(&mut self, family: &str, labels: Labels<'_>) {
        if let Some(counter) = self.id(MetricType::Counter, family, labels) {
            envoy::add_to_metric(counter, 1);
        }
    }

    fn set_gauge(&mut self, family: &str, labels: Labels<'_>, value: u64) {
        if let Some(gauge) = self.id(MetricType::Gauge, family, labels) {
            envoy::set_gauge(gauge, value);
        }
    }

    fn add_to_gauge(&mut self, family: &str, change: i64) {
        if let Some(gauge) = self.id(MetricType::Gauge, family, &[]) {
            envoy::add_to_metric(gauge, change);
        }
    }

    /// A metric's ID. The metric is defined at first use.
    fn id(&mut self, kind: MetricType, family: &str, labels: Labels<'_>) -> Option<u32> {
        self.key.clear();
        self.key.extend_from_slice(family.as_bytes());
        for (_, value) in labels {
            self.key.push(0);
            self.key.extend_from_slice(value.as_bytes());
        }
        if let Some(id) = self.ids.get(&self.key) {
            return Some(*id);
        }
        let id = envoy::define_metric(kind, &metric_name(family, labels))?;
        self.ids.insert(self.key.clone(), id);
        Some(id)
    }
}

/// A metric's name in Envoy. The bootstrap's `stats_tags` split it into labels at its dots.
fn metric_name(family: &str, labels: Labels<'_>) -> String {
    let mut name = format!("nilgate.{family}");
    for (label, value) in labels {
        name += &format!(".{label}.{}", value.replace('.', "_"));
    }
    name
}
