//! One worker's share of each series: it gathers samples, reports them, and keeps the latest outlook.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::load::{LoadController, LoadSamples, STEP_MS};
use super::series::{REPORT_SPREAD_MS, Series};
use crate::base::{Key, KeyHasher, Response, Signal, Time};
use crate::limit::PendingCharge;
use crate::meter::{Counter, Meter};
use crate::policy::{AdaptiveMethod, Limit};
use crate::protocol::{
    Anomaly, AuditEvent, LimitSize, MINUTE_MS, Onset, Outlook, SeriesReport, SeriesSample,
};
use crate::state::{Keep, Store, Table, Telemetry};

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
    /// At most two for each watch.
    due: VecDeque<SeriesReport>,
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
            due: VecDeque::new(),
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
    pub fn resize(&mut self, charge: &mut PendingCharge, route: &str, telemetry: &Telemetry, now: Time) {
        let (limit, ceiling) = (&charge.limit, charge.limit.meter());
        let Some(adaptive) = &limit.adaptive else { return };
        if !self.watches.contains_key(&adaptive.series) && self.watches.len() < MAX_WATCHES {
            let question = adaptive.question(ceiling);
            let counts = matches!(adaptive.method, AdaptiveMethod::Baseline { .. }).into();
            let route = if limit.is_top_level { "-" } else { route }.into();
            let sizing = Sizing {
                route,
                limit: limit.clone(),
                answers: LoadSamples::default(),
                share: None,
                counter: None,
            };
            self.watches
                .insert(question.name.clone(), Watch::new(question.period_ms, counts, Some(sizing), now));
            self.due.extend((!limit.follows_load()).then_some(question));
        }
        let Some(Watch { outlook, limit: Some(sizing), .. }) = self.watches.get_mut(&adaptive.series) else {
            return;
        };
        let meter = sizing.meter(limit, outlook, now);
        let name = &limit.counter.name;
        if sizing.counter.as_ref().is_none_or(|counter| counter.meter != meter || counter.name != *name) {
            sizing.counter = Some(Arc::new(Counter { name: name.clone(), meter }));
            let route = if limit.is_top_level { "-" } else { route };
            telemetry.signal(Signal::Limit { route, gate: &limit.gate.name, size: meter.limit });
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
    pub fn answered(&mut self, charge: &PendingCharge, took_us: u64, response: Option<&Response<'_>>) {
        let Some(adaptive) = &charge.limit.adaptive else { return };
        let sizing = self.watches.get_mut(&adaptive.series).and_then(|watch| watch.limit.as_mut());
        if let (AdaptiveMethod::Load(targets), Some(sizing)) = (&adaptive.method, sizing) {
            sizing.answers.add(targets, took_us as f64 / 1000.0, response);
        }
    }

    pub fn tick(&mut self, now: Time) {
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
            let is_due = now.ms() % period_ms >= self.delay_ms && self.due.len() < 2 * MAX_WATCHES;
            if let Some(sample) = watch.finished.take_if(|_| is_due) {
                self.due.push_back(SeriesReport { name: name.clone(), period_ms, sample: Some(sample) });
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

    pub fn has_reports(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn take_reports(&mut self, most: usize) -> Vec<SeriesReport> {
        self.due.drain(..self.due.len().min(most)).collect()
    }

    /// Does what a limiter would.
    pub fn absorb_here(&self, report: &SeriesReport, now: Time) -> Outlook {
        self.series.update(self.hasher.part(0, report.name.as_bytes()).finish(), now, |series| {
            let keep = Keep { worth: 0, until_ms: now.ms() + Series::life_ms(report) };
            (report.sample.as_ref().map(|_| keep), series.absorb(report, now.ms()))
        })
    }

    /// Returns the anomalies that begin.
    pub fn hear(
        &mut self,
        name: &Arc<str>,
        outlook: Outlook,
        telemetry: &Telemetry,
        now: Time,
    ) -> Vec<AuditEvent> {
        let Some(watch) = self.watches.get_mut(name) else { return Vec::new() };
        watch.outlook = outlook;
        if watch.limit.is_some() {
            return Vec::new();
        }
        for (sign, is_on) in SIGNS.into_iter().zip(&watch.outlook.anomalous) {
            telemetry.signal(Signal::Anomaly { route: name, sign, is_on: *is_on });
        }
        let event = |onset: &Onset| {
            let detail =
                format!("{}: {} a minute; usually {:.0}", SIGNS.get(onset.index)?, onset.count, onset.usual);
            Some(AuditEvent {
                route: Some(name.clone()),
                detail: Some(detail),
                ..AuditEvent::new("anomaly", now.ms())
            })
        };
        watch.outlook.onsets.iter().filter_map(event).collect()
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
