//! The promises of the sliding window.

use std::time::Instant;

use serde_json::json;

use crate::support::process::eventually;
use crate::support::site::{Backend, Site, admitted_at_once, client, in_turn, per_ip, times};

on_every_backend!(a_burst_admits_exactly_the_limit, a_refused_request_spends_nothing);
embedded_and_on_redis!(
    a_refusal_explains_itself,
    shadow_records_and_changes_nothing,
    routes_share_a_counter_at_their_own_costs,
);

/// Every request asks here. `allowances` has the same burst with the default settings.
async fn a_burst_admits_exactly_the_limit(backend: Backend) {
    let mut policy = json!({"limits": [per_ip(100, "10m")]});
    if backend != Backend::Embedded {
        policy["limiter"] = json!({"allowances": false});
    }
    let site = Site::start(backend, policy).await;
    assert_eq!(admitted_at_once(640, |_| site.get("/")).await, 100);
    assert_eq!(site.origin.count(), 100);
    assert_eq!((site.decisions("per-ip", "refused").await, site.decisions("-", "passed").await), (540, 100));
    assert_eq!(site.decisions("-", "no_verdict").await, 0);
    assert_eq!(site.get("/").from(&client(1)).status().await, 200);
}

/// That a retry at the time given passes is tried for each algorithm, in `algorithms`.
async fn a_refusal_explains_itself(backend: Backend) {
    let site = Site::start_small(backend, json!({"limits": [per_ip(2, "10m")]})).await;
    let start = Instant::now();
    assert_eq!(times(2, || site.get("/")).await, [200, 200]);
    let reply = site.get("/").send().await;
    let seconds: u64 = reply.header("retry-after").unwrap().parse().unwrap();
    assert_eq!((reply.status, site.origin.count()), (429, 2));
    assert!((599 - start.elapsed().as_secs()..=600).contains(&seconds));
    assert_eq!(reply.header("ratelimit-policy"), Some(r#""per-ip";q=2;w=600"#));
    assert_eq!(reply.header("ratelimit").unwrap(), format!(r#""per-ip";r=0;t={seconds}"#));
    assert_eq!(reply.header("content-type"), Some("application/problem+json"));
    assert_eq!(reply.header("cache-control"), Some("no-store"));
    assert_eq!((&reply.json()["reason"], &reply.json()["gate"]), (&json!("limit"), &json!("per-ip")));
}

async fn a_refused_request_spends_nothing(backend: Backend) {
    let limit = |name: &str, limit: u32| json!({"name": name, "key": [format!("header:{name}")], "on_missing": "reject", "limit": limit, "window": "10m"});
    let (user, team) = (limit("user", 5), limit("team", 20));
    let policy = json!({"routes": [
        {"name": "a", "match": {"path": "/a"}, "limits": [user, team]},
        {"name": "b", "match": {"path": "/b"}, "limits": [team, user]},
    ]});
    let site = Site::start_small(backend, policy).await;
    for path in ["/a", "/b"] {
        let request = |user: &str| site.get(path).header("user", user).header("team", "one");
        let greedy = times(100, || request("greedy")).await;
        assert_eq!(greedy.iter().filter(|status| **status == 200).count(), 5);
        let others = in_turn((0..16).map(|n| request(&n.to_string()))).await;
        assert_eq!(others, [&[200; 15][..], &[429]].concat());
    }
    assert_eq!(site.origin.count(), 40);
}

async fn shadow_records_and_changes_nothing(backend: Backend) {
    let trial = json!({"name": "trial", "key": ["ip"], "limit": 1, "window": "10m", "mode": "shadow"});
    let site = Site::start_small(backend, json!({"limits": [trial, per_ip(3, "10m")]})).await;
    assert_eq!(times(5, || site.get("/")).await, [200, 200, 200, 429, 429]);
    assert_eq!(site.decisions("trial", "shadow_refused").await, 4);
    assert!(site.origin.last().headers.keys().all(|name| !name.as_str().starts_with("x-nilgate")));
    eventually("the log has it", async || site.log().contains("gate=trial outcome=shadow_refused")).await;
}

async fn routes_share_a_counter_at_their_own_costs(backend: Backend) {
    let route = |name: &str, cost| {
        let limit = json!({"name": "work", "counter": "work", "key": ["ip"], "limit": 10, "window": "10m", "cost": cost});
        json!({"name": name, "match": {"path": format!("/{name}")}, "limits": [limit]})
    };
    let measured = json!({"from": "query:rows", "measure": "value", "per": 100});
    let policy =
        json!({"routes": [route("cheap", json!(1)), route("dear", json!(4)), route("export", measured)]});
    let site = Site::start_small(backend, policy).await;
    let never = site.get("/export?rows=1001").send().await;
    assert_eq!((never.status, &never.json()["reason"]), (400, &json!("cost_too_high")));
    let paths = ["/dear", "/export?rows=250", "/dear", "/cheap", "/export?rows=200", "/cheap"];
    assert_eq!(in_turn(paths.map(|path| site.get(path))).await, [200, 200, 429, 200, 200, 429]);
    assert_eq!(site.origin.count(), 4);
}

#[tokio::test]
async fn a_flood_is_refused_from_memory_and_both_limiters_serve() {
    let site = Site::start(Backend::Redis, json!({"limits": [per_ip(20, "10m")]})).await;
    assert_eq!(times(22, || site.get("/")).await[19..], [200, 429, 429]);
    let (batches, start) = (site.events("batch").await, Instant::now());
    assert_eq!(times(400, || site.get("/")).await, [429; 400]);
    let per_worker = start.elapsed().as_secs() + 2;
    assert!(site.events("batch").await - batches <= 4 * per_worker);
    for limiter in &site.limiters {
        assert!(limiter.metric(r#"nilgate_limiter_questions_total{answer="fit"}"#).await > 0);
    }
}

#[tokio::test]
async fn namespaces_keep_two_sites_on_one_redis_apart() {
    let policy = |namespace| json!({"namespace": namespace, "limits": [per_ip(1, "10m")]});
    let site = Site::start_small_with(Backend::Redis, policy("shop"), |envoy| envoy.reloadable()).await;
    assert_eq!(times(2, || site.get("/")).await, [200, 429]);
    site.reload(policy("blog")).await;
    assert_eq!(times(2, || site.get("/")).await, [200, 429]);
}

#[tokio::test]
async fn limits_on_an_address_and_an_account_spread_over_the_shards() {
    let account =
        json!({"name": "account", "key": ["header:user"], "on_missing": "skip", "limit": 1, "window": "10m"});
    let site = Site::start_small(Backend::Cluster, json!({"limits": [per_ip(2, "10m"), account]})).await;
    for n in 0..20 {
        let request = |user: &str| site.get("/").from(&client(n)).header("user", format!("{user}{n}"));
        assert_eq!(in_turn(["a", "a", "b", "c"].map(request)).await, [200, 429, 200, 429]);
    }
    for shard in &site.redis {
        assert!(shard.keys().await.len() >= 5);
    }
}
