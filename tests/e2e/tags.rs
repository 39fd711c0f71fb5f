//! Empty results, and the tag that follows three in a row.

use std::io::Write;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::envoy::Envoy;
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, client, in_turn, times};

on_every_backend!(a_client_that_hops_and_keeps_no_cookie_is_tagged_everywhere);
embedded_and_on_redis!(
    three_misses_tag_a_cookie_and_not_its_neighbours,
    an_address_that_mixes_in_hits_is_tagged_whole,
);

pub fn policy(empty: Value) -> Value {
    json!({
        "secrets": [{"env": "NILGATE_SECRET"}],
        "routes": [{"name": "items", "match": {"prefix": "/items"}, "empty": empty}],
    })
}

pub async fn is_tagged(site: &Site, request: Request) -> bool {
    assert_eq!(request.status().await, 200);
    site.origin.last().header("x-nilgate-cache-only") == Some("1")
}

/// Misses three times as a browser would, and returns the last cookie.
pub async fn earn_tag(site: &Site, address: &str) -> String {
    let mut cookie = String::new();
    for _ in 0..3 {
        let reply = site.get("/items/0").from(address).header("cookie", &cookie).answered(404).send().await;
        assert_eq!((reply.status, reply.header("cache-control")), (404, Some("private, no-store")));
        cookie = reply.cookie("nilgate").unwrap().to_owned();
    }
    cookie
}

async fn tagged_everywhere(site: &Site, request: impl Fn(&Envoy) -> Request) {
    for envoy in &site.envoys {
        eventually("the tag holds", async || is_tagged(site, request(envoy)).await).await;
        assert!(is_tagged(site, request(envoy)).await, "on the other worker too");
    }
}

async fn three_misses_tag_a_cookie_and_not_its_neighbours(backend: Backend) {
    let site = Site::start(backend, policy(json!({"tag": {}}))).await;
    assert_eq!(site.get("/items/1").send().await.cookie("nilgate"), None);
    let cookie = earn_tag(&site, &client(1)).await;

    for _ in 0..2 {
        assert!(is_tagged(&site, site.get("/elsewhere").from(&client(2)).header("cookie", &cookie)).await);
    }
    for address in [client(1), client(2)] {
        assert!(!is_tagged(&site, site.get("/").from(&address)).await);
        assert!(!is_tagged(&site, site.get("/").from(&address).header("cookie", "nilgate=forged")).await);
    }

    let miss = site.get("/items/0").header("cookie", &cookie).answered(404).send().await;
    assert_eq!((miss.status, miss.header("cache-control")), (503, Some("no-store")));
    assert_eq!(miss.json()["reason"], "cache_only_miss");
    assert!((500..=600).contains(&miss.header("retry-after").unwrap().parse::<u32>().unwrap()));
    let hit =
        site.get("/items/1").header("cookie", &cookie).answered_with("cache-control", "public").send().await;
    assert_eq!(hit.header("cache-control"), Some("private, no-store"));
}

async fn a_client_that_hops_and_keeps_no_cookie_is_tagged_everywhere(backend: Backend) {
    let mut site = Site::start(backend, policy(json!({"tag": {}}))).await;
    assert_eq!(times(3, || site.get("/items/0").answered(404)).await, [404; 3]);
    tagged_everywhere(&site, |envoy| envoy.get("/")).await;
    tagged_everywhere(&site, |envoy| envoy.get("/").header("cookie", "nilgate=forged")).await;
    assert!(!is_tagged(&site, site.get("/").header("user-agent", "a neighbour")).await);
    if backend != Backend::Embedded {
        site.envoys = vec![site.envoy().start().await];
        tagged_everywhere(&site, |envoy| envoy.get("/")).await;
    }
}

async fn an_address_that_mixes_in_hits_is_tagged_whole(backend: Backend) {
    let site = Site::start(backend, policy(json!({"tag": {"after": 50, "per_address": 6}}))).await;
    let first = site.get("/items/0").answered(404).send().await;
    let statuses =
        in_turn([200, 404].repeat(5).into_iter().map(|it| site.get("/items/0").answered(it))).await;
    assert_eq!(statuses, [200, 404].repeat(5));
    tagged_everywhere(&site, |envoy| envoy.get("/").header("cookie", first.cookie("nilgate").unwrap())).await;
}

