//! Shedding load, and stopping.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nilgate_engine::protocol::BATCH_PATH;
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::rig::{Rig, hourly};
use crate::support::client::raw;
use crate::support::process::{TOKEN, eventually};
use crate::support::redis::Redis;

/// Holds every script, but lets the test's own commands through.
async fn pause_writes(redis: &Redis) {
    redis.run::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
}

#[tokio::test]
async fn callouts_past_the_bound_are_shed_at_once_and_spend_nothing() {
    let (rig, draw) = (Rig::on(Redis::start().await, &["--max-in-flight", "4"]).await, hourly("a", 100, 0));
    let draws = [&draw];
    assert!(rig.caller.fits(&draws).await);
    pause_writes(&rig.redis).await;
    let mut callouts: FuturesUnordered<_> = (0..20).map(|_| rig.caller.try_ask(&draws)).collect();
    assert_eq!(callouts.by_ref().take(16).collect::<Vec<_>>().await, vec![Err(503); 16]);
    assert_eq!(rig.limiter.get("/healthz").await.0, 200);
    rig.redis.run::<()>(&["CLIENT", "UNPAUSE"]).await;
    assert_eq!(callouts.collect::<Vec<_>>().await, vec![Ok(Some(Default::default())); 4]);
    assert_eq!(rig.limiter.metric(r#"nilgate_limiter_callouts_total{outcome="shed"}"#).await, 16);
    rig.caller.recovered(&draw).await;
    assert_eq!(rig.caller.spent(&draw).await, 5);
}

#[tokio::test]
async fn a_sender_that_stalls_loses_its_place() {
    let rig = Rig::on(Redis::start().await, &["--max-in-flight", "1"]).await;
    let head =
        format!("POST {BATCH_PATH} HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 2\r\n\r\n{{");
    assert!(raw(rig.limiter.address, head).await.starts_with("HTTP/1.1 408"));
    assert!(rig.caller.fits(&[&hourly("a", 1, 0)]).await);
}

#[tokio::test]
async fn after_sigterm_it_serves_on_but_is_not_ready() {
    let rig = Rig::on(Redis::start().await, &["--drain-ms", "600000"]).await;
    let leaving = async || {
        rig.caller.post(BATCH_PATH, "{}").await.header("x-envoy-immediate-health-check-fail").is_some()
    };
    assert!(!leaving().await);
    rig.limiter.process.signal(Signal::TERM);
    eventually("it drains", async || rig.limiter.get("/readyz").await == (503, "draining\n".into())).await;
    assert!(leaving().await);
    assert_eq!(rig.limiter.get("/healthz").await.0, 200);
    assert_eq!(rig.caller.admitted(2, &[&hourly("a", 1, 0)]).await, 1);

    let mut limiter = rig.limiter;
    limiter.process.signal(Signal::INT);
    eventually("a second signal ends the wait", async || limiter.process.exit_status().is_some()).await;
}

#[tokio::test]
async fn a_callout_in_progress_is_answered_before_the_exit() {
    let (mut rig, draw) = (Rig::on(Redis::start().await, &["--drain-ms", "0"]).await, hourly("a", 2, 0));
    let draws = [&draw];
    assert!(rig.caller.fits(&draws).await);
    pause_writes(&rig.redis).await;
    let stop = async {
        // The limiter reads a connection's callouts in order, so the first has arrived by this answer.
        rig.caller.post(BATCH_PATH, "{}").await;
        rig.limiter.process.signal(Signal::TERM);
        eventually("the port closes", async || TcpStream::connect(rig.limiter.address).await.is_err()).await;
        rig.redis.run::<()>(&["CLIENT", "UNPAUSE"]).await;
    };
    assert!(tokio::join!(biased; rig.caller.fits(&draws), stop).0);
    eventually("it exits", async || rig.limiter.process.exit_status().is_some()).await;
    assert!(rig.limiter.process.exit_status().unwrap().success());
    assert!(!rig.limiter.process.log().contains("still open"));
}
