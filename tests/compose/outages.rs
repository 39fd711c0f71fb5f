//! No verdict can be had: Redis, or every limiter, is gone for a while.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::stack::{LIMITERS, Stack, Store};
use crate::support::envoy::metric;
use crate::support::process::eventually;
use crate::traffic::{LIMIT, Record, TIMEOUT, Traffic, new_client, policy};

const OUTAGE: Duration = Duration::from_secs(5);
/// By the last part of the outage every breaker is open.
const SETTLED: Duration = Duration::from_secs(2);
const OVERHEAD: Duration = Duration::from_millis(50);
const RECOVERY: Duration = Duration::from_secs(2);

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_killed() {
    survives(|stack| stack.docker("kill", &["redis"]), |stack| stack.docker("start", &["redis"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_frozen() {
    survives(|stack| stack.docker("pause", &["redis"]), |stack| stack.docker("unpause", &["redis"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_cut_off() {
    survives(|stack| stack.disconnect("redis"), |stack| stack.reconnect("redis")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_limiter_is_killed() {
    survives(|stack| stack.docker("kill", &LIMITERS), |stack| stack.docker("start", &LIMITERS)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_limiter_is_frozen() {
    survives(|stack| stack.docker("pause", &LIMITERS), |stack| stack.docker("unpause", &LIMITERS)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_limiter_is_cut_off() {
    survives(
        |stack| LIMITERS.map(|name| stack.disconnect(name)),
        |stack| LIMITERS.map(|name| stack.reconnect(name)),
    )
    .await;
}

async fn survives<T>(fail: impl Fn(&Stack) -> T, mend: impl Fn(&Stack) -> T) {
    let stack = Stack::up(Store::Single, &policy()).await;
    let known = new_client();
    assert!(stack.envoys.abuse(&known).await.is_exact());
    let traffic = Traffic::start(stack.envoys);

    fail(&stack);
    let failed = Instant::now();
    while failed.elapsed() < OUTAGE {
        assert_eq!(stack.envoys.abuse(&known).await.admitted, [0, 0], "a known abuser got through");
        sleep(Duration::from_millis(200)).await;
    }
    for admin in stack.admins {
        assert!(metric(admin, "nilgate_outage", &[]).await > 0);
    }

    let mending = Instant::now();
    mend(&stack);
    let mended = Instant::now();
    for admin in stack.admins {
        eventually("the gauge falls", async || metric(admin, "nilgate_outage", &[]).await == 0).await;
    }
    sleep(RECOVERY + SETTLED).await;
    check(traffic.stop().await, mending, mended);
}

fn check(Record { visits, stall, abuses }: Record, mending: Instant, mended: Instant) {
    let slowest = visits.iter().map(|visit| visit.took).max().unwrap();
    let settled = visits.iter().filter(|visit| (mending - SETTLED..mending).contains(&visit.began));
    let slowest_settled = settled.map(|visit| visit.took).max().unwrap();
    let last_inexact = abuses.iter().rfind(|abuse| !abuse.is_exact()).expect("the fault changed nothing");
    let recovery = last_inexact.began.saturating_duration_since(mended);
    println!(
        "{} innocent requests: slowest {slowest:.0?}, and {slowest_settled:.0?} with the breaker open \
         (the machine stalled for {stall:.0?}); shared again after {recovery:.1?}",
        visits.len()
    );

    assert!(slowest <= TIMEOUT + OVERHEAD + stall);
    assert!(slowest_settled <= OVERHEAD + stall);
    assert!(recovery <= RECOVERY + stall);
    // A client that spans the recovery is counted by an Envoy, and then afresh by Redis.
    for abuse in abuses.iter().filter(|abuse| abuse.ended < mending) {
        assert!(abuse.admitted.iter().all(|admitted| *admitted <= LIMIT), "{abuse:?}");
    }
}
