//! How fast an index loads and what it takes of Redis, and the drill on a million real IDs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Path;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::latency::rate;
use crate::scenario::Contender;
use crate::stack::Stack;
use crate::support::envoy::Envoy;
use crate::support::index::{Desk, Layout};
use crate::support::limiter::Limiter;
use crate::support::origin::serve;
use crate::support::process::{self, Process};
use crate::support::redis::Redis;
use crate::support::shell::Outcome;
use crate::support::site::with_limiter;
use crate::verdict;

pub const LOAD: &str = "index-load";
pub const DRILL: &str = "drill";
pub const LAYOUTS: &str = "drill-layouts";
const MILLION: u64 = 1_000_000;
const DRILL_REQUESTS: u32 = 60_000;

/// Returns whether loading met its targets.
pub async fn report_load() -> bool {
    println!(
        "\n| IDs, all of one day | Capacity | Seconds | IDs a second | Loader, MiB | Redis, MiB | False positives |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    let mut seconds = Vec::new();
    for (count, capacity) in [(MILLION, MILLION), (10 * MILLION, 10 * MILLION), (80 * MILLION, 80 * MILLION)]
    {
        let (redis, index) = (Redis::start().await, json!({"capacity": capacity, "false_positive": 0.0001}));
        let desk = Desk::new(&Layout::Snowflake.policy(index), &redis.url());
        let mut file = BufWriter::new(File::create(desk.shell.path("ids.txt")).unwrap());
        (0..count).for_each(|n| writeln!(file, "{}", Layout::Snowflake.id(3, n)).unwrap());
        drop(file);
        let used_mib = async || redis.info("used_memory").await.parse::<f64>().unwrap() / f64::from(1 << 20);
        let (before, began, mut peak_mib) = (used_mib().await, Instant::now(), 0.0);
        let mut load = Process::spawn(&mut desk.command("ids load ids.txt"));
        while load.exit_status().is_none() {
            peak_mib = process::peak_mib(load.id()).unwrap_or(peak_mib);
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        let took = began.elapsed().as_secs_f64();
        assert!(load.log().contains(&format!("loaded {count} IDs")), "{}", load.log());
        let (grown, wrong) =
            (used_mib().await - before, desk.status()["false_positive"].as_f64().unwrap() * 100.0);
        println!(
            "| {count} | {capacity} | {took:.2} | {:.0} | {peak_mib:.0} | {grown:.1} | {wrong:.4}% |",
            count as f64 / took
        );
        seconds.push(took);
    }
    let (rate, growth) = (10.0 * MILLION as f64 / seconds[1], seconds[1] / seconds[0]);
    let met = rate >= 500_000.0 && growth <= 12.0;
    println!("\nTen times the IDs take {growth:.1} times as long. Targets {}.", verdict(met));
    met
}

/// Returns whether allowances halve what real requests wait.
pub async fn report_drill() -> bool {
    println!("\n| `allowances` | In range stopped | Real blocked | Added ms, p50, p99 |");
    println!("|---|--:|--:|--:|");
    let mut medians = Vec::new();
    for allowances in [true, false] {
        let report = drill(Layout::Snowflake, "pass", allowances).await;
        let [median, tail] = [0, 1].map(|at| report["added_latency_ms"][at].as_f64().unwrap());
        let (guesses, blocked) = (&report["guesses"]["in_range"], &report["real_blocked"]);
        println!(
            "| {allowances} | {} of {} | {blocked} | {median:.2}, {tail:.2} |",
            guesses["stopped"], guesses["sent"]
        );
        medians.push(median);
    }
    let ratio = medians[0] / medians[1];
    println!("\nAllowances leave {ratio:.2} of the added latency; at most 0.5 {}", verdict(ratio <= 0.5));
    ratio <= 0.5
}

/// Returns whether every run stopped the guesses and no real request.
pub async fn report_layouts() -> bool {
    println!(
        "\n| Layout | `fresh` | In range | Near real | Today's | Real blocked | Empty at origin | Added ms, p50, p99 | Recovery ms | |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|---|");
    let mut on_target = true;
    for (layout, name) in [(Layout::Days, "24/24/16"), (Layout::Snowflake, "Snowflake")] {
        for fresh in ["pass", "check"] {
            let report = drill(layout, fresh, true).await;
            let (guesses, number) = (&report["guesses"], |value: &Value| value.as_f64().unwrap());
            let stopped = |kind: &str| format!("{} of {}", guesses[kind]["stopped"], guesses[kind]["sent"]);
            let [median, tail] = [0, 1].map(|at| number(&report["added_latency_ms"][at]));
            let met = number(&guesses["in_range"]["interception"]) >= 0.999 && report["real_blocked"] == 0;
            println!(
                "| {name} | `{fresh}` | {} | {} | {} | {} of {} | {:.2}% | {median:.2}, {tail:.2} | {} | {} |",
                stopped("in_range"),
                stopped("near_real"),
                stopped("today"),
                report["real_blocked"],
                number(&report["real"]["sent"]) + number(&report["real_today"]["sent"]),
                number(&report["origin_empty_ratio"]) * 100.0,
                report["recovery_ms"],
                verdict(met)
            );
            on_target &= met;
        }
    }
    on_target
}

/// Twenty days at capacity, today among them, with gaps between the IDs. The oldest come first, as an export that
/// ends in old IDs may have been cut short, and does not speak for its last day.
async fn drill(layout: Layout, fresh: &str, allowances: bool) -> Value {
    let real = Vec::from_iter(
        (0..20).rev().flat_map(|days_ago| (0..MILLION / 20).map(move |n| layout.id(days_ago, n * 2))),
    );
    let known = Arc::new(HashSet::<u64>::from_iter(real.iter().copied().chain(layout.witnesses())));
    let find = async move |Path(id): Path<u64>| {
        if known.contains(&id) { StatusCode::OK } else { StatusCode::NOT_FOUND }
    };
    let (origin, _server) = serve(axum::Router::new().route("/content/{id}", axum::routing::get(find)));

    let mut policy =
        layout.policy(json!({"fresh": fresh, "capacity": MILLION / 20, "false_positive": 0.0001}));
    policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
    policy["routes"][0]["empty"] = json!({"tag": {}, "remember": {}});
    let redis = Redis::start().await;
    let (limiter, desk) = (Limiter::start(&redis.url()).await, Desk::new(&policy, &redis.url()));
    policy["limiter"] = json!({"allowances": allowances});
    let envoy =
        Envoy::builder(&with_limiter(policy), origin).workers(1).limiter(limiter.address).start().await;
    let bare = Stack::start(Contender::Bare, json!({}), origin).await;
    desk.load(&real);

    let sites = format!("--target {} --baseline {}", envoy.address, bare.address());
    let pace = format!("--rate {} --duration {}s", rate(), DRILL_REQUESTS / rate());
    let line = format!("drill --policy policy.json --ids ids.txt {sites} {pace} --json");
    let mut command = desk.shell.command(&line);
    let outcome = tokio::task::spawn_blocking(move || Outcome::of(&mut command)).await.unwrap();
    serde_json::from_str(&outcome.succeeds().stdout).unwrap()
}
