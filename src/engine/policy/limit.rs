//! A limit: who is counted, how, and what happens past it.

use std::sync::Arc;

use serde::Deserialize;

use super::adaptive::{Adaptive, AdaptiveDocument, AdaptiveMethod};
use super::answers::Answers;
use super::ban::{BanDocument, BanRule};
use super::context::CompileContext;
use super::window::{Calendar, Window};
use crate::base::{
    Action, Checked, Either, Gate, GateSlot, Key, KeyHasher, List, Mode, Name, Span, Status, Time, Within,
    between, fault, require,
};
use crate::meter::{Algorithm, Counter, MAX_ITEMS, MAX_LIMIT, MAX_WINDOW_MS, Meter};
use crate::request::{Condition, Cost, Source};

pub const MAX_KEY_PARTS: usize = 8;
/// How soon the slots of an Envoy that died come back.
const DEFAULT_LEASE: Span = Span::seconds(10);
const DEFAULT_MAX_DELAY: Span = Span::seconds(30);
pub const LONGEST_DELAY: Span = Span::seconds(120);

const SHADOW_SUFFIX: &str = "~shadow";
const NOTHING_LEFT: &str = "is not for `concurrency`, `distinct` or `leaky_bucket`";

/// At most `limit` in `window`, for each value of `key`.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Limit"))]
#[serde(deny_unknown_fields, expecting = "a limit object")]
pub struct LimitDocument {
    pub name: Name,
    /// The sources that together name a client. An empty list is one counter for everybody.
    key: List<Source>,
    limit: u32,
    /// Optional only for `concurrency`, where it is how long a dead Envoy's slots stay taken.
    window: Option<Window>,
    /// Makes a `fixed_window` of 1d or 1mo follow this zone's calendar, such as "Europe/Berlin"; UTC by default.
    zone: Option<String>,
    algorithm: Option<AlgorithmName>,
    /// A token bucket's size, or a leaky bucket's queue; `limit` by default.
    burst: Option<u32>,
    /// The longest that a leaky bucket holds a request; 30s by default.
    max_delay: Option<Span>,
    /// How many of a leaky bucket's queue go at once, as with nginx's `delay`; 0 by default.
    delay_after: Option<u32>,
    /// Required where a part of the key can be missing.
    on_missing: Option<OnMissing>,
    /// Limits with one `counter` share their counts, on whichever routes they are.
    counter: Option<Name>,
    cost: Option<Cost>,
    /// Counts the different values of this source, not requests.
    distinct: Option<Source>,
    /// Counts only some outcomes: "empty", or some answers.
    count: Option<Either<EmptyResults, Answers>>,
    /// An answer that clears the key's count.
    reset_on: Option<Answers>,
    when: Option<Condition>,
    /// From this much use on, the client and the origin are told.
    warn_at: Option<u32>,
    /// Puts RateLimit on the response to every request that it admits.
    #[serde(default)]
    headers: bool,
    /// Refusals in one window, past which a client gets no response.
    drop_after: Option<u32>,
    ban: Option<BanDocument>,
    adaptive: Option<AdaptiveDocument>,
    mode: Option<Mode>,
    action: Option<Action>,
    /// The status of a refusal; 429 by default.
    status: Option<Status>,
    message: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum AlgorithmName {
    SlidingWindow,
    SlidingCounter,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
    Concurrency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// Answers 400.
    Reject,
    /// Counts by address in its place.
    Ip,
    /// The limit does not apply.
    Skip,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum EmptyResults {
    Empty,
}

pub enum Count {
    Requests,
    /// Reserved at admission and refunded on any other answer, so that parallel guesses cannot overshoot.
    Statuses(Answers),
    /// Charged afterwards, so that a client that finds things is never slowed.
    EmptyResults,
}

pub struct Limit {
    pub gate: Gate,
    pub key: Vec<Source>,
    pub on_missing: OnMissing,
    pub counter: Arc<Counter>,
    /// Stands for namespace, algorithm and counter in the Envoy's own table.
    pub table_id: Key,
    /// Stands for namespace and counter in overrides, which outlast a change of mode or algorithm.
    pub override_id: Key,
    pub(super) calendar: Option<Calendar>,
    /// A client is warned once less than this is left, of the limit's own size.
    pub warns_below: u32,
    pub has_headers: bool,
    pub cost: Cost,
    pub delay_after: u32,
    pub distinct: Option<Source>,
    pub count: Count,
    pub reset_on: Answers,
    pub when: Option<Condition>,
    pub drop_after: Option<u32>,
    pub ban: Option<Arc<BanRule>>,
    pub adaptive: Option<Adaptive>,
    /// Each count is one client's alone.
    pub is_personal: bool,
    pub when_reads_body: bool,
    /// Whether its key, its cost or its condition reads the body.
    pub reads_body: bool,
}

impl LimitDocument {
    pub fn compile(self, context: CompileContext<'_>, position: usize) -> Checked<Limit> {
        let mut meter = self.meter()?;
        let calendar = Calendar::of(self.window, self.zone.as_deref())?;
        if calendar.is_some() {
            require(
                meter.algorithm == Algorithm::FixedWindow,
                "algorithm",
                "a calendar day or month needs `fixed_window`",
            )?;
            require(self.adaptive.is_none(), "adaptive", "a calendar quota does not adapt")?;
        }
        let warns_below = meter.low;
        if self.headers {
            require(tells_what_is_left(&meter), "headers", NOTHING_LEFT)?;
            meter.low = meter.capacity();
        }
        self.check_sources(context)?;
        self.check_counting(context, &meter)?;
        let mode = context.mode.max(self.mode.unwrap_or_default());
        let name = match (&self.counter, context.route) {
            (Some(shared), _) => format!("@{}", shared.0),
            (None, route) => format!("{}/{}", route.map_or("", |route| &route.name), self.name.0),
        };
        let adaptive = self.adaptive.map(|it| it.compile(&name, &meter)).transpose().within("adaptive")?;
        // Counts of its own, so that a shadow limit never spends an enforced one's quota.
        let name = if mode == Mode::Shadow { name + SHADOW_SUFFIX } else { name };
        let action = self.action.unwrap_or_default();
        if let Some(refusals) = self.drop_after {
            require(
                (1..MAX_LIMIT).contains(&refusals),
                "drop_after",
                "must be 1 or more, and under a billion",
            )?;
            require(action.stops(), "drop_after", "counts refusals, and this `action` refuses nothing")?;
        }
        let gate = context.gate(GateSlot::Limit(position), self.name.0, self.mode);
        let gate = Gate { action, status: self.status, message: self.message, ..gate }
            .checked_as_penalty(context)?;
        let limit = Limit {
            is_personal: self.key.iter().any(Source::is_personal),
            key: self.key.0.into_iter().map(Source::into_key_part).collect(),
            on_missing: self.on_missing.unwrap_or(OnMissing::Reject),
            cost: self.cost.unwrap_or(Cost::Fixed(1)),
            delay_after: self.delay_after.unwrap_or(0),
            distinct: self.distinct.map(Source::into_key_part),
            count: match self.count {
                None => Count::Requests,
                Some(Either::Short(EmptyResults::Empty)) => Count::EmptyResults,
                Some(Either::Long(answers)) => Count::Statuses(answers),
            },
            reset_on: self.reset_on.unwrap_or_default(),
            when_reads_body: self.when.as_ref().is_some_and(Condition::reads_body),
            when: self.when,
            drop_after: self.drop_after,
            adaptive,
            calendar,
            warns_below,
            has_headers: self.headers && mode == Mode::Enforce,
            ..Limit::built_in(gate, context.namespace, name, meter)
        };
        let reads_body = mode != Mode::Off && limit.sources().any(Source::reads_body);
        let ban = self
            .ban
            .map(|ban| ban.compile(context, &limit, position).map(Arc::new))
            .transpose()
            .within("ban")?;
        Ok(Limit { reads_body, ban, ..limit })
    }

    fn meter(&self) -> Checked<Meter> {
        let algorithm = match (self.algorithm, &self.distinct) {
            (None | Some(AlgorithmName::SlidingWindow), Some(_)) => Algorithm::Distinct,
            (_, Some(_)) => return Err(fault("algorithm", "`distinct` always counts in a sliding window")),
            (None | Some(AlgorithmName::SlidingWindow), _) => Algorithm::SlidingWindow,
            (Some(AlgorithmName::SlidingCounter), _) => Algorithm::SlidingCounter,
            (Some(AlgorithmName::FixedWindow), _) => Algorithm::FixedWindow,
            (Some(AlgorithmName::TokenBucket), _) => Algorithm::TokenBucket,
            (Some(AlgorithmName::LeakyBucket), _) => Algorithm::LeakyBucket,
            (Some(AlgorithmName::Concurrency), _) => Algorithm::Concurrency,
        };
        let lists_items = algorithm.lists_items();
        let limit = between(self.limit, 1, if lists_items { MAX_ITEMS } else { MAX_LIMIT }, "limit")?;
        require(!lists_items || self.cost.is_none(), "cost", "`concurrency` and `distinct` take no cost")?;

        let lease = if algorithm == Algorithm::Concurrency { Some(DEFAULT_LEASE) } else { None };
        let window = self
            .window
            .map(Window::length)
            .or(lease)
            .ok_or_else(|| fault("window", "missing field `window`"))?;
        window.up_to(Span { ms: MAX_WINDOW_MS }, "window")?;
        require(lease.is_none() || window.ms >= 1000, "window", "a slot's lease must be at least 1s")?;

        let leaky = algorithm == Algorithm::LeakyBucket;
        require(leaky || self.max_delay.is_none(), "max_delay", "only `leaky_bucket` delays requests")?;
        require(leaky || self.delay_after.is_none(), "delay_after", "only `leaky_bucket` delays requests")?;
        let max_delay = self.max_delay.unwrap_or(DEFAULT_MAX_DELAY);
        max_delay.up_to(LONGEST_DELAY, "max_delay")?;
        let burst = self.burst.unwrap_or(limit);
        let burst_fits = (u32::from(!leaky)..=MAX_LIMIT).contains(&burst);
        require(burst_fits, "burst", format_args!("must be from 1 to {MAX_LIMIT}"))?;
        let burst = match algorithm {
            Algorithm::TokenBucket => burst,
            Algorithm::LeakyBucket => {
                let waiting = max_delay.ms * u64::from(limit) / window.ms;
                u64::from(burst).min(waiting + u64::from(self.delay_after.unwrap_or(0))) as u32
            }
            _ if self.burst.is_none() => 0,
            _ => return Err(fault("burst", "only `token_bucket` and `leaky_bucket` have a burst")),
        };
        let refundable = lease.is_some() || matches!(self.count, Some(Either::Long(_)));
        let meter = Meter { algorithm, limit, window_ms: window.ms, offset_ms: 0, burst, refundable, low: 0 };
        let Some(warn_at) = self.warn_at else { return Ok(meter) };
        let most = meter.capacity();
        require(tells_what_is_left(&meter), "warn_at", NOTHING_LEFT)?;
        between(warn_at, 1, most, "warn_at")?;
        Ok(Meter { low: most - warn_at + 1, ..meter })
    }

    fn check_sources(&self, context: CompileContext<'_>) -> Checked {
        require(self.key.len() <= MAX_KEY_PARTS, "key", format_args!("more than {MAX_KEY_PARTS} parts"))?;
        let check = |source: &Source| source.check(context.route);
        for (index, part) in self.key.iter().enumerate() {
            check(part).within(format_args!("key[{index}]"))?;
        }
        self.distinct.iter().try_for_each(check).within("distinct")?;
        self.cost.iter().filter_map(Cost::source).try_for_each(check).within("cost")?;
        self.when.iter().try_for_each(|when| when.check(context)).within("when")?;
        match self.key.iter().chain(&self.distinct).find(|part| part.can_be_missing(context.route)) {
            Some(part) if self.on_missing.is_none() => {
                let choices =
                    "say what happens then: \"reject\" (400), \"ip\" (count by address) or \"skip\"";
                Err(fault("on_missing", format_args!("a request may have no {part}; {choices}")))
            }
            _ => Ok(()),
        }
    }

    fn check_counting(&self, context: CompileContext<'_>, meter: &Meter) -> Checked {
        if let Some(Cost::Fixed(cost)) = self.cost {
            let most = meter.capacity();
            require(
                (1..=most).contains(&cost),
                "cost",
                format_args!("must be from 1 to {most}, or it can never fit"),
            )?;
        }
        let paces = matches!(meter.algorithm, Algorithm::Concurrency | Algorithm::LeakyBucket);
        for (field, set) in [("count", self.count.is_some()), ("reset_on", self.reset_on.is_some())] {
            require(!(paces && set), field, "`concurrency` and `leaky_bucket` count every request")?;
        }
        match &self.count {
            Some(Either::Short(_)) => {
                let known = context.route.is_none_or(|route| route.empty.is_some());
                require(known, "count", "the route has no `empty` to say what an empty result is")?;
            }
            Some(Either::Long(answers)) => answers.check().within("count")?,
            None => {}
        }
        let cause =
            "on a key of addresses alone, logging in to one's own account would wipe the guesses at others";
        require(
            self.reset_on.is_none() || self.key.iter().any(Source::can_name_an_account),
            "reset_on",
            cause,
        )
    }
}

fn tells_what_is_left(meter: &Meter) -> bool {
    !meter.algorithm.lists_items() && meter.algorithm != Algorithm::LeakyBucket
}

impl Limit {
    /// Counts every request under the counter `name`, by keys that the caller makes.
    pub fn built_in(gate: Gate, namespace: &str, name: String, meter: Meter) -> Self {
        Self {
            gate,
            key: Vec::new(),
            on_missing: OnMissing::Reject,
            table_id: KeyHasher::new(namespace.as_bytes())
                .part(meter.algorithm as u8, name.as_bytes())
                .finish(),
            override_id: KeyHasher::new(namespace.as_bytes())
                .part(b'O', name.trim_end_matches(SHADOW_SUFFIX).as_bytes())
                .finish(),
            calendar: None,
            warns_below: 0,
            has_headers: false,
            counter: Arc::new(Counter { name, meter }),
            cost: Cost::Fixed(1),
            delay_after: 0,
            distinct: None,
            count: Count::Requests,
            reset_on: Answers::default(),
            when: None,
            drop_after: None,
            ban: None,
            adaptive: None,
            is_personal: true,
            when_reads_body: false,
            reads_body: false,
        }
    }

    pub fn follows_load(&self) -> bool {
        self.adaptive.as_ref().is_some_and(|adaptive| matches!(adaptive.method, AdaptiveMethod::Load(_)))
    }

    /// Whether how a request ends can change the count, or the limit's size.
    pub fn follows_response(&self) -> bool {
        self.follows_load()
            || self.holds_slots()
            || !matches!(self.count, Count::Requests)
            || !self.reset_on.is_empty()
    }

    pub fn meter(&self) -> &Meter {
        &self.counter.meter
    }

    /// The meter of the day or the month that `now` is in. `None` unless it follows a calendar.
    pub fn meter_at(&self, now: Time) -> Option<Meter> {
        let period = self.calendar.as_ref()?.period(now);
        let window_ms = (period.end - period.start).max(1);
        Some(Meter { window_ms, offset_ms: period.end % window_ms, ..*self.meter() })
    }

    pub fn follows_calendar(&self) -> bool {
        self.calendar.is_some()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let conditions = self.when.iter().flat_map(Condition::sources);
        self.key.iter().chain(&self.distinct).chain(self.cost.source()).chain(conditions)
    }

    pub fn holds_slots(&self) -> bool {
        self.meter().algorithm == Algorithm::Concurrency
    }
}
