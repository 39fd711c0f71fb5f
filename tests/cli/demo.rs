//! `nilgate demo`, which is `make run`.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use crate::support::client;
use crate::support::process::{Process, eventually, free_address, tool};
use crate::support::shell::{Outcome, Shell, children, is_running, logged};
use crate::support::site::with_limiter;

async fn start(shell: &Shell, flags: &str) -> (Process, SocketAddr) {
    let listen = free_address();
    let admin = free_address();
    let mut command = shell.command(&format!("demo --listen {listen} --admin {admin}{flags}"));
    let mut demo =
        Process::spawn(command.arg("--redis-server").arg(tool("redis-server", "NILGATE_REDIS_SERVER")));
    logged(&mut demo, "curl -i").await;
    (demo, listen)
}

#[tokio::test]
async fn it_runs_the_example_by_default_and_ctrl_c_leaves_nothing() {
    let shell = Shell::with("");
    let (mut demo, listen) = start(&shell, "").await;
    assert_eq!(client::get(listen, "/content/abc").status().await, 400);
    let started = children(&demo);
    assert_eq!(started.len(), 3, "Redis, the limiter and Envoy");
    demo.signal(Signal::INT);
    eventually("the demo exits", async || demo.exit_status().is_some()).await;
    assert!(demo.exit_status().unwrap().success());
    assert!(!started.into_iter().any(is_running));
}

#[tokio::test]
async fn every_printed_line_does_what_it_says() {
    let example = serde_json::from_str(include_str!("../../envoy/policy.json")).unwrap();
    let shell = Shell::with(with_limiter(example).to_string());
    let (mut demo, listen) = start(&shell, " --policy policy.json").await;

    let tour = demo.log();
    let lines = Vec::from_iter(tour.lines().filter_map(|line| Some((line, line.split_once("# → ")?.1))));
    assert_eq!(lines.len(), 6);
    for (line, expected) in lines {
        let printed =
            Outcome::of(Command::new("sh").args(["-c", line]).env("no_proxy", "*")).succeeds().stdout;
        assert_eq!(printed.trim(), expected, "{line}");
    }
    let stats = client::get(listen, "/stats").send().await.json();
    assert_eq!([&stats["database_reads"], &stats["cache_only_misses"], &stats["cache_hits"]], [4, 2, 2]);
    logged(&mut demo, " 127.0.0.1 POST /login 429 route=login gate=").await;
    // As when its terminal closes.
    demo.signal(Signal::HUP);
    eventually("the demo exits", async || demo.exit_status().is_some()).await;
}
