//! One worker's requests under one policy. Events and the time go in; decisions and callouts come out.
//!
//! A request passes through `intake`, which takes it through its plan in `gate_run`; then `counting`, `deciding` and
//! `response`. The features do the work, and the edge joins them.

mod bodies;
mod callouts;
mod clock;
mod counting;
mod deciding;
mod exchange;
mod gate_run;
mod holding;
mod intake;
mod parts;
mod response;
mod rounds;
mod settling;
mod trace;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::bodies::Bodies;
use self::exchange::{Exchange, Phase};
use self::rounds::RoundWaits;
use self::trace::Recorder;
pub use self::trace::{GateStep, RouteFit, Trace, ValueRead};
use crate::base::{Host, IDLE_TICK_MS, Random, Signal, StreamId, Time};
use crate::decision::Decision;
use crate::features::adaptive::AdaptiveLimits;
use crate::features::ban::Bans;
use crate::features::existence::MissMemory;
use crate::features::lists::ListReader;
use crate::features::overrides::Overrides;
use crate::features::stats::StatsReporter;
use crate::features::tag::{Tagger, Throttle};
use crate::limit::LocalCounts;
use crate::limiter_client::{Allowances, LimiterClient};
pub use crate::limiter_client::{CallId, Callout};
use crate::policy::{Policy, Router};
use crate::state::{Reporting, Store};

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Decided(Decision),
    /// The decision will come from [`Edge::poll`].
    Wait,
    /// Hold the request, and present it again with its body.
    ReadBody,
}

#[derive(Debug)]
pub enum Output {
    Decided(StreamId, Decision),
    Call(Callout),
}

pub struct Edge {
    policy: Policy,
    router: Router,
    bodies: Bodies,
    counts: LocalCounts,
    tagger: Tagger,
    throttle: Throttle,
    bans: Bans,
    adaptive: AdaptiveLimits,
    overrides: Overrides,
    /// `None` unless the policy has lists that it does not hold itself.
    lists: Option<ListReader>,
    misses: MissMemory,
    /// `None` unless statistics go to the limiter.
    stats: Option<StatsReporter>,
    reporting: Reporting,
    limiter: Option<LimiterClient>,
    /// `None` unless some limit has a reserve.
    allowances: Option<Allowances>,
    random: Random,
    /// The requests that wait, or whose responses matter.
    exchanges: FxHashMap<StreamId, Box<Exchange>>,
    alarms: BTreeSet<(Time, StreamId)>,
    /// The requests that wait for the other Envoys' reports.
    held: BTreeSet<StreamId>,
    round_waits: RoundWaits,
    /// How far the time of day is ahead of the steady clock.
    clock_offset_us: i64,
    outputs: VecDeque<Output>,
    /// Set only within [`Self::explain`].
    recorder: Option<Recorder>,
}

