//! One worker's share of each series: it gathers samples, reports them, and keeps the latest outlook.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::load::{LoadController, LoadSamples, STEP_MS};
use super::series::{REPORT_SPREAD_MS, Series};
use crate::base::{Key, KeyHasher, NO_NAME, Response, Signal, Time};
use crate::limit::PendingCharge;
use crate::meter::{Counter, Meter};
use crate::policy::{AdaptiveMethod, Limit};
use crate::protocol::{Anomaly, AuditEvent, LimitSize, MINUTE_MS, Outlook, SeriesReport, SeriesSample};
use crate::state::{Keep, Outbox, Reporting, Store, Table};

/// The most routes and limits that a worker watches. Further limits stay at their ceilings.
const MAX_WATCHES: usize = 8192;
const TICK: Duration = Duration::from_millis(STEP_MS / 4);

/// What is counted on every route.
#[derive(Clone, Copy)]
pub enum RouteMetric {
    Traffic,
    Refusals,
    EmptyResults,
}

const METRIC_NAMES: [&str; Series::MAX_COUNTS] = ["traffic", "refusals", "empty_results"];

pub struct AdaptiveLimits {
    watches: BTreeMap<Arc<str>, Watch>,
    series: Table<Series>,
    controllers: Table<LoadController>,
    hasher: KeyHasher,
    /// How long after a period's end this worker reports it.
    delay: Duration,
    ticked_at: Time,
}

struct Watch {
    period_ms: u64,
    /// The period under way, and the last one if it is not yet reported.
    sample: SeriesSample,
    finished: Option<SeriesSample>,
    outlook: Outlook,
    /// `None` for a route.
    limit: Option<Sizing>,
}

struct Sizing {
    /// [`NO_NAME`] at the top level.
    route: Arc<str>,
    limit: Arc<Limit>,
    answers: LoadSamples,
    /// The share of the ceiling that applies, for a limit that adapts by `load`.
    share: Option<f64>,
    counter: Option<Arc<Counter>>,
}

impl AdaptiveLimits {
    pub fn new(store: &Store, namespace: &str, random: Key) -> Self {
        Self {
            watches: BTreeMap::new(),
            series: Table::new(store, "series", "series_evicted"),
            controllers: Table::new(store, "governors", "series_evicted"),
            hasher: KeyHasher::new(namespace.as_bytes()),
            delay: Duration::from_millis(u64::from(random.short()) % REPORT_SPREAD_MS),
            ticked_at: Time::default(),
        }
    }

    pub fn count(&mut self, route: &Arc<str>, metric: RouteMetric, now: Time) {
        if let Some(watch) = self.watches.get_mut(route) {
            watch.current(now).counts[metric as usize] += 1;
        } else if self.watches.len() < MAX_WATCHES {
            self.watches.insert(route.clone(), Watch::new(MINUTE_MS, METRIC_NAMES.len(), None, now));
            self.count(route, metric, now);
        }
    }

    /// Gives a charge on an adaptive limit the limit's present size.
    pub fn resize(&mut self, charge: &mut PendingCharge, route: &str, reporting: &mut Reporting, now: Time) {
        let limit = &charge.limit;
        let ceiling = limit.meter();
        let Some(adaptive) = &limit.adaptive else { return };
        if !self.watches.contains_key(&adaptive.series) && self.watches.len() < MAX_WATCHES {
            let empty_report = adaptive.empty_report(ceiling);
            let counts = match adaptive.method {
                AdaptiveMethod::Baseline { .. } => 1,
                _ => 0,
            };
            let route = if limit.gate.is_top_level() { NO_NAME } else { route }.into();
            let sizing = Sizing {
                route,
                limit: limit.clone(),
                answers: LoadSamples::default(),
                share: None,
                counter: None,
            };
            self.watches.insert(
                empty_report.name.clone(),
                Watch::new(empty_report.period_ms, counts, Some(sizing), now),
            );
            if !limit.follows_load() {
                reporting.outbox.add_series(empty_report);
            }
        }
        let Some(Watch { outlook, limit: Some(sizing), .. }) = self.watches.get_mut(&adaptive.series) else {
            return;
        };
        let meter = sizing.meter(limit, outlook, now);
        let name = &limit.counter.name;
        if sizing.counter.as_ref().is_none_or(|counter| counter.meter != meter || counter.name != *name) {
            sizing.counter = Some(Arc::new(Counter { name: name.clone(), meter }));
            let route = if limit.gate.is_top_level() { NO_NAME } else { route };
            reporting.telemetry.signal(Signal::Limit { route, gate: &limit.gate.name, size: meter.limit });
        }
        charge.resized.clone_from(&sizing.counter);
    }

