//! What only a cluster does: keys in several slots, a shard lost, slots on the move.

use std::time::Duration;

use rustix::process::Signal;

use crate::rig::{Caller, Traffic, client_on, hourly};
use crate::support::limiter::Limiter;
use crate::support::process::eventually;
use crate::support::redis::Cluster;

async fn start() -> (Cluster, Limiter, Caller) {
    let cluster = Cluster::start().await;
    let limiter = Limiter::start(&cluster.url()).await;
    let caller = Caller::connect(&limiter).await;
    (cluster, limiter, caller)
}

#[tokio::test]
async fn address_and_account_limits_hold_and_spread_over_the_shards() {
    let (cluster, _limiter, caller) = start().await;
    let logins = || (0..150).map(|user| vec![hourly("address", 5, user), hourly("account", 2, 1000 + user)]);
    for fits in [true, true, false, false] {
        assert!(caller.ask_all(logins()).await.iter().all(|verdict| verdict.waits_ms.is_empty() == fits));
    }
    assert_eq!(caller.spent(&hourly("address", 5, 7)).await, 2);
    for primary in &cluster.primaries {
        assert!((70..130).contains(&primary.keys().await.len()));
    }
}

#[tokio::test]
async fn a_refusal_is_provisional_while_it_may_rest_on_a_refunded_charge() {
    let (_cluster, _limiter, caller) = start().await;
    let (spent, shared) = (hourly("spent", 1, 0), hourly("shared", 1, 1));
    let verdicts = caller.ask_all([vec![spent.clone()], vec![spent.clone()]]).await;
    assert!(verdicts[1].wait_ms(0) > 0 && !verdicts[1].provisional);

    let verdicts = caller.ask_all([vec![spent.clone(), shared.clone()], vec![shared.clone()]]).await;
    assert!(verdicts[0].wait_ms(0) > 0 && !verdicts[0].provisional);
    assert!(verdicts[1].wait_ms(0) > 0 && verdicts[1].provisional);

    assert!(caller.fits(&[&shared, &spent.client(2)]).await);
    tokio::time::sleep(Duration::from_millis(300)).await;
    let verdict = caller.ask(&[&shared]).await;
    assert!(verdict.wait_ms(0) > 0 && !verdict.provisional);
}

#[tokio::test]
async fn a_lost_shard_costs_only_its_own_verdicts() {
    for signal in [Signal::KILL, Signal::STOP] {
        let (cluster, limiter, caller) = start().await;
        let lost = hourly("a", 5, client_on(&cluster, 0).await.0);
        let healthy = hourly("a", 5, client_on(&cluster, 1).await.0);
        let abuser = hourly("b", 1, client_on(&cluster, 2).await.0);
        assert!(caller.fits(&[&lost, &healthy, &abuser]).await);
        cluster.primaries[0].process.signal(signal);
        assert_eq!(caller.try_in_haste(&[vec![lost.clone()]]).await, Ok(vec![None]));
        let down = r#"nilgate_limiter_redis_shards{state="down"}"#;
        eventually("the shard is seen to be down", async || limiter.metric(down).await == 1).await;

        assert_eq!(caller.try_ask(&[&healthy, &lost]).await, Ok(None));
        assert!(caller.ask(&[&lost, &abuser]).await.wait_ms(1) > 0);
        assert_eq!(caller.admitted(10, &[&healthy]).await, 4);
        assert_eq!(limiter.get("/readyz").await.0, 200);
        assert_eq!(limiter.metric("nilgate_limiter_redis_up").await, 0);
    }
}

#[tokio::test]
async fn a_limiter_starts_though_one_of_its_seeds_is_dead() {
    let mut cluster = Cluster::start().await;
    let draw = hourly("a", 2, client_on(&cluster, 2).await.0);
    cluster.primaries[0].process.kill();
    let limiter =
        Limiter::start_with(&["--redis", &cluster.url(), "--redis", &cluster.primaries[1].url()]).await;
    assert_eq!(Caller::connect(&limiter).await.admitted(3, &[&draw]).await, 2);
}

#[tokio::test]
async fn resharding_under_load_loses_no_count() {
    let (cluster, _limiter, caller) = start().await;
    let ((mover, slot), (neighbour, _)) = (client_on(&cluster, 0).await, client_on(&cluster, 1).await);
    // Two keys of one slot are on different nodes for part of each move.
    let draws =
        [&hourly("a", 100_000, mover), &hourly("b", 100_000, mover), &hourly("a", 100_000, neighbour)];
    let traffic = Traffic::start(&caller, &draws).await;
    for turn in 0..9 {
        cluster.move_slot(slot, turn % 3, (turn + 1) % 3).await;
        traffic.flows().await;
    }
    let report = traffic.finish().await;
    assert_eq!(report.unanswered, 0);
    for draw in draws {
        assert_eq!(caller.spent(draw).await, report.admitted);
    }
}
