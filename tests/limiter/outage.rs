//! One Redis that is absent, dead, frozen or read-only.

use std::time::Duration;

use nilgate_engine::protocol::SyncRequest;
use rustix::process::Signal;

use crate::rig::{Caller, Relay, Rig, batch, hourly};
use crate::support::limiter::Limiter;
use crate::support::process::eventually;
use crate::support::redis::Redis;

const UP: &str = "nilgate_limiter_redis_up";

async fn assert_no_redis(limiter: &Limiter, caller: &Caller) {
    eventually("it is not ready", async || limiter.get("/readyz").await.0 == 503).await;
    assert_eq!(limiter.get("/healthz").await.0, 200);
    assert_eq!(limiter.metric(UP).await, 0);
    assert_eq!(caller.try_ask(&[&hourly("a", 1, 0)]).await, Err(503));
    assert_eq!(caller.send(&batch("test", &[], &[])).await, Err(503));
    assert_eq!(caller.try_sync(SyncRequest::default()).await, Err(503));
}

#[tokio::test]
async fn a_limiter_may_start_before_redis() {
    let (mut redis, draw) = (Redis::start().await, hourly("a", 1, 0));
    redis.process.kill();
    let limiter = Limiter::launch(|it| it.args(["--redis", &redis.url()])).await;
    let caller = Caller::connect(&limiter).await;
    assert_no_redis(&limiter, &caller).await;
    redis.restart().await;
    limiter.ready().await;
    assert_eq!(caller.send(&batch("test", &[], &[])).await, Ok(vec![]));
    assert_eq!(caller.admitted(2, &[&draw]).await, 1);
}

#[tokio::test]
async fn an_outage_is_logged_once_at_each_change() {
    let (mut rig, draw) = (Rig::start().await, hourly("a", 1, 0));
    rig.redis.process.kill();
    for _ in 0..10 {
        assert_no_redis(&rig.limiter, &rig.caller).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    rig.redis.restart().await;
    rig.caller.recovered(&draw).await;
    assert_eq!(rig.limiter.metric(UP).await, 1);
    let lines = |text| rig.limiter.process.log().matches(text).count();
    eventually("each change is logged once", async || (lines("is down"), lines("is up")) == (1, 2)).await;
}

/// With a pause that doubled, the fortieth attempt would never come.
#[tokio::test]
async fn attempts_to_connect_never_slow_down() {
    let mut rig = Rig::start().await;
    rig.redis.process.kill();
    let stand_in = tokio::net::TcpListener::bind(rig.redis.address).await.unwrap();
    let attempts = async {
        for _ in 0..40 {
            drop(stand_in.accept().await.unwrap());
        }
    };
    assert!(tokio::time::timeout(crate::support::process::PATIENCE, attempts).await.is_ok());
}

#[tokio::test]
async fn a_write_that_timed_out_is_not_sent_again() {
    let (rig, draw) = (Rig::start().await, hourly("a", 100, 0));
    assert!(rig.caller.fits(&[&draw]).await);
    rig.redis.process.signal(Signal::STOP);
    let first = rig.caller.try_in_haste(&[vec![draw.clone()]]).await;
    assert!(first == Ok(vec![None]) || first == Err(503), "{first:?}");
    eventually("it gives up the connection", async || rig.limiter.process.log().contains("is down")).await;
    assert_no_redis(&rig.limiter, &rig.caller).await;
    rig.redis.process.signal(Signal::CONT);
    rig.caller.recovered(&draw).await;
    assert_eq!(rig.caller.spent(&draw).await, 1, "a script that ran late charged the client");
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_not_sent_again() {
    let (redis, draw) = (Redis::start().await, hourly("a", 100, 0));
    let relay = Relay::start(&redis).await;
    let limiter = Limiter::start(&relay.url()).await;
    let caller = Caller::connect(&limiter).await;
    assert!(caller.fits(&[&draw]).await);
    relay.lose_next_answer();
    assert!(matches!(caller.try_ask(&[&draw]).await, Ok(None) | Err(503)));
    caller.recovered(&draw).await;
    assert_eq!(caller.spent(&draw).await, 2);
}

#[tokio::test]
async fn a_frozen_redis_is_sent_only_a_few_batches() {
    let (rig, draw) = (Rig::start().await, hourly("a", 100, 0));
    assert!(rig.caller.fits(&[&draw]).await);
    rig.redis.process.signal(Signal::STOP);
    for _ in 0..50 {
        assert!(!matches!(rig.caller.try_in_haste(&[vec![draw.clone()]]).await.as_deref(), Ok([Some(_)])));
    }
    rig.redis.process.signal(Signal::CONT);
    rig.caller.recovered(&draw).await;
    assert!(rig.caller.spent(&draw).await <= 4);
}

#[tokio::test]
async fn a_replica_is_not_ready_until_it_is_promoted() {
    let (rig, other, draw) = (Rig::start().await, Redis::start().await, hourly("a", 1, 0));
    rig.redis.run::<()>(&["REPLICAOF", "127.0.0.1", &other.address.port().to_string()]).await;
    assert!(matches!(rig.caller.try_ask(&[&draw]).await, Ok(None) | Err(503)));
    assert_no_redis(&rig.limiter, &rig.caller).await;
    rig.redis.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    rig.limiter.ready().await;
    assert_eq!(rig.caller.admitted(2, &[&draw]).await, 1);
}
