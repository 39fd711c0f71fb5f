//! Limits that adapt, and anomalies, over simulated days. With `--nocapture` each prints what it measured.

use nilgate_engine::edge::Step;
use nilgate_engine::protocol::MINUTE_MS;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{SECRET, START_MS, Sim, get};

const NOON: f64 = 200.0;
const CEILING: u32 = 600;

/// SplitMix64, seeded.
struct Dice(u64);

impl Dice {
    fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn start(key: Value, limit: u32, window: &str, fields: Value) -> Sim {
    let limit = merged(json!({"name": "it", "key": key, "limit": limit, "window": window}), fields);
    Sim::new(
        &json!({"secrets": [SECRET], "routes": [{"name": "all", "match": {}, "empty": {}, "limits": [limit]}]}),
    )
}

fn baseline() -> Sim {
    start(json!([]), CEILING, "1m", json!({"adaptive": {"by": "baseline", "min": 5}}))
}

/// With a tick at least every ten seconds.
fn advance(sim: &mut Sim, until_ms: u64) {
    while sim.now_us < until_ms * 1000 {
        sim.now_us = (sim.now_us + 10_000_000).min(until_ms * 1000);
        assert!(sim.edge.poll(sim.now()).is_none());
    }
}

/// Requests a minute: a fiftieth of noon's at midnight, and a fifth less on two days of seven.
fn ordinary(minute: u64) -> f64 {
    let height = (std::f64::consts::PI * (minute % 1440) as f64 / 1440.0).sin().powi(2);
    NOON * (0.02 + 0.98 * height.powi(2)) * if minute / 1440 % 7 < 5 { 1.0 } else { 0.8 }
}

/// Sends at random moments, at `rate(minute)` a minute. Returns how many were sent, and how many passed.
fn play(
    sim: &mut Sim,
    dice: &mut Dice,
    minutes: std::ops::Range<u64>,
    rate: impl Fn(u64) -> f64,
) -> (u32, u32) {
    let (call, mut sent, mut passed) = (get("/"), 0, 0);
    for minute in minutes {
        let (start_ms, mut at) = (START_MS + minute * MINUTE_MS, 0.0);
        loop {
            at -= dice.unit().ln() / rate(minute);
            if at >= 1.0 {
                break;
            }
            advance(sim, start_ms + (at * MINUTE_MS as f64) as u64);
            (sent, passed) = (sent + 1, passed + u32::from(sim.send(&call) == "passed"));
        }
        advance(sim, start_ms + MINUTE_MS - 1);
    }
    (sent, passed)
}

fn anomalies(sim: &Sim) -> Vec<String> {
    let log = sim.memory.log.borrow();
    let events =
        log.iter().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("audit ")?).ok());
    events.map(|event| event["detail"].as_str().unwrap().split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn a_baseline_spares_two_ordinary_weeks_and_catches_a_small_attack_at_night() {
    let (mut sim, mut dice) = (baseline(), Dice(1));
    play(&mut sim, &mut dice, 0..2 * 1440, ordinary);
    assert_eq!(sim.memory.limit.get(), CEILING, "it has not learned yet");
    let (sent, passed) = play(&mut sim, &mut dice, 2 * 1440..14 * 1440 + 60, ordinary);
    println!("{} of {sent} ordinary requests refused", sent - passed);
    assert!((sent - passed) * 1000 < sent);
    assert_eq!(anomalies(&sim), [""; 0]);

    let night = 14 * 1440 + 60;
    play(&mut sim, &mut dice, night..night + 5, ordinary);
    let before = sim.memory.limit.get();
    let (sent, passed) = play(&mut sim, &mut dice, night + 5..night + 55, |it| ordinary(it) + NOON / 10.0);
    println!("at night the limit is {before}, and {} of {sent} were refused in the attack", sent - passed);
    assert!(passed * 10 < sent * 6);
    play(&mut sim, &mut dice, night + 55..night + 1440 + 5, ordinary);
    println!("the next night it is {}", sim.memory.limit.get());
    assert!(sim.memory.limit.get() <= before + 1, "it learned from the attack");
}

#[test]
fn an_attacker_who_grows_slowly_never_gets_past_the_ceiling() {
    let (mut sim, mut dice) = (start(json!([]), 40, "1m", json!({"adaptive": {"by": "baseline"}})), Dice(2));
    for minute in 0..28 * 1440 {
        let (_, passed) =
            play(&mut sim, &mut dice, minute..minute + 1, |it| 15.0 * 1.05f64.powi((it / 1440) as i32));
        assert!(passed <= 40 && sim.memory.limit.get() <= 40);
    }
    assert_eq!(sim.memory.limit.get(), 40);
}

#[test]
fn a_lasting_change_becomes_the_norm() {
    let (mut sim, mut dice) = (baseline(), Dice(3));
    play(&mut sim, &mut dice, 0..4 * 1440, |_| 5.0);
    play(&mut sim, &mut dice, 4 * 1440..7 * 1440 + 120, |_| 50.0);
    let (sent, passed) = play(&mut sim, &mut dice, 7 * 1440 + 120..11 * 1440, |_| 50.0);
    assert!((sent - passed) * 1000 < sent && sim.memory.limit.get() < 100);
}

#[test]
fn a_sustained_anomaly_raises_one_event_and_a_spike_none() {
    let (mut sim, mut dice) = (Sim::new(&json!({"routes": [{"name": "all", "match": {}}]})), Dice(4));
    let mut minute = 0;
    let mut after = |minutes, rate: f64| {
        play(&mut sim, &mut dice, minute..minute + minutes, |_| rate);
        minute += minutes;
        (anomalies(&sim).len(), sim.memory.anomalous.borrow().contains("traffic"))
    };
    assert_eq!([after(4 * 1440, 60.0), after(3, 600.0), after(20, 60.0)], [(0, false); 3]);
    assert_eq!([after(40, 600.0), after(20, 60.0), after(20, 0.001)], [(1, true), (1, false), (2, true)]);
}

#[test]
fn refusals_and_empty_results_have_anomalies_of_their_own() {
    let mut sim = start(json!(["ip"]), 5, "1m", json!({}));
    for minute in 0..3 * 1440 + 120u64 {
        let attack = minute.saturating_sub(3 * 1440 + 60);
        for n in 0..30 {
            advance(&mut sim, START_MS + minute * MINUTE_MS + n * 2000);
            let client = if attack > 30 { 0 } else { n as u32 };
            sim.exchange(&get("/").from(client), if (1..20).contains(&attack) { 404 } else { 200 });
        }
    }
    assert_eq!(anomalies(&sim), ["empty_results", "refusals"]);
}

#[test]
fn typical_challenges_at_five_times_the_norm_whatever_the_abusers_do() {
    let fields =
        json!({"count": "empty", "action": "challenge", "adaptive": {"by": "typical", "times": 5, "min": 2}});
    let mut sim = start(json!(["ip"]), 200, "1m", fields);
    for minute in 0..30 {
        for n in 0..300 {
            advance(&mut sim, START_MS + minute * MINUTE_MS + u64::from(n) * 200);
            // One client in twenty misses a hundred times, and the others three times on average.
            let misses = if n % 20 == 0 { 100 } else { 2 + n % 3 };
            let visit = get("/").from(minute as u32 * 1000 + n);
            let refused = (0..misses).filter(|_| sim.exchange(&visit, 404).0.reply.is_some()).count();
            assert!(n % 20 == 0 || refused == 0);
            assert!(n % 20 > 0 || minute < 10 || refused == 85, "{refused}");
        }
    }
    assert_eq!(sim.memory.limit.get(), 15);
    assert!(sim.memory.count("challenged") > 0);
}

/// The limit in each second, under twice the load that the origin can serve, and then with capacity to spare.
fn govern(window_s: u32, adaptive: Value, answer: impl Fn(f64) -> (u16, u64, f64)) -> Vec<u32> {
    const CAPACITY: f64 = 100.0;
    let mut sim = start(json!([]), 400 * window_s, &format!("{window_s}s"), json!({"adaptive": adaptive}));
    let (mut sizes, mut recent, mut dice) = (Vec::new(), 0.0, Dice(5));
    for second in 0..u64::from(window_s) * 300 {
        let capacity = if second < u64::from(window_s) * 200 { CAPACITY } else { 100.0 * CAPACITY };
        for n in 0..200 {
            advance(&mut sim, START_MS + second * 1000 + n * 5);
            // The origin feels the last two seconds or so.
            recent *= 1.0 - 1.0 / 400.0;
            if matches!(sim.begin(&get("/")), Step::Decided(decision) if decision.reply.is_none()) {
                recent += 0.5;
                let (status, took_ms, failing) = answer(recent / capacity);
                let load = (recent / capacity).to_string();
                sim.respond(if dice.unit() < failing { 503 } else { status }, &[("x-load", &load)], took_ms);
            }
        }
        sizes.push(sim.memory.limit.get() / window_s);
    }
    sizes.into_iter().step_by(window_s as usize).collect()
}

#[test]
fn load_settles_without_oscillating_and_recovers_smoothly() {
    let queueing: fn(f64) -> _ = |used| (200, (20.0 / (1.0 - used).max(0.001)) as u64, 0.0);
    let cases = [
        (1, json!({"by": "load", "latency": "100ms"}), queueing, 80),
        // A long window admits in bursts, which are slower for the same mean.
        (5, json!({"by": "load", "latency": "100ms"}), queueing, 70),
        (1, json!({"by": "load"}), |used| (200, 1, 1.0 - 1.0 / used), 105),
        (1, json!({"by": "load", "header": "X-Load", "above": 0.6}), |_| (200, 1, 0.0), 60),
    ];
    for (window_s, adaptive, answer, settled) in cases {
        let sizes = govern(window_s, adaptive.clone(), answer);
        let (least, most) = (sizes[120..200].iter().min().unwrap(), sizes[120..200].iter().max().unwrap());
        let settling =
            sizes[..200].iter().rposition(|size| size.abs_diff(settled) > settled / 10).unwrap() + 1;
        println!(
            "{adaptive}: within a tenth of {settled} after {settling} windows, then from {least} to {most}"
        );
        assert!(settling < 120 && (most - least) * 10 <= settled, "{sizes:?}");
        assert!(
            sizes[203..].windows(2).all(|pair| (pair[0]..=pair[0] * 21 / 20 + 1).contains(&pair[1])),
            "{sizes:?}"
        );
        assert_eq!(sizes[299], 400);
    }
}

#[test]
fn one_error_in_a_quiet_second_shrinks_nothing() {
    let limit = json!({"name": "total", "key": [], "limit": 100, "window": "1s", "adaptive": {"by": "load"}});
    for (errors, shrinks) in [(1, false), (10, true)] {
        let mut sim = Sim::new(&json!({"limits": [limit]}));
        for _ in 0..30 {
            (0..errors).for_each(|_| _ = sim.exchange(&get("/"), 500));
            sim.wait_ms(1000);
            sim.edge.poll(sim.now());
        }
        assert_eq!(sim.memory.limit.get() < 100, shrinks, "{errors}");
    }
}
