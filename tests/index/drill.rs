//! `nilgate drill`, against an origin that counts for itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::envoy::Envoy;
use crate::support::index::{Desk, Layout};
use crate::support::limiter::Limiter;
use crate::support::origin::Origin;
use crate::support::redis::Redis;
use crate::support::shell::{Outcome, Shell};
use crate::support::site::with_limiter;

#[tokio::test]
async fn its_figures_are_the_origins_own() {
    for (layout, fresh) in [(Layout::Days, "check"), (Layout::Snowflake, "pass")] {
        let real = [layout.ids(0..50), Vec::from_iter((0..50).map(|n| layout.id(0, n)))].concat();
        let exported = real.iter().copied().chain(layout.witnesses());
        let paths = Arc::new(BTreeSet::from_iter(exported.map(|id| format!("/content/{id}"))));
        let known = paths.clone();
        let origin = Origin::with(move |seen| {
            std::future::ready(if known.contains(seen.uri.path()) {
                StatusCode::OK
            } else {
                StatusCode::NOT_FOUND
            })
        })
        .await;
        let (redis, policy) = (Redis::start().await, layout.policy(json!({"fresh": fresh})));
        let (limiter, desk) = (Limiter::start(&redis.url()).await, Desk::new(&policy, &redis.url()));
        let envoy =
            Envoy::builder(&with_limiter(policy), origin.address).limiter(limiter.address).start().await;
        desk.write(&real);
        let midnight_ms = crate::support::site::unix_ms() / 86_400_000 * 86_400_000;
        desk.run(&format!("ids load ids.txt --lag 1ms --as-of {midnight_ms}")).succeeds();

        let flags = format!(
            "--target http://{} --baseline {} --rate 200 --duration 3s --json",
            envoy.address, origin.address
        );
        let mut drill = desk.shell.command(&format!("drill --policy policy.json --ids ids.txt {flags}"));
        let outcome = tokio::task::spawn_blocking(move || Outcome::of(&mut drill)).await.unwrap().succeeds();
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();

        let misses = origin.seen().iter().filter(|seen| !paths.contains(seen.uri.path())).count();
        assert_eq!([&report["all_guesses"]["empty"], &report["real_blocked"]], [misses, 0], "{report:#}");
        let guesses = &report["guesses"];
        for (kind, gate) in [("out_of_range", "id"), ("in_range", "index")] {
            assert_eq!(guesses[kind]["by_gate"], json!({gate: guesses[kind]["sent"]}), "{report:#}");
        }
        assert_eq!(guesses["today"]["interception"], if fresh == "check" { 1.0 } else { 0.0 }, "{report:#}");
        assert!(report["added_latency_ms"][0].is_number(), "{report:#}");
    }
}

#[tokio::test]
async fn it_is_bounded_and_sends_no_load_to_what_is_not_the_demo_unless_told() {
    let (shell, origin) = (Shell::with("{}"), Origin::start().await);
    shell.nilgate("drill --rate 20001").fails(2, "20000");
    shell.nilgate("drill --duration 11m").fails(1, "at most 10m");
    shell.nilgate("drill --policy policy.json --ids ids.txt").fails(2, "--target");
    let mut drill = shell.command(&format!("drill --target {}", origin.address));
    tokio::task::spawn_blocking(move || Outcome::of(&mut drill)).await.unwrap().fails(1, "no demo answers");
    assert_eq!(origin.count(), 1);
}
