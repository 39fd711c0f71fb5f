//! Tags, bans and remembered misses, on their way from one Envoy to the others.

use serde_json::{Value, json};

use super::network::Weather;
use super::{Fleet, Setup, per_ip, wait_ms};
use crate::sim::{Call, SECRET, get, header, reason};

fn items(empty: &Value) -> Value {
    json!({"secrets": [SECRET], "routes": [{"name": "items", "match": {"prefix": "/items"}, "empty": empty}]})
}

fn banning() -> Value {
    let mut policy = per_ip(1, "1m");
    policy["limits"][0]["ban"] = json!({"after": 3, "within": "1m", "for": "10s"});
    policy
}

async fn on_each_envoy(fleet: &Fleet, call: &Call) -> Vec<&'static str> {
    let mut reasons = Vec::new();
    for envoy in fleet.running() {
        reasons.push(fleet.send(envoy, call).await.reason);
    }
    reasons
}

#[test]
fn a_client_that_hops_is_tagged_everywhere_within_a_second() {
    for seed in 0..20 {
        let setup = Setup::random(seed, 12);
        setup.run(&items(&json!({"tag": {"for": "5s"}})), async |fleet| {
            for miss in 0..3 {
                fleet.send_answered(miss % setup.envoys, &get(format!("/items/{miss}")), 404, 0).await;
            }
            for (after_ms, is_tagged) in [(1000, true), (5000, false)] {
                wait_ms(after_ms).await;
                for envoy in fleet.running() {
                    let served = fleet.send(envoy, &get("/items/9")).await;
                    assert_eq!(
                        header(&served.request, "x-nilgate-cache-only").is_some(),
                        is_tagged,
                        "{setup:?}"
                    );
                    assert_eq!(reason(&served.response), "passed");
                }
            }
        });
    }
}

#[test]
fn refusals_on_several_envoys_earn_one_ban_that_a_new_envoy_heeds_until_it_ends() {
    Setup::default().run(&banning(), async |fleet| {
        assert_eq!(fleet.send(0, &get("/")).await.reason, "passed");
        assert_eq!(on_each_envoy(fleet, &get("/")).await, ["limit"; 3]);
        fleet.kill(2);
        wait_ms(500).await;
        fleet.send(1, &get("/")).await;
        fleet.join();
        wait_ms(1000).await;
        assert_eq!(on_each_envoy(fleet, &get("/")).await, ["banned"; 3]);
        wait_ms(10_000).await;
        assert_eq!(fleet.send(3, &get("/")).await.reason, "limit");
    });
}

#[test]
fn a_ban_spreads_though_a_third_of_all_messages_are_lost() {
    for seed in 0..10 {
        Setup { seed, ..Setup::default() }.run(&banning(), async |fleet| {
            let calm = fleet.network.weather.get();
            assert_eq!(fleet.send(0, &get("/")).await.reason, "passed");
            fleet.network.weather.set(Weather { loss: 0.33, ..calm });
            while fleet.send(0, &get("/")).await.reason != "banned" {}
            wait_ms(3000).await;
            fleet.network.weather.set(calm);
            wait_ms(2000).await;
            assert_eq!(on_each_envoy(fleet, &get("/")).await, ["banned"; 3], "seed {seed}");
        });
    }
}

#[test]
fn a_ban_holds_when_redis_loses_its_feed_or_trims_it() {
    Setup::default().run(&banning(), async |fleet| {
        fleet.redis.keys.lock().unwrap().longest_stream = Some(2);
        for client in 0..6 {
            while fleet.send(0, &get("/").from(client)).await.reason != "banned" {}
            wait_ms(500).await;
        }
        fleet.redis.keys.lock().unwrap().lose(":feed:");
        wait_ms(500).await;
        for client in 0..6 {
            assert_eq!(on_each_envoy(fleet, &get("/").from(client)).await, ["banned"; 3]);
        }
    });
}

#[test]
fn a_shared_miss_expires_on_every_envoy() {
    Setup::default().run(&items(&json!({"remember": {"for": "2s", "local": "1s"}})), async |fleet| {
        let call = get("/items/1");
        assert_eq!(fleet.send_answered(0, &call, 404, 0).await.reason, "passed");
        wait_ms(1900).await;
        assert_eq!(on_each_envoy(fleet, &call).await, ["remembered_miss"; 3]);
        wait_ms(200).await;
        assert_eq!(on_each_envoy(fleet, &call).await, ["passed"; 3]);
    });
}
