//! The figures: exact, bounded, and the same on every limiter.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{items, shop, start, view, view_when};
use crate::support::client::request;
use crate::support::envoy::{Builder, Envoy};
use crate::support::limiter::Limiter;
use crate::support::origin::{Origin, serve};
use crate::support::process::{TOKEN, eventually};
use crate::support::redis::Redis;
use crate::support::site::{Answer, Backend, Site, client, per_ip, times, with_limiter};

/// Waits until the console has heard of as many requests as `statuses` has, and checks each span's totals.
async fn expect_totals(limiter: &Limiter, statuses: &[u16]) -> Value {
    let passed = statuses.iter().filter(|status| ![403, 429].contains(*status)).count();
    let totals =
        |view: &Value| ["passed", "refused"].map(|name| view["totals"][name].as_u64().unwrap() as usize);
    let is_whole = |view: &Value| totals(view).iter().sum::<usize>() >= statuses.len();
    let latest = view_when(limiter, "every request is counted", json!({}), is_whole).await;
    for span in ["5m", "1h", "1d"] {
        assert_eq!(
            totals(&view(limiter, &json!({"span": span})).await),
            [passed, statuses.len() - passed],
            "{span}"
        );
    }
    latest
}

#[tokio::test]
async fn any_limiter_shows_every_request_with_the_refusals_from_memory() {
    for backend in [Backend::Redis, Backend::Cluster] {
        let site = Site::start(backend, json!({"limits": [per_ip(5, "1h")]})).await;
        let mut statuses = times(300, || site.get("/").from("192.0.2.66")).await;
        // A bulletin names only its heaviest, so the last few of these must not share one with the crowd.
        expect_totals(&site.limiters[0], &statuses).await;
        statuses.extend(join_all((0..100).map(|n| site.get("/").from(&client(n % 25)).status())).await);
        let mut asked = 0;
        for limiter in &site.limiters {
            asked += limiter.metric(r#"nilgate_limiter_questions_total{answer="over"}"#).await;
            let view = expect_totals(limiter, &statuses).await;
            assert_eq!(view["outcomes"]["-"]["per-ip"]["refused"], 295);
            assert_eq!(view["heavy"][0], json!(["192.0.2.66", 300]));
            assert_eq!(view["refused"], json!([["192.0.2.66", 295]]));
            assert_eq!(
                [&view["incidents"][0]["address"], &view["incidents"][0]["reason"]],
                ["192.0.2.66", "limit"]
            );
        }
        assert!(asked < 295, "some were refused from memory");
        let is_whole =
            |view: &Value| items(&view["envoys"]).len() == 2 && items(&view["limiters"]).len() == 2;
        view_when(&site.limiters[0], "the whole fleet is listed", json!({}), is_whole).await;
    }
}

#[tokio::test]
async fn a_sync_that_is_lost_or_whose_answer_is_lost_counts_once() {
    let (redis, origin) = (Redis::start().await, Origin::start().await);
    let limiter = Limiter::start(&redis.url()).await;
    let (address, bulletins) = (limiter.address, Arc::new(AtomicUsize::new(0)));
    let seen = bulletins.clone();
    let relay = async move |uri: Uri, body: Bytes| {
        let has_counts = String::from_utf8_lossy(&body).contains(r#""outcome":"passed""#);
        let turn = has_counts.then(|| seen.fetch_add(1, Ordering::Relaxed) % 3);
        let lost = (StatusCode::GATEWAY_TIMEOUT, Bytes::new());
        if turn == Some(0) {
            return lost;
        }
        let call = request(address, "POST", uri.path()).header("authorization", format!("Bearer {TOKEN}"));
        let reply = call.body(body).send().await;
        if turn == Some(1) { lost } else { (StatusCode::OK, reply.body) }
    };
    let (relay, _server) = serve(Router::new().fallback(relay));
    let envoy =
        Envoy::builder(&with_limiter(json!({})), origin.address).workers(1).limiter(relay).start().await;
    let mut statuses = Vec::new();
    eventually("two bulletins have been through it all", async || {
        statuses.push(envoy.get("/").status().await);
        bulletins.load(Ordering::Relaxed) >= 6
    })
    .await;
    expect_totals(&limiter, &statuses).await;
}

#[tokio::test]
async fn reloads_lose_no_count_even_in_an_outage() {
    let policy = |limit| json!({"limits": [per_ip(limit, "1h")]});
    let mut site = Site::start_with(Backend::Redis, policy(1), Builder::reloadable).await;
    let mut statuses = Vec::new();
    for limit in 2..8 {
        if limit == 5 {
            site.limiters.iter_mut().for_each(|limiter| limiter.process.kill());
        }
        statuses.extend(times(20, || site.get("/")).await);
        site.reload(policy(limit)).await;
    }
    site.limiters[0].restart().await;
    let view = expect_totals(&site.limiters[0], &statuses).await;
    assert_eq!(view["totals"]["no_verdict"], site.decisions("-", "no_verdict").await);
}

#[tokio::test]
async fn twenty_thousand_clients_take_bounded_memory_and_hide_no_heavy_one() {
    let site = start(json!({"deny": ["198.0.0.0/8"]})).await;
    let (limiter, redis) = (&site.limiters[0], &site.redis[0]);
    let send = async |clients: std::ops::Range<usize>| {
        let mut connection = BufReader::new(TcpStream::connect(site.address()).await.unwrap());
        let heavy = |n: usize| n.is_multiple_of(200).then(|| "198.51.100.66".to_owned());
        for address in clients.flat_map(|n| heavy(n).into_iter().chain([client(n)])) {
            let request = format!("GET / HTTP/1.1\r\nhost: a\r\nx-forwarded-for: {address}\r\n\r\n");
            connection.write_all(request.as_bytes()).await.unwrap();
            let mut reply = Vec::new();
            connection.read_until(b'}', &mut reply).await.unwrap();
            assert!(reply.trim_ascii_start().starts_with(b"HTTP/1.1 403"));
        }
    };
    join_all((0..20_000).step_by(1000).map(|first| send(first..first + 1000))).await;
    let view = expect_totals(limiter, &[403; 20_100]).await;
    assert_eq!(view["refused"][0][0], "198.51.100.66");
    assert!(!limiter.get("/metrics").await.1.contains("198."));
    let keys = redis.keys().await;
    // Three series in each step of three spans, the rosters, and a key for each worker.
    assert!(keys.len() < 3 * (61 + 61 + 49) + 20);
    for key in keys {
        assert!(key.starts_with("ng1:") && redis.run::<i64>(&["PTTL", &key]).await != -1, "{key}");
        assert!(redis.run::<usize>(&["STRLEN", &key]).await < 16 << 10, "{key}");
    }
}

#[tokio::test]
async fn a_route_shows_its_gates_what_shadow_would_do_and_the_origins_health() {
    let total = json!({"name": "total", "key": [], "limit": 1000, "window": "1s",
        "adaptive": {"by": "load", "min": 100}});
    let trial = json!({"name": "trial", "key": ["ip"], "limit": 1, "window": "1h", "mode": "shadow"});
    let site =
        start(json!({"routes": [{"name": "api", "match": {"prefix": "/api"}, "limits": [total, trial]}]}))
            .await;
    let (query, mut statuses) = (json!({"route": "api"}), Vec::new());
    eventually("the limit has shrunk", async || {
        statuses.extend(times(25, || site.envoys[0].get("/api").answered(503)).await);
        view(&site.limiters[0], &query).await["sizes"][0]["size"].as_u64().is_some_and(|size| size < 1000)
    })
    .await;
    expect_totals(&site.limiters[0], &statuses).await;
    let is_timed = |view: &Value| view["totals"]["errors"].as_u64() > Some(0);
    let view = view_when(&site.limiters[1], "errors show", query, is_timed).await;
    assert_eq!(view["totals"]["errors"], view["totals"]["timed"]);
    assert!(view["totals"]["p95_ms"].as_f64() > Some(0.0));
    assert_eq!(view["outcomes"]["api"]["trial"]["shadow_refused"], statuses.len() - 1);
    assert_eq!([&view["gates"][0]["adaptive"]["by"], &view["gates"][1]["mode"]], ["load", "shadow"]);
}

#[tokio::test]
async fn it_tells_which_policy_each_envoy_runs() {
    let site = Site::start_with(Backend::Redis, shop(), Builder::reloadable).await;
    let has_two = |view: &Value, differ| matches!(items(&view["envoys"]), [one, other] if (one["policy"] != other["policy"]) == differ);
    let before =
        view_when(&site.limiters[0], "both run one policy", json!({}), |it| has_two(it, false)).await;
    assert_eq!([&before["envoys"][0]["name"], &before["envoys"][0]["address"]], ["nilgate", "127.0.0.1"]);
    site.envoys[0].reload(&with_limiter(json!({"namespace": "shop"}))).await;
    view_when(&site.limiters[0], "they differ", json!({}), |it| has_two(it, true)).await;
}

#[tokio::test]
async fn with_statistics_off_redis_gets_counts_but_no_figure() {
    let (redis, origin) = (Redis::start().await, Origin::start().await);
    let limiter = Limiter::start(&redis.url()).await;
    let start = async |namespace: &str, statistics: bool| {
        let mut policy = with_limiter(json!({"namespace": namespace, "limits": [per_ip(1, "1h")]}));
        policy["limiter"]["statistics"] = json!(statistics);
        let envoy = Envoy::builder(&policy, origin.address).limiter(limiter.address).start().await;
        assert_eq!(times(2, || envoy.get("/")).await, [200, 429]);
        envoy
    };
    let _envoys = (start("quiet", false).await, start("loud", true).await);
    let has = async |prefix: &str| redis.keys().await.iter().any(|key| key.starts_with(prefix));
    eventually("the later Envoy has reported", async || has("ng1:loud:stats:refused").await).await;
    assert_eq!([has("ng1:quiet:sw").await, has("ng1:quiet:stats").await], [true, false]);
}
