//! Envoy with one worker, a limiter and Redis where they count, and what they have used.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::scenario::Counting;
use crate::support::envoy::{Envoy, manager};
use crate::support::limiter::Limiter;
use crate::support::process::Process;
use crate::support::redis::Redis;

/// The unit of times in /proc.
const TICK_US: f64 = 10_000.0;

pub struct Stack {
    pub envoy: Envoy,
    shared: Option<(Limiter, Redis)>,
}

impl Stack {
    pub async fn start(route: Value, counting: Counting, origin: SocketAddr) -> Self {
        let mut policy = json!({"version": 1, "secrets": [{"env": "NILGATE_SECRET"}], "routes": [route]});
        let mut shared = None;
        if counting == Counting::Redis {
            // A request with no verdict gets 503, so the cheaper fallback cannot pass for the limiter.
            policy["limiter"] = json!({
                "cluster": "limiter", "token": {"env": "NILGATE_TOKEN"}, "timeout": "2s", "on_failure": "refuse",
            });
            let redis = Redis::start().await;
            shared = Some((Limiter::start(&redis.url()).await, redis));
        }
        let mut builder = Envoy::builder(&policy, origin).workers(1);
        if let Some((limiter, _)) = &shared {
            builder = builder.limiter(limiter.address);
        }
        if counting == Counting::NoFilter {
            builder = builder.edit(remove_nilgate);
        }
        Self { envoy: builder.start().await, shared }
    }

    pub fn redis(&self) -> &Redis {
        &self.shared.as_ref().expect("this stack has no Redis").1
    }

    /// User and system time so far, of Envoy, the limiter and Redis.
    pub fn cpu_us(&self) -> [f64; 3] {
        self.each(|process| {
            let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
            let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
            after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * TICK_US).sum()
        })
    }

    /// Of Envoy, the limiter and Redis.
    pub fn resident_mib(&self) -> [f64; 3] {
        self.each(|process| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
            let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
            kib.unwrap().trim().parse::<f64>().unwrap() / 1024.0
        })
    }

    fn each(&self, measure: impl Fn(&Process) -> f64) -> [f64; 3] {
        let shared =
            self.shared.as_ref().map(|(limiter, redis)| (measure(&limiter.process), measure(&redis.process)));
        let (limiter, redis) = shared.unwrap_or_default();
        [measure(&self.envoy.process), limiter, redis]
    }
}

/// Their cost then counts against nilgate: the filter, its access log and the stripping of headers.
fn remove_nilgate(bootstrap: &mut Value) {
    let manager = manager(bootstrap);
    manager["http_filters"]
        .as_array_mut()
        .unwrap()
        .retain(|filter| filter["name"] == "envoy.filters.http.router");
    manager["access_log"] = json!([]);
    manager["early_header_mutation_extensions"] = json!([]);
}