    /// Notes what a client asked of an adaptive limit, granted or not. With 0 the client is only seen.
    pub fn demand(&mut self, charge: &PendingCharge, amount: u32, now: Time) {
        let Some(adaptive) = &charge.limit.adaptive else { return };
        let Some(watch) = self.watches.get_mut(&adaptive.series) else { return };
        // A window shorter than the period is sampled at the period's start.
        let is_sampled = now.ms() % watch.period_ms < charge.meter().window_ms;
        let sample = watch.current(now);
        match (&adaptive.method, sample.counts.first_mut()) {
            (AdaptiveMethod::Baseline { .. }, Some(count)) => *count += u64::from(amount),
            (AdaptiveMethod::Typical { .. }, _) if is_sampled => {
                let hash = self.hasher.part(0, &charge.key.0).part(0, &sample.period.to_le_bytes()).finish();
                sample.clients.add(hash.short(), amount);
            }
            _ => {}
        }
    }

    /// Notes how the origin answered. `response` is `None` for a client that left before it came.
    pub fn answered(&mut self, charge: &PendingCharge, took: Duration, response: Option<&Response<'_>>) {
        let Some(adaptive) = &charge.limit.adaptive else { return };
        if let AdaptiveMethod::Load(targets) = &adaptive.method
            && let Some(watch) = self.watches.get_mut(&adaptive.series)
            && let Some(sizing) = &mut watch.limit
        {
            sizing.answers.add(targets, took.as_secs_f64() * 1000.0, response);
        }
    }

    /// Reports the periods that have ended. With no limiter, this Envoy learns from them by itself.
    pub fn tick(&mut self, reporting: &mut Reporting, now: Time) {
        self.end_periods(&mut reporting.outbox, now);
        if !reporting.outbox.is_connected() {
            for report in reporting.outbox.take_series(usize::MAX) {
                self.apply(&report.name, self.absorb_here(&report, now), reporting, now);
            }
        }
    }

    fn end_periods(&mut self, outbox: &mut Outbox, now: Time) {
        if now.distance(self.ticked_at) < TICK {
            return;
        }
        self.ticked_at = now;
        for (name, watch) in &mut self.watches {
            if let Some(sizing) = &mut watch.limit {
                let key = self.hasher.part(0, name.as_bytes()).finish();
                if sizing.follow_load(&self.controllers, key, now) {
                    continue;
                }
            }
            watch.current(now);
            let period_ms = watch.period_ms;
            let into_period = Duration::from_millis(now.ms() % period_ms);
            let is_due = into_period >= self.delay && outbox.has_room_for_series();
            if is_due && let Some(sample) = watch.finished.take() {
                outbox.add_series(SeriesReport { name: name.clone(), period_ms, sample: Some(sample) });
            }
        }
    }

    /// The present sizes of the adaptive limits that some request has met.
    pub fn sizes(&self, now: Time) -> impl Iterator<Item = LimitSize> {
        self.watches.values().filter_map(move |watch| {
            let sizing @ Sizing { route, limit, .. } = watch.limit.as_ref()?;
            let size = sizing.meter(limit, &watch.outlook, now).limit;
            Some(LimitSize { route: route.clone(), gate: limit.gate.name.clone(), size })
        })
    }

