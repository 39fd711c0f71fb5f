//! Warn, challenge, ban and drop, and a limit that follows the origin's load.

use futures_util::future::join_all;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::support::client::raw;
use crate::support::json::merged;
use crate::support::process::eventually;
use crate::support::puzzle;
use crate::support::site::{Answer, Backend, DECISIONS, Site, admitted_at_once, client, per_ip, times};

on_every_backend!(
    a_pass_is_good_for_so_many_requests_on_any_envoy,
    a_ban_follows_refusals_and_holds_everywhere,
);
embedded_and_on_redis!(
    a_warning_tells_the_client_and_the_origin,
    a_client_far_past_its_limit_gets_no_response,
    a_limit_shrinks_under_load_and_grows_back,
);

/// One limit by address, with these fields too.
pub fn policy(limit: u32, fields: Value) -> Value {
    let limit = merged(per_ip(limit, "10m"), fields);
    json!({"secrets": [{"env": "NILGATE_SECRET"}], "limits": [limit]})
}

async fn a_warning_tells_the_client_and_the_origin(backend: Backend) {
    const ALGORITHMS: [&str; 2] = ["sliding_window", "token_bucket"];
    let route = |algorithm: &str| {
        let limit = merged(per_ip(5, "1d"), json!({"warn_at": 3, "algorithm": algorithm}));
        json!({"name": algorithm, "match": {"path": format!("/{algorithm}")}, "limits": [limit]})
    };
    let site = Site::start_small(backend, json!({"routes": ALGORITHMS.map(route)})).await;
    for algorithm in ALGORITHMS {
        let (path, before) = (format!("/{algorithm}"), site.origin.count());
        for left in [None, None, Some(2), Some(1), Some(0)] {
            let reply = site.get(&path).send().await;
            assert_eq!(reply.header("ratelimit"), left.map(|left| format!("\"per-ip\";r={left}")).as_deref());
            assert_eq!(site.origin.last().header("x-nilgate-flag"), left.map(|_| "per-ip"));
        }
        assert_eq!((site.get(&path).status().await, site.origin.count() - before), (429, 5));
        let warnings = [("route", algorithm), ("gate", "per-ip"), ("outcome", "warned")];
        assert_eq!(site.metric(DECISIONS, &warnings).await, 3);
    }
}

async fn a_pass_is_good_for_so_many_requests_on_any_envoy(backend: Backend) {
    let mut policy = policy(1, json!({"action": "challenge"}));
    policy["challenge"] = json!({"difficulty": 6, "requests": 10, "per_address": 2});
    let site = Site::start(backend, policy).await;
    assert_eq!(site.get("/").status().await, 200);
    let challenge = async || site.get("/").send().await.json();
    let solutions = Vec::from_iter(puzzle::solutions(&challenge().await).take(2));
    let with = |pass: &str| site.get("/").header("nilgate-pass", pass);
    assert_eq!(admitted_at_once(40, |n| with(&solutions[n % 2])).await, 10);
    assert_eq!(with(&puzzle::solve(&challenge().await)).status().await, 200);
    let third = with(&puzzle::solve(&challenge().await)).send().await;
    assert_eq!((third.status, &third.json()["gate"], site.origin.count()), (429, &json!("passes"), 12));
}

