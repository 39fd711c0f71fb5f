//! Slow and idle connections, shedding load and audit lines, and stopping.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nilgate_engine::protocol::{AuditEvent, BATCH_PATH, MAX_SYNC_ITEMS, SyncRequest};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::rig::{Caller, Rig, hourly};
use crate::support::client::{self, raw};
use crate::support::limiter::Limiter;
use crate::support::process::{PATIENCE, STALLED_READER, TOKEN, eventually, logging_to};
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

/// `limit` is what the shell's `ulimit` takes.
async fn with_descriptors(redis: &Redis, limit: &str) -> Limiter {
    let limiter = Limiter::launch(|command| {
        command.args(["--redis", &redis.url()]).current_dir(".");
        *command = logging_to(&format!("ulimit {limit}; exec 9>&2"), command);
        command
    })
    .await;
    limiter.ready().await;
    limiter
}

async fn begin(limiter: &Limiter, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(limiter.address).await.unwrap();
    stream.write_all(bytes.as_bytes()).await.unwrap();
    stream
}

/// One test, as each case waits for a timeout.
#[tokio::test]
async fn a_sender_that_stalls_loses_its_place_and_a_filters_idle_connection_stays() {
    let rig = Rig::on(Redis::start().await, &["--max-in-flight", "1"]).await;
    let mut streams = Vec::new();
    for bytes in [
        "",
        "GET /healthz HTTP/1.1\r\nhost: ",
        "GET /healthz HTTP/1.1\r\n\r\nGET /healthz HTTP/1.1\r\nhost: ",
        "POST /v1/batch HTTP/1.1\r\nauthorization: Bearer wrong\r\ncontent-length: 2\r\n\r\n{",
        "PRI * HTTP/2.0\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
    ] {
        streams.push((bytes, begin(&rig.limiter, bytes).await));
    }
    let head =
        format!("POST {BATCH_PATH} HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 2\r\n\r\n{{");
    assert!(raw(rig.limiter.address, head).await.starts_with("HTTP/1.1 408"));
    for (bytes, mut stream) in streams {
        assert!(timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.is_ok(), "{bytes:?} stays open");
    }
    assert!(rig.caller.fits(&[&hourly("a", 1, 0)]).await);
}

#[tokio::test]
async fn more_unfinished_heads_than_descriptors_cut_off_neither_filters_nor_probes_nor_redis() {
    let mut redis = Redis::start().await;
    let limiter = with_descriptors(&redis, "-n 128").await;
    let caller = Caller::connect(&limiter).await;
    let mut streams = Vec::new();
    for _ in 0..400 {
        streams.push(begin(&limiter, "GET /healthz HTTP/1.1\r\nhost: ").await);
    }
    assert_eq!(limiter.get("/healthz").await.0, 200);
    redis.restart().await;
    caller.recovered(&hourly("a", 1, 0)).await;
    assert!(!limiter.process.log().contains("Too many open files"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_descriptor_limit_is_raised() {
    let redis = Redis::start().await;
    let limiter = with_descriptors(&redis, "-S -n 64").await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", limiter.process.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let soft_and_hard = Vec::from_iter(line.split_whitespace().take(2));
    assert_eq!(soft_and_hard[0], soft_and_hard[1]);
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

#[tokio::test]
async fn metrics_are_open_metrics_for_those_who_ask() {
    let Rig { limiter, redis: _redis, .. } = Rig::start().await;
    let get = || client::get(limiter.address, "/metrics");
    assert!(get().header("accept", "application/openmetrics-text").send().await.text().ends_with("# EOF\n"));
    assert!(get().send().await.header("content-type").unwrap().starts_with("text/plain"));
}

#[tokio::test]
async fn audit_lines_that_a_full_disk_refuses_are_counted() {
    let Rig { caller, limiter, .. } = &Rig::on(Redis::start().await, &["--audit-log", "/dev/full"]).await;
    caller.sync(SyncRequest { events: vec![AuditEvent::default(); 3], ..SyncRequest::default() }).await;
    let lost = async || limiter.metric("nilgate_limiter_audit_lines_dropped_total").await;
    eventually("all are counted", async || lost().await == 3).await;
    let warnings = || limiter.process.log().matches("cannot write the audit log: No space").count();
    eventually("it is said once", async || warnings() == 1).await;
}

#[tokio::test]
async fn a_stalled_reader_of_the_audit_log_holds_up_neither_verdicts_nor_the_exit() {
    let (redis, folder) = (Redis::start().await, tempfile::tempdir().unwrap());
    let mut limiter = Limiter::launch(|command| {
        command.args(["--redis", &redis.url(), "--drain-ms", "0"]).current_dir(&folder);
        *command = logging_to(STALLED_READER, command);
        command
    })
    .await;
    limiter.ready().await;
    let caller = Caller::connect(&limiter).await;
    eventually("the queue is full", async || {
        caller
            .sync(SyncRequest {
                events: vec![AuditEvent::default(); MAX_SYNC_ITEMS],
                ..SyncRequest::default()
            })
            .await;
        limiter.metric("nilgate_limiter_audit_lines_dropped_total").await > 0
    })
    .await;
    assert_eq!(caller.admitted(2, &[&hourly("a", 1, 0)]).await, 1);
    limiter.process.signal(Signal::TERM);
    eventually("it exits", async || limiter.process.exit_status().is_some_and(|it| it.success())).await;
}
