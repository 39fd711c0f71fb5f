//! Runs scripts on whichever Redis node owns their keys.
//!
//! A standalone Redis, a proxy and a Sentinel's primary are each a cluster of one node. The `redis` crate's cluster
//! client is not used, because it may replay a write whose answer was lost.

mod dial;
mod discovery;
mod dispatch;
mod errors;
mod health;
pub mod keys;
pub mod lua;
mod memory;
mod node;
mod probe;
mod topology;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use nilgate_engine::base::Key;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

pub use self::dial::RedisSettings;
use self::dial::{Address, Dialer};
use self::health::Health;
use self::node::{Node, Observer, Role};
use self::topology::Topology;
use crate::simulation::SimulatedRedis;
use crate::{lock, now_ms};

/// A group of keys that may meet in one script call. On one server, all keys have the place `None`.
/// Elsewhere it is their hash tag, as a proxy need not hash as a cluster does.
pub type Place = Option<Key>;

/// One Redis deployment, of any kind.
pub struct Store {
    dialer: Dialer,
    /// Shards, and nodes that a redirection named.
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    topology: watch::Sender<Arc<Topology>>,
    /// Asks discovery to look again soon.
    stale: Notify,
    complaints: dispatch::Complaints,
    observer: Arc<Observer>,
    /// Why discovery last failed.
    discovery_fault: Mutex<String>,
    /// In a simulation, this takes the place of every node.
    simulated: Option<Arc<dyn SimulatedRedis>>,
}

/// How many shards are in each state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shards {
    pub up: usize,
    pub full: usize,
    pub down: usize,
}

impl Store {
    /// Starts to connect, and to reconnect, in the background. Fails only on bad settings.
    pub fn open(settings: RedisSettings) -> anyhow::Result<Arc<Self>> {
        Self::start(settings, Observer::default())
    }

    /// As [`Self::open`], for a limiter: it also counts evictions, and warns of how Redis is set up.
    pub fn open_with_advice(settings: RedisSettings) -> anyhow::Result<Arc<Self>> {
        Self::start(settings, Observer { advises: true, ..Observer::default() })
    }

    pub(crate) fn simulated(redis: Arc<dyn SimulatedRedis>) -> anyhow::Result<Arc<Self>> {
        let settings =
            RedisSettings { urls: vec!["redis://never.invalid".into()], ..RedisSettings::default() };
        let (dialer, _) = Dialer::new(&settings)?;
        Ok(Arc::new(Self { simulated: Some(redis), ..Self::new(dialer, Observer::default()) }))
    }

    fn new(dialer: Dialer, observer: Observer) -> Self {
        Self {
            dialer,
            nodes: Mutex::default(),
            topology: watch::Sender::default(),
            stale: Notify::new(),
            complaints: dispatch::Complaints::default(),
            observer: Arc::new(observer),
            discovery_fault: Mutex::new("no answer".into()),
            simulated: None,
        }
    }

    fn start(settings: RedisSettings, observer: Observer) -> anyhow::Result<Arc<Self>> {
        let (dialer, seeds) = Dialer::new(&settings)?;
        let store = Arc::new(Self::new(dialer, observer));
        let seeds = seeds.into_iter().map(|seed| Node::start(seed, Role::Seed, &store.observer)).collect();
        tokio::spawn(discovery::follow(store.clone(), seeds, settings.sentinel));
        Ok(store)
    }

    /// The time of day, which a simulation gives.
    pub(crate) fn now_ms(&self) -> u64 {
        self.simulated.as_ref().map_or_else(now_ms, |redis| redis.now_ms())
    }

    /// Waits until the shards are known, and each has been tried.
    pub async fn settled(&self) {
        let _ = self.topology.subscribe().wait_for(|topology| !topology.shards.is_empty()).await;
        join_all(self.topology().shards.iter().map(|node| node.connection())).await;
    }

    /// Whether a script has just run on some shard.
    pub fn is_usable(&self) -> bool {
        if let Some(redis) = &self.simulated {
            return redis.is_up();
        }
        self.topology.borrow().shards.iter().any(|node| node.health().is_usable())
    }

    /// Fails, and says why, unless it [is usable](Self::is_usable).
    pub fn readiness(&self) -> Result<(), String> {
        if self.is_usable() {
            return Ok(());
        }
        Err(match self.topology().shards.first() {
            Some(node) => format!("{}: {}", node.address, node.cause()),
            None => lock(&self.discovery_fault).clone(),
        })
    }

    /// What does not work though it is usable, each once.
    pub fn warnings(&self) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for node in &self.topology().shards {
            warnings.extend(node.warnings());
            if matches!(node.health(), Health::Partial | Health::Down) {
                warnings.insert(format!("a shard at {} fails: {}", node.address, node.cause()));
            }
        }
        warnings
    }

    /// Why an index here would refuse no ID.
    pub fn index_fault(&self) -> Option<String> {
        self.topology().shards.iter().find_map(|node| node.index_fault())
    }

    /// Waits until a proxy has moved keys from one of its servers to another.
    pub async fn keys_moved(&self) {
        self.observer.keys_moved.notified().await;
    }

    /// Whether any keys may meet in one script call.
    pub fn is_one_server(&self) -> bool {
        if let Some(redis) = &self.simulated {
            return !redis.is_sharded();
        }
        let topology = self.topology();
        !topology.is_cluster() && topology.shards.first().is_some_and(|node| !node.may_route())
    }

    pub fn is_cluster(&self) -> bool {
        self.topology.borrow().is_cluster()
    }

    pub fn shards(&self) -> Shards {
        let all = Vec::from_iter(self.topology.borrow().shards.iter().map(|node| node.health()));
        let count = |health| all.iter().filter(|it| **it == health).count();
        // Nobody says how many shards are behind a proxy, so one that has lost some counts as two.
        Shards {
            up: count(Health::Up) + count(Health::Partial),
            full: count(Health::Full),
            down: count(Health::Untried) + count(Health::Down) + count(Health::Partial),
        }
    }

    /// How many keys the shards have evicted while this process watched.
    pub fn evicted_keys(&self) -> u64 {
        self.observer.evicted_keys.load(Ordering::Relaxed)
    }

    /// Tells where each client's keys belong.
    pub fn placer(&self) -> impl Fn(Key) -> Place + use<> {
        let is_one_server = self.is_one_server();
        move |key| if is_one_server { None } else { Some(key) }
    }

    fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }

    fn node(&self, address: &Address, role: Role) -> Arc<Node> {
        let mut nodes = lock(&self.nodes);
        let start = || Node::start(self.dialer.target(address), role, &self.observer);
        nodes.entry(address.clone()).or_insert_with(start).clone()
    }

    fn adopt(&self, topology: Topology) {
        let mut nodes = lock(&self.nodes);
        nodes.retain(|address, _| topology.shards.iter().any(|shard| shard.address == *address));
        self.topology.send_replace(Arc::new(topology));
    }
}
