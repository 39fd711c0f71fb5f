//! How Envoy treats traffic under the generated configuration.

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, Version};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::client;
use crate::support::envoy::{Envoy, manager};
use crate::support::origin::{self, Origin, Seen};
use crate::support::process::eventually;
use crate::support::shell::{limited, limited_by_body, logged};
use crate::support::site::in_turn;

fn denying() -> Value {
    json!({"version": 1, "deny": ["203.0.113.0/24"]})
}

#[tokio::test]
async fn by_default_a_client_cannot_choose_its_address() {
    let origin = Origin::start().await;
    let envoy = Envoy::builder(&limited(1), origin.address).trusting_nobody().start().await;
    assert_eq!(envoy.get("/limited").from("198.51.100.1").status().await, 200);
    assert_eq!(envoy.get("/limited").from("198.51.100.2").status().await, 429);
}

#[tokio::test]
async fn forwarded_addresses_count_only_from_trusted_proxies() {
    let origin = Origin::start().await;
    let builder = || Envoy::builder(&denying(), origin.address);
    let trusting = builder().flag("--trusted-proxies", "10.0.0.0/8").start().await;
    assert_eq!(trusting.get("/").from("198.51.100.1, 203.0.113.9, 10.1.1.1").status().await, 403);
    assert_eq!(trusting.get("/").from("203.0.113.9, 198.51.100.1").status().await, 200);
    assert_eq!(origin.last().header("x-forwarded-for").unwrap().split(',').count(), 3, "one more hop");
    for padding in [&b"198.51.100.1, "[..], b"a,", b",", b"\xff,"] {
        for times in [1, 19, 20, 21, 2000] {
            let padded = [&padding.repeat(times), &b"203.0.113.9"[..]].concat();
            let status = trusting.get("/").header("x-forwarded-for", padded).status().await;
            assert_eq!(status, 403, "{padding:?} {times} times");
        }
    }

    let elsewhere = builder().trusting_nobody().flag("--trusted-proxies", "10.0.0.0/8").start().await;
    for forged in ["203.0.113.9", "203.0.113.9:80", "203.0.113.9:80, 10.1.1.1"] {
        assert_eq!(elsewhere.get("/").from(forged).status().await, 200);
    }

    for (envoy, scheme) in [(&trusting, "https"), (&elsewhere, "http")] {
        for request in
            [envoy.get("/"), envoy.get("/").from("198.51.100.1"), envoy.post("/").body("a").http2()]
        {
            assert_eq!(request.header("x-forwarded-proto", "https").status().await, 200);
            assert_eq!(origin.last().header("x-forwarded-proto"), Some(scheme));
        }
    }
}

#[tokio::test]
async fn trusted_hops_count_from_the_end() {
    let origin = Origin::start().await;
    let envoy =
        Envoy::builder(&denying(), origin.address).trusting_nobody().flag("--trusted-hops", 2).start().await;
    assert_eq!(envoy.get("/").from("198.51.100.1, 203.0.113.9, 10.1.1.1").status().await, 403);
    assert_eq!(envoy.get("/").from("203.0.113.9, 198.51.100.1, 10.1.1.1").status().await, 200);
    assert_eq!(envoy.get("/").from("198.51.100.1:1, 203.0.113.9:2, unix:").status().await, 403);
    assert_eq!(envoy.get("/").from("203.0.113.9, 198.51.100.1:2, 10.1.1.1:3").status().await, 200);
}

