//! Prometheus metrics. No label holds a client, and the number of series is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use nilgate_engine::protocol::{MAX_NAME_BYTES, OTHER, Tally, Verdict};
use prometheus_client::encoding::{prometheus_text, text as open_metrics};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::index::{Catalog, Follower, State};
use crate::now_ms;
use crate::redis::{Shards, Store};

/// The most sets of labels for tallies. Further ones are summed under [`OTHER`].
const MAX_TALLY_SERIES: usize = 2000;
const CALLOUT_OUTCOMES: [&str; 6] = ["answered", "shed", "no_redis", "unauthorized", "invalid", "off"];
const ANSWERS: [&str; 3] = ["fit", "over", "none"];

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;
type ByIndex = Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>;

#[derive(Default)]
struct Parts {
    callouts: Labelled<Counter>,
    questions: Labelled<Counter>,
    decisions: Family<[(&'static str, String); 4], Counter>,
    /// How often a tally had labels that `decisions` did not hold.
    new_series: AtomicUsize,
    redis_up: Gauge,
    redis_full: Gauge,
    redis_evicted_keys: Counter,
    audit_lines_dropped: Counter,
    /// The same number, for the boards that know it as a gauge.
    audit_dropped: Gauge,
    shards: Labelled<Gauge>,
    index_whole: ByIndex,
    index_fill: ByIndex,
    index_lag: ByIndex,
    index_following: ByIndex,
    index_mended: Family<[(&'static str, String); 2], Counter>,
}

pub struct Metrics {
    registry: Registry,
    parts: Parts,
    batch_seconds: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let parts = Parts::default();
        let batch_seconds = Histogram::new(exponential_buckets(0.000_125, 2.0, 14));
        // `rate` misses a counter's first increase unless it has seen the counter at zero.
        for outcome in CALLOUT_OUTCOMES {
            drop(parts.callouts.get_or_create(&[("outcome", outcome)]));
        }
        for answer in ANSWERS {
            drop(parts.questions.get_or_create(&[("answer", answer)]));
        }
        let mut registry = Registry::with_prefix("nilgate");
        registry.register("decisions", "Decisions that filters reported", parts.decisions.clone());
        let index = registry.sub_registry_with_prefix("index");
        index.register(
            "whole_ratio",
            "The share of an index's parts that can answer",
            parts.index_whole.clone(),
        );
        index.register(
            "fill_ratio",
            "The IDs, or the fullest day's, over the capacity",
            parts.index_fill.clone(),
        );
        index.register("watermark_age_seconds", "How far the watermark is behind", parts.index_lag.clone());
        index.register("following", "1 while `ids sync` makes its rounds", parts.index_following.clone());
        index.register("mended", "Refused IDs that were in the table after all", parts.index_mended.clone());
        let own = registry.sub_registry_with_prefix("limiter");
        own.register("callouts", "Callouts, by how they ended", parts.callouts.clone());
        own.register("questions", "Questions, by their answer", parts.questions.clone());
        own.register("batch_seconds", "Time from a batch's arrival to its verdicts", batch_seconds.clone());
        own.register("redis_up", "1 while every Redis shard is usable", parts.redis_up.clone());
        own.register("redis_full", "1 while some Redis shard is out of memory", parts.redis_full.clone());
        own.register(
            "redis_evicted_keys",
            "Keys that Redis evicted for want of memory",
            parts.redis_evicted_keys.clone(),
        );
        own.register("redis_shards", "Redis shards, by their state", parts.shards.clone());
        own.register(
            "audit_dropped",
            "Audit lines lost so far to a slow or full disk",
            parts.audit_dropped.clone(),
        );
        own.register(
            "audit_lines_dropped",
            "Audit lines lost to a slow or full disk",
            parts.audit_lines_dropped.clone(),
        );
        own.register("build", "The limiter's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        Self { registry, parts, batch_seconds }
    }

    pub fn callout(&self, outcome: &'static str) {
        self.parts.callouts.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn decided(&self, verdicts: &[Option<Verdict>], took: Duration) {
        let answered = verdicts.iter().flatten().count();
        let fit = verdicts.iter().flatten().filter(|verdict| verdict.waits_ms.is_empty()).count();
        for (answer, count) in ANSWERS.into_iter().zip([fit, answered - fit, verdicts.len() - answered]) {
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
                labels = labels.map(|(name, _)| (name, OTHER.into()));
            }
            decisions.get_or_create(&labels).inc_by(*count);
        }
    }

    /// The content type, and the text: OpenMetrics if the caller `accepts` it.
    pub fn render(&self, accepts: &str) -> (&'static str, String) {
        let mut text = String::new();
        if accepts.contains("application/openmetrics-text") {
            let _ = open_metrics::encode(&mut text, &self.registry);
            return ("application/openmetrics-text; version=1.0.0; charset=utf-8", text);
        }
        let _ = prometheus_text::encode(&mut text, &self.registry);
        (prometheus_text::CONTENT_TYPE, text)
    }

    /// Sets the gauges.
    pub fn refresh(&self, store: &Store, catalog: &Catalog, audit_dropped: usize) {
        self.read_indexes(catalog);
        self.parts.audit_dropped.set(audit_dropped as i64);
        self.parts.audit_lines_dropped.inner().fetch_max(audit_dropped as u64, Ordering::Relaxed);
        let Shards { up, full, down } = store.shards();
        for (state, count) in [("up", up), ("full", full), ("down", down)] {
            self.parts.shards.get_or_create(&[("state", state)]).set(count as i64);
        }
        self.parts.redis_up.set((down == 0 && up + full > 0).into());
        self.parts.redis_full.set((full > 0).into());
        self.parts.redis_evicted_keys.inner().fetch_max(store.evicted_keys(), Ordering::Relaxed);
    }

    fn read_indexes(&self, catalog: &Catalog) {
        // With no Redis the statuses stay as they last were, and yet nothing can answer.
        let is_reachable = catalog.store.is_usable();
        for (index, status) in catalog.statuses() {
            let labels = [("namespace", label(&index.namespace)), ("index", label(&index.name))];
            let parts = status.parts;
            let is_trusted = matches!(status.state, State::Partial | State::Whole);
            let whole = if is_reachable && is_trusted { parts.whole } else { 0 };
            let all = (parts.whole + parts.lost + parts.unreachable).max(1);
            self.parts.index_whole.get_or_create(&labels).set(whole as f64 / all as f64);
            self.parts.index_fill.get_or_create(&labels).set(status.fill);
            self.parts.index_mended.get_or_create(&labels).inner().store(status.mended, Ordering::Relaxed);
            if matches!(status.follower, Follower::Following | Follower::Away) {
                self.parts
                    .index_following
                    .get_or_create(&labels)
                    .set(f64::from(status.follower == Follower::Following));
            } else {
                self.parts.index_following.remove(&labels);
            }
            if status.state == State::NotLoaded || (!status.holds_time && status.follower == Follower::None) {
                // It has no watermark, which would read as one from 1970.
                self.parts.index_lag.remove(&labels);
            } else {
                let lag_ms = now_ms().saturating_sub(status.watermark_ms);
                self.parts.index_lag.get_or_create(&labels).set(lag_ms as f64 / 1000.0);
            }
        }
    }
}

/// Makes a label's value. The encoder escapes nothing, so whatever would need it is replaced.
fn label(text: &str) -> String {
    let plain = |it: char| if it.is_control() || it == '"' || it == '\\' { '_' } else { it };
    text.chars().take(MAX_NAME_BYTES).map(plain).collect()
}
