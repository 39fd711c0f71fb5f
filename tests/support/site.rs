//! A whole deployment, and an origin that answers as each request tells it to.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::{HeaderMap, HeaderName, StatusCode};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::Request;
use super::envoy::{Builder, Envoy};
use super::limiter::Limiter;
use super::origin::{Origin, Seen};
use super::redis::{Cluster, Redis};

pub const DECISIONS: &str = "nilgate_decisions_total";
pub const EVENTS: &str = "nilgate_events_total";

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    /// One Envoy.
    Embedded,
    /// Two Envoys, two limiters and one Redis.
    Redis,
    /// Likewise, with three shards.
    Cluster,
}

pub struct Site {
    pub envoys: Vec<Envoy>,
    pub limiters: Vec<Limiter>,
    pub redis: Vec<Redis>,
    pub origin: Origin,
    pub policy: Value,
    holds: watch::Sender<bool>,
    turn: AtomicUsize,
}

impl Site {
    pub async fn start(backend: Backend, policy: Value) -> Self {
        Self::start_with(backend, policy, |envoy| envoy).await
    }

    pub async fn start_with(backend: Backend, policy: Value, configure: impl Fn(Builder) -> Builder) -> Self {
        let envoys = if backend == Backend::Embedded { 1 } else { 2 };
        Self::launch(backend, policy, envoys, configure).await
    }

    /// One Envoy on any backend, for a test that is not about what Envoys share. Each Envoy spends seconds
    /// compiling the module, which is most of what a test costs.
    pub async fn start_small(backend: Backend, policy: Value) -> Self {
        Self::start_small_with(backend, policy, |envoy| envoy).await
    }

    pub async fn start_small_with(
        backend: Backend,
        mut policy: Value,
        configure: impl Fn(Builder) -> Builder,
    ) -> Self {
        // A lone Envoy that counted by itself would pass for Redis.
        if backend != Backend::Embedded && policy["limiter"]["on_failure"].is_null() {
            policy["limiter"]["on_failure"] = json!("refuse");
        }
        Self::launch(backend, policy, 1, configure).await
    }

    /// For a test that adds its own, with [`Self::envoy`].
    pub async fn without_envoys(backend: Backend, policy: Value) -> Self {
        Self::launch(backend, policy, 0, |envoy| envoy).await
    }

    async fn launch(
        backend: Backend,
        policy: Value,
        envoys: usize,
        configure: impl Fn(Builder) -> Builder,
    ) -> Self {
        let (holds, is_held) = watch::channel(true);
        let origin = Origin::with(move |seen| answer(seen, is_held.clone())).await;
        let redis = match backend {
            Backend::Embedded => Vec::new(),
            Backend::Redis => vec![Redis::start().await],
            Backend::Cluster => Cluster::start().await.primaries,
        };
        let mut limiters = Vec::new();
        for url in redis.first().into_iter().flat_map(|redis| [redis.url(), redis.url()]) {
            limiters.push(Limiter::start(&url).await);
        }
        let policy = if limiters.is_empty() { policy } else { with_limiter(policy) };
        let mut site = Self { envoys: Vec::new(), limiters, redis, origin, policy, holds, turn: 0.into() };
        let envoys = (0..envoys).map(|_| configure(site.envoy()).start());
        site.envoys = join_all(envoys).await;
        site
    }

    /// One more Envoy of this site.
    pub fn envoy(&self) -> Builder {
        let builder = Envoy::builder(&self.policy, self.origin.address);
        self.limiters.iter().fold(builder, |builder, limiter| builder.limiter(limiter.address))
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request("POST", path)
    }

    /// To each Envoy in turn.
    pub fn request(&self, method: &str, path: &str) -> Request {
        self.envoys[self.turn.fetch_add(1, Ordering::Relaxed) % self.envoys.len()].request(method, path)
    }

    pub fn address(&self) -> SocketAddr {
        self.envoys[0].address
    }

