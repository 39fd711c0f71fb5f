//! Requests that have broken other filters.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::client::raw;
use crate::support::envoy::Envoy;
use crate::support::origin::serve;
use crate::support::process::eventually;
use crate::support::site::{Backend, Site, per_ip, times};
use crate::tags;

/// One HTTP/2 request on a new connection, with a path that no client library would send.
async fn status_over_http2(site: &Site, path: &[u8]) -> Vec<u8> {
    // HPACK: `:method GET`, `:scheme http`, then literals for `:path` and `:authority`.
    let block = [&[0x82, 0x86, 0x04, path.len() as u8], path, &[0x01, 1, b'a']].concat();
    let settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let headers = [0, 0, block.len() as u8, 1, 5, 0, 0, 0, 1];
    let mut stream = TcpStream::connect(site.address()).await.unwrap();
    stream
        .write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &headers, &block].concat())
        .await
        .unwrap();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await.unwrap();
        let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
        stream.read_exact(&mut payload).await.unwrap();
        if head[3] == 1 {
            return payload;
        }
    }
}

/// Frozen limiters hold verdicts for the policy's whole timeout. A frozen Redis is given up within a second.
fn signal_limiters(site: &Site, signal: Signal) {
    for limiter in &site.limiters {
        limiter.process.signal(signal);
    }
}

#[tokio::test]
async fn bytes_that_are_not_text_get_an_answer() {
    let key = ["header:user-agent", "cookie:id", "query:q", "path", "host", "suspicion"];
    let mut policy = tags::policy(json!({"tag": {}}));
    policy["limits"] = json!([{"name": "all", "key": key, "on_missing": "ip", "limit": 100, "window": "1m"}]);
    let content = json!({"name": "content", "match": {"path": "/content/{id}"}, "id": {"from": "path:id", "format": "ulid"}});
    policy["routes"].as_array_mut().unwrap().push(content);
    let site = Site::start_small_with(Backend::Redis, policy, |envoy| envoy.workers(1)).await;

    let envoy = &site.envoys[0];
    assert_eq!(envoy.get("/items").header("user-agent", b"bot\xA1\xB1").status().await, 200);
    assert_eq!(envoy.get("/items").header("cookie", b"id=\xff; nilgate=\xfe;;=; \xc3").status().await, 200);
    assert_eq!(envoy.get("/items/%ff%00%?q=%c3%28&%=%").status().await, 200);
    assert_eq!(envoy.get("/items").header("user-agent", "a".repeat(20_000)).status().await, 400);
    const STATUS_400: u8 = 0x8c;
    assert_eq!(status_over_http2(&site, b"/content/\xff\xfe").await[0], STATUS_400);
    for head in [
        "OPTIONS * HTTP/1.1\r\nhost: a",
        "CONNECT a:1 HTTP/1.1\r\nhost: a:1",
        "GET http://a HTTP/1.1\r\nhost: .",
    ] {
        let reply = raw(site.address(), format!("{head}\r\nconnection: close\r\n\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 2") || reply.starts_with("HTTP/1.1 4"), "{head}: {reply}");
    }
    assert_eq!(envoy.get("/items").status().await, 200);
}

#[tokio::test]
async fn grpc_gets_resource_exhausted() {
    let site = Site::start_small(Backend::Redis, json!({"limits": [per_ip(1, "10m")]})).await;
    let call =
        || site.post("/shop.Cart/Add").http2().header("content-type", "application/grpc").body(vec![0; 5]);
    assert_eq!(call().send().await.header("grpc-status"), None);
    let refusal = call().send().await;
    assert_eq!(
        [refusal.header("grpc-status"), refusal.header("grpc-message")],
        [Some("8"), Some("Too many requests.")]
    );
    assert_eq!(site.origin.count(), 1);
}

#[tokio::test]
async fn a_large_upload_passes_whole_while_its_verdict_is_awaited() {
    let by_name =
        json!({"name": "name", "key": ["json:/name"], "on_missing": "reject", "limit": 1, "window": "1m"});
    let login = json!({"name": "login", "match": {"path": "/login"}, "limits": [by_name]});
    let site =
        Site::start_small(Backend::Redis, json!({"limits": [per_ip(9, "10m")], "routes": [login]})).await;
    let body: Vec<u8> = (0..5_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();

    signal_limiters(&site, Signal::STOP);
    let upload = || site.post("/upload").body(body.clone());
    let uploads = [upload(), upload().trailer("checksum", "1")].map(|request| tokio::spawn(request.status()));
    let active = async || site.envoys[0].stat("http.ingress.downstream_rq_active").await;
    eventually("both wait", async || active().await == 2 && site.events("batch").await > 0).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(site.origin.count(), 0);
    signal_limiters(&site, Signal::CONT);
    for upload in uploads {
        assert_eq!(upload.await.unwrap(), 200);
    }
    assert!(site.origin.seen().iter().all(|seen| seen.body == body));
}

#[tokio::test]
async fn clients_that_leave_while_they_wait_harm_nothing() {
    let mut policy = tags::policy(json!({"tag": {}}));
    policy["limits"] =
        json!([{"name": "slots", "key": ["ip"], "algorithm": "concurrency", "limit": 5, "window": "10m"}]);
    let site = Site::start_small(Backend::Redis, policy).await;
    let active = async || site.envoys[0].stat("http.ingress.downstream_rq_active").await;

    signal_limiters(&site, Signal::STOP);
    let clients: Vec<_> = (0..20).map(|_| tokio::spawn(site.envoys[0].get("/items/0").status())).collect();
    eventually("all wait", async || active().await == 20).await;
    clients.iter().for_each(tokio::task::JoinHandle::abort);
    eventually("all have left", async || active().await == 0).await;
    signal_limiters(&site, Signal::CONT);

    eventually("their slots are back", async || site.get("/").status().await == 200).await;
    assert!(
        site.origin
            .seen()
            .iter()
            .all(|seen| seen.uri == "/" && seen.header("x-nilgate-cache-only").is_none())
    );
}

#[tokio::test]
async fn an_event_stream_counts_once_and_is_never_buffered() {
    let endless = async || {
        let events = stream::iter([Ok::<_, std::io::Error>("data: 1\n\n")]).chain(stream::pending());
        ([("content-type", "text/event-stream")], Body::from_stream(events))
    };
    let (origin, _server) = serve(Router::new().fallback(endless));
    let mut policy = tags::policy(json!({"json": {"items": []}, "tag": {}}));
    policy["limits"] = json!([per_ip(1, "10m")]);
    let envoy = Envoy::builder(&policy, origin).start().await;
    let mut response = envoy.get("/items").open().await.unwrap();
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "data: 1\n\n");
    assert_eq!(times(1, || envoy.get("/items")).await, [429]);
}
