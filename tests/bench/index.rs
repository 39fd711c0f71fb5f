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
use crate::support::database::Database;
use crate::support::envoy::Envoy;
use crate::support::index::{Desk, Layout, policy_of};
use crate::support::limiter::Limiter;
use crate::support::origin::serve;
use crate::support::process::{self, Process, eventually};
use crate::support::redis::Redis;
use crate::support::shell::Outcome;
use crate::support::shop::{Shop, THINGS};
use crate::support::site::with_limiter;
use crate::verdict;

pub const LOAD: &str = "index-load";
pub const DRILL: &str = "drill";
pub const LAYOUTS: &str = "drill-layouts";
pub const DJANGO: &str = "drill-django";
/// In place of a value of `fresh`: `ids sync` follows a table.
const FOLLOWED: &str = "followed";
const DRILL_HEADINGS: &str = "Guesses stopped | Of those, new IDs | Real blocked | Empty at origin | Queries a guess | Added ms, p50, p99 | |";
const DRILL_RULE: &str = "--:|--:|--:|--:|--:|--:|---|";
const MILLION: u64 = 1_000_000;
const DRILL_REQUESTS: u32 = 60_000;

/// Returns whether loading met its targets.
pub async fn report_load() -> bool {
    println!(
        "\n| Format | IDs | Seconds | Loader, MiB | Redis, bytes an ID | False positives | Times as long as a tenth | |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|---|");
    type Nth = fn(u64) -> String;
    let formats: [(&str, &str, Nth); 5] = [
        ("Snowflakes of one day", "twitter", |n| Layout::Snowflake.id(3, n).to_string()),
        ("Dense integers", "integer", |n| (n + 1).to_string()),
        ("Sparse integers", "integer", |n| (n * 1_000_003).to_string()),
        ("UUIDs", "uuid", |n| format!("{:032x}", fastrand::Rng::with_seed(n).u128(..))),
        ("Text", "text", |n| format!("Café-{n}-of-the-week")),
    ];
    let mut on_target = true;
    for (name, format, id) in formats {
        let mut tenth_took = None;
        for count in [MILLION, 10 * MILLION] {
            let (took, figures) = load(format, count, id).await;
            let growth = tenth_took.replace(took).map(|tenth_took| took / tenth_took);
            let met = growth.is_none_or(|growth| growth <= 12.0);
            let judged = growth.map_or(" | ".into(), |growth| format!("{growth:.1} | {}", verdict(met)));
            println!("| {name} | {count} | {took:.2} | {figures} | {judged} |");
            on_target &= met;
        }
    }
    on_target
}

