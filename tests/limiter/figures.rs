//! The figures in the manual: `cargo test --release --test limiter -- --ignored --nocapture --test-threads 1`.

use std::time::{Duration, Instant};

use bytes::Bytes;
use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::protocol::{BATCH_PATH, Verdicts};
use rustix::process::Signal;

use crate::rig::{ALGORITHMS, Caller, Draw, HOUR_MS, Rig, START_MS, batch, hourly, meter};
use crate::support::limiter::Limiter;
use crate::support::process::eventually;
use crate::support::redis::{Cluster, Redis};

const ROUNDS: usize = 5;
const CLIENTS: u32 = 10_000;
const NAME: &str = "login/per-ip";

/// Questions about `clients` in turn, each with these charges on a key of its own.
struct Load {
    charges: Vec<Draw>,
    clients: u32,
    batch: u32,
    questions: u32,
}

impl Load {
    fn new(algorithm: Algorithm, limit: u32, batch: u32) -> Self {
        let draw = Draw::new(NAME, Meter { window_ms: HOUR_MS, ..meter(algorithm, limit) }, 0);
        Self { charges: vec![draw], clients: CLIENTS, batch, questions: (batch * 5000).min(64_000) }
    }

    fn bodies(&self) -> Vec<Bytes> {
        let question = |number: u32| {
            let keyed =
                |(draw, at): (&Draw, u32)| draw.client(at << 24 | (number % self.clients)).item(number);
            self.charges.iter().zip(0..).map(keyed).collect()
        };
        let questions = Vec::from_iter((0..self.questions).map(question));
        let body = |questions| serde_json::to_vec(&batch("shop", &[], questions)).unwrap().into();
        questions.chunks(self.batch as usize).map(body).collect()
    }

    /// Prints the median round's microseconds a question.
    async fn measure(&self, title: &str, limiter: &Limiter, shards: &[Redis]) {
        let (caller, bodies) = (Caller::connect(limiter).await, self.bodies());
        let used = || [limiter.process.cpu_us(), shards.iter().map(|it| it.process.cpu_us()).sum()];
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            for shard in shards {
                shard.run::<()>(&["FLUSHALL"]).await;
            }
            let before = used();
            for body in &bodies {
                let answer: Verdicts =
                    serde_json::from_slice(&caller.post(BATCH_PATH, body.clone()).await.body).unwrap();
                assert!(answer.verdicts.iter().all(Option::is_some));
            }
            let after = used();
            rounds.push([0, 1].map(|part| (after[part] - before[part]) / f64::from(self.questions)));
        }
        rounds.sort_by(|a, b| (a[0] + a[1]).total_cmp(&(b[0] + b[1])));
        let [limiter, redis] = rounds[ROUNDS / 2];
        println!("| {title} | {} | {limiter:.1} | {redis:.1} | {:.1} |", self.batch, limiter + redis);
    }
}

#[tokio::test]
#[ignore = "a measurement"]
async fn cpu_by_batch() {
    let Rig { limiter, redis, .. } = Rig::start().await;
    let (shards, window) = ([redis], |limit, batch| Load::new(Algorithm::SlidingWindow, limit, batch));
    for batch in [1, 8, 32, 256] {
        window(100, batch).measure("10,000 keys", &limiter, &shards).await;
    }
    Load { clients: 1, ..window(1_000_000, 32) }.measure("one key, admitted", &limiter, &shards).await;
    Load { clients: 1, ..window(100, 32) }.measure("one key, refused", &limiter, &shards).await;
    Load { clients: 64, ..window(1000, 32) }.measure("logs that grow to 1,000", &limiter, &shards).await;
    let two = Load { charges: vec![hourly(NAME, 100, 0), hourly("account", 100, 0)], ..window(100, 32) };
    two.measure("two limits", &limiter, &shards).await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn cpu_on_a_cluster() {
    let cluster = Cluster::start().await;
    let load = Load { questions: 32_000, ..Load::new(Algorithm::SlidingWindow, 100, 32) };
    load.measure("three shards", &Limiter::start(&cluster.url()).await, &cluster.primaries).await;
}

#[tokio::test]
#[ignore = "a measurement"]
async fn cpu_by_algorithm() {
    let Rig { limiter, redis, .. } = Rig::start().await;
    let shards = [redis];
    for algorithm in ALGORITHMS {
        Load::new(algorithm, 100, 32).measure(&format!("{algorithm:?}"), &limiter, &shards).await;
    }
}

/// The growth of `used_memory`, so the key's name, its expiry and the hash tables are in it.
#[tokio::test]
#[ignore = "a measurement"]
async fn bytes_a_key() {
    const KEYS: u32 = 100_000;
    for algorithm in ALGORITHMS {
        let (rig, draw) = (Rig::start().await, Draw::new(NAME, meter(algorithm, 100), 0));
        let (caller, used) =
            (rig.caller.within("shop"), async || rig.redis.info("used_memory").await.parse::<u32>().unwrap());
        let before = used().await;
        for first in (0..KEYS).step_by(250) {
            caller.ask_all((first..first + 250).map(|client| vec![draw.client(client)])).await;
        }
        assert_eq!(rig.redis.run::<u32>(&["DBSIZE"]).await, KEYS);
        let one_request = (used().await - before) / KEYS;
        let values = [
            value_bytes(algorithm, 1).await,
            value_bytes(algorithm, 100).await,
            value_bytes(algorithm, 1000).await,
        ];
        println!("| {algorithm:?} | {one_request} | {values:?} |");
    }
}

/// After a window of evenly spread requests at the limit.
async fn value_bytes(algorithm: Algorithm, limit: u32) -> usize {
    let (rig, clock) = Rig::with_clock().await;
    let draw = Draw::new(NAME, Meter { window_ms: HOUR_MS, ..meter(algorithm, limit) }, 0);
    for request in 0..limit {
        clock.set_clock(START_MS + HOUR_MS * u64::from(request) / u64::from(limit));
        assert!(rig.caller.fits(&[&draw.item(request)]).await);
    }
    let keys: Vec<String> = rig.redis.run(&["KEYS", "ng1:*"]).await;
    rig.redis.run(&["STRLEN", &keys[0]]).await
}

#[tokio::test]
#[ignore = "a measurement"]
async fn recovery() {
    let (mut rig, draw) = (Rig::start().await, hourly(NAME, 100, 0));
    for signal in [Signal::KILL, Signal::STOP] {
        let mut times = Vec::new();
        for round in 0..ROUNDS as u64 {
            rig.redis.process.signal(signal);
            eventually("it is down", async || rig.limiter.get("/readyz").await.0 == 503).await;
            tokio::time::sleep(Duration::from_millis(5000 + 23 * round)).await;
            let start = Instant::now();
            match signal {
                Signal::KILL => rig.redis.restart().await,
                _ => rig.redis.process.signal(Signal::CONT),
            }
            rig.caller.recovered(&draw).await;
            times.push(start.elapsed().as_millis());
        }
        assert_eq!(rig.caller.spent(&draw).await, 0);
        println!("{signal:?}: verdicts again after {times:?} ms");
    }
}
