//! One worker's requests under one policy. Events and the time go in; rulings and callouts come out.

mod admission;
mod bodies;
mod clock;
mod escalation;
mod exchange;
mod existence;
mod guess;
mod intake;
mod known;
mod late;
mod outcome;
mod statistics;
mod throttling;
mod uplink;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::bodies::Bodies;
use self::exchange::{Exchange, Phase};
use self::uplink::Uplink;
use crate::adaptive::Watcher;
use crate::ban::Warden;
use crate::existence::Memory;
use crate::host::{Host, Signal};
use crate::key::Random;
use crate::link::Callout;
use crate::monitor::Monitor;
use crate::policy::Policy;
use crate::routing::Router;
use crate::ruling::Ruling;
use crate::stats::Herald;
use crate::store::{Counters, Store, Throttle};
use crate::tracker::Tracker;

/// How often [`Edge::poll`] is due while a request waits, and otherwise.
pub const BUSY_TICK_MS: u64 = 5;
pub const IDLE_TICK_MS: u64 = 100;

/// Unique among the requests in progress.
pub type StreamId = u32;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Rule(Ruling),
    /// The ruling will come from [`Edge::poll`].
    Wait,
    /// Hold the request, and present it again with its body.
    ReadBody,
}

#[derive(Debug)]
pub enum Output {
    Rule(StreamId, Ruling),
    Call(Callout),
}

pub struct Edge {
    policy: Policy,
    router: Router,
    bodies: Bodies,
    counters: Counters,
    tracker: Tracker,
    throttle: Throttle,
    awaiting_turns: FxHashSet<StreamId>,
    warden: Warden,
    watcher: Watcher,
    memory: Memory,
    monitor: Monitor,
    uplink: Option<Uplink>,
    herald: Option<Herald>,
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
        let uplink = Uplink::new(&policy, &store);
        let herald = (uplink.is_some() && policy.keeps_statistics)
            .then(|| Herald::new(&policy, &store, Random::new(&random.key().0)));
        if let Some(advice) = policy.missing_key_secret() {
            host.signal(Signal::Log(&advice));
        }
        host.signal(Signal::HeldBytes { change: 0 });
        host.signal(Signal::Outage(uplink.as_ref().is_some_and(|uplink| uplink.breaker.is_open())));
        Self {
            router: Router::default(),
            bodies: Bodies::default(),
            counters: Counters::new(&store),
            tracker: Tracker::new(&store, &policy, Random::new(&random.key().0)),
            throttle: Throttle::new(&store),
            awaiting_turns: FxHashSet::default(),
            warden: Warden::new(&store, &policy.namespace),
            watcher: Watcher::new(&store, &policy.namespace, random.key()),
            memory: Memory::new(&store, &policy),
            monitor: Monitor::new(host, herald.is_some()),
            herald,
            uplink,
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
    pub fn complain(&mut self, event: &'static str, line: &str, now_us: u64) {
        self.monitor.event(event);
        self.monitor.log(event, line, now_us / 1000);
    }

    /// The next thing to do. Call it until it has none: after a callout ends, on each tick, and soon after
    /// [`Self::has_work`].
    pub fn poll(&mut self, now_us: u64) -> Option<Output> {
        if self.outputs.is_empty() {
            while let Some((_, stream)) = self.alarms.first().filter(|(at_us, _)| *at_us <= now_us) {
                self.on_alarm(*stream, now_us);
            }
            self.report_held_bytes();
            self.drive_watcher(now_us / 1000);
            self.drive_uplink(now_us);
        }
        self.outputs.pop_front()
    }

    pub fn has_work(&self, now_us: u64) -> bool {
        self.uplink.as_ref().is_some_and(|uplink| uplink.has_work(&self.tracker, now_us))
    }

    /// Whether the next [`Self::poll`] is due in [`BUSY_TICK_MS`].
    pub fn is_busy(&self, now_us: u64) -> bool {
        self.alarms.first().is_some_and(|(at_us, _)| *at_us < now_us + 2 * IDLE_TICK_MS * 1000)
            || self.bodies.is_crowded()
            || self.uplink.as_ref().is_some_and(|uplink| uplink.batcher.is_awaited())
    }

    /// Whether [`Self::retire`] would now lose nothing that the limiter should hear.
    pub fn is_drained(&self) -> bool {
        self.uplink.as_ref().is_none_or(|uplink| uplink.is_drained(&self.tracker))
    }

    fn on_alarm(&mut self, stream: StreamId, now_us: u64) {
        self.alarms.pop_first();
        let Some(mut exchange) = self.take(stream) else { return };
        self.renew_slots(&mut exchange, now_us);
        if matches!(exchange.phase, Phase::Delayed { until_us } if until_us <= now_us) {
            exchange.phase = Phase::Screened;
            let ruling = self.release(stream, &mut exchange, now_us);
            self.outputs.extend(ruling.map(|ruling| Output::Rule(stream, ruling)));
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
