//! Body gates where Envoy hands over a body only once its headers have gone.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::bodies::with_filters;
use crate::support::client::raw;
use crate::support::envoy::Envoy;
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, in_turn, times};

type Edit = fn(&mut Vec<Value>);

const ALONE: Edit = |filters| drop(filters.remove(1));

fn policy() -> Value {
    let account = json!({"name": "account", "key": ["json:/user"], "on_missing": "reject", "limit": 2, "window": "1h",
        "reset_on": {"status": [202]}});
    json!({
        "limits": [{"name": "site", "key": [], "limit": 12, "window": "1h"}],
        "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [account]}],
    })
}

async fn charges_once_and_keeps_a_refused_body_from_the_origin(backend: Backend, edit: Edit) {
    let site = Site::start_small_with(backend, policy(), |envoy| with_filters(envoy, edit)).await;
    let login = |user: &str| site.post("/login").json(&json!({"user": user}));
    assert_eq!(
        in_turn([login("a"), login("a").trailer("sum", "1"), login("a"), login("a").http2()]).await,
        [200, 200, 429, 429]
    );
    assert_eq!(in_turn([login("b"), login("b").answered(202), login("b")]).await, [200, 202, 200]);
    assert_eq!(site.post("/login").json(&json!({})).status().await, 400);
    let bodies =
        Vec::from_iter(site.origin.seen().into_iter().map(|seen| seen.body).filter(|body| !body.is_empty()));
    assert_eq!(bodies, ["a", "a", "b", "b", "b"].map(|user| json!({"user": user}).to_string()));
    // Headers that reached the origin have spent the site's limit, whatever became of their bodies.
    assert_eq!(times(5, || site.post("/other").body("x")).await, [200, 200, 200, 200, 429]);
    assert_eq!([site.decisions("-", "passed").await, site.decisions("account", "refused").await], [9, 3]);
}

#[tokio::test]
async fn one_entry_is_enough() {
    for backend in [Backend::Embedded, Backend::Redis] {
        charges_once_and_keeps_a_refused_body_from_the_origin(backend, ALONE).await;
    }
}

#[tokio::test]
async fn a_second_entry_in_another_vm_or_with_no_flag_or_a_flag_on_the_only_one_changes_nothing() {
    let edits: [Edit; 4] = [
        |filters| filters[1]["typed_config"]["config"]["vm_config"]["vm_id"] = json!("other"),
        |filters| filters[1]["typed_config"]["config"]["allow_on_headers_stop_iteration"] = json!(false),
        |filters| {
            filters[1]["typed_config"] = filters[0]["typed_config"].clone();
            filters[0]["typed_config"]["config"]["vm_config"]["vm_id"] = json!("one");
            filters[1]["typed_config"]["config"]["vm_config"]["vm_id"] = json!("other");
        },
        |filters| {
            filters.remove(1);
            filters[0]["typed_config"]["config"]["allow_on_headers_stop_iteration"] = json!(true);
        },
    ];
    for edit in edits {
        charges_once_and_keeps_a_refused_body_from_the_origin(Backend::Redis, edit).await;
    }
}

#[tokio::test]
async fn a_key_in_the_query_is_charged_before_the_headers_go_and_not_again() {
    let site = Site::start_small_with(Backend::Redis, policy(), |envoy| with_filters(envoy, ALONE)).await;
    assert_eq!(times(2, || site.post("/login?user=a").json(&json!({"user": "a"}))).await, [200, 200]);
    let unfinished =
        "POST /login?user=a HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 9\r\n\r\n";
    assert!(raw(site.address(), unfinished).await.starts_with("HTTP/1.1 429"));
    assert_eq!(site.origin.count(), 2);
    assert_eq!(site.post("/login?user=b").json(&json!({"user": "a"})).status().await, 400);
}

#[tokio::test]
async fn an_origin_that_answers_the_headers_at_once_still_gets_no_refused_body() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let envoy = with_filters(Envoy::builder(&policy(), listener.local_addr().unwrap()), ALONE).start().await;
    let mut client = TcpStream::connect(envoy.address).await.unwrap();
    client.write_all(b"POST /login HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n").await.unwrap();
    let mut origin = listener.accept().await.unwrap().0;
    let mut received = vec![origin.read_u8().await.unwrap()];
    origin.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").await.unwrap();
    client.read_u8().await.unwrap();
    client.write_all(b"{\"bad\":1}").await.unwrap();
    let _ = origin.read_to_end(&mut received).await;
    assert!(received.ends_with(b"\r\n\r\n"), "{}", String::from_utf8_lossy(&received));
    eventually("nothing is held", async || envoy.metric("nilgate_held_body_bytes", &[]).await == 0).await;
}

#[tokio::test]
async fn a_body_that_never_comes_gets_no_headers_past_a_limit() {
    let vip = json!({"name": "vip", "action": "allow", "when": {"from": "json:/vip", "in": ["yes"]}});
    let anonymous = json!({"name": "anonymous", "key": ["ip"], "limit": 1, "window": "1h",
        "when": {"from": "form:token", "present": false}});
    let policy = json!({"rules": [vip], "limits": [anonymous]});
    let site = Site::start_small_with(Backend::Embedded, policy, |envoy| with_filters(envoy, ALONE)).await;
    assert_eq!(site.get("/").status().await, 200);
    let unfinished = "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 9\r\n\r\n";
    assert!(raw(site.address(), unfinished).await.starts_with("HTTP/1.1 429"));
}