/// Returns the seconds that it took, and the other figures as cells.
async fn load(format: &str, count: u64, id: fn(u64) -> String) -> (f64, String) {
    let redis = Redis::start().await;
    // An index of IDs with no time is made larger unless an eighth is to spare.
    let capacity = if format == "twitter" { count } else { count + count / 8 };
    let desk =
        Desk::new(&policy_of(format, json!({"capacity": capacity, "false_positive": 0.0001})), &redis.url());
    let mut file = BufWriter::new(File::create(desk.shell.path("ids.txt")).unwrap());
    (0..count).for_each(|n| writeln!(file, "{}", id(n)).unwrap());
    drop(file);
    let (began, mut peak_mib) = (Instant::now(), 0.0);
    let mut load = Process::spawn(&mut desk.command("ids load ids.txt"));
    while load.exit_status().is_none() {
        peak_mib = process::peak_mib(load.id()).unwrap_or(peak_mib);
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    let took = began.elapsed().as_secs_f64();
    assert!(load.log().contains(&format!("loaded {count} IDs")), "{}", load.log());
    let mut bytes = 0;
    for key in redis.keys().await {
        bytes += redis.run::<u64>(&["MEMORY", "USAGE", &key]).await;
    }
    let wrong = desk.status()["false_positive"].as_f64().unwrap() * 100.0;
    (took, format!("{peak_mib:.0} | {:.2} | {wrong:.4}%", bytes as f64 / count as f64))
}

/// Returns whether allowances halve what real requests wait.
pub async fn report_drill() -> bool {
    println!("\n| `allowances` | In range stopped | Real blocked | Added ms, p50, p99 |");
    println!("|---|--:|--:|--:|");
    let mut medians = Vec::new();
    for allowances in [true, false] {
        let (report, _) = drill(Layout::Snowflake, "pass", allowances).await;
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
    println!("\n| Layout | New IDs | {DRILL_HEADINGS}");
    println!("|---|---|{DRILL_RULE}");
    let mut on_target = true;
    for (layout, name) in [(Layout::Days, "24/24/16"), (Layout::Snowflake, "Snowflake")] {
        for fresh in ["pass", "check", FOLLOWED] {
            let (report, queries) = drill(layout, fresh, true).await;
            on_target &= print_drill(&format!("{name} | {fresh}"), &report, queries);
        }
    }
    on_target
}

/// Returns whether the guesses at each kind of ID were stopped, and no client that made something was refused.
pub async fn report_django() -> bool {
    let mut shop = Shop::start(MILLION as u32).await;
    println!("\n| Django, a million of each | {DRILL_HEADINGS}");
    println!("|---|{DRILL_RULE}");
    let mut on_target = true;
    for (things, field) in THINGS {
        let table = things.trim_end_matches('s');
        shop.desk.write(&shop.database.column(&format!("SELECT {field}::text FROM shop_{table}")).await);
        let before = shop.follower_queries();
        // A quarter of this is about what the app can serve.
        let report = run_drill(
            &shop.desk,
            &format!(
                "--target {} --baseline {} --route {things} --rate 1200 --duration 24s",
                shop.envoy.address, shop.app
            ),
        )
        .await;
        on_target &= print_drill(things, &report, Some(shop.follower_queries() - before));
    }
    let makers = shop.go_through_faults(1000).await;
    let (found, refused) = (makers.found.get(), makers.refused.get());
    println!(
        "\nMade and read back through the faults: {found} found, {refused} refused; {}",
        verdict(refused == 0)
    );
    on_target && refused == 0
}

/// Prints a row, and returns whether it met its targets. `queries` are those of the follower, if there is one.
fn print_drill(title: &str, report: &Value, queries: Option<usize>) -> bool {
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let (guesses, all) = (&report["guesses"], &report["all_guesses"]);
    let stopped = |row: &Value| format!("{} of {}", number(&row["stopped"]), number(&row["sent"]));
    let [median, tail] = [0, 1].map(|at| number(&report["added_latency_ms"][at]));
    let empty = number(&report["origin_empty_ratio"]);
    let cost = queries.map(|queries| (queries as f64 + number(&all["empty"])) / number(&all["sent"]));
    let met = report["real_blocked"] == 0
        && match cost {
            Some(cost) => number(&all["interception"]) >= 0.999 && empty < 0.01 && cost <= 0.01,
            None => number(&guesses["in_range"]["interception"]) >= 0.999,
        };
    println!(
        "| {title} | {} | {} | {} of {} | {:.2}% | {} | {median:.2}, {tail:.2} | {} |",
        stopped(all),
        stopped(&guesses["today"]),
        report["real_blocked"],
        number(&report["real"]["sent"]) + number(&report["real_today"]["sent"]),
        empty * 100.0,
        cost.map_or("-".into(), |cost| format!("{cost:.4}")),
        verdict(met)
    );
    met
}

async fn run_drill(desk: &Desk, flags: &str) -> Value {
    let mut command = desk.shell.command(&format!("drill --policy policy.json --ids ids.txt {flags} --json"));
    let outcome = tokio::task::spawn_blocking(move || Outcome::of(&mut command)).await.unwrap();
    serde_json::from_str(&outcome.succeeds().stdout).unwrap()
}

/// Has a follower load `ids` from a table, with its default settings.
async fn follow(desk: &Desk, ids: &[u64]) -> (Database, Process) {
    let database = Database::start().await;
    database.run("CREATE TABLE things (id BIGINT UNSIGNED PRIMARY KEY)").await;
    for ids in ids.chunks(50_000) {
        let rows = Vec::from_iter(ids.iter().map(|id| format!("({id})"))).join(",");
        database.run(&format!("INSERT INTO things VALUES {rows}")).await;
    }
    let sync =
        Process::spawn(&mut desk.command(&format!("ids sync --table things --database {}", database.url())));
    eventually("it follows", async || {
        sync.log().contains("IDs into") && desk.status()["follower"] == "following"
    })
    .await;
    (database, sync)
}

async fn selects(database: &Database) -> usize {
    let query = "SELECT CAST(variable_value AS CHAR) FROM information_schema.global_status WHERE variable_name = 'COM_SELECT'";
    database.column(query).await[0].parse().unwrap()
}

/// Twenty days at capacity, today among them, with gaps between the IDs. The oldest come first, as an export that
/// ends in old IDs may have been cut short, and does not speak for its last day.
async fn drill(layout: Layout, fresh: &str, allowances: bool) -> (Value, Option<usize>) {
    let real = Vec::from_iter(
        (0..20).rev().flat_map(|days_ago| (0..MILLION / 20).map(move |n| layout.id(days_ago, n * 2))),
    );
    let known = Arc::new(HashSet::<u64>::from_iter(real.iter().copied().chain(layout.witnesses())));
    let find = async move |Path(id): Path<u64>| {
        if known.contains(&id) { StatusCode::OK } else { StatusCode::NOT_FOUND }
    };
    let (origin, _server) = serve(axum::Router::new().route("/content/{id}", axum::routing::get(find)));

    let mut policy =
        layout.policy(json!({"fresh": if fresh == FOLLOWED { "pass" } else { fresh }, "capacity": MILLION / 20, "false_positive": 0.0001}));
    policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
    policy["routes"][0]["empty"] = json!({"tag": {}, "remember": {}});
    let redis = Redis::start().await;
    let (limiter, desk) = (Limiter::start(&redis.url()).await, Desk::new(&policy, &redis.url()));
    policy["limiter"] = json!({"allowances": allowances});
    let envoy =
        Envoy::builder(&with_limiter(policy), origin).workers(1).limiter(limiter.address).start().await;
    let bare = Stack::start(Contender::Bare, json!({}), origin).await;
    let sites = format!("--target {} --baseline {}", envoy.address, bare.address());
    let flags = format!("{sites} --rate {} --duration {}s", rate(), DRILL_REQUESTS / rate());
    if fresh != FOLLOWED {
        desk.load(&real);
        return (run_drill(&desk, &flags).await, None);
    }
    desk.write(&real);
    let (database, _sync) = follow(&desk, &[&real[..], &layout.witnesses()].concat()).await;
    let before = selects(&database).await;
    let report = run_drill(&desk, &flags).await;
    (report, Some(selects(&database).await - before))
}