async fn a_ban_follows_refusals_and_holds_everywhere(backend: Backend) {
    let site =
        Site::start(backend, policy(2, json!({"ban": {"after": 4, "within": "1m", "for": "1h"}}))).await;
    // Two Envoys see two refusals each, so only Redis can tell that there were four.
    assert_eq!(times(6, || site.get("/")).await, [200, 200, 429, 429, 429, 429]);
    eventually("it is banned", async || site.decisions("per-ip-ban", "banned").await > 0).await;
    for envoy in &site.envoys {
        eventually("this Envoy knows", async || envoy.get("/").status().await == 403).await;
    }
    let (batches, reply) = (site.events("batch").await, site.get("/").send().await);
    assert_eq!(reply.header("x-nilgate-reason"), Some("banned"));
    assert!((3500..=3600).contains(&reply.json()["retry_after"].as_u64().unwrap()));
    assert_eq!(times(20, || site.get("/")).await, [403; 20]);
    assert_eq!((site.events("batch").await, site.origin.count()), (batches, 2));
    assert_eq!(site.get("/").from(&client(1)).status().await, 200);
    let audit = || site.limiters.iter().map(|it| it.process.log()).collect::<String>() + &site.log();
    eventually("it is audited", async || audit().contains(r#""event":"ban""#)).await;
}

async fn a_client_far_past_its_limit_gets_no_response(backend: Backend) {
    let site = Site::start_small(backend, policy(1, json!({"drop_after": 2}))).await;
    assert_eq!(times(3, || site.envoys[0].get("/")).await, [200, 429, 429]);
    assert_eq!(raw(site.address(), "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await, "");
    assert!(site.envoys[0].get("/").http2().try_send().await.is_err());
    assert_eq!((site.decisions("per-ip", "dropped").await, site.origin.count()), (2, 1));
    assert_eq!(site.get("/").from(&client(1)).status().await, 200);
}

async fn a_limit_shrinks_under_load_and_grows_back(backend: Backend) {
    let adaptive = json!({"by": "load", "min": 800, "header": "x-load", "above": 0.7});
    let site = Site::start_small(backend, policy(1000, json!({"window": "1s", "adaptive": adaptive}))).await;
    for (load, size) in [("2.5", 800), ("0.1", 1000)] {
        eventually("the limit follows", async || {
            assert_eq!(site.envoys[0].get("/").answered_with("x-load", load).status().await, 200);
            site.envoys[0].metric("nilgate_adaptive_limit", &[("route", "-"), ("gate", "per-ip")]).await
                == size
        })
        .await;
    }
}

/// Envoy closes an HTTP/2 connection after some hundred early resets.
#[tokio::test]
async fn drops_that_close_their_connection_leave_envoy_up() {
    let policy = policy(1, json!({"action": "drop", "key": ["path"]}));
    let site = Site::start_small(Backend::Redis, policy).await;
    let stream = TokioIo::new(TcpStream::connect(site.address()).await.unwrap());
    let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    for round in 0..8 {
        let request = || hyper::Request::get(format!("http://site/{round}")).body(String::new()).unwrap();
        join_all((0..90).map(|_| sender.clone().send_request(request()))).await;
    }
    assert!(site.decisions("per-ip", "dropped").await >= 250);
    assert_eq!(site.get("/other").status().await, 200);
}

#[tokio::test]
async fn drop_is_an_action_for_a_request_that_waited_for_its_verdict() {
    let site = Site::start_small(Backend::Redis, policy(1, json!({"action": "drop"}))).await;
    assert_eq!(site.get("/").status().await, 200);
    assert_eq!(raw(site.address(), "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi").await, "");
    assert_eq!(site.origin.count(), 1);
    eventually("it is logged", async || site.log().contains("gate=per-ip outcome=dropped")).await;
}

#[tokio::test]
async fn a_ban_survives_a_restart_of_envoy_and_the_limiters() {
    let policy = policy(1, json!({"window": "1s", "ban": {"after": 1, "within": "1m", "for": "1h"}}));
    let mut site = Site::start_small(Backend::Redis, policy).await;
    eventually("it is banned", async || site.envoys[0].get("/").status().await == 403).await;
    // Another client's request would not do: this one's own refusals would ban it here too.
    eventually("Redis has it", async || site.redis[0].keys().await.iter().any(|key| key.contains(":bans:")))
        .await;
    site.envoys.clear();
    for limiter in &mut site.limiters {
        limiter.restart().await;
    }
    site.policy["limits"][0]["limit"] = json!(1_000_000);
    let envoy = site.envoy().start().await;
    eventually("the new Envoy knows", async || envoy.get("/").status().await == 403).await;
}

#[tokio::test]
async fn a_ban_that_a_full_redis_refused_spreads_once_there_is_room() {
    let limit =
        merged(per_ip(1, "1h"), json!({"ban": {"after": 1, "within": "1m", "for": "1h", "scope": "site"}}));
    let login = json!({"name": "login", "match": {"path": "/login"}, "limits": [limit]});
    let site = Site::start(Backend::Redis, json!({"routes": [login]})).await;
    let (redis, login) = (&site.redis[0], || site.envoys[0].get("/login"));
    assert_eq!(login().status().await, 200);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(times(2, login).await, [429, 403]);
    eventually("Redis has refused it", async || !redis.info("cmdstat_xadd").await.is_empty()).await;
    assert_eq!(site.envoys[1].get("/").status().await, 200);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    eventually("the other Envoy knows", async || site.envoys[1].get("/").status().await == 403).await;
}

#[tokio::test]
async fn the_origins_grant_is_removed_and_a_clients_is_ignored() {
    let mut policy = policy(1, json!({"action": "challenge"}));
    policy["challenge"] = json!({"url": "/captcha"});
    let site = Site::start(Backend::Redis, policy).await;
    assert_eq!(times(2, || site.get("/").header("x-nilgate-pass", "1")).await, [200, 429]);
    let granted = site.post("/captcha").answered_with("x-nilgate-pass", "1").send().await;
    assert_eq!(
        (granted.header("x-nilgate-pass"), granted.header("cache-control")),
        (None, Some("private, no-store"))
    );
    assert_eq!(
        times(2, || site.get("/").header("cookie", granted.cookie("nilgate_pass").unwrap())).await,
        [200; 2]
    );
}
