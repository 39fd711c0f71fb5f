//! What one key takes in Redis, for each algorithm.

use std::time::Duration;

use futures_util::future::pending;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::interval;

use crate::load::PATH;
use crate::scenario::{Counting, limited};
use crate::stack::Stack;
use crate::support::origin::Origin;

pub const NAME: &str = "bytes";
const ALGORITHMS: [&str; 6] =
    ["sliding_window", "sliding_counter", "fixed_window", "token_bucket", "leaky_bucket", "concurrency"];
const LIMITS: [u32; 2] = [100, 1000];
const WINDOW: Duration = Duration::from_secs(4);

pub async fn report() {
    println!(
        "\nRedis bytes a key: the most that MEMORY USAGE showed while one client used its whole limit\n"
    );
    println!("| Algorithm       | Limit {} | Limit {} |", LIMITS[0], LIMITS[1]);
    println!("|-----------------|----------:|-----------:|");
    for algorithm in ALGORITHMS {
        let (small, large) = (largest(algorithm, LIMITS[0]).await, largest(algorithm, LIMITS[1]).await);
        println!("| {algorithm:15} | {small:9} | {large:10} |");
    }
}

/// Requests are spread over the window, since those of one millisecond share an entry.
async fn largest(algorithm: &str, limit: u32) -> u64 {
    // It never answers, so that every slot stays taken.
    let origin = Origin::with(|_| pending::<()>()).await;
    let window = format!("{}s", WINDOW.as_secs());
    let route = limited(json!({"algorithm": algorithm, "limit": limit, "window": window}));
    let stack = Stack::start(route, Counting::Redis, false, origin.address).await;
    let mut redis = stack.redis().connect().await.unwrap();

    let (mut pace, mut requests, mut largest) = (interval(WINDOW / limit), JoinSet::new(), None);
    for _ in 0..limit {
        requests.spawn(stack.envoy.get(PATH).open());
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
