//! The PROXY protocol, a CDN's header, and refusals that another origin's page reads.

use serde_json::{Value, json};

use crate::support::client::raw;
use crate::support::envoy::Envoy;
use crate::support::origin::Origin;

fn denying() -> Value {
    json!({"deny": ["203.0.113.0/24"]})
}

#[tokio::test]
async fn the_proxy_protocol_is_believed_only_from_trusted_proxies_and_their_clients_headers_are_not() {
    let origin = Origin::start().await;
    let start = async |trusted: &str| {
        let builder = Envoy::builder(&denying(), origin.address).trusting_nobody();
        builder.flag(&format!("--trusted-proxies={trusted}"), "--proxy-protocol").start().await
    };
    let ask = async |envoy: &Envoy, client: &str, forwarded: &str| {
        let head = format!("PROXY TCP4 {client} 192.0.2.1 5000 443\r\n");
        let request =
            format!("GET / HTTP/1.1\r\nhost: a\r\nx-forwarded-for: {forwarded}\r\nconnection: close\r\n\r\n");
        raw(envoy.address, head + &request).await.split(' ').nth(1).map(str::to_owned)
    };
    let trusting = start("127.0.0.0/8,10.0.0.0/8").await;
    for (client, forwarded, status) in [
        ("203.0.113.9", "192.0.2.7", "403"),
        ("192.0.2.7", "203.0.113.9", "200"),
        ("10.0.0.1", "203.0.113.9", "200"),
    ] {
        assert_eq!(ask(&trusting, client, forwarded).await.as_deref(), Some(status), "{client}");
    }
    assert_eq!(ask(&start("10.0.0.0/8").await, "10.0.0.1", "10.0.0.1").await, None);
}

#[tokio::test]
async fn a_cdns_header_is_believed_only_from_trusted_proxies() {
    let origin = Origin::start().await;
    let builder = || Envoy::builder(&denying(), origin.address).flag("--client-header", "CF-Connecting-IP");
    let trusting = builder().start().await;
    let elsewhere = builder().trusting_nobody().flag("--trusted-proxies", "10.0.0.0/8").start().await;
    for (envoy, named, forwarded, status) in [
        (&trusting, "203.0.113.9", "192.0.2.7", 403),
        (&trusting, "203.0.113.9:4711", "192.0.2.7", 403),
        (&trusting, "192.0.2.7", "203.0.113.9", 200),
        (&trusting, "", "203.0.113.9", 200),
        (&elsewhere, "203.0.113.9", "203.0.113.9", 200),
    ] {
        let request = envoy.get("/").from(forwarded).header("cf-connecting-ip", named);
        assert_eq!(request.status().await, status, "{named} {forwarded}");
    }
}

#[tokio::test]
async fn only_a_listed_origin_may_read_refusals_and_the_origins_answers_stay_as_they_are() {
    let origin = Origin::start().await;
    let envoy = Envoy::builder(&denying(), origin.address)
        .flag("--cors-origin", "https://App.test:443/")
        .start()
        .await;
    let allowed = "access-control-allow-origin";
    let refusal = envoy.get("/").from("203.0.113.9").header("origin", "https://app.test").send().await;
    assert_eq!((refusal.status, refusal.header(allowed)), (403, Some("https://app.test")));
    assert_eq!(
        (refusal.header("content-type"), &refusal.json()["reason"]),
        (Some("application/problem+json"), &json!("listed"))
    );
    for (client, page) in [("203.0.113.9", "https://app.test.evil.test"), ("192.0.2.7", "https://app.test")] {
        assert_eq!(envoy.get("/").from(client).header("origin", page).send().await.header(allowed), None);
    }
    let preflight = envoy.request("OPTIONS", "/").from("203.0.113.9").header("origin", "https://app.test");
    let reply = preflight.header("access-control-request-method", "PUT").send().await;
    assert_eq!((reply.status, reply.header("access-control-allow-methods")), (200, Some("PUT")));
    assert_eq!(origin.count(), 1);
}
