//! Allowances under attack: no window holds more than the limit, and nobody is refused early.
//!
//! NILGATE_FLEET_SEEDS sets how many seeds each test tries.

use std::ops::Range;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};

use super::network::Weather;
use super::worker::Served;
use super::{Fleet, Setup, per_ip, wait_ms};
use crate::sim::get;

const CLIENTS: u32 = 2;
/// Long enough for the Envoys to have their first leases.
const WARM_UP_MS: u64 = 400;

#[derive(Clone, Copy, Debug)]
struct Attack {
    setup: Setup,
    algorithm: &'static str,
    limit: usize,
    window_ms: u64,
    /// The limit that the Envoys reload in turn, early in the attack.
    next_limit: Option<usize>,
    /// The most entries that the feed of closings keeps.
    longest_feed: Option<usize>,
    has_crashes: bool,
    sabotage: Option<(&'static str, &'static str)>,
}

/// What the disturbances did.
#[derive(Default)]
struct History {
    crashes: usize,
    /// From when every Envoy had the last limit.
    changed_ms: u64,
}

#[derive(Debug, PartialEq)]
enum Fault {
    TooMany(usize),
    RefusedEarly(usize),
}

/// How much of the protocol a run used.
#[derive(Debug, Default)]
struct Coverage {
    alone: usize,
    held: usize,
    full_windows: usize,
}

impl Attack {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut setup = Setup::random(seed, random.choice([2, 3, 3, 5, 5, 8, 20, 50]).unwrap());
        setup.weather = Weather {
            delay_ms: (0, random.choice([2, 10, 30, 45, 70]).unwrap()),
            loss: random.choice([0.0, 0.0, 0.005, 0.02]).unwrap(),
            is_refused: false,
        };
        let limit = if setup.envoys > 10 { 240 } else { random.usize(40..120) };
        Self {
            setup,
            algorithm: random.choice(["sliding_window", "sliding_window", "fixed_window"]).unwrap(),
            limit,
            window_ms: random.u64(1000..3000),
            next_limit: random.choice([None, None, None, None, Some(40), Some(2 * limit)]).unwrap(),
            longest_feed: random.choice([None, None, None, Some(1), Some(3)]).unwrap(),
            has_crashes: false,
            sabotage: None,
        }
    }

    fn policy(&self, limit: usize) -> Value {
        let mut policy = per_ip(limit, &format!("{}ms", self.window_ms));
        policy["limits"][0]["algorithm"] = json!(self.algorithm);
        // A request with no verdict must not be counted by its Envoy alone.
        policy["limiter"] = json!({"on_failure": "refuse"});
        policy
    }

    /// After a change, allowances take a window and some seconds to come back.
    fn lasts_ms(&self) -> u64 {
        if self.next_limit.is_some() { 12_000 } else { 4000 }
    }

    fn run(&self, coverage: &mut Coverage) -> Result<(), Fault> {
        self.setup.run(&self.policy(self.limit), async |fleet| {
            if let Some((piece, broken)) = self.sabotage {
                fleet.redis.sabotage(piece, broken);
            }
            fleet.redis.keys.lock().unwrap().longest_stream = self.longest_feed;
            wait_ms(WARM_UP_MS).await;
            let clients = join_all((0..CLIENTS).map(|client| self.client(fleet, client)));
            let (clients, history) = join(clients, self.disturb(fleet)).await;
            coverage.held += fleet.count("held");
            // Redis may have charged a request whose verdict was lost, even one that its Envoy then refused as known.
            let unanswered =
                clients.iter().flatten().filter(|request| request.reason == "no_verdict").count();
            let unseen_charges = fleet.count("no_verdict") - unanswered;
            for served in clients {
                let is_alone =
                    |it: &&Served| it.reason == "passed" && it.decided_at.since(it.sent_at).as_micros() < 5;
                coverage.alone += served.iter().filter(is_alone).count();
                self.check_windows(&served, &history, coverage)?;
                self.check_refusals(&served, unseen_charges)?;
            }
            Ok(())
        })
    }

    /// Bursts of every size, at one Envoy or at all, at once or spread out.
    async fn client(&self, fleet: &Fleet, client: u32) -> Vec<Served> {
        let mut random = fastrand::Rng::with_seed(self.setup.seed << 8 | u64::from(client));
        let mut requests = Vec::new();
        for _ in 0..random.usize(2..6) {
            let start_ms = random.u64(0..self.lasts_ms());
            let spread_ms = random.choice([0, 0, 30, 300, 1500]).unwrap();
            let favourite = if random.bool() { Some(random.usize(..64)) } else { None };
            for _ in 0..random.usize(1..self.limit.min(100) * 5 / 4) {
                requests.push((start_ms + random.u64(0..=spread_ms), favourite));
            }
        }
        let call = get("/").from(client);
        join_all(requests.into_iter().map(async |(at_ms, favourite)| {
            wait_ms(at_ms).await;
            let running = fleet.running();
            let envoy = favourite.map_or_else(|| fleet.any_envoy(), |it| running[it % running.len()]);
            fleet.send(envoy, &call).await
        }))
        .await
    }

    async fn disturb(&self, fleet: &Fleet) -> History {
        let mut random = fastrand::Rng::with_seed(self.setup.seed + 7);
        let mut history = History::default();
        if let Some(limit) = self.next_limit {
            wait_ms(random.u64(0..1500)).await;
            fleet.set_policy(&self.policy(limit));
            for envoy in fleet.running() {
                fleet.reload(envoy);
                wait_ms(random.u64(0..600) / self.setup.envoys as u64).await;
            }
            history.changed_ms = fleet.clock.now().ms() + 1;
        }
        for _ in 0..random.usize(0..5) {
            wait_ms(random.u64(0..self.lasts_ms() / 4)).await;
            let envoy = fleet.any_envoy();
            match random.u8(0..4) {
                0 => fleet.reload(envoy),
                1 => drop(fleet.join()),
                2 => fleet.redis.keys.lock().unwrap().lose("closings"),
                _ => {
                    fleet.join();
                    fleet.stop(envoy);
                }
            }
            if self.has_crashes {
                fleet.join();
                fleet.kill(fleet.any_envoy());
                history.crashes += 1;
            }
        }
        history
    }

    fn check_windows(
        &self,
        served: &[Served],
        history: &History,
        coverage: &mut Coverage,
    ) -> Result<(), Fault> {
        let passed = Vec::from_iter(served.iter().filter(|request| request.reason == "passed"));
        let mut is_full = false;
        for first in &passed {
            let start_ms = first.sent_at.ms();
            let window = match self.algorithm {
                "fixed_window" => start_ms..(start_ms + 1).next_multiple_of(self.window_ms),
                _ => start_ms..start_ms + self.window_ms,
            };
            let is_within =
                |it: &&&Served| it.sent_at.ms() >= window.start && it.decided_at.ms() < window.end;
            let count = passed.iter().filter(is_within).count();
            let limit = match self.next_limit {
                Some(next) if start_ms >= history.changed_ms => next,
                next => self.limit.max(next.unwrap_or(0)),
            };
            // An Envoy that dies may take its allowance with it.
            if count > limit + history.crashes * (self.limit.max(limit) / 4) {
                return Err(Fault::TooMany(count));
            }
            is_full |= count == limit;
        }
        coverage.full_windows += usize::from(is_full);
        Ok(())
    }

    fn check_refusals(&self, served: &[Served], unseen_charges: usize) -> Result<(), Fault> {
        // A report makes its admissions one trip later, and a remembered refusal took another.
        let lateness_ms = 2 * self.setup.weather.delay_ms.1 + 10;
        let charged = Vec::from_iter(served.iter().filter(|request| request.reason != "limit"));
        for refused in served.iter().filter(|request| request.reason == "limit") {
            let since_ms = refused.sent_at.ms() - self.window_ms - lateness_ms;
            let is_within =
                |it: &&&Served| it.decided_at.ms() >= since_ms && it.sent_at <= refused.decided_at;
            let count = charged.iter().filter(is_within).count();
            if count + unseen_charges < self.limit.min(self.next_limit.unwrap_or(usize::MAX)) {
                return Err(Fault::RefusedEarly(count));
            }
        }
        Ok(())
    }
}

fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("NILGATE_FLEET_SEEDS").map_or(usual, |text| text.parse().unwrap())
}

fn holds(attacks: impl Iterator<Item = Attack>) {
    let (mut coverage, mut count) = (Coverage::default(), 0);
    let mut faults = Vec::new();
    for attack in attacks {
        faults.extend(attack.run(&mut coverage).err().map(|fault| format!("{fault:?}: {attack:?}")));
        count += 1;
    }
    println!("{count} attacks: {coverage:?}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(coverage.alone > 10 * count && coverage.held > count && coverage.full_windows > count / 4);
}

/// The first fault that the usual attacks find in a broken protocol.
fn fault_with(piece: &'static str, broken: &'static str) -> Option<Fault> {
    let attacks = (0..300).map(|seed| Attack { sabotage: Some((piece, broken)), ..Attack::new(seed) });
    attacks
        .filter(|attack| attack.setup.envoys < 8)
        .find_map(|attack| attack.run(&mut Coverage::default()).err())
}

#[test]
fn no_window_holds_too_many_and_nobody_is_refused_early() {
    holds(seeds(40).map(Attack::new));
}

#[test]
fn each_crash_adds_at_most_an_allowance() {
    holds(seeds(15).map(|seed| Attack { has_crashes: true, ..Attack::new(seed + (1 << 20)) }));
}

#[test]
fn the_attacks_find_a_limiter_that_keeps_no_reserve() {
    assert!(matches!(fault_with("floor(meter.limit / 4)", "0"), Some(Fault::TooMany(_))));
}

#[test]
fn the_attacks_find_closings_that_are_settled_before_they_are_acknowledged() {
    assert!(matches!(fault_with("min(settled, their_acknowledged)", "settled"), Some(Fault::TooMany(_))));
}

#[test]
fn the_attacks_find_shares_that_add_up_to_more_than_the_reserve() {
    let piece = "min(floor(whole / (#others + 1)), max(whole - taken, 0))";
    assert!(matches!(fault_with(piece, "whole"), Some(Fault::TooMany(_))));
}

#[test]
fn the_attacks_find_a_report_that_counts_twice() {
    assert!(matches!(fault_with("(find_note(receipts, sender) or 0)", "0"), Some(Fault::RefusedEarly(_))));
}
