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

/// Further routes are not watched, and further limits stay at their ceilings.
const MAX_WATCHES: usize = 8192;
const TICK_MS: u64 = STEP_MS / 4;

/// What is counted on every route.
#[derive(Clone, Copy)]
pub enum RouteMetric {
    Traffic,
    Refusals,
    EmptyResults,
}

const SIGNS: [&str; Series::MAX_COUNTS] = ["traffic", "refusals", "empty_results"];

pub struct AdaptiveLimits {
    watches: BTreeMap<Arc<str>, Watch>,
    series: Table<Series>,
    governors: Table<LoadController>,
    hasher: KeyHasher,
    /// How long after a period's end this worker reports it.
    delay_ms: u64,
    ticked_ms: u64,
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
    /// "-" at the top level.
    route: Arc<str>,
    limit: Arc<Limit>,
    answers: LoadSamples,
    /// Of the ceiling, for `load`.
    share: Option<f64>,
    counter: Option<Arc<Counter>>,
}

impl AdaptiveLimits {
    pub fn new(store: &Store, namespace: &str, random: Key) -> Self {
        Self {
            watches: BTreeMap::new(),
            series: Table::new(store, "series", "series_evicted"),
            governors: Table::new(store, "governors", "series_evicted"),
            hasher: KeyHasher::new(namespace.as_bytes()),
            delay_ms: u64::from(random.short()) % REPORT_SPREAD_MS,
            ticked_ms: 0,
        }
    }

    pub fn count(&mut self, route: &Arc<str>, sign: RouteMetric, now: Time) {
        if let Some(watch) = self.watches.get_mut(route) {
            watch.current(now).counts[sign as usize] += 1;
        } else if self.watches.len() < MAX_WATCHES {
            self.watches.insert(route.clone(), Watch::new(MINUTE_MS, SIGNS.len(), None, now));
            self.count(route, sign, now);
        }
    }

    /// Gives an adaptive limit's claim the size of the moment.
    pub fn resize(&mut self, charge: &mut PendingCharge, route: &str, reporting: &mut Reporting, now: Time) {
        let (limit, ceiling) = (&charge.limit, charge.limit.meter());
        let Some(adaptive) = &limit.adaptive else { return };
        if !self.watches.contains_key(&adaptive.series) && self.watches.len() < MAX_WATCHES {
            let empty_report = adaptive.empty_report(ceiling);
            let counts = matches!(adaptive.method, AdaptiveMethod::Baseline { .. }).into();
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

    /// `response` is `None` for a client that left before it came.
    pub fn answered(&mut self, charge: &PendingCharge, took: Duration, response: Option<&Response<'_>>) {
        let Some(adaptive) = &charge.limit.adaptive else { return };
        let sizing = self.watches.get_mut(&adaptive.series).and_then(|watch| watch.limit.as_mut());
        if let (AdaptiveMethod::Load(targets), Some(sizing)) = (&adaptive.method, sizing) {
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
        if now.ms().abs_diff(self.ticked_ms) < TICK_MS {
            return;
        }
        self.ticked_ms = now.ms();
        for (name, watch) in &mut self.watches {
            let key = || self.hasher.part(0, name.as_bytes()).finish();
            if watch.limit.as_mut().is_some_and(|sizing| sizing.govern(&self.governors, key(), now)) {
                continue;
            }
            watch.current(now);
            let period_ms = watch.period_ms;
            let is_due = now.ms() % period_ms >= self.delay_ms && outbox.has_room_for_series();
            if is_due && let Some(sample) = watch.finished.take() {
                outbox.add_series(SeriesReport { name: name.clone(), period_ms, sample: Some(sample) });
            }
        }
    }

    /// Of the adaptive limits that some request has met.
    pub fn sizes(&self, now: Time) -> impl Iterator<Item = LimitSize> {
        self.watches.values().filter_map(move |watch| {
            let sizing @ Sizing { route, limit, .. } = watch.limit.as_ref()?;
            let size = sizing.meter(limit, &watch.outlook, now).limit;
            Some(LimitSize { route: route.clone(), gate: limit.gate.name.clone(), size })
        })
    }

    pub fn anomalies(&self) -> impl Iterator<Item = Anomaly> {
        self.watches.iter().filter(|(_, watch)| watch.limit.is_none()).flat_map(|(route, watch)| {
            let signs = SIGNS.into_iter().zip(&watch.outlook.anomalous).filter(|(_, is_on)| **is_on);
            signs.map(|(sign, _)| Anomaly { route: route.clone(), sign: sign.into() })
        })
    }

    /// Does what a limiter would.
    fn absorb_here(&self, report: &SeriesReport, now: Time) -> Outlook {
        self.series.update(self.hasher.part(0, report.name.as_bytes()).finish(), now, |series| {
            let keep = Keep { worth: 0, until_ms: now.ms() + Series::life_ms(report) };
            (report.sample.as_ref().map(|_| keep), series.absorb(report, now.ms()))
        })
    }

    /// Takes in what has been learned of a series, and tells of the anomalies that begin.
    pub fn apply(&mut self, name: &Arc<str>, outlook: Outlook, reporting: &mut Reporting, now: Time) {
        let Some(watch) = self.watches.get_mut(name) else { return };
        watch.outlook = outlook;
        if watch.limit.is_some() {
            return;
        }
        for (sign, is_on) in SIGNS.into_iter().zip(&watch.outlook.anomalous) {
            reporting.telemetry.signal(Signal::Anomaly { route: name, sign, is_on: *is_on });
        }
        for onset in &watch.outlook.onsets {
            let Some(sign) = SIGNS.get(onset.index) else { continue };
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
        let (ceiling, Some(adaptive)) = (limit.meter(), &limit.adaptive) else { return *limit.meter() };
        let size = self.share.map(|share| share * f64::from(ceiling.limit));
        adaptive.resize(ceiling, size.or_else(|| adaptive.learned(ceiling, outlook, now.ms())))
    }

    /// Returns whether the limit adapts by load.
    fn govern(&mut self, governors: &Table<LoadController>, key: Key, now: Time) -> bool {
        let Some(adaptive) = &self.limit.adaptive else { return false };
        let AdaptiveMethod::Load(targets) = &adaptive.method else { return false };
        let (answers, keep) =
            (std::mem::take(&mut self.answers), Keep { worth: 0, until_ms: now.ms() + MINUTE_MS });
        self.share = Some(governors.update(key, now, |governor| {
            (Some(keep), governor.absorb(&answers, targets, self.limit.meter(), adaptive.min, now.ms()))
        }));
        true
    }
}
