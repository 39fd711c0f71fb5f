//! Several Envoys and the real limiter on one virtual clock, with seeded delays, losses and crashes.
//!
//! The engines, the limiter's routes and its Lua are the real ones. Envoy, the network and Redis's commands are stand-ins.

mod allowances;
mod exactness;
mod limits;
mod network;
mod outages;
mod overrides;
mod penalties;
mod redis;
mod worker;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nilgate_engine::base::Time;
use nilgate_engine::edge::Edge;
use nilgate_limiter::simulation::SimulatedLimiter;
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::task::LocalSet;
use tokio::time::Instant;

use self::network::{Network, Weather};
use self::redis::Redis;
use self::worker::{Served, Worker};
use crate::sim::{Call, Memory, SECRET, START_MS, parse};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub seed: u64,
    pub envoys: usize,
    pub workers: usize,
    pub is_sharded: bool,
    pub weather: Weather,
}

pub struct Fleet {
    pub network: Rc<Network>,
    pub redis: Arc<Redis>,
    pub clock: Clock,
    setup: Setup,
    policy: RefCell<Value>,
    envoys: RefCell<Vec<Envoy>>,
    random: RefCell<fastrand::Rng>,
}

#[derive(Default)]
struct Envoy {
    memory: Rc<Memory>,
    /// Empty while it is down.
    workers: Vec<Rc<Worker>>,
    /// Those of earlier policies.
    retiring: Vec<Rc<Worker>>,
}

/// Tokio's paused clock, which jumps ahead whenever every task waits.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

thread_local! {
    static LAST_READ: Cell<Time> = Cell::default();
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            seed: 0,
            envoys: 3,
            workers: 2,
            is_sharded: false,
            weather: Weather { delay_ms: (1, 3), ..Weather::default() },
        }
    }
}

impl Setup {
    /// A fleet of any shape, on a network that loses nothing.
    pub fn random(seed: u64, most_envoys: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let weather = Weather { delay_ms: (0, random.u64(1..=30)), ..Weather::default() };
        Self {
            seed,
            envoys: random.usize(1..=most_envoys),
            workers: random.usize(1..=3),
            is_sharded: random.bool(),
            weather,
        }
    }

    /// Starts the fleet, and runs `test` on it. The policy is given a limiter unless it has one.
    pub fn run<T>(self, policy: &Value, test: impl AsyncFnOnce(&Fleet) -> T) -> T {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LAST_READ.take();
        LocalSet::new().block_on(&runtime, async {
            let clock = Clock(Instant::now());
            let redis = Arc::new(Redis::new(clock, self.is_sharded, self.seed));
            let limiter = SimulatedLimiter::new(redis.clone(), SECRET).unwrap();
            let fleet = Fleet {
                network: Rc::new(Network::new(limiter, self.weather, self.seed + 1)),
                redis,
                clock,
                setup: self,
                policy: RefCell::default(),
                envoys: RefCell::default(),
                random: fastrand::Rng::with_seed(self.seed + 2).into(),
            };
            fleet.set_policy(policy);
            for _ in 0..self.envoys {
                fleet.join();
            }
            let result = test(&fleet).await;
            assert!(!HAS_PANICKED.take(), "a task of the fleet has panicked");
            result
        })
    }
}

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `task` beside the test, which fails if it panics.
fn spawn(task: impl Future<Output = ()> + 'static) {
    let task = tokio::task::spawn_local(task);
    tokio::task::spawn_local(async move {
        if task.await.is_err_and(|error| error.is_panic()) {
            HAS_PANICKED.set(true);
        }
    });
}

impl Clock {
    /// No two readings are the same, as streaks order results by their times.
    pub fn now(self) -> Time {
        let now =
            (Time::from_ms(START_MS) + self.0.elapsed()).max(LAST_READ.get() + Duration::from_nanos(1000));
        LAST_READ.set(now);
        now
    }
}

impl Fleet {
    /// Sends a request that the origin answers at once, with 200.
    pub async fn send(&self, envoy: usize, call: &Call) -> Served {
        self.send_answered(envoy, call, 200, 0).await
    }

    pub async fn send_answered(&self, envoy: usize, call: &Call, status: u16, took_ms: u64) -> Served {
        let worker = self.random.borrow_mut().choice(&self.envoys.borrow()[envoy].workers).unwrap().clone();
        worker.serve(call, status, Duration::from_millis(took_ms)).await
    }

    /// Sends `count` requests at once, each to any Envoy that is up.
    pub async fn burst(&self, count: usize, call: &Call) -> Vec<Served> {
        join_all((0..count).map(async |_| self.send(self.any_envoy(), call).await)).await
    }

    pub fn any_envoy(&self) -> usize {
        self.random.borrow_mut().choice(self.running()).unwrap()
    }

    pub fn running(&self) -> Vec<usize> {
        let envoys = self.envoys.borrow();
        (0..envoys.len()).filter(|envoy| !envoys[*envoy].workers.is_empty()).collect()
    }

    /// How often an outcome or an event has been counted, over all Envoys.
    pub fn count(&self, name: &str) -> usize {
        self.envoys.borrow().iter().map(|envoy| envoy.memory.count(name)).sum()
    }

    /// Starts one more Envoy, and returns its number.
    pub fn join(&self) -> usize {
        self.envoys.borrow_mut().push(Envoy::default());
        let envoy = self.envoys.borrow().len() - 1;
        self.reload(envoy);
        envoy
    }

    /// Sets what Envoys load from now on.
    pub fn set_policy(&self, policy: &Value) {
        let mut policy = policy.clone();
        policy["limiter"]["cluster"] = json!("limiters");
        policy["limiter"]["token"] = json!(SECRET);
        self.policy.replace(policy);
    }

    pub fn reload(&self, envoy: usize) {
        self.stop(envoy);
        let envoy = &mut self.envoys.borrow_mut()[envoy];
        for _ in 0..self.setup.workers {
            let seed = self.random.borrow_mut().u64(..).to_le_bytes();
            let edge =
                Edge::new(parse(&self.policy.borrow().to_string()).unwrap(), envoy.memory.clone(), &seed);
            envoy.workers.push(Worker::start(edge, self.clock, self.network.clone()));
        }
    }

    /// Takes an Envoy out of service in good order.
    pub fn stop(&self, envoy: usize) {
        let envoy = &mut self.envoys.borrow_mut()[envoy];
        envoy.workers.iter().for_each(|worker| worker.retire());
        envoy.retiring.retain(|worker| !worker.has_stopped());
        envoy.retiring.append(&mut envoy.workers);
    }

    pub fn kill(&self, envoy: usize) {
        self.stop(envoy);
        self.envoys.borrow()[envoy].retiring.iter().for_each(|worker| worker.kill());
    }
}

pub async fn wait_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub fn per_ip(limit: usize, window: &str) -> Value {
    json!({"limits": [{"name": "per-ip", "key": ["ip"], "limit": limit, "window": window}]})
}

pub fn passed(served: &[Served]) -> usize {
    served.iter().filter(|request| request.reason == "passed").count()
}
