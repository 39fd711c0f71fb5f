//! Envoy with one worker, a limiter and Redis where they count, and what they have used.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::scenario::Counting;
use crate::support::envoy::{Envoy, manager};
use crate::support::limiter::Limiter;
use crate::support::process::Process;
use crate::support::redis::Redis;

pub struct Stack {
    pub envoy: Envoy,
    shared: Option<(Limiter, Redis)>,
}

impl Stack {
    /// `is_whole` keeps the access log and the stripping of headers, which bare Envoy does not have.
    pub async fn start(route: Value, counting: Counting, is_whole: bool, origin: SocketAddr) -> Self {
        let mut policy = json!({"version": 1, "routes": [route]});
        if route["empty"]["tag"].is_object() {
            policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
        }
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
            builder = builder.edit(remove_filter);
        }
        if !is_whole {
            builder = builder.edit(remove_surroundings);
        }
        Self { envoy: builder.start().await, shared }
    }

    pub fn redis(&self) -> &Redis {
        &self.shared.as_ref().expect("this stack has no Redis").1
    }

    /// User and system time so far, of Envoy, the limiter and Redis.
    pub fn cpu_us(&self) -> [f64; 3] {
        self.each(Process::cpu_us)
    }

    /// Of Envoy, the limiter and Redis.
    pub fn resident_mib(&self) -> [f64; 3] {
        self.each(Process::resident_mib)
    }

    fn each(&self, measure: impl Fn(&Process) -> f64) -> [f64; 3] {
        let shared =
            self.shared.as_ref().map(|(limiter, redis)| (measure(&limiter.process), measure(&redis.process)));
        let (limiter, redis) = shared.unwrap_or_default();
        [measure(&self.envoy.process), limiter, redis]
    }
}

fn remove_filter(bootstrap: &mut Value) {
    let filters = manager(bootstrap)["http_filters"].as_array_mut().unwrap();
    filters.retain(|filter| filter["name"] == "envoy.filters.http.router");
}

fn remove_surroundings(bootstrap: &mut Value) {
    let manager = manager(bootstrap);
    manager["access_log"] = json!([]);
    manager["early_header_mutation_extensions"] = json!([]);
}
