//! How many requests one limiter and one Redis decide in a second, beside a script call for each request.

use std::cell::RefCell;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use nilgate_engine::protocol::{BATCH_PATH, Verdicts};

use crate::peers::load_script;
use crate::support::caller::Caller;
use crate::support::draw::{HOUR_MS, batch, hourly, key};
use crate::support::limiter::Limiter;
use crate::support::redis::Redis;

pub const NAME: &str = "throughput";
const ROUNDS: usize = 5;
const CLIENTS: u32 = 10_000;
const REQUESTS: u32 = 102_400;
const CALLERS: usize = 8;
const FULL: u32 = 256;
const BATCHES: [u32; 4] = [1, 8, 32, FULL];

/// Requests a second, and microseconds a request in the limiter and in Redis.
type Figures = [f64; 3];

/// These rows have no target.
pub async fn report() -> bool {
    let redis = Redis::start().await;
    let limiter = Limiter::start(&redis.url()).await;
    let mut rounds: [Vec<Figures>; BATCHES.len() + 2] = Default::default();
    for _ in 0..ROUNDS {
        rounds[0].push(by_sorted_set(&limiter, &redis).await);
        for (figures, size) in rounds[1..].iter_mut().zip(BATCHES) {
            figures.push(in_batches(&limiter, &redis, size).await);
        }
        rounds[BATCHES.len() + 1].push(undecided(&limiter, &redis).await);
    }
    println!("\nDecisions over {CLIENTS} keys, from {CALLERS} callers: the median of {ROUNDS} rounds\n");
    println!("| Requests in a call | A second | Limiter, µs | Redis, µs |");
    println!("|--------------------|---------:|------------:|----------:|");
    let names = ["1, to a sorted set".to_owned()].into_iter().chain(BATCHES.map(|size| size.to_string()));
    let names = names.chain([format!("{FULL}, Redis's floor")]);
    for (mut figures, name) in rounds.into_iter().zip(names) {
        figures.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let [rate, limiter, redis] = figures[ROUNDS / 2];
        println!("| {name:18} | {rate:8.0} | {limiter:11.1} | {redis:9.1} |");
    }
    true
}

async fn in_batches(limiter: &Limiter, redis: &Redis, size: u32) -> Figures {
    let questions =
        Vec::from_iter((0..REQUESTS).map(|number| vec![hourly("per-client", 100, number % CLIENTS)]));
    let body = |questions| Bytes::from(serde_json::to_vec(&batch("bench", &[], questions)).unwrap());
    let bodies = RefCell::new(Vec::from_iter(questions.chunks(size as usize).map(body)));
    let next = || bodies.borrow_mut().pop();
    let work = async || {
        let caller = Caller::connect(limiter).await;
        while let Some(body) = next() {
            let answer: Verdicts = serde_json::from_slice(&caller.post(BATCH_PATH, body).await.body).unwrap();
            assert!(answer.verdicts.iter().all(|it| it.as_ref().is_some_and(|it| it.waits_ms.is_empty())));
        }
    };
    measure(limiter, redis, work).await
}

/// Straight to Redis, with no service in front.
async fn by_sorted_set(limiter: &Limiter, redis: &Redis) -> Figures {
    let (hash, numbers) = (load_script(redis).await, RefCell::new(0..REQUESTS));
    let next = || numbers.borrow_mut().next();
    let work = async || {
        let mut connection = redis.connect().await.unwrap();
        while let Some(number) = next() {
            let mut call = redis::cmd("EVALSHA");
            call.arg((&hash, 1, number % CLIENTS, 100, HOUR_MS * 1000, number));
            assert!(call.query_async::<bool>(&mut connection).await.unwrap());
        }
    };
    measure(limiter, redis, work).await
}

/// Straight to Redis, with no limiter and no decision.
async fn undecided(limiter: &Limiter, redis: &Redis) -> Figures {
    let hash: String = redis.run(&["SCRIPT", "LOAD", include_str!("peers/floor.lua")]).await;
    let firsts = RefCell::new((0..REQUESTS).step_by(FULL as usize));
    let name = |number| format!("ng1:bench:sw:per-client:{{{}}}", key(number % CLIENTS));
    let next = || firsts.borrow_mut().next();
    let work = async || {
        let mut connection = redis.connect().await.unwrap();
        while let Some(first) = next() {
            let keys = Vec::from_iter((first..first + FULL).map(name));
            let mut call = redis::cmd("EVALSHA");
            call.arg((&hash, FULL, keys, HOUR_MS));
            assert!(call.query_async::<bool>(&mut connection).await.unwrap());
        }
    };
    measure(limiter, redis, work).await
}

async fn measure(limiter: &Limiter, redis: &Redis, work: impl AsyncFn()) -> Figures {
    redis.run::<()>(&["FLUSHALL"]).await;
    let used = || [limiter.process.cpu_us(), redis.process.cpu_us()];
    let (before, began) = (used(), Instant::now());
    join_all((0..CALLERS).map(|_| work())).await;
    let (seconds, after, count) = (began.elapsed().as_secs_f64(), used(), f64::from(REQUESTS));
    [count / seconds, (after[0] - before[0]) / count, (after[1] - before[1]) / count]
}
