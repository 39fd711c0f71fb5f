//! Logs that a real Envoy wrote, with the filter in it.

use serde_json::{Value, json};

use super::{replay, rows, totals};
use crate::support::envoy::{Envoy, manager};
use crate::support::origin::Origin;
use crate::support::process::eventually;

fn policy() -> Value {
    let limit = |limit| json!([{"name": "per-ip", "key": ["ip"], "limit": limit, "window": "1h"}]);
    json!({
        "deny": ["203.0.113.0"],
        "limits": limit(12),
        "routes": [{"name": "login", "match": {"methods": ["POST"], "path": "/login"}, "limits": limit(2)}],
    })
}

/// Sends seeded requests, and returns how many were refused.
async fn exercise(envoy: &Envoy) -> u64 {
    let mut random = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..80 {
        let (method, path) =
            random.choice([("GET", "/login"), ("POST", "/Login/?a=b"), ("GET", "/%22a")]).unwrap();
        let request = envoy.request(method, path).from(&format!("203.0.113.{}", random.u8(..5)));
        refused += u64::from(request.header("user-agent", r#"say "hi" \"#).status().await != 200);
    }
    refused
}

async fn logged(envoy: &Envoy, needle: &str, count: u64) -> String {
    let lines =
        || String::from_iter(envoy.process.log().split_inclusive('\n').filter(|line| line.contains(needle)));
    eventually("the log is written", async || lines().matches('\n').count() as u64 == count).await;
    lines()
}

#[tokio::test]
async fn a_replay_of_envoys_default_log_refuses_what_the_filter_did() {
    let origin = Origin::start().await;
    let kind = "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog";
    let log = json!([{"name": "log", "typed_config": {"@type": kind}}]);
    let envoy =
        Envoy::builder(&policy(), origin.address).edit(|it| manager(it)["access_log"] = log).start().await;
    let refused = exercise(&envoy).await;
    let report = replay(&policy(), logged(&envoy, "say \"hi\"", 80).await, &["--trusted-hops", "1"]);
    assert_eq!(rows(&report["logs"], &["format"]), ["Envoy"]);
    assert_eq!(totals(&report), [80, 0, refused]);
    assert_eq!(origin.count() as u64 + refused, 80);
    for gate in report["gates"].as_array().unwrap() {
        let labels = ["route", "gate", "outcome"].map(|name| (name, gate[name].as_str().unwrap()));
        assert_eq!(gate["requests"], envoy.metric("nilgate_decisions_total", &labels).await, "{gate}");
    }
}

#[tokio::test]
async fn nilgates_own_log_replays_with_a_warning() {
    let origin = Origin::start().await;
    let envoy = Envoy::start(&policy(), &origin).await;
    let refused = exercise(&envoy).await;
    let report =
        replay(&json!({"deny": ["203.0.113.0/24"]}), logged(&envoy, "Z 203.0.113.", refused).await, &[]);
    assert_eq!(totals(&report), [refused, 0, refused]);
    assert!(report["notes"][0].as_str().unwrap().contains("only the requests that it acted on"));
}
