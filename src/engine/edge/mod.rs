//! One worker's requests under one policy. Events and the time go in; rulings and callouts come out.

mod admission;
mod bodies;
mod callouts;
mod clock;
mod escalation;
mod exchange;
mod existence;
mod gate_run;
mod guess;
mod intake;
mod known;
mod late;
mod response;
mod statistics;
mod throttling;
mod trace;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::bodies::Bodies;
use self::callouts::LimiterClient;
use self::exchange::{Exchange, Phase};
pub use self::trace::{DecodedId, GateKind, GateResult, GateStep, RouteFit, Trace, ValueRead};
use crate::base::{Host, IDLE_TICK_MS, Random, Signal, StreamId, Time};
use crate::decision::Decision;
use crate::features::adaptive::AdaptiveLimits;
use crate::features::ban::Bans;
use crate::features::existence::MissMemory;
use crate::features::stats::StatsReporter;
use crate::features::tag::{Tagger, Throttle};
use crate::limit::LocalCounts;
pub use crate::limiter_client::{CallId, Callout};
use crate::policy::{Policy, Router};
use crate::state::{Store, Telemetry};

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Rule(Decision),
    /// The ruling will come from [`Edge::poll`].
    Wait,
    /// Hold the request, and present it again with its body.
    ReadBody,
}

#[derive(Debug)]
pub enum Output {
    Rule(StreamId, Decision),
    Call(Callout),
}

pub struct Edge {
    policy: Policy,
    router: Router,
    bodies: Bodies,
    counters: LocalCounts,
    tagger: Tagger,
    throttle: Throttle,
    awaiting_turns: FxHashSet<StreamId>,
    bans: Bans,
    adaptive: AdaptiveLimits,
    memory: MissMemory,
    telemetry: Telemetry,
    limiter: Option<LimiterClient>,
    stats: Option<StatsReporter>,
    random: Random,
    /// The requests that wait, or whose responses matter.
    exchanges: FxHashMap<StreamId, Box<Exchange>>,
    alarms: BTreeSet<(u64, StreamId)>,
    /// How far the time of day is ahead of the steady clock.
    clock_offset_us: i64,
    outputs: VecDeque<Output>,
    /// The label for no route, and for no gate.
    none: Arc<str>,
}

impl Edge {
    /// `seed` is secret, and differs for each worker.
    pub fn new(policy: Policy, host: Rc<dyn Host>, seed: &[u8]) -> Self {
        let mut random = Random::new(seed);
        let store = Store::new(host.clone(), random.key());
        let limiter = LimiterClient::new(&policy, &store);
        let stats = (limiter.is_some() && policy.keeps_statistics)
            .then(|| StatsReporter::new(&policy, &store, Random::new(&random.key().0)));
        if let Some(advice) = policy.missing_key_secret() {
            host.signal(Signal::Log(&advice));
        }
        host.signal(Signal::HeldBytes { change: 0 });
        host.signal(Signal::Outage(limiter.as_ref().is_some_and(|limiter| limiter.breaker.is_open())));
        Self {
            router: Router::default(),
            bodies: Bodies::default(),
            counters: LocalCounts::new(&store),
            tagger: Tagger::new(&store, &policy, Random::new(&random.key().0)),
            throttle: Throttle::new(&store),
            awaiting_turns: FxHashSet::default(),
            bans: Bans::new(&store, &policy.namespace),
            adaptive: AdaptiveLimits::new(&store, &policy.namespace, random.key()),
            memory: MissMemory::new(&store, &policy),
            telemetry: Telemetry::new(host, stats.is_some()),
            stats,
            limiter,
            random,
            exchanges: FxHashMap::default(),
            alarms: BTreeSet::new(),
            clock_offset_us: 0,
            outputs: VecDeque::new(),
            none: "-".into(),
            policy,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Counts a fault in Envoy's configuration, and logs it now and then.
    pub fn complain(&mut self, event: &'static str, line: &str, now: Time) {
        self.telemetry.event(event);
        self.telemetry.log(event, line, now);
    }

    /// The next thing to do. Call it until it has none: after a callout ends, on each tick, and soon after
    /// [`Self::has_work`].
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        if self.outputs.is_empty() {
            while let Some((_, stream)) = self.alarms.first().filter(|(at_us, _)| *at_us <= now.us()) {
                self.on_alarm(*stream, now);
            }
            self.report_held_bytes();
            self.drive_watcher(now);
            self.drive_uplink(now);
        }
        self.outputs.pop_front()
    }

    pub fn has_work(&self, now: Time) -> bool {
        self.limiter.as_ref().is_some_and(|limiter| limiter.has_work(&self.tagger, now))
    }

    /// Whether the next [`Self::poll`] is due in [`BUSY_TICK_MS`].
    pub fn is_busy(&self, now: Time) -> bool {
        self.alarms.first().is_some_and(|(at_us, _)| *at_us < now.us() + 2 * IDLE_TICK_MS * 1000)
            || self.bodies.is_crowded()
            || self.limiter.as_ref().is_some_and(|limiter| limiter.batcher.is_awaited())
    }

    /// Whether [`Self::retire`] would now lose nothing that the limiter should hear.
    pub fn is_drained(&self) -> bool {
        self.limiter.as_ref().is_none_or(|limiter| limiter.is_drained(&self.tagger))
    }

    fn on_alarm(&mut self, stream: StreamId, now: Time) {
        self.alarms.pop_first();
        let Some(mut exchange) = self.take(stream) else { return };
        self.renew_slots(&mut exchange, now);
        if matches!(exchange.phase, Phase::Delayed { until_us } if until_us <= now.us()) {
            exchange.phase = Phase::Screened;
            let decision = self.release(stream, &mut exchange, now);
            self.outputs.extend(decision.map(|decision| Output::Rule(stream, decision)));
        }
        self.keep(stream, exchange);
    }

    fn take(&mut self, stream: StreamId) -> Option<Box<Exchange>> {
        let exchange = self.exchanges.remove(&stream)?;
        exchange.alarm_us().map(|at_us| self.alarms.remove(&(at_us, stream)));
        Some(exchange)
    }

    fn keep(&mut self, stream: StreamId, exchange: Box<Exchange>) {
        if !exchange.is_over() {
            self.alarms.extend(exchange.alarm_us().map(|at_us| (at_us, stream)));
            self.exchanges.insert(stream, exchange);
        }
    }
}
