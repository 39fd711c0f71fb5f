//! What a million listed ranges and 100,000 overrides cost an ordinary request under `nilgate run`.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::{
    FOR_GOOD_MS, FeedEntry, FeedEvent, MAX_SYNC_ITEMS, OverrideEntry, SyncRequest,
};
use serde_json::{Value, json};

use crate::scenario::limited;
use crate::support::caller::Caller;
use crate::support::client::get;
use crate::support::limiter::Limiter;
use crate::support::load::{Load, path};
use crate::support::process::{Process, TOKEN, cpu_us, eventually, free_address, memory_mib};
use crate::support::redis::Redis;
use crate::support::shell::{Shell, children, logged};
use crate::verdict;

pub const NAME: &str = "lists";
const RANGES: u32 = 1_000_000;
const OVERRIDES: u32 = 100_000;
const ROUNDS: u32 = 15;
const REQUESTS: u32 = 20_000;
const MOST_CPU: f64 = 1.05;
const MOST_GROWTH: f64 = 13.0;

struct Gateway {
    address: SocketAddr,
    envoy: u32,
    run: Process,
    limiter: Limiter,
    redis: Redis,
}

pub async fn report(origin: SocketAddr) -> bool {
    println!("\n{NAME}\n");
    let plain = json!({"routes": [limited(json!({}))]});
    let mut policy = plain.clone();
    policy["lists"] = json!({"bad": {"file": "bad.txt"}});
    policy["rules"] = json!([{"name": "blocked", "when": {"from": "ip", "list": "bad"}}]);
    let shell = Shell::with(policy.to_string());
    let [tenth, whole] = [RANGES / 10, RANGES].map(|ranges| load_seconds(&shell, ranges));
    let growth = whole / tenth;
    println!(
        "A tenth of the list loads in {tenth:.3} s, and all in {whole:.3} s: {growth:.1} times, {}",
        verdict(growth <= MOST_GROWTH)
    );

    let plain_shell = Shell::with(plain.to_string());
    let gateways = [Gateway::start(&plain_shell, origin).await, Gateway::start(&shell, origin).await];
    assert_eq!(get(gateways[1].address, "/").from("11.0.0.1").status().await, 403);
    gateways[1].add_overrides(&policy).await;
    let mut ratios = Vec::new();
    for round in 0..=ROUNDS {
        let mut costs = [0.0; 2];
        // Each goes first in turn.
        for index in [round % 2, 1 - round % 2] {
            costs[index as usize] = gateways[index as usize].cost(round).await;
        }
        ratios.push((costs[1] / costs[0], costs));
    }
    ratios.remove(0);
    ratios.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (ratio, [without, with]) = ratios[ratios.len() / 2];
    println!(
        "CPU for a request: {with:.1} µs with both, {without:.1} µs with neither: {ratio:.3} ({:.3} to {:.3}), {}",
        ratios[0].0,
        ratios[ratios.len() - 1].0,
        verdict(ratio <= MOST_CPU)
    );
    let [without, with] = gateways.each_ref().map(Gateway::resident_mib);
    let [envoy, run, redis] = [0, 1, 2].map(|index| with[index] - without[index]);
    println!("More memory: Envoy with one worker {envoy:.0} MiB, `run` {run:.0} MiB, Redis {redis:.0} MiB");
    ratio <= MOST_CPU && growth <= MOST_GROWTH
}

/// Writes a list in no order, and returns the median time in which `check` reads it.
fn load_seconds(shell: &Shell, ranges: u32) -> f64 {
    let mut lines =
        Vec::from_iter((0..ranges).map(|n| format!("{}/24\n", Ipv4Addr::from_bits((11 << 24) + (n << 10)))));
    fastrand::Rng::with_seed(1).shuffle(&mut lines);
    shell.write("bad.txt", lines.concat());
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        shell.nilgate("check policy.json").succeeds();
        start.elapsed()
    });
    times.sort();
    times[2].as_secs_f64()
}

impl Gateway {
    async fn start(shell: &Shell, origin: SocketAddr) -> Self {
        let redis = Redis::start().await;
        let limiter = Limiter::start(&redis.url()).await;
        let address = free_address();
        let line = format!(
            "run --policy policy.json --upstream {origin} --listen {address} --admin {} --workers 1 --trusted-hops 1 --limiter {}",
            free_address(),
            limiter.address
        );
        let mut run = Process::spawn(shell.command(&line).env("NILGATE_TOKEN", TOKEN));
        logged(&mut run, "metrics at").await;
        Self { address, envoy: children(&run)[0], run, limiter, redis }
    }

    /// Gives other clients a limit of 1, and returns once the oldest of those holds.
    async fn add_overrides(&self, policy: &Value) {
        let policy = Policy::parse(&policy.to_string(), &|_| None).unwrap();
        let counter = policy.limits().next().unwrap().1.override_id;
        let address = |number: u32| Ipv4Addr::from_bits((200 << 24) + number).to_string();
        let entry = |number| {
            let key = policy.hasher.part(b'a', address(number).as_bytes()).finish();
            let entry = OverrideEntry {
                counter,
                key,
                subjects: vec![key],
                limit: 1,
                at_ms: 1,
                ..OverrideEntry::default()
            };
            FeedEntry::new(&FeedEvent::Override(entry), FOR_GOOD_MS)
        };
        let caller = Caller::connect(&self.limiter).await.within("default");
        for entries in Vec::from_iter((0..OVERRIDES).map(entry)).chunks(MAX_SYNC_ITEMS) {
            caller.sync(SyncRequest { publish: entries.into(), ..SyncRequest::default() }).await;
        }
        for number in [0, OVERRIDES - 1] {
            let request = get(self.address, &path(0)).from(&address(number));
            let is_overridden = async || {
                request.clone().send().await.header("ratelimit-policy").is_some_and(|it| it.contains(";q=1;"))
            };
            eventually("the override holds", is_overridden).await;
        }
    }

    /// The CPU of Envoy, the limiter and Redis for one request.
    async fn cost(&self, round: u32) -> f64 {
        let used = || cpu_us(self.envoy) + self.limiter.process.cpu_us() + self.redis.process.cpu_us();
        let before = used();
        let statuses = Load::from(10_000).send(self.address, round * REQUESTS..(round + 1) * REQUESTS).await;
        assert_eq!(statuses, [(200, REQUESTS as usize)].into());
        (used() - before) / f64::from(REQUESTS)
    }

    fn resident_mib(&self) -> [f64; 3] {
        [self.envoy, self.run.id(), self.redis.process.id()].map(|id| memory_mib(id, "VmRSS:").unwrap())
    }
}
