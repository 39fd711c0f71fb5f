//! What a guess that the index refuses spends.

use serde_json::{Value, json};

use crate::support::index::{Layout, start_small};
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, client, in_turn};

async fn start(backend: Backend, edit: impl Fn(&mut Value)) -> Site {
    let mut policy = Layout::Days.policy(json!({}));
    edit(&mut policy);
    let (site, desk) = start_small(backend, policy).await;
    desk.load(&Layout::Days.ids(0..50));
    site
}

fn guess(n: u64) -> String {
    format!("/content/{}", Layout::Days.id(10, 1000 + n))
}

fn real() -> String {
    format!("/content/{}", Layout::Days.ids(0..50)[10])
}

#[tokio::test]
async fn it_spends_its_clients_limit_and_nothing_of_a_shared_one() {
    for backend in [Backend::Redis, Backend::Cluster] {
        let site = start(backend, |policy| {
            policy["routes"][0]["limits"] = json!([
                {"name": "all", "key": [], "limit": 3, "window": "1h"},
                {"name": "own", "key": ["ip"], "limit": 5, "window": "1h"},
            ]);
        })
        .await;
        let statuses = in_turn((0..8).map(|n| site.get(&guess(n)).from(&client(1)))).await;
        assert_eq!((statuses, site.origin.count()), (vec![404, 404, 404, 404, 404, 429, 429, 429], 0));
        let statuses = in_turn((1..6).map(|n| site.get(&real()).from(&client(n)))).await;
        assert_eq!(statuses, [429, 200, 200, 200, 429]);
    }
}

#[tokio::test]
async fn it_counts_towards_the_tag() {
    let site = start(Backend::Redis, |policy| {
        policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
        policy["routes"][0]["empty"]["tag"] = json!({"action": "refuse"});
    })
    .await;
    assert_eq!(in_turn((0..3).map(|n| site.get(&guess(n)))).await, [404; 3]);
    assert_eq!(site.origin.count(), 0);
    eventually("it is tagged", async || site.get("/").status().await == 403).await;
}

#[tokio::test]
async fn an_id_that_a_put_has_made_is_found() {
    let site =
        start(Backend::Redis, |policy| policy["routes"][0]["match"] = json!({"path": "/content/{id}"})).await;
    assert_eq!(site.get(&guess(1)).status().await, 404);
    assert_eq!(site.request("PUT", &guess(1)).answered(201).status().await, 201);
    assert_eq!(site.get(&guess(1)).status().await, 200);
    let other = site.envoy().start().await;
    eventually("the index has it", async || other.get(&guess(1)).status().await == 200).await;
}
