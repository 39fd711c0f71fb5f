//! One limit, however many Envoys count it.

use std::time::Duration;

use futures_util::future::{join, join_all};
use serde_json::json;

use super::network::Weather;
use super::worker::Served;
use super::{Fleet, Setup, passed, per_ip, wait_ms};
use crate::sim::{get, header};

/// The most that can have passed within one `window`. Each was decided between its two times.
pub fn fullest_window(served: &[Served], window: Duration) -> usize {
    let passed = Vec::from_iter(served.iter().filter(|request| request.reason == "passed"));
    // Redis keeps whole milliseconds.
    let within = |first: &Served, other: &Served| {
        other.sent_at >= first.sent_at && other.decided_at.ms() < (first.sent_at + window).ms()
    };
    passed.iter().map(|first| passed.iter().filter(|other| within(first, other)).count()).max().unwrap_or(0)
}

/// Bursts from one client, while Envoys reload, die and join.
async fn churn(fleet: &Fleet, seed: u64) -> Vec<Served> {
    let mut random = fastrand::Rng::with_seed(seed);
    let starts = Vec::from_iter((0..12).map(|_| (random.u64(0..3000), random.usize(1..16))));
    let bursts = join_all(starts.into_iter().map(async |(start_ms, count)| {
        wait_ms(start_ms).await;
        fleet.burst(count, &get("/")).await
    }));
    let faults = async {
        for _ in 0..4 {
            wait_ms(random.u64(0..750)).await;
            let envoy = fleet.any_envoy();
            if random.bool() {
                fleet.reload(envoy);
            } else {
                fleet.join();
                fleet.kill(envoy);
            }
        }
    };
    join(bursts, faults).await.0.into_iter().flatten().collect()
}

#[test]
fn a_burst_admits_exactly_the_limit_on_any_fleet() {
    for seed in 0..40 {
        let setup = Setup::random(seed, 50);
        let served = setup.run(&per_ip(30, "1m"), async |fleet| fleet.burst(100, &get("/")).await);
        assert_eq!(passed(&served), 30, "{setup:?}");
    }
}

#[test]
fn no_window_holds_more_than_the_limit_through_losses_reloads_and_crashes() {
    let mut policy = per_ip(10, "1s");
    policy["limiter"] = json!({"on_failure": "refuse"});
    let mut full_windows = 0;
    for seed in 0..60 {
        let weather = Weather { delay_ms: (0, 60), loss: 0.03, is_refused: false };
        let setup = Setup { weather, ..Setup::random(seed, 6) };
        let fullest = fullest_window(
            &setup.run(&policy, async |fleet| churn(fleet, seed).await),
            Duration::from_secs(1),
        );
        assert!(fullest <= 10, "{fullest} passed in one window: {setup:?}");
        full_windows += usize::from(fullest == 10);
    }
    assert!(full_windows > 30, "only {full_windows} runs reached the limit");
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let weather = Weather { delay_ms: (0, 80), loss: 0.1, is_refused: false };
    let run = |seed| {
        let served = Setup { seed, weather, ..Setup::default() }
            .run(&per_ip(10, "1s"), async |fleet| churn(fleet, 7).await);
        Vec::from_iter(served.iter().map(|request| (request.reason, request.decided_at.ms())))
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_window_edge_gives_nothing_extra() {
    Setup::default().run(&per_ip(10, "1s"), async |fleet| {
        let mut served = fleet.burst(1, &get("/")).await;
        wait_ms(800).await;
        for _ in 0..50 {
            served.extend(fleet.burst(12, &get("/")).await);
            wait_ms(30).await;
        }
        assert_eq!((fullest_window(&served, Duration::from_secs(1)), passed(&served)), (10, 21));
    });
}

#[test]
fn a_retry_after_the_stated_time_passes_on_any_envoy() {
    for algorithm in ["sliding_window", "sliding_counter", "fixed_window", "token_bucket"] {
        let mut policy = per_ip(2, "1m");
        policy["limits"][0]["algorithm"] = json!(algorithm);
        Setup::default().run(&policy, async |fleet| {
            assert_eq!(passed(&fleet.burst(2, &get("/")).await), 2);
            let refused = fleet.send(0, &get("/")).await;
            let seconds: u64 = header(&refused.request, "retry-after").unwrap().parse().unwrap();
            wait_ms(seconds * 1000 - 1100).await;
            assert_eq!(fleet.send(1, &get("/")).await.reason, "limit", "{algorithm}");
            wait_ms(1100).await;
            assert_eq!(fleet.send(2, &get("/")).await.reason, "passed", "{algorithm}");
        });
    }
}

#[test]
fn a_slot_outlasts_its_lease_but_not_its_envoy() {
    let mut policy = per_ip(1, "2s");
    policy["limits"][0]["algorithm"] = json!("concurrency");
    Setup::default().run(&policy, async |fleet| {
        let others = async {
            wait_ms(9000).await;
            assert_eq!(fleet.send(1, &get("/")).await.reason, "limit");
            fleet.kill(0);
            wait_ms(1000).await;
            assert_eq!(fleet.send(1, &get("/")).await.reason, "limit");
            wait_ms(1100).await;
            assert_eq!(fleet.send(1, &get("/")).await.reason, "passed");
        };
        assert_eq!(join(fleet.send_answered(0, &get("/"), 200, 20_000), others).await.0.reason, "passed");
    });
}
