//! Changing the policy under traffic.

use std::cell::Cell;

use futures_util::future::join;
use serde_json::{Value, json};

use crate::support::envoy::{Builder, SECRET};
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, admitted_at_once, client, per_ip, times};
use crate::tags::{self, earn_tag, is_tagged};

embedded_and_on_redis!(counts_survive_and_a_new_limit_applies_at_once);

async fn counts_survive_and_a_new_limit_applies_at_once(backend: Backend) {
    let other = json!({"name": "other", "key": [], "limit": 1000, "window": "1m"});
    let site =
        Site::start_with(backend, json!({"limits": [per_ip(3, "10m"), other]}), Builder::reloadable).await;
    assert_eq!(times(5, || site.get("/")).await, [200, 200, 200, 429, 429]);
    site.reload(json!({"limits": [other, per_ip(5, "10m")]})).await;
    assert_eq!(times(3, || site.get("/")).await, [200, 200, 429]);
    site.reload(json!({"mode": "off", "limits": [per_ip(5, "10m")]})).await;
    assert_eq!(site.get("/").status().await, 200);
}

#[tokio::test]
async fn a_bad_policy_names_its_field_and_the_old_one_serves_on() {
    let site =
        Site::start_with(Backend::Embedded, json!({"limits": [per_ip(1, "10m")]}), Builder::reloadable).await;
    assert!(!site.envoys[0].reload_unchecked(&json!({"limits": [per_ip(9, "0s")]}).to_string()).await);
    eventually("it is logged", async || site.log().contains("limits[0].window")).await;
    assert_eq!(times(2, || site.get("/")).await, [200, 429]);

    let windows = format!("\u{feff}{:#}\n", json!({"limits": [per_ip(2, "10m")]})).replace('\n', "\r\n");
    assert!(site.envoys[0].reload_unchecked(&windows).await);
    assert_eq!(times(2, || site.get("/")).await, [200, 429]);
}

#[tokio::test]
async fn many_reloads_lose_no_request_count_or_tag() {
    const RELOADS: usize = 100;
    let policy = |version: usize| -> Value {
        let mut policy = tags::policy(json!({"tag": {"for": "1h"}}));
        policy["limits"] = json!([per_ip(5, "1h")]);
        policy["limits"][0]["message"] = json!(format!("version {version}"));
        policy
    };
    let site = Site::start_small_with(Backend::Redis, policy(0), Builder::reloadable).await;
    times(3, || site.get("/items/0").from("192.0.2.1").answered(404)).await;
    let reloads = Cell::new(0);
    let reload = async {
        while reloads.replace(reloads.get() + 1) < RELOADS {
            site.reload(policy(reloads.get())).await;
        }
    };
    let traffic = async {
        for address in (0..).map(client).take_while(|_| reloads.get() <= RELOADS) {
            assert_eq!(admitted_at_once(8, |_| site.get("/").from(&address)).await, 5);
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    join(reload, traffic).await;
    assert!(is_tagged(&site, site.get("/").from("192.0.2.1")).await);
    assert_eq!(site.get("/").from(&client(0)).send().await.json()["detail"], format!("version {RELOADS}"));
    assert_eq!(site.decisions("-", "no_verdict").await, 0);
}

#[tokio::test]
async fn a_cookie_holds_for_as_long_as_its_secret_is_listed() {
    const NEW: &str = "a-newer-secret-for-tests-0123456789";
    let policy = |secrets: &[&str]| {
        let mut policy = tags::policy(json!({"tag": {}}));
        policy["secrets"] = json!(secrets);
        policy
    };
    let site = Site::start_with(Backend::Embedded, policy(&[SECRET]), Builder::reloadable).await;
    let holds = async |cookie: &str| is_tagged(&site, site.get("/").header("cookie", cookie)).await;
    let old = earn_tag(&site, &client(1)).await;
    site.reload(policy(&[NEW, SECRET])).await;
    let new = earn_tag(&site, &client(2)).await;
    assert!(holds(&old).await && holds(&new).await);
    site.reload(policy(&[NEW])).await;
    assert!(!holds(&old).await && holds(&new).await);
}
