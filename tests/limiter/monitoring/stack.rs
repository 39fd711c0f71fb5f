//! An Envoy, a limiter and Redis under Prometheus, and traffic that meets every kind of gate.

use axum::http::StatusCode;
use nilgate_engine::features::adaptive::Series;
use nilgate_engine::protocol::{MINUTE_MS, SeriesReport, SeriesSample};
use serde_json::{Value, json};

use super::prometheus::Prometheus;
use crate::support::client;
use crate::support::envoy::Envoy;
use crate::support::index::Desk;
use crate::support::limiter::Limiter;
use crate::support::origin::{Origin, Seen};
use crate::support::redis::Redis;
use crate::support::site::{unix_ms, with_limiter};

/// An article's number, by who has it.
const KNOWN: u64 = 1;
const DELETED: u64 = 2;
const UNPUBLISHED: u64 = 3;

pub struct Stack {
    pub prometheus: Prometheus,
    pub envoy: Envoy,
    pub limiter: Limiter,
    pub redis: Redis,
    pub origin: Origin,
    /// Requests so far.
    pub sent: usize,
    day: u64,
}

impl Stack {
    pub async fn start() -> Self {
        let (redis, origin) = (Redis::start().await, Origin::with(answer).await);
        let day = unix_seconds() / 86_400 - 2;
        Desk::new(&policy(), &redis.url()).load(&[id(day, KNOWN), id(day, DELETED)]);
        begin_anomaly(&redis).await;
        lose_follower(&redis).await;
        let limiter = Limiter::start(&redis.url()).await;
        let envoy = Envoy::builder(&with_limiter(policy()), origin.address)
            .limiter(limiter.address)
            .reloadable()
            .start()
            .await;
        let prometheus = Prometheus::start(&[envoy.admin], &[limiter.address]).await;
        Self { prometheus, envoy, limiter, redis, origin, sent: 0, day }
    }

    /// A reader, a guesser and a flooder, each at a new address.
    pub async fn play(&mut self) {
        let [reader, guesser, flooder] = [1, 2, 3].map(|who| format!("2001:db8:{who}:{:x}::1", self.sent));
        let article = |number| self.envoy.get(&format!("/content/{}", id(self.day, number)));
        let login = self.envoy.post("/login").json(&json!({"user": flooder})).from(&flooder);
        let search = self.envoy.get("/search").from(&flooder);
        let requests = [
            vec![article(KNOWN).from(&reader), article(UNPUBLISHED).from(&reader)],
            vec![self.envoy.get("/broken").from(&reader)],
            vec![article(DELETED).from(&guesser); 3],
            vec![search; 2],
            vec![login; 4],
        ];
        for request in requests.concat() {
            request.send().await;
            self.sent += 1;
        }
        // Envoy closes the connection.
        assert!(self.envoy.get("/trap").from(&flooder).try_send().await.is_err());
        self.sent += 1;
    }

    /// Envoy's and the limiter's.
    pub async fn pages(&self) -> [String; 2] {
        [
            client::get(self.envoy.admin, "/stats/prometheus").send().await.text(),
            self.limiter.get("/metrics").await.1,
        ]
    }
}

pub fn unix_seconds() -> u64 {
    unix_ms() / 1000
}

fn policy() -> Value {
    json!({
        "secrets": [{"env": "NILGATE_SECRET"}],
        "indexes": {"content": {"capacity": 1000, "mode": "shadow"}},
        "routes": [
            {
                "name": "content",
                "match": {"path": "/content/{id}"},
                "id": {
                    "from": "path:id",
                    "format": {"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": "1970-01-01T00:00:00Z"},
                    "max_age": "7d",
                    "index": "content",
                },
                "empty": {"status": [404], "tag": {"after": 1, "for": "10m"}},
            },
            {
                "name": "search",
                "match": {"path": "/search"},
                "limits": [
                    {"name": "per-ip", "key": ["ip"], "limit": 1, "window": "1h", "action": "challenge"},
                    {"name": "total", "key": [], "limit": 100_000, "window": "1m", "adaptive": {"by": "baseline"}},
                ],
            },
            {
                "name": "login",
                "match": {"path": "/login"},
                "limits": [{"name": "per-account", "key": ["json:/user"], "on_missing": "reject", "limit": 2, "window": "1h", "warn_at": 1}],
            },
            {
                "name": "trap",
                "match": {"path": "/trap"},
                "rules": [{"name": "everyone", "when": {"from": "ip", "present": true}, "action": "drop"}],
            },
        ],
    })
}

fn id(day: u64, number: u64) -> u64 {
    day << 16 | number
}

/// Gives the route `search` four steady days, and then a surge.
async fn begin_anomaly(redis: &Redis) {
    let (now, mut series) = (unix_seconds() / 60, Series::default());
    for period in now - 4 * 1440..now {
        let counts = vec![if period < now - 10 { 100 } else { 900 }];
        let sample = Some(SeriesSample { period, counts, ..SeriesSample::default() });
        series.absorb(
            &SeriesReport { name: "search".into(), period_ms: MINUTE_MS, sample },
            period * MINUTE_MS,
        );
    }
    redis.run::<()>(&[&b"SET"[..], b"ng1:default:series:search", &series.to_bytes()]).await;
}

/// Leaves the index as a follower that has since stopped would.
async fn lose_follower(redis: &Redis) {
    let key = "ng1:default:index:{content}:manifest";
    let mut manifest: Value = serde_json::from_str(&redis.run::<String>(&["GET", key]).await).unwrap();
    manifest["following"] = json!({"ids_grow": true});
    redis.run::<()>(&["SET", key, &manifest.to_string()]).await;
}

async fn answer(seen: Seen) -> StatusCode {
    let id = seen.uri.path().strip_prefix("/content/").map(|id| id.parse::<u64>().unwrap());
    match id {
        Some(id) if id & 0xffff == DELETED => StatusCode::NOT_FOUND,
        None if seen.uri == "/broken" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::OK,
    }
}
