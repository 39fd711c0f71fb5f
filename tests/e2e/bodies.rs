//! Keys in request bodies, and the ways of hiding one.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::client::{Request, raw};
use crate::support::envoy::{Builder, manager};
use crate::support::site::{Backend, Site, admitted_at_once, in_turn, per_ip, times};

embedded_and_on_redis!(a_body_key_cannot_be_dodged);

const FORM: &str = "application/x-www-form-urlencoded";

fn policy() -> Value {
    let key = json!({"from": "json:/user", "as": "email"});
    let account =
        json!({"name": "account", "key": [key], "on_missing": "reject", "limit": 1, "window": "10m"});
    json!({
        "limits": [{"name": "site", "key": [], "limit": 10, "window": "10m"}],
        "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [account]}],
    })
}

fn login(site: &Site, user: &str) -> Request {
    site.post("/login").json(&json!({"user": user}))
}

pub fn with_filters(envoy: Builder, edit: fn(&mut Vec<Value>)) -> Builder {
    envoy.edit(move |bootstrap| edit(manager(bootstrap)["http_filters"].as_array_mut().unwrap()))
}

async fn a_body_key_cannot_be_dodged(backend: Backend) {
    let site = Site::start(backend, policy()).await;
    // No more than the site's limit: on a cluster, each holds a place there until it is refused.
    assert_eq!(admitted_at_once(10, |_| login(&site, "a@example.com")).await, 1);
    assert_eq!(site.origin.last().body, r#"{"user":"a@example.com"}"#);

    let send = |kind: &str, body: &[u8]| site.post("/login").header("content-type", kind).body(body.to_vec());
    let as_json = |body: &str| send("application/json", body.as_bytes());
    let plain = r#"{"user":"a@example.com"}"#;
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    zipped.write_all(plain.as_bytes()).unwrap();
    let utf16: Vec<u8> = plain.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let part = "--b\r\nContent-Disposition: form-data; name=\"user\"\r\n\r\na@example.com\r\n--b--\r\n";
    let padded = |bytes| format!(r#"{{"pad":"{}","user":"a@example.com"}}"#, "x".repeat(bytes));
    let attempts = [
        (as_json(r#"{"user":" A@Example.com"}"#), 429),
        (as_json(r#"{"\u0075ser":"\u0061@example.com"}"#), 429),
        (as_json(r#"{"USER":"a@example.com"}"#), 429),
        (as_json(r#"{"user":"b@example.com","user":"a@example.com"}"#), 400),
        (as_json(r#"{"user":["a@example.com"]}"#), 400),
        (as_json(r#"{"user":"a@example.com"} x"#), 400),
        (as_json(&"[".repeat(60_000)), 400),
        (as_json("{}"), 400),
        (site.post("/login"), 400),
        (send("text/plain", plain.as_bytes()), 429),
        (send(FORM, b"user=a%40example.com"), 429),
        (send(FORM, b"user=b%40example.com&user=a%40example.com"), 400),
        (send("multipart/form-data; boundary=b", part.as_bytes()), 429),
        (send("application/json; charset=utf-16", &utf16), 415),
        (send("application/json", &utf16), 400),
        (send("application/json", &zipped.finish().unwrap()).header("content-encoding", "gzip"), 415),
        (as_json(plain).trailer("checksum", "1"), 429),
        (as_json(&padded(60_000)), 429),
        (as_json(&padded(60_000)).trailer("checksum", "1"), 429),
        (as_json(&padded(70_000)), 413),
        (as_json(&padded(70_000)).trailer("checksum", "1"), 413),
    ];
    for (index, (request, status)) in attempts.into_iter().enumerate() {
        assert_eq!(request.status().await, status, "attempt {index}");
    }
    for (body, status) in [(plain.to_owned(), "429"), (padded(70_000), "413")] {
        let chunks: String = body
            .as_bytes()
            .chunks(7)
            .map(|it| format!("{:x}\r\n{}\r\n", it.len(), str::from_utf8(it).unwrap()))
            .collect();
        let head =
            "POST /login HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
        assert_eq!(&raw(site.address(), format!("{head}{chunks}0\r\n\r\n")).await[9..12], status);
    }
    assert_eq!(site.origin.count(), 1);
    assert_eq!(login(&site, "b@example.com").trailer("checksum", "1").status().await, 200);
    assert_eq!(site.origin.last().body, r#"{"user":"b@example.com"}"#);
}

#[tokio::test]
async fn the_two_entries_charge_once_in_either_order() {
    for edit in [|_: &mut Vec<Value>| {}, |filters: &mut Vec<Value>| filters.swap(0, 1)] {
        let site = Site::start_small_with(Backend::Redis, policy(), |envoy| with_filters(envoy, edit)).await;
        assert_eq!(
            in_turn(["a", "b", "c", "d", "a"].map(|user| login(&site, user))).await,
            [200, 200, 200, 200, 429]
        );
        assert_eq!(times(3, || site.post("/other").body("x")).await, [200; 3]);
        assert_eq!(times(4, || site.get("/")).await, [200, 200, 200, 429]);
    }
}

#[tokio::test]
async fn a_body_gate_in_shadow_lets_anything_through_whole() {
    let mut policy = policy();
    policy["routes"][0]["mode"] = json!("shadow");
    policy["limits"] = json!([per_ip(100, "10m")]);
    let site = Site::start_small(Backend::Redis, policy).await;
    for body in
        [br#"{"user":"a"}"#.to_vec(), br#"{"user":"a"}"#.to_vec(), b"{".to_vec(), vec![b'x'; 3_000_000]]
    {
        assert_eq!(site.post("/login").body(body.clone()).status().await, 200);
        assert_eq!(site.origin.last().body, body);
    }
    assert_eq!(site.decisions("account", "shadow_refused").await, 3);
}

#[tokio::test]
async fn a_shadow_gate_never_holds_an_upload_of_unknown_length() {
    let rule = json!({"name": "it", "when": {"from": "json:/a", "present": true}, "mode": "shadow"});
    let site = Site::start_small(
        Backend::Redis,
        json!({"rules": [rule], "limits": [crate::support::site::per_ip(99, "1m")]}),
    )
    .await;
    for _ in 0..5 {
        let upload = site.post("/").header("transfer-encoding", "chunked").body(vec![b' '; 5 << 20]);
        assert_eq!((upload.status().await, site.origin.last().body.len()), (200, 5 << 20));
    }
    assert_eq!(site.post("/").json(&json!({"a": 1})).status().await, 200);
    assert_eq!(site.decisions("it", "shadow_refused").await, 1);
}
