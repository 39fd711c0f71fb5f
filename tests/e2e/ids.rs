//! The ID check of the example policy, on Envoy's clock.

use std::fs;

use crate::support::process::{eventually, repository};
use crate::support::site::{Backend, Site, unix_ms};

#[tokio::test]
async fn impossible_ids_never_reach_the_origin() {
    let policy = serde_json::from_slice(&fs::read(repository().join("envoy/policy.json")).unwrap()).unwrap();
    let site = Site::start_with(Backend::Embedded, policy, |envoy| envoy.workers(1)).await;
    let id = |days: i64| (7 << 40 | ((unix_ms() / 86_400_000) as i64 + days) << 16 | 42).to_string();
    for days in [0, 1, -89] {
        assert_eq!(site.get(&format!("/content/{}", id(days))).status().await, 200, "{days}");
    }
    let refused = [
        (id(3), "id_future"),
        (id(-92), "id_too_old"),
        ("-1".to_owned(), "id_malformed"),
        ("1%20or%201=1".to_owned(), "id_malformed"),
        ("9".repeat(128), "id_malformed"),
    ];
    for (id, reason) in refused {
        let reply = site.get(&format!("/content/{id}")).from("192.0.2.9").send().await;
        assert_eq!((reply.status, reply.header("x-nilgate-reason")), (400, Some(reason)), "{id}");
    }
    assert_eq!((site.origin.count(), site.decisions("id", "refused").await), (3, 5));
    let is_logged = |line: &&str| line.contains("Z 192.0.2.9 GET") && line.contains("route=content gate=id");
    eventually("each is logged", async || site.log().lines().filter(is_logged).count() == 5).await;
    assert_eq!(site.log().matches("address=192.0.2.9").count(), 1, "the filter's own log has one a worker");
}
