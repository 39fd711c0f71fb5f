//! Limits that stay exact though ordinary clients do not wait, with the default `timeout`.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::support::envoy::Envoy;
use crate::support::process::eventually;
use crate::support::site::{Backend, DECISIONS, Site, admitted_at_once, client, per_ip, times};

on_backends!(a_burst_admits_exactly_the_limit_however_it_is_spread: redis Redis, cluster Cluster);

fn policy() -> Value {
    json!({"limiter": {"timeout": "100ms"}, "limits": [per_ip(100, "10m")]})
}

async fn start(backend: Backend, envoys: usize) -> Site {
    let mut site = Site::without_envoys(backend, policy()).await;
    site.envoys = join_all((0..envoys).map(|_| site.envoy().start())).await;
    join_all(site.envoys.iter().map(has_an_allowance)).await;
    site
}

async fn waited(envoy: &Envoy) -> u64 {
    let count = async |outcome| envoy.metric(DECISIONS, &[("outcome", outcome)]).await;
    count("waited").await + count("no_verdict").await
}

async fn has_an_allowance(envoy: &Envoy) {
    static LAST_CLIENT: AtomicUsize = AtomicUsize::new(10_000);
    eventually("a new client does not wait", async || {
        let before = waited(envoy).await;
        envoy.get("/").from(&client(LAST_CLIENT.fetch_add(1, Ordering::Relaxed))).status().await;
        waited(envoy).await == before
    })
    .await;
}

/// The requests that a stalled machine has left without an exact verdict. Each may be wrong either way.
async fn doubtful(site: &Site) -> usize {
    (site.decisions("-", "no_verdict").await + site.events("hold_given_up").await) as usize
}

async fn assert_burst_admits(expected: usize, site: &Site, envoys: &[Envoy], client: &str) {
    let before = doubtful(site).await;
    let admitted = admitted_at_once(640, |n| envoys[n % envoys.len()].get("/").from(client)).await;
    let doubtful = doubtful(site).await - before;
    println!("{admitted} admitted by {} Envoys; {doubtful} had no exact verdict", envoys.len());
    assert!(admitted.abs_diff(expected) <= doubtful);
}

async fn a_burst_admits_exactly_the_limit_however_it_is_spread(backend: Backend) {
    let site = start(backend, 3).await;
    assert_burst_admits(100, &site, &site.envoys, &client(1)).await;
    has_an_allowance(&site.envoys[0]).await;
    assert_burst_admits(100, &site, &site.envoys[..1], &client(2)).await;
}

/// A way to `server` on which each direction takes `delay`.
async fn far_away(server: SocketAddr, delay: Duration) -> SocketAddr {
    let carry = move |mut from: OwnedReadHalf, mut to: OwnedWriteHalf| {
        let (sender, mut on_the_way) = mpsc::unbounded_channel::<(Instant, Vec<u8>)>();
        tokio::spawn(async move {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut bytes).await {
                let _ = sender.send((Instant::now() + delay, bytes[..count].into()));
            }
        });
        tokio::spawn(async move {
            while let Some((arrival, bytes)) = on_the_way.recv().await {
                sleep_until(arrival).await;
                let _ = to.write_all(&bytes).await;
            }
        });
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(server).await.unwrap();
            let _ = (near.set_nodelay(true), far.set_nodelay(true));
            let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
            carry(from_near, to_far);
            carry(from_far, to_near);
        }
    });
    address
}

#[tokio::test]
async fn ordinary_clients_do_not_wait_for_a_distant_limiter() {
    let site = Site::without_envoys(Backend::Redis, policy()).await;
    let limiter = far_away(site.limiters[0].address, Duration::from_millis(20)).await;
    let start = || Envoy::builder(&site.policy, site.origin.address).limiter(limiter).start();
    let envoys = join_all([start(), start()]).await;
    join_all(envoys.iter().map(has_an_allowance)).await;
    let before = waited(&envoys[0]).await + waited(&envoys[1]).await;
    // Each of 100 clients loads three pages of five requests.
    for page in 0..300 {
        let request = |n: usize| envoys[n % 2].get("/").from(&client(page % 100));
        assert_eq!(admitted_at_once(5, request).await, 5);
    }
    let waited = waited(&envoys[0]).await + waited(&envoys[1]).await - before;
    println!("{waited} of 1500 waited");
    assert!(waited <= 30);
}

#[tokio::test]
async fn a_rolling_restart_refuses_nobody_early() {
    let mut site = start(Backend::Redis, 2).await;
    for _ in 0..2 {
        assert_eq!(times(20, || site.get("/").from(&client(1))).await, [200; 20]);
        let new = site.envoy().start().await;
        site.envoys.push(new);
        site.envoys.remove(0).process.signal(Signal::TERM);
    }
    // The last Envoy's share is still taken.
    let admitted = admitted_at_once(200, |_| site.get("/").from(&client(1))).await;
    println!("{admitted} admitted");
    assert!(admitted + doubtful(&site).await >= 60);
}

#[tokio::test]
async fn the_end_of_an_outage_locks_nobody_out() {
    let site = start(Backend::Redis, 1).await;
    let signal = |signal| site.limiters.iter().for_each(|limiter| limiter.process.signal(signal));
    let is_outage = async || site.metric("nilgate_outage", &[]).await == 1;
    signal(Signal::STOP);
    assert_eq!(times(20, || site.get("/").from(&client(1))).await, [200; 20]);
    eventually("the outage begins", async || site.get("/").status().await > 0 && is_outage().await).await;
    signal(Signal::CONT);
    eventually("it ends", async || !is_outage().await).await;
    has_an_allowance(&site.envoys[0]).await;
    // The limiters now get each report as often as it was sent.
    let admitted = admitted_at_once(80, |_| site.get("/").from(&client(1))).await;
    assert!(admitted + site.events("hold_given_up").await as usize >= 80);
}