impl Edge {
    /// Starts a worker. `seed` is secret, and differs for each worker.
    pub fn new(mut policy: Policy, host: Rc<dyn Host>, seed: &[u8]) -> Self {
        let mut random = Random::new(seed);
        let store = Store::new(host.clone(), random.key());
        let limiter = LimiterClient::new(&policy, &store);
        let mut stats = None;
        if limiter.is_some() && policy.keeps_statistics {
            stats = Some(StatsReporter::new(&policy, &store, Random::new(&random.key().0)));
        }
        if let Some(advice) = policy.missing_key_secret() {
            host.signal(Signal::Log(&advice));
        }
        host.signal(Signal::HeldBytes { change: 0 });
        host.signal(Signal::Outage(limiter.as_ref().is_some_and(LimiterClient::is_in_outage)));
        Self {
            router: Router::default(),
            bodies: Bodies::default(),
            counts: LocalCounts::new(&store),
            tagger: Tagger::new(&store, &policy.namespace, Random::new(&random.key().0)),
            throttle: Throttle::new(&store, &policy.namespace),
            bans: Bans::new(&store, &policy.namespace),
            adaptive: AdaptiveLimits::new(&store, &policy.namespace, random.key()),
            overrides: Overrides::new(&store),
            lists: ListReader::new(&mut policy, &store),
            misses: MissMemory::new(&store, &policy),
            stats,
            reporting: Reporting::new(host, &policy),
            limiter,
            allowances: Allowances::new(&policy, &store, random.key()),
            random,
            exchanges: FxHashMap::default(),
            alarms: BTreeSet::new(),
            held: BTreeSet::new(),
            round_waits: RoundWaits::default(),
            clock_offset_us: 0,
            outputs: VecDeque::new(),
            recorder: None,
            policy,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Sets how the console lists this Envoy.
    pub fn name_envoy(&mut self, name: &str) {
        if let Some(stats) = &mut self.stats {
            stats.name_envoy(name);
        }
    }

    /// Counts a fault in Envoy's configuration, and logs it now and then.
    pub fn complain(&mut self, event: &'static str, line: &str, now: Time) {
        self.reporting.telemetry.complain(event, line, now);
    }

    /// The next thing to do. Call it until it has none: after a callout ends, on each tick, and soon after
    /// [`Self::has_work`].
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        if self.outputs.is_empty() {
            while let Some(&(at, stream)) = self.alarms.first()
                && at <= now
            {
                self.alarms.pop_first();
                self.on_alarm(stream, now);
            }
            self.report_held_bytes();
            self.adaptive.tick(&mut self.reporting, now);
            if let Some(lists) = &mut self.lists {
                lists.refresh(&mut self.policy, &mut self.reporting.telemetry, now);
            }
            self.drive_allowances(now);
            self.drive_rounds(now);
            self.drive_limiter(now);
        }
        self.outputs.pop_front()
    }

    pub fn has_work(&self, now: Time) -> bool {
        self.limiter.as_ref().is_some_and(|limiter| limiter.has_work(&self.reporting.outbox, now))
            || self.allowances.as_ref().is_some_and(|allowances| allowances.has_work(self.steady(now)))
    }

    /// Whether the next [`Self::poll`] is due in [`BUSY_TICK_MS`](crate::base::BUSY_TICK_MS).
    pub fn is_busy(&self, now: Time) -> bool {
        self.alarms.first().is_some_and(|(at, _)| *at < now + Duration::from_millis(2 * IDLE_TICK_MS))
            || self.bodies.is_crowded()
            || self.limiter.as_ref().is_some_and(LimiterClient::is_awaited)
            || !self.held.is_empty()
            || self.round_waits.count() > 0
            || self.allowances.as_ref().is_some_and(|allowances| allowances.is_awaited(self.steady(now)))
    }

    /// Whether [`Self::retire`] would now lose nothing that the limiter should be told.
    pub fn is_drained(&self, now: Time) -> bool {
        self.limiter.as_ref().is_none_or(|limiter| limiter.is_drained(&self.reporting.outbox))
            && self.allowances.as_ref().is_none_or(|allowances| allowances.is_drained(self.steady(now)))
    }

    /// The last call, once a reload has replaced this policy.
    pub fn retire(&mut self) {
        self.report_held_bytes();
        if let Some(stats) = &mut self.stats {
            stats.hand_over(&mut self.reporting);
        }
    }

    fn on_alarm(&mut self, stream: StreamId, now: Time) {
        let Some(mut exchange) = self.take(stream) else { return };
        self.renew_slots(&mut exchange, now);
        if matches!(exchange.phase, Phase::Held(_)) {
            return self.ask_again(exchange, now);
        }
        if matches!(exchange.phase, Phase::AwaitingRound(_)) {
            return self.give_up_round(exchange, now);
        }
        if matches!(exchange.phase, Phase::Delayed { until } if until <= now) {
            exchange.phase = Phase::Undecided;
            if let Some(decision) = self.try_to_decide(&mut exchange, now) {
                self.outputs.push_back(Output::Decided(stream, decision));
            }
        }
        self.keep(exchange);
    }

    /// Takes an exchange out to work on it. [`Self::keep`] puts it back.
    fn take(&mut self, stream: StreamId) -> Option<Box<Exchange>> {
        let exchange = self.exchanges.remove(&stream)?;
        if let Some(at) = exchange.alarm() {
            self.alarms.remove(&(at, stream));
            self.held.remove(&stream);
        }
        if let Some(awaited) = &exchange.awaited_round {
            self.round_waits.remove(stream, awaited);
        }
        Some(exchange)
    }

    fn keep(&mut self, exchange: Box<Exchange>) {
        if exchange.is_over() {
            return;
        }
        if let Some(at) = exchange.alarm() {
            self.alarms.insert((at, exchange.stream));
        }
        if matches!(exchange.phase, Phase::Held(_)) {
            self.held.insert(exchange.stream);
        }
        if let (Phase::AwaitingRound(_), Some(awaited)) = (&exchange.phase, &exchange.awaited_round) {
            self.round_waits.add(exchange.stream, awaited);
        }
        self.exchanges.insert(exchange.stream, exchange);
    }
}
