//! Stopping, replacing and rotating, while clients are served.

use std::collections::HashSet;
use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::listening;
use crate::support::client::{get, request};
use crate::support::origin::{Origin, Seen};
use crate::support::process::{Process, eventually, free_address};
use crate::support::redis::Redis;
use crate::support::shell::{Shell, limited, logged};
use crate::support::tls::Certificates;

/// An origin that answers `/held` only once the sender says false.
async fn holding() -> (Origin, watch::Sender<bool>) {
    let (holds, is_held) = watch::channel(true);
    let answer = move |seen: Seen| {
        let mut is_held = is_held.clone();
        async move { drop(is_held.wait_for(|is_held| !is_held || seen.uri != "/held").await) }
    };
    (Origin::with(answer).await, holds)
}

async fn ends_well(process: &mut Process) {
    eventually("it ends", async || process.exit_status().is_some()).await;
    assert!(process.exit_status().unwrap().success(), "{}", process.log());
}

#[tokio::test]
async fn sigterm_closes_the_port_and_lets_a_request_finish() {
    let (origin, holds) = holding().await;
    let shell = Shell::with("{}");
    let listen = free_address();
    let flags = format!("--listen {listen} --admin 0.0.0.0:{} --drain 10m", free_address().port());
    let mut run = shell.run(&format!("{flags} --upstream {}", origin.address)).await;
    let _idle = TcpStream::connect(listen).unwrap();
    let held = tokio::spawn(get(listen, "/held").send());
    eventually("the origin has it", async || origin.count() == 1).await;
    run.signal(Signal::TERM);
    eventually("the port closes", async || TcpStream::connect(listen).is_err()).await;
    holds.send_replace(false);
    let reply = held.await.unwrap();
    assert_eq!((reply.status, reply.header("connection")), (200, Some("close")));
    ends_well(&mut run).await;
}

#[tokio::test]
async fn a_replacement_that_fails_leaves_the_site_up_and_one_that_serves_tells_systemd() {
    let origin = Origin::start().await;
    let shell = Shell::with("{}");
    let (listen, flags) = listening();
    let flags = format!("{flags} --upstream {} --replace --drain 100ms", origin.address);
    let mut first = shell.run(&flags).await;
    shell.write("bad.json", "{\"rutes\": []}");
    shell.nilgate(&format!("run --policy bad.json {flags}")).fails(1, "rutes");
    shell.nilgate(&format!("run --policy policy.json {flags} --envoy false")).fails(1, "does not take");
    assert_eq!(get(listen, "/").status().await, 200);

    let systemd = UnixDatagram::bind(shell.path("notify")).unwrap();
    let mut command = shell.command(&format!("run --policy policy.json {flags}"));
    let mut second = Process::spawn(command.env("NOTIFY_SOCKET", shell.path("notify")));
    logged(&mut second, "took over").await;
    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(message[..length], *format!("MAINPID={}\nREADY=1\n", second.id()).as_bytes());
    ends_well(&mut first).await;
    assert_eq!(get(listen, "/").status().await, 200);
    second.signal(Signal::TERM);
    ends_well(&mut second).await;
}

#[tokio::test]
async fn under_load_a_renewal_restarts_a_rotation_and_a_members_death_lose_nothing() {
    let certificates = Certificates::new();
    certificates.issue("first", "DNS:shop.test");
    certificates.issue("second", "DNS:shop.test");
    certificates.link("first.pem", "first.key");
    let (origin, holds) = holding().await;
    let redis = Redis::start().await;
    let mut policy = limited(1_000_000);
    policy["limiter"] =
        json!({"cluster": "c", "token": "t".repeat(32), "timeout": "20s", "on_failure": "refuse"});
    let shell = Shell::with(policy.to_string());
    // The member that dies is a process, so that its connections are cut as a crash cuts them.
    let (doomed, flags) = listening();
    let mut member = shell.run(&format!("{flags} --upstream {}", origin.address)).await;
    let (listen, flags) = listening();
    let live = certificates.path("live");
    let flags = format!(
        "{flags} --replace --drain 10m --upstream {} --upstream {doomed} --upstream /held={0} --redis {} \
         --limiter-listen {} --tls-cert {live}.pem --tls-key {live}.key --access-log access.log",
        origin.address,
        redis.url(),
        free_address()
    );
    let mut runs = vec![shell.run(&flags).await];
    let ask = |method, path: &str| request(listen, method, path).https("shop.test", &certificates);
    eventually("verdicts come", async || ask("GET", "/limited").status().await == 200).await;

    let (sent, stops, has_died) = (AtomicUsize::new(0), AtomicBool::new(false), AtomicBool::new(false));
    let client = async |method| {
        while !stops.load(Ordering::Relaxed) {
            let path = format!("/limited?{method}{}", sent.fetch_add(1, Ordering::Relaxed));
            let status = ask(method, &path).status().await;
            // A POST that the dying member may have seen is not sent again.
            assert!(
                status == 200 || (method == "POST" && status == 503 && has_died.load(Ordering::Relaxed)),
                "{path}: {status}"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let more_traffic = async || {
        let before = sent.load(Ordering::Relaxed);
        eventually("more is sent", async || sent.load(Ordering::Relaxed) > before + 50).await;
    };
    let events = async {
        certificates.link("second.pem", "second.key");
        eventually("it is renewed", async || certificates.is_shown("second.pem", listen, "shop.test").await)
            .await;
        // The third finds its grandparent dead, and the fourth finds its own alive.
        for generation in 1..4 {
            let held = (generation == 2).then(|| tokio::spawn(ask("GET", "/held").open()));
            more_traffic().await;
            runs.push(shell.run(&flags).await);
            if generation == 1 {
                more_traffic().await;
                let handed_over = sent.load(Ordering::Relaxed);
                eventually("earlier requests have ended", async || origin.count() > handed_over + 8).await;
                runs[0].signal(Signal::INT);
                ends_well(&mut runs[0]).await;
            }
            if let Some(held) = held {
                holds.send_replace(false);
                assert_eq!(held.await.unwrap().unwrap().status(), 200);
            }
        }
        fs::rename(shell.path("access.log"), shell.path("access.log.1")).unwrap();
        runs[3].signal(Signal::USR1);
        eventually("a new log begins", async || shell.path("access.log").exists()).await;
        has_died.store(true, Ordering::Relaxed);
        member.kill();
        more_traffic().await;
        stops.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all(["GET", "GET", "POST", "POST"].map(client)), events);

    let mut posted = HashSet::new();
    for seen in origin.seen().iter().filter(|seen| seen.method == "POST") {
        assert!(posted.insert(seen.uri.clone()), "{} was sent twice", seen.uri);
    }
    for run in &mut runs[1..] {
        run.signal(Signal::INT);
        ends_well(run).await;
    }
    let logs =
        ["access.log.1", "access.log"].map(|name| fs::read_to_string(shell.path(name)).unwrap()).concat();
    let lines = Vec::from_iter(logs.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let of_clients = lines.iter().filter(|line| line["path"].as_str().is_some_and(|path| path.contains('?')));
    assert_eq!(of_clients.count(), sent.into_inner());
    let replayed = shell.nilgate("replay --policy policy.json access.log.1 access.log --json").yaml();
    assert_eq!([&replayed["requests"], &replayed["skipped"]], [lines.len(), 0]);
}