#[tokio::test]
async fn a_gate_that_reads_the_body_sees_the_client_behind_a_port() {
    let origin = Origin::start().await;
    let mut policy = limited_by_body(1);
    policy["routes"][0]["limits"][0]["key"] = json!(["ip", "json:/user"]);
    let envoy = Envoy::start(&policy, &origin).await;
    let clients = ["198.51.100.1:1", "198.51.100.1:2", "198.51.100.2:3"];
    let posts = clients.map(|client| envoy.post("/limited").from(client).json(&json!({"user": "a"})));
    assert_eq!(in_turn(posts).await, [200, 429, 200]);
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn forged_headers_are_gone_before_any_filter_runs() {
    let origin = Origin::start().await;
    let cache = Origin::start().await;
    let without_filter =
        |config: &mut Value| drop(manager(config)["http_filters"].as_array_mut().unwrap().remove(0));
    let builder = Envoy::builder(&denying(), origin.address).flag("--cache-upstream", cache.address);
    let envoy = builder.edit(without_filter).start().await;

    let forged = ["x-nilgate-cache-only", "x-nilgate-anything", "x-envoy-external-address"];
    forged.iter().fold(envoy.get("/"), |request, name| request.header(name, "1")).send().await;
    assert_eq!(forged.map(|name| origin.last().headers.contains_key(name)), [false; 3]);
    assert_eq!(cache.count(), 0);
}

#[tokio::test]
async fn a_tagged_client_reads_from_the_cache_and_writes_to_the_origin() {
    let origin = Origin::with(async |_| StatusCode::NOT_FOUND).await;
    let cache = Origin::start().await;
    let policy = json!({"version": 1, "secrets": [{"env": "NILGATE_SECRET"}], "routes": [
        {"name": "all", "match": {"prefix": "/"}, "empty": {"status": [404], "tag": {"after": 3}}},
    ]});
    let envoy = Envoy::builder(&policy, origin.address).flag("--cache-upstream", cache.address).start().await;
    eventually("reads go to the cache", async || envoy.get("/").status().await == 200).await;
    envoy.request("HEAD", "/").send().await;
    envoy.post("/").send().await;
    assert_eq!((origin.count(), cache.count()), (4, 2));
}

#[tokio::test]
async fn the_path_and_host_arrive_as_they_were_sent() {
    let origin = Origin::start().await;
    let envoy = Envoy::start(&denying(), &origin).await;
    let path = "//A/./b/../%63%2Fd;e?f=%20&f";
    assert_eq!(envoy.get(path).header("host", "Shop.example:81").status().await, 200);
    assert_eq!(origin.last().uri, path);
    assert_eq!(origin.last().header("host"), Some("Shop.example:81"));

    let reply = client::raw(envoy.address, "GET / HTTP/1.0\r\nHost: shop\r\n\r\n").await;
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
}

#[tokio::test]
async fn only_grpc_reaches_the_origin_over_http2() {
    let (address, _server) =
        origin::serve(Router::new().fallback(async |version: Version| format!("{version:?}")));
    let envoy = Envoy::builder(&denying(), address).start().await;
    let call = |kind| envoy.post("/a.B/C").http2().header("content-type", kind).send();
    assert_eq!(call("application/grpc").await.text(), "HTTP/2.0");
    assert_eq!(call("application/json").await.text(), "HTTP/1.1");
}

#[tokio::test]
async fn a_websocket_passes_and_counts_once() {
    let echo = async |request: Request| {
        tokio::spawn(async {
            let (mut from, mut to) =
                tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "websocket")])
    };
    let (address, _server) = origin::serve(Router::new().fallback(echo));
    let envoy = Envoy::builder(&limited(1), address).reloadable().start().await;
    let upgrade = envoy.get("/limited").header("connection", "upgrade").header("upgrade", "websocket");

    let mut socket = TokioIo::new(hyper::upgrade::on(upgrade.clone().open().await.unwrap()).await.unwrap());
    for byte in 0..3 {
        socket.write_u8(byte).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), byte);
        envoy.reload(&limited(1 + u32::from(byte % 2))).await;
    }
    assert_eq!(upgrade.status().await, 429);
}

/// Envoy keeps what it may have to send again, but only as much as its buffer holds.
#[tokio::test]
async fn a_put_larger_than_the_buffer_passes_whole() {
    let origin = Origin::start().await;
    let envoy = Envoy::start(&denying(), &origin).await;
    assert_eq!(envoy.request("PUT", "/").body(vec![7; 3 << 20]).status().await, 200);
    assert_eq!(origin.last().body.len(), 3 << 20);
}

/// Envoy's default would cut it at 15 s. Envoy tells the origin of any timeout that a request has.
#[tokio::test]
async fn a_stream_has_no_timeout() {
    let origin = Origin::start().await;
    let with_default_route = |config: &mut Value| {
        let router = manager(config)["http_filters"].as_array_mut().unwrap().last_mut().unwrap();
        router["typed_config"]["suppress_envoy_headers"] = json!(false);
        let routes = manager(config)["route_config"]["virtual_hosts"][0]["routes"].as_array_mut().unwrap();
        routes.insert(0, json!({"match": {"path": "/default"}, "route": {"cluster": "origin"}}));
    };
    let envoy = Envoy::builder(&denying(), origin.address).edit(with_default_route).start().await;
    for (path, timeout_ms) in [("/default", Some("15000")), ("/events", None)] {
        assert_eq!(envoy.get(path).status().await, 200);
        assert_eq!(origin.last().header("x-envoy-expected-rq-timeout-ms"), timeout_ms, "{path}");
    }
}

#[tokio::test]
async fn only_refusals_are_logged_and_metrics_have_labels() {
    let status = |seen: Seen| if seen.uri == "/broken" { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
    let origin = Origin::with(move |seen| async move { status(seen) }).await;
    let mut envoy = Envoy::builder(&limited(1), origin.address).workers(1).start().await;
    envoy.get("/unlimited").send().await;
    assert_eq!(envoy.get("/broken").status().await, 502);
    for expected in [200, 429] {
        assert_eq!(envoy.get("/limited?password=hunter2").from("198.51.100.7").status().await, expected);
    }
    logged(&mut envoy.process, "Z 198.51.100.7 GET /limited 429 route=limited gate=").await;
    let log = envoy.process.log();
    assert!(log.matches(" GET ").count() == 1 && !log.contains("hunter2"), "{log}");

    let labels = [("route", "limited"), ("gate", "per-ip"), ("outcome", "refused")];
    eventually("the refusal is counted", async || {
        envoy.metric("nilgate_decisions_total", &labels).await == 1
    })
    .await;
}
