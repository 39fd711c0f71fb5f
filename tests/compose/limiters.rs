//! One limiter of two is lost, and the other carries the load.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::stack::{LIMITERS, Stack, Store};
use crate::traffic::{TIMEOUT, Traffic, patient_policy, policy};

const WATCHED: Duration = Duration::from_secs(3);

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_keeps_every_count_exact() {
    let stack = Stack::up(Store::Single, &patient_policy()).await;
    let traffic = Traffic::start(stack.envoys);
    for limiter in LIMITERS {
        stack.docker("stop", &[limiter]);
        stack.limiters_in_use(1).await;
        stack.docker("start", &[limiter]);
        stack.limiters_in_use(2).await;
    }
    let abuses = traffic.stop().await.abuses;
    let inexact = Vec::from_iter(abuses.iter().filter(|abuse| !abuse.is_exact()));
    println!("{} of {} abusers were not held to exactly the limit", inexact.len(), abuses.len());
    assert!(abuses.len() > 10 && inexact.is_empty(), "{inexact:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_limiter_is_killed() {
    loses_one("kill").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_limiter_is_frozen() {
    loses_one("pause").await;
}

/// A callout that the lost node took is never repeated, as it may have been counted. So the clients of that
/// moment may get more than the limit; none after it may.
async fn loses_one(verb: &str) {
    let stack = Stack::up(Store::Single, &policy()).await;
    let traffic = Traffic::start(stack.envoys);
    stack.docker(verb, &LIMITERS[..1]);
    let lost = Instant::now();
    stack.limiters_in_use(1).await;
    let ejected = Instant::now();
    sleep(WATCHED).await;

    let record = traffic.stop().await;
    let inexact = Vec::from_iter(record.abuses.iter().filter(|abuse| !abuse.is_exact()));
    println!(
        "ejected after {:.1?}; {} of {} abusers were not held to exactly the limit",
        ejected - lost,
        inexact.len(),
        record.abuses.len()
    );
    assert!(ejected - lost < Duration::from_secs(2) + record.stall);
    // Its last callouts may open the breaker as they time out.
    assert!(inexact.iter().all(|abuse| abuse.began < ejected + TIMEOUT + record.stall), "{inexact:?}");
}