    pub fn anomalies(&self) -> impl Iterator<Item = Anomaly> {
        self.watches.iter().filter(|(_, watch)| watch.limit.is_none()).flat_map(|(route, watch)| {
            let metrics = METRIC_NAMES.into_iter().zip(&watch.outlook.anomalous).filter(|(_, is_on)| **is_on);
            metrics.map(|(name, _)| Anomaly { route: route.clone(), sign: name.into() })
        })
    }

    /// Learns from a report as a limiter would.
    fn absorb_here(&self, report: &SeriesReport, now: Time) -> Outlook {
        self.series.update(self.hasher.part(0, report.name.as_bytes()).finish(), now, |series| {
            let keep = Keep { worth: 0, until_ms: now.ms() + Series::life_ms(report) };
            let outlook = series.absorb(report, now.ms());
            if report.sample.is_some() { (Some(keep), outlook) } else { (None, outlook) }
        })
    }

    /// Takes in what has been learned of a series, and tells of the anomalies that begin.
    pub fn apply(&mut self, name: &Arc<str>, outlook: Outlook, reporting: &mut Reporting, now: Time) {
        let Some(watch) = self.watches.get_mut(name) else { return };
        watch.outlook = outlook;
        if watch.limit.is_some() {
            return;
        }
        for (sign, is_on) in METRIC_NAMES.into_iter().zip(&watch.outlook.anomalous) {
            reporting.telemetry.signal(Signal::Anomaly { route: name, sign, is_on: *is_on });
        }
        for onset in &watch.outlook.onsets {
            let Some(sign) = METRIC_NAMES.get(onset.index) else { continue };
            let detail = format!("{sign}: {} a minute; usually {:.0}", onset.count, onset.usual);
            let event = AuditEvent {
                route: Some(name.clone()),
                detail: Some(detail),
                ..AuditEvent::new("anomaly", now.ms())
            };
            reporting.telemetry.event("anomaly");
            reporting.audit(event, now);
        }
    }
}

impl Watch {
    fn new(period_ms: u64, counts: usize, limit: Option<Sizing>, now: Time) -> Self {
        let sample =
            SeriesSample { period: now.ms() / period_ms, counts: vec![0; counts], ..SeriesSample::default() };
        Self { period_ms, sample, finished: None, outlook: Outlook::default(), limit }
    }

    fn current(&mut self, now: Time) -> &mut SeriesSample {
        let period = now.ms() / self.period_ms;
        if period != self.sample.period {
            let next =
                SeriesSample { period, counts: vec![0; self.sample.counts.len()], ..SeriesSample::default() };
            self.finished = Some(std::mem::replace(&mut self.sample, next));
        }
        &mut self.sample
    }
}

impl Sizing {
    fn meter(&self, limit: &Limit, outlook: &Outlook, now: Time) -> Meter {
        let ceiling = limit.meter();
        let Some(adaptive) = &limit.adaptive else { return *ceiling };
        let size = self.share.map(|share| share * f64::from(ceiling.limit));
        adaptive.resize(ceiling, size.or_else(|| adaptive.learned(ceiling, outlook, now.ms())))
    }

    /// Passes this worker's samples to the limit's controller. Returns false if the limit does not adapt by load.
    fn follow_load(&mut self, controllers: &Table<LoadController>, key: Key, now: Time) -> bool {
        let Some(adaptive) = &self.limit.adaptive else { return false };
        let AdaptiveMethod::Load(targets) = &adaptive.method else { return false };
        let answers = std::mem::take(&mut self.answers);
        let keep = Keep { worth: 0, until_ms: now.ms() + MINUTE_MS };
        self.share = Some(controllers.update(key, now, |controller| {
            (Some(keep), controller.absorb(&answers, targets, self.limit.meter(), adaptive.min, now.ms()))
        }));
        true
    }
}
