//! Who passes with no wait, and what becomes of their admissions.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::network::Weather;
use super::{Fleet, Setup, passed, per_ip, wait_ms};
use crate::sim::get;

/// How many of five requests from a new client wait for the limiter, once the Envoys have had time for their leases.
async fn waits(fleet: &Fleet, client: u32) -> usize {
    wait_ms(1000).await;
    let before = fleet.count("waited");
    assert_eq!(passed(&fleet.burst(5, &get("/").from(client)).await), 5);
    fleet.count("waited") - before
}

fn with(fields: Value) -> Value {
    let mut policy = per_ip(100, "10s");
    policy["limits"][0].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    policy
}

fn set_outage(fleet: &Fleet, is_refused: bool) {
    fleet.network.weather.update(|weather| Weather { is_refused, ..weather });
}

#[test]
fn only_large_plain_windows_have_allowances() {
    let mut switched_off = with(json!({}));
    switched_off["limiter"] = json!({"allowances": false});
    let mut two_sizes = with(json!({"counter": "both"}));
    let other = json!({"name": "other", "key": ["ip"], "limit": 50, "window": "10s", "counter": "both"});
    two_sizes["routes"] = json!([{"name": "other", "match": {"path": "/other"}, "limits": [other]}]);
    let mut with_a_small_one = with(json!({}));
    let small = json!({"name": "small", "key": ["ip"], "limit": 5, "window": "1s"});
    with_a_small_one["limits"].as_array_mut().unwrap().push(small);
    for (policy, expected) in [
        (with(json!({})), 0),
        (with(json!({"algorithm": "fixed_window"})), 0),
        (with(json!({"mode": "shadow"})), 0),
        (with(json!({"limit": 39})), 5),
        (with(json!({"algorithm": "token_bucket"})), 5),
        (with(json!({"warn_at": 90})), 5),
        (with(json!({"count": {"status": [401]}})), 5),
        (with(json!({"adaptive": {"by": "typical", "min": 50}})), 5),
        (switched_off, 5),
        (two_sizes, 5),
        (with_a_small_one, 5),
    ] {
        assert_eq!(Setup::default().run(&policy, async |fleet| waits(fleet, 1).await), expected, "{policy}");
    }
}

#[test]
fn a_steady_client_never_waits_below_half_and_is_never_held() {
    Setup::default().run(&per_ip(100, "1m"), async |fleet| {
        wait_ms(1000).await;
        let mut served = Vec::new();
        for sent in 1..=300 {
            served.extend(fleet.burst(1, &get("/")).await);
            assert!(sent > 50 || fleet.count("waited") == 0);
            wait_ms(100).await;
        }
        assert_eq!((passed(&served[..100]), passed(&served), fleet.count("held")), (100, 100, 0));
    });
}

#[test]
fn a_burst_is_held_for_under_a_second_and_admits_exactly_the_limit() {
    for seed in 0..20 {
        let setup = Setup::random(seed, 20);
        setup.run(&per_ip(100, "1m"), async |fleet| {
            wait_ms(1000).await;
            let served = fleet.burst(200, &get("/")).await;
            let longest = served.iter().map(|it| it.decided_at.since(it.sent_at)).max().unwrap();
            assert_eq!(passed(&served), 100, "{setup:?}");
            assert!(fleet.count("held") > 0 && longest.as_millis() < 1000, "{longest:?} {setup:?}");
        });
    }
}

#[test]
fn a_limit_that_refuses_nobody_holds_nobody() {
    for (fields, outcome) in
        [(json!({"mode": "shadow"}), "shadow_refused"), (json!({"action": "flag"}), "flagged")]
    {
        Setup::default().run(&with(fields), async |fleet| {
            wait_ms(1000).await;
            assert_eq!((passed(&fleet.burst(200, &get("/")).await), fleet.count("held")), (200, 0));
            assert!((75..=100).contains(&fleet.count(outcome)));
        });
    }
}

