//! What one key takes in Redis, for each algorithm; and the module's size.

use std::time::Duration;

use futures_util::future::pending;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::scenario::{Contender, limited};
use crate::stack::Stack;
use crate::support::envoy::output;
use crate::support::load::path;
use crate::support::origin::Origin;
use crate::support::process::nilgate;
use crate::verdict;

pub const NAME: &str = "bytes";
const ALGORITHMS: [&str; 6] =
    ["sliding_window", "sliding_counter", "fixed_window", "token_bucket", "leaky_bucket", "concurrency"];
const LIMITS: [u32; 2] = [100, 1000];
const MOST_BYTES_AT_100: u64 = 1200;
const WINDOW: Duration = Duration::from_secs(4);

/// Returns whether the default algorithm met its target.
pub async fn report() -> bool {
    println!(
        "\nRedis bytes a key: the most that MEMORY USAGE showed while one client used its whole limit\n"
    );
    println!("| Algorithm       | Limit {} | Limit {} |", LIMITS[0], LIMITS[1]);
    println!("|-----------------|----------:|-----------:|");
    let mut is_small = true;
    for algorithm in ALGORITHMS {
        let (small, large) = (largest(algorithm, LIMITS[0]).await, largest(algorithm, LIMITS[1]).await);
        println!("| {algorithm:15} | {small:9} | {large:10} |");
        is_small &= small < MOST_BYTES_AT_100;
    }
    let folder = tempfile::tempdir().unwrap();
    let module = folder.path().join("nilgate.wasm");
    output(nilgate().arg("wasm").arg(&module));
    let bytes = std::fs::metadata(module).unwrap().len();
    println!("\nA key at limit 100 is under {MOST_BYTES_AT_100} bytes: {}", verdict(is_small));
    println!("The module is {bytes} bytes.");
    is_small
}

/// Requests are spread over the window, since those of one millisecond share an entry.
async fn largest(algorithm: &str, limit: u32) -> u64 {
    // It never answers, so that every slot stays taken.
    let origin = Origin::with(|_| pending::<()>()).await;
    let window = format!("{}s", WINDOW.as_secs());
    let route = limited(json!({"algorithm": algorithm, "limit": limit, "window": window}));
    let stack = Stack::start(Contender::Shared, json!({"routes": [route]}), origin.address).await;
    let mut redis = stack.redis().connect().await.unwrap();

    let (mut pace, mut requests, mut largest) = (interval(WINDOW / limit), JoinSet::new(), None);
    for _ in 0..limit {
        requests.spawn(stack.envoy().get(&path(0)).open());
        pace.tick().await;
        let mut find = redis::cmd("KEYS");
        for key in find.arg("*per-client*").query_async::<Vec<String>>(&mut redis).await.unwrap() {
            let mut usage = redis::cmd("MEMORY");
            largest = largest.max(usage.arg("USAGE").arg(key).query_async(&mut redis).await.unwrap());
        }
    }
    assert!(requests.try_join_next().is_none(), "{algorithm}: a request was refused");
    largest.expect("Redis never held the key")
}