#[tokio::test]
async fn an_origin_that_ignores_the_tag_gets_a_few_of_its_misses() {
    let site = Site::start(Backend::Embedded, policy(json!({"tag": {}}))).await;
    let cookie = earn_tag(&site, &client(1)).await;
    let began = Instant::now();
    let guess = |n| site.get(&format!("/items/{n}")).header("cookie", &cookie).answered(404).status();
    assert_eq!(join_all((0..200).map(guess)).await, [503; 200]);
    let reached = site.origin.count() as u64 - 3;
    assert!((10..=11 + began.elapsed().as_secs()).contains(&reached), "{reached}");
}

#[tokio::test]
async fn a_hit_ends_a_streak_and_a_failure_does_not() {
    let site = Site::start(Backend::Embedded, policy(json!({"tag": {}}))).await;
    in_turn([404, 404, 200, 404, 500, 404, 503].map(|status| site.get("/items/0").answered(status))).await;
    assert_eq!(times(30, || site.get("/thumbnails/0").answered(404)).await, [404; 30]);
    assert!(!is_tagged(&site, site.get("/")).await);
    site.get("/items/0").answered(404).send().await;
    assert!(is_tagged(&site, site.get("/")).await);
}

#[tokio::test]
async fn a_header_or_a_small_body_can_mark_a_result_empty() {
    let empty = json!({"header": "x-empty", "json": {"items": []}, "tag": {}});
    let site = Site::start(Backend::Embedded, policy(empty)).await;
    let answer = |n, body: &[u8]| site.post("/items").from(&client(n)).echoed().body(body.to_vec());
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    zipped.write_all(br#"{"items":[]}"#).unwrap();
    let (zipped, long) =
        (zipped.finish().unwrap(), format!(r#"{{"items":[],"pad":"{}"}}"#, "x".repeat(5000)));

    for _ in 0..3 {
        let by_header = answer(0, b"").answered_with("x-empty", "1").answered_with("set-cookie", "session=1");
        let reply = by_header.send().await;
        assert!(reply.cookie("session").is_some() && reply.cookie("nilgate").is_some());
        assert_eq!(answer(1, br#"{"total": 0, "items": [ ]}"#).send().await.json()["total"], 0);
        answer(2, br#"{"items":[1]}"#).send().await;
        let reply = answer(3, &zipped)
            .answered_with("content-encoding", "gzip")
            .answered_with("set-cookie", "session=1");
        let reply = reply.send().await;
        assert_eq!((&reply.body[..], reply.cookie("session")), (&zipped[..], Some("session=1")));
        assert_eq!(answer(4, long.as_bytes()).send().await.text(), long);
    }
    for (n, tagged) in [true, true, false, false, false].into_iter().enumerate() {
        assert_eq!(is_tagged(&site, site.get("/").from(&client(n))).await, tagged, "client {n}");
    }
}

#[tokio::test]
async fn envoys_own_404_is_no_empty_result() {
    let site = Site::start_with(Backend::Embedded, policy(json!({"tag": {}})), |envoy| {
        envoy.edit(|bootstrap| {
            let hosts = &mut crate::support::envoy::manager(bootstrap)["route_config"]["virtual_hosts"];
            let direct = json!({"match": {"prefix": "/items"}, "direct_response": {"status": 404}});
            hosts[0]["routes"].as_array_mut().unwrap().insert(0, direct);
        })
    })
    .await;
    assert_eq!(times(5, || site.get("/items/0")).await, [404; 5]);
    assert!(!is_tagged(&site, site.get("/")).await);
}

#[tokio::test]
async fn a_client_cannot_send_nilgates_headers() {
    let site = Site::start_with(Backend::Embedded, policy(json!({"tag": {}})), |envoy| {
        envoy.edit(|bootstrap| {
            crate::support::envoy::manager(bootstrap)["early_header_mutation_extensions"] = json!([])
        })
    })
    .await;
    let forged = site.get("/").header("x-nilgate-cache-only", "1").header("X-Nilgate-Flag", "a");
    forged.header("x_nilgate_flag", "b").header("x-nilgate-flag", "c").send().await;
    assert!(site.origin.last().headers.keys().all(|name| !name.as_str().contains("nilgate")));
}
