//! Prometheus metrics. No label holds a client, and the number of series is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nilgate_engine::protocol::{MAX_NAME_BYTES, Tally, Verdict};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::store::{Health, Store};

/// Tallies with labels beyond this many sets are summed under [`OVERFLOW`].
const MAX_TALLY_SERIES: usize = 2000;
const OVERFLOW: &str = "_other";

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Default)]
struct Parts {
    callouts: Labelled<Counter>,
    questions: Labelled<Counter>,
    decisions: Family<[(&'static str, String); 4], Counter>,
    /// How often a tally had labels that `decisions` did not hold.
    new_series: AtomicUsize,
    redis_up: Gauge,
    redis_full: Gauge,
    audit_dropped: Gauge,
    shards: Labelled<Gauge>,
}

pub struct Metrics {
    registry: Registry,
    parts: Parts,
    batch_seconds: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let (parts, batch_seconds) =
            (Parts::default(), Histogram::new(exponential_buckets(0.000_125, 2.0, 14)));
        let mut registry = Registry::with_prefix("nilgate");
        registry.register("decisions", "Decisions that filters reported", parts.decisions.clone());
        let own = registry.sub_registry_with_prefix("limiter");
        own.register("callouts", "Callouts, by how they ended", parts.callouts.clone());
        own.register("questions", "Questions, by their answer", parts.questions.clone());
        own.register("batch_seconds", "Time from a batch's arrival to its verdicts", batch_seconds.clone());
        own.register("redis_up", "1 while every Redis shard is usable", parts.redis_up.clone());
        own.register("redis_full", "1 while some Redis shard is out of memory", parts.redis_full.clone());
        own.register("redis_shards", "Redis shards, by their state", parts.shards.clone());
        own.register("audit_dropped", "Audit lines lost so far to a slow disk", parts.audit_dropped.clone());
        Self { registry, parts, batch_seconds }
    }

    pub fn callout(&self, outcome: &'static str) {
        self.parts.callouts.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn decided(&self, verdicts: &[Option<Verdict>], took: Duration) {
        let answered = verdicts.iter().flatten().count();
        let fit = verdicts.iter().flatten().filter(|verdict| verdict.waits_ms.is_empty()).count();
        for (answer, count) in [("fit", fit), ("over", answered - fit), ("none", verdicts.len() - answered)] {
            self.parts.questions.get_or_create(&[("answer", answer)]).inc_by(count as u64);
        }
        self.batch_seconds.observe(took.as_secs_f64());
    }

    pub fn tally(&self, namespace: &Arc<str>, tallies: &[Tally]) {
        let decisions = &self.parts.decisions;
        for Tally { route, gate, outcome, count } in tallies {
            let mut labels =
                [("namespace", namespace), ("route", route), ("gate", gate), ("outcome", outcome)]
                    .map(|(name, value)| (name, label(value)));
            let is_new = decisions.get(&labels).is_none();
            if is_new && self.parts.new_series.fetch_add(1, Ordering::Relaxed) >= MAX_TALLY_SERIES {
                labels = labels.map(|(name, _)| (name, OVERFLOW.into()));
            }
            decisions.get_or_create(&labels).inc_by(*count);
        }
    }

    pub fn render(&self, store: &Store, audit_dropped: usize) -> String {
        self.parts.audit_dropped.set(audit_dropped as i64);
        let shards = store.health();
        let count = |health| shards.iter().filter(|it| **it == health).count();
        let (up, full) = (count(Health::Up), count(Health::Full));
        let down = shards.len() - up - full;
        for (state, count) in [("up", up), ("full", full), ("down", down)] {
            self.parts.shards.get_or_create(&[("state", state)]).set(count as i64);
        }
        self.parts.redis_up.set((down == 0 && !shards.is_empty()).into());
        self.parts.redis_full.set((full > 0).into());
        let mut text = String::new();
        let _ = encode(&mut text, &self.registry);
        text
    }
}

/// The encoder escapes nothing, so whatever would need escaping is replaced.
fn label(text: &str) -> String {
    let plain = |it: char| if it.is_control() || it == '"' || it == '\\' { '_' } else { it };
    text.chars().take(MAX_NAME_BYTES).map(plain).collect()
}