#[test]
fn admissions_survive_an_outage_and_a_reload_and_keep_their_age() {
    Setup { envoys: 1, ..Setup::default() }.run(&per_ip(100, "20s"), async |fleet| {
        wait_ms(1000).await;
        set_outage(fleet, true);
        assert_eq!(passed(&fleet.burst(20, &get("/")).await), 20);
        fleet.reload(0);
        wait_ms(10_000).await;
        set_outage(fleet, false);
        let other = fleet.join();
        wait_ms(2000).await;
        let burst =
            async || passed(&join_all((0..150).map(async |_| fleet.send(other, &get("/")).await)).await);
        assert_eq!(burst().await, 80);
        wait_ms(8500).await;
        assert_eq!(burst().await, 20);
    });
}

#[test]
fn an_envoy_that_cannot_report_admits_no_more_alone_than_its_allowance() {
    Setup { envoys: 1, workers: 4, ..Setup::default() }.run(&per_ip(100, "1m"), async |fleet| {
        fleet.redis.sabotage(
            "local program = ARGV[1]\nlocal sender",
            "do return 'no' end\nlocal program\nlocal sender",
        );
        wait_ms(1000).await;
        for _ in 0..25 {
            fleet.burst(1, &get("/")).await;
        }
        for _ in 0..50 {
            wait_ms(200).await;
            fleet.burst(1, &get("/")).await;
        }
        assert_eq!(fleet.count("waited"), 50);
    });
}

#[test]
fn an_envoy_that_keeps_no_reserve_ends_all_allowances_for_a_window() {
    Setup::default().run(&with(json!({})), async |fleet| {
        assert_eq!(waits(fleet, 1).await, 0);
        let mut policy = with(json!({}));
        policy["limiter"] = json!({"allowances": false});
        fleet.set_policy(&policy);
        let outsider = fleet.join();
        assert_eq!(waits(fleet, 2).await, 5);
        assert_eq!(passed(&fleet.burst(200, &get("/")).await), 100);
        fleet.stop(outsider);
        wait_ms(9000).await;
        assert_eq!(waits(fleet, 3).await, 5);
        wait_ms(5000).await;
        assert_eq!(waits(fleet, 4).await, 0);
    });
}

#[test]
fn lost_leases_and_dead_envoys_hold_a_burst_but_refuse_nobody_early() {
    let faults: [fn(&Fleet); 2] =
        [|fleet| fleet.redis.keys.lock().unwrap().lose("leases"), |fleet| fleet.kill(0)];
    for fault in faults {
        Setup::default().run(&per_ip(100, "1m"), async |fleet| {
            wait_ms(2000).await;
            fault(fleet);
            assert_eq!(passed(&fleet.burst(200, &get("/")).await), 100);
            assert_eq!((fleet.count("hold_given_up"), fleet.count("no_verdict")), (0, 0));
        });
    }
}

#[test]
fn a_redis_that_gives_no_leases_still_admits_the_whole_limit() {
    Setup::default().run(&per_ip(100, "1m"), async |fleet| {
        fleet.redis.sabotage("return lease", "return {}");
        assert_eq!(passed(&fleet.burst(200, &get("/")).await), 100);
        assert_eq!((fleet.count("hold_given_up"), fleet.count("no_verdict")), (0, 0));
    });
}

#[test]
fn a_hold_that_cannot_end_is_a_refusal_but_no_strike_and_no_outage() {
    let policy = with(json!({"window": "1m", "ban": {"after": 1, "within": "1m", "for": "1h"}}));
    Setup::default().run(&policy, async |fleet| {
        fleet.redis.sabotage("if now < opens_at then settled = 0 end", "settled = 0");
        wait_ms(1000).await;
        let served = fleet.burst(120, &get("/")).await;
        assert!((75..100).contains(&passed(&served)));
        assert!(served.iter().all(|it| it.decided_at.since(it.sent_at).as_millis() < 4100));
        assert_eq!(fleet.count("hold_given_up"), 120 - passed(&served));
        assert_eq!(
            (fleet.count("banned"), fleet.count("no_verdict"), fleet.count("callout_failed")),
            (0, 0, 0)
        );
    });
}
