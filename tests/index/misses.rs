//! Remembered misses, across Envoys.

use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::index::{Layout, publish};
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, client};

/// A miss is kept by host, and each Envoy here has a port of its own.
pub const HOST: &str = "site.test";

pub fn policy(remember: Value) -> Value {
    let mut policy = Layout::Days.policy(json!({}));
    policy["routes"][0]["empty"]["remember"] = remember;
    // These only tell the origin how to answer.
    policy["routes"][0]["empty"]["remember"]["ignore"] = json!(["header:x-status", "header:x-hold"]);
    policy
}

pub async fn is_remembered(request: Request) -> bool {
    request.send().await.header("x-nilgate-reason") == Some("remembered_miss")
}

#[tokio::test]
async fn a_miss_on_one_envoy_is_answered_by_another() {
    for backend in [Backend::Redis, Backend::Cluster] {
        let site = Site::start(backend, policy(json!({"for": "1h", "local": "1s"}))).await;
        let path = format!("/content/{}", Layout::Days.id(3, 1));
        assert_eq!(site.envoys[0].get(&path).header("host", HOST).answered(404).status().await, 404);
        eventually("the other has heard", async || {
            is_remembered(site.envoys[1].get(&path).header("host", HOST)).await
        })
        .await;
        let seen = site.origin.count();
        assert!(
            is_remembered(site.envoys[0].get(&format!("{path}?utm_source=1")).header("host", HOST)).await
        );
        assert_eq!(site.origin.count(), seen);
        assert_eq!(
            site.get(&path).header("host", HOST).header("cookie", "session=owner").status().await,
            200
        );
        assert_eq!(
            site.get(&path).header("host", HOST).header("authorization", "Bearer owner").status().await,
            200
        );
    }
}

#[tokio::test]
async fn publishing_ends_a_miss_and_a_slow_404_cannot_bring_it_back() {
    let site = Site::start(Backend::Redis, policy(json!({"for": "1h", "local": "0s"}))).await;
    let ids = [1, 2, 3].map(|n| Layout::Days.id(3, n));
    let [missed, raced, witness] = ids.map(|id| format!("/content/{id}"));
    site.get(&missed).header("host", HOST).answered(404).send().await;
    eventually("it is remembered", async || is_remembered(site.get(&missed).header("host", HOST)).await)
        .await;

    let seen = site.origin.count();
    let slow = tokio::spawn(site.envoys[0].get(&raced).header("host", HOST).answered(404).held().status());
    eventually("the origin has it", async || site.origin.count() > seen).await;
    assert_eq!(publish(site.limiters[0].address, json!({"ids": ids[..2]})).await.status, 200);
    site.release();
    assert_eq!(slow.await.unwrap(), 404);
    site.envoys[0].get(&witness).header("host", HOST).answered(404).send().await;
    eventually("a later miss has been reported", async || {
        is_remembered(site.get(&witness).header("host", HOST)).await
    })
    .await;
    assert_eq!(
        [
            site.get(&missed).header("host", HOST).status().await,
            site.get(&raced).header("host", HOST).status().await
        ],
        [200, 200]
    );
}

/// Leaves a miss of `path` on every Envoy, and in Redis.
async fn miss_everywhere(site: &Site, path: &str) {
    let get = |envoy: usize| site.envoys[envoy].get(path).header("host", HOST).answered(404);
    assert_eq!(get(0).status().await, 404);
    for envoy in [1, 0] {
        eventually("it is remembered", async || is_remembered(get(envoy)).await).await;
    }
}

#[tokio::test]
async fn a_strangers_miss_hides_nothing_from_an_api_key_or_a_share_link() {
    let site = Site::start(Backend::Redis, policy(json!({"for": "1h"}))).await;
    let [keyed, shared] = [1, 2].map(|n| format!("/content/{}", Layout::Days.id(3, n)));
    let with_key = |key: &str| site.get(&keyed).header("host", HOST).header("x-api-key", key);
    eventually("the stranger's is remembered", async || {
        is_remembered(with_key("stranger").answered(404)).await
    })
    .await;
    assert_eq!(with_key("owner").status().await, 200);
    miss_everywhere(&site, &shared).await;
    assert_eq!(site.get(&format!("{shared}?token=abc")).header("host", HOST).status().await, 200);
}

#[tokio::test]
async fn a_thing_made_through_one_envoy_is_found_through_another() {
    let site = Site::start(Backend::Cluster, policy(json!({"for": "1h", "local": "60s"}))).await;
    for (n, credentials) in [(1, ""), (2, "session=1")] {
        let path = format!("/content/{}", Layout::Days.id(3, n));
        let get = |envoy: usize| site.envoys[envoy].get(&path).header("host", HOST);
        miss_everywhere(&site, &path).await;
        let maker = client(n as usize);
        assert_eq!(site.envoys[0].post("/graphql").from(&maker).status().await, 200);
        assert!(is_remembered(get(1)).await);
        let makers_read = || get(1).from(&maker).header("cookie", credentials);
        eventually("its maker sees it", async || makers_read().status().await == 200).await;
        eventually("everybody does", async || get(0).status().await == 200).await;
    }
}