    /// Lets the origin answer the requests that it [holds](Answer::held).
    pub fn release(&self) {
        self.holds.send_replace(false);
    }

    pub async fn decisions(&self, gate: &str, outcome: &str) -> u64 {
        self.metric(DECISIONS, &[("gate", gate), ("outcome", outcome)]).await
    }

    pub async fn events(&self, event: &str) -> u64 {
        self.metric(EVENTS, &[("event", event)]).await
    }

    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        join_all(self.envoys.iter().map(|envoy| envoy.metric(name, labels))).await.into_iter().sum()
    }

    pub fn log(&self) -> String {
        self.envoys.iter().map(|envoy| envoy.process.log()).collect()
    }

    pub async fn reload(&self, policy: Value) {
        let policy = if self.limiters.is_empty() { policy } else { with_limiter(policy) };
        join_all(self.envoys.iter().map(|envoy| envoy.reload(&policy))).await;
    }
}

/// Unless the test is about outages, a busy machine must not look like one.
pub fn with_limiter(mut policy: Value) -> Value {
    policy["limiter"]["cluster"] = json!("nilgate_limiter");
    policy["limiter"]["token"] = json!({"env": "NILGATE_TOKEN"});
    policy["limiter"].as_object_mut().unwrap().entry("timeout").or_insert(json!("20s"));
    policy.as_object_mut().unwrap().entry("key_secret").or_insert(json!(false));
    policy
}

/// What a request tells the origin to do.
pub trait Answer {
    fn answered(self, status: u16) -> Self;
    fn answered_with(self, header: &str, value: &str) -> Self;
    /// The response's body is the request's.
    fn echoed(self) -> Self;
    /// No answer comes until [`Site::release`].
    fn held(self) -> Self;
}

impl Answer for Request {
    fn answered(self, status: u16) -> Self {
        self.header("x-status", status.to_string())
    }

    fn answered_with(self, header: &str, value: &str) -> Self {
        self.header(&format!("x-answer-{header}"), value)
    }

    fn echoed(self) -> Self {
        self.header("x-echo", "1")
    }

    fn held(self) -> Self {
        self.header("x-hold", "1")
    }
}

async fn answer(seen: Seen, mut is_held: watch::Receiver<bool>) -> (StatusCode, HeaderMap, bytes::Bytes) {
    if seen.headers.contains_key("x-hold") {
        let _ = is_held.wait_for(|is_held| !is_held).await;
    }
    let status = seen.header("x-status").map_or(StatusCode::OK, |status| status.parse().unwrap());
    let headers = seen.headers.iter().filter_map(|(name, value)| {
        Some((HeaderName::try_from(name.as_str().strip_prefix("x-answer-")?).unwrap(), value.clone()))
    });
    let mut headers = HeaderMap::from_iter(headers);
    headers.entry("content-type").or_insert("text/plain".parse().unwrap());
    (status, headers, if seen.headers.contains_key("x-echo") { seen.body } else { "ok".into() })
}

/// Sends each after the answer to the one before.
pub async fn in_turn(requests: impl IntoIterator<Item = Request>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(request.status().await);
    }
    statuses
}

pub async fn times(count: usize, request: impl Fn() -> Request) -> Vec<u16> {
    in_turn((0..count).map(|_| request())).await
}

/// How many of `count` concurrent requests were not refused with 429.
pub async fn admitted_at_once(count: usize, request: impl Fn(usize) -> Request) -> usize {
    let statuses = join_all((0..count).map(|index| request(index).status())).await;
    assert!(statuses.iter().all(|status| *status < 500), "{statuses:?}");
    statuses.into_iter().filter(|status| *status != 429).count()
}

pub fn per_ip(limit: u32, window: &str) -> Value {
    json!({"name": "per-ip", "key": ["ip"], "limit": limit, "window": window})
}

/// The `n`th of many clients.
pub fn client(n: usize) -> String {
    format!("198.{}.{}.{}", 18 + (n >> 16), (n >> 8) & 255, n & 255)
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}
