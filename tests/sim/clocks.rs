//! Envoy's time of day steps, while its steady clock runs on.

use nilgate_engine::base::StreamId;
use nilgate_engine::edge::{CallId, Output, Step};
use nilgate_engine::meter::{Algorithm, Meter, Take};
use nilgate_engine::protocol::{Batch, Change, Verdict, Verdicts};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::sim::{DAY_MS, START_MS, Sim, get, header};
use crate::tags::{self, is_tagged, miss};

const RATES: [&str; 4] = ["sliding_window", "sliding_counter", "fixed_window", "token_bucket"];
const ALGORITHMS: [Algorithm; 7] = [
    Algorithm::SlidingWindow,
    Algorithm::SlidingCounter,
    Algorithm::FixedWindow,
    Algorithm::TokenBucket,
    Algorithm::LeakyBucket,
    Algorithm::Concurrency,
    Algorithm::Distinct,
];
/// Back and forward.
const STEPS_MS: [i64; 5] = [-2, -900, -60_000, -400 * DAY_MS as i64, 60_000];

fn start(policy: &Value) -> Sim {
    let mut sim = Sim::new(policy);
    sim.edge.compare_clocks(sim.now(), sim.now_us);
    sim
}

/// The first step of a [`start`]ed worker, up to which its two clocks agree.
fn step(sim: &mut Sim, step_ms: i64) {
    let steady_us = sim.now_us;
    sim.now_us = sim.now_us.saturating_add_signed(step_ms * 1000);
    sim.edge.compare_clocks(sim.now(), steady_us);
}

fn limited(algorithm: &str, limit: u32, window_ms: u64) -> Value {
    let window = format!("{window_ms}ms");
    json!({"limits": [{"name": "n", "key": ["ip"], "algorithm": algorithm, "limit": limit, "window": window}]})
}

fn with_limiter(mut policy: Value) -> Value {
    policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "TOKEN"}, "timeout": "50ms"});
    policy
}

fn step_back_ms() -> impl Strategy<Value = u64> {
    prop_oneof![1..50u64, 50..2000u64, 2000..100_000u64, 1..4000 * DAY_MS]
}

/// The times, by the steady clock, at which a client that asks every `pause_ms` is admitted.
/// It asks for two windows before the step, and six after.
fn admissions(meter: Meter, start_ms: u64, pause_ms: u64, step_ms: u64) -> Result<Vec<u64>, TestCaseError> {
    let (mut state, mut admitted) = (Vec::new(), Vec::new());
    for steady_ms in (0..8 * meter.window_ms).step_by(pause_ms as usize) {
        let now_ms = start_ms + steady_ms - if steady_ms < 2 * meter.window_ms { 0 } else { step_ms };
        let take = Take { cost: 1, item: steady_ms as u32 };
        meter.rewind(&mut state, now_ms);
        let wait_ms = meter.wait_ms(&state, now_ms, take);
        prop_assert!(wait_ms <= meter.window_ms + meter.window_ms / 10);
        if wait_ms == 0 {
            let delay_ms = meter.spend(&mut state, now_ms, take);
            prop_assert!(delay_ms <= (u64::from(meter.burst) * meter.window_ms).div_ceil(meter.limit.into()));
            admitted.push(steady_ms);
        }
    }
    Ok(admitted)
}

fn meters() -> impl Strategy<Value = Meter> {
    (select(&ALGORITHMS[..]), select(&[4, 10, 20][..]), 1..300u64, any::<bool>()).prop_map(
        |(algorithm, limit, fifths, refundable)| Meter {
            offset_ms: 0,
            algorithm,
            limit,
            window_ms: fifths * 200,
            burst: limit,
            refundable,
            low: 0,
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_meter_refuses_a_client_within_its_limit_for_one_window_at_most(
        meter in meters(), phase_ms in 0..60_000u64, step_ms in step_back_ms(), percent in 30..90u64,
    ) {
        let pause_ms = (meter.window_ms * 100).div_ceil(u64::from(meter.limit) * percent);
        let admitted = admissions(meter, START_MS + phase_ms, pause_ms, step_ms)?;
        let asked = (0..8 * meter.window_ms).step_by(pause_ms as usize);
        let refused = Vec::from_iter(asked.filter(|at_ms| !admitted.contains(at_ms)));
        prop_assert!(refused.iter().all(|at_ms| *at_ms < 3 * meter.window_ms + pause_ms), "{refused:?}");
    }

    #[test]
    fn a_meter_gives_an_abuser_its_limit_to_within_one_windows_worth(
        meter in meters(), phase_ms in 0..60_000u64, step_ms in step_back_ms(),
    ) {
        let count = |step_ms| admissions(meter, START_MS + phase_ms, meter.window_ms / 100, step_ms).map(|it| it.len());
        let (stepped, steady) = (count(step_ms)?, count(0)?);
        prop_assert!(stepped.abs_diff(steady) <= meter.limit as usize, "{stepped} for {steady}");
    }

    /// The table waits out a step that is too small to tell from disorder, so the window starts that much later.
    #[test]
    fn the_table_recovers_within_a_window(
        algorithm in select(&RATES[..]), seconds in 1..5u64, step_ms in step_back_ms(), was_abusing in any::<bool>(),
    ) {
        let window_ms = seconds * 1000;
        let mut sim = start(&limited(algorithm, 10, window_ms));
        sim.send_all(vec![get("/"); if was_abusing { 12 } else { 1 }]);
        step(&mut sim, -(step_ms as i64));
        let recovered_ms = window_ms + window_ms / 10 + if step_ms < window_ms / 4 { step_ms } else { 0 };
        for after_ms in (0..5 * window_ms).step_by(window_ms as usize / 5) {
            let outcome = sim.send(&get("/"));
            if was_abusing && after_ms == 0 {
                prop_assert_eq!(outcome, "limit");
            } else if !was_abusing || after_ms >= recovered_ms {
                prop_assert_eq!(outcome, "passed", "after {} ms", after_ms);
            }
            sim.wait_ms(window_ms / 5);
        }
    }

    #[test]
    fn disorder_between_workers_frees_no_quota(
        algorithm in select(&RATES[..]), lags_ms in prop::collection::vec(0..1000u64, 150),
    ) {
        let passed = |lags_ms: &[u64]| {
            let mut sim = start(&limited(algorithm, 5, 10_000));
            let passes = (0..).zip(lags_ms).filter(|(request, lag_ms): &(u64, &u64)| {
                sim.now_us = (START_MS + 1000 + request * 100 - *lag_ms) * 1000;
                sim.send(&get("/")) == "passed"
            });
            passes.count()
        };
        // The bucket starts to refill with the first request, which may be up to a second early.
        prop_assert!(passed(&lags_ms) <= passed(&[0; 160]));
    }
}

#[test]
fn a_rounded_time_of_a_larger_limit_on_the_counter_is_no_step() {
    let (small, large) = (Meter::sliding_window(5, 60_000), Meter::sliding_window(2000, 60_000));
    let mut state = Vec::new();
    large.spend(&mut state, START_MS + 1, Take { cost: 1, item: 0 });
    let before = state.clone();
    small.rewind(&mut state, START_MS + 1);
    assert_eq!(state, before);
}

#[test]
fn a_charge_from_before_the_step_is_refunded() {
    let mut policy = limited("sliding_window", 1, 300_000);
    policy["limits"][0]["count"] = json!({"status": [401]});
    let mut sim = start(&policy);
    sim.begin(&get("/"));
    step(&mut sim, -60_000);
    sim.respond(200, &[], 0);
    assert_eq!(sim.send(&get("/")), "passed");
}

#[derive(Default)]
struct Polled {
    /// With the milliseconds after which each came.
    decisions: Vec<(StreamId, u64)>,
    batches: Vec<(CallId, Batch)>,
}

/// Polls now, and after each of `duration_ms` milliseconds.
fn poll(sim: &mut Sim, duration_ms: u64) -> Polled {
    let mut polled = Polled::default();
    for after_ms in 0..=duration_ms {
        sim.wait_ms(after_ms.min(1));
        while let Some(output) = sim.edge.poll(sim.now()) {
            match output {
                Output::Decided(stream, _) => polled.decisions.push((stream, after_ms)),
                Output::Call(call) if call.id == CallId::Sync => {
                    sim.edge.on_answer(call.id, Some(200), b"{}", sim.now());
                }
                Output::Call(call) => {
                    polled.batches.push((call.id, serde_json::from_slice(&call.body).unwrap()))
                }
            }
        }
    }
    polled
}

/// Sends a request, whose callout ends with `verdict` or fails.
fn ask(sim: &mut Sim, client: u32, verdict: Option<Verdict>) {
    assert_eq!(sim.begin(&get("/").from(client)), Step::Wait);
    let (id, _) = poll(sim, 0).batches.remove(0);
    let status = if verdict.is_some() { 200 } else { 503 };
    let body = serde_json::to_vec(&Verdicts { verdicts: vec![verdict], is_full: false }).unwrap();
    sim.edge.on_answer(id, Some(status), &body, sim.now());
    assert_eq!(poll(sim, 0).decisions.len(), 1);
}

#[test]
fn a_leaky_bucket_holds_no_request_past_max_delay() {
    let mut policy = limited("leaky_bucket", 10, 1000);
    policy["limits"][0]["max_delay"] = json!("300ms");
    for step_ms in STEPS_MS {
        let mut sim = start(&policy);
        for _ in 0..3 {
            sim.begin(&get("/"));
        }
        step(&mut sim, step_ms);
        assert_eq!(sim.begin(&get("/")) == Step::Wait, step_ms < 0);
        let released = poll(&mut sim, 400).decisions;
        let expected = [(2, 100), (3, 200), (4, 300)];
        assert_eq!(released, expected[..if step_ms < 0 { 3 } else { 2 }], "{step_ms}");
    }
}

#[test]
fn a_request_waits_for_its_verdict_as_long_as_the_timeout() {
    for step_ms in STEPS_MS {
        let mut sim = start(&with_limiter(limited("sliding_window", 5, 1000)));
        assert_eq!(sim.begin(&get("/")), Step::Wait);
        assert_eq!(poll(&mut sim, 20).batches.len(), 1);
        step(&mut sim, step_ms);
        assert_eq!(poll(&mut sim, 100).decisions, [(1, 30)], "{step_ms}");
    }
}

#[test]
fn a_slot_is_renewed_on_time() {
    for step_ms in STEPS_MS {
        let mut sim = start(&with_limiter(limited("concurrency", 1, 3000)));
        ask(&mut sim, 0, Some(Verdict { at_ms: vec![START_MS], ..Verdict::default() }));
        step(&mut sim, step_ms);
        assert!(poll(&mut sim, 999).batches.is_empty());
        assert_eq!(poll(&mut sim, 1).batches[0].1.settlements[0].change, Change::Spend);
    }
}

#[test]
fn a_remembered_refusal_does_not_come_back_when_the_clock_catches_up() {
    let mut sim = start(&with_limiter(limited("sliding_window", 5, 1000)));
    ask(&mut sim, 0, Some(Verdict { waits_ms: vec![1000], ..Verdict::default() }));
    assert_eq!(sim.send(&get("/").from(0)), "limit");
    step(&mut sim, -60_000);
    sim.wait_ms(1000);
    ask(&mut sim, 0, Some(Verdict { at_ms: vec![START_MS], ..Verdict::default() }));
    sim.wait_ms(59_000);
    assert_eq!(sim.begin(&get("/").from(0)), Step::Wait);
}

#[test]
fn in_an_outage_a_known_refusal_keeps_its_length_and_probes_go_on() {
    let mut sim = start(&with_limiter(limited("sliding_window", 5, 10_000)));
    ask(&mut sim, 0, Some(Verdict { waits_ms: vec![5000], ..Verdict::default() }));
    for client in 1..=3 {
        ask(&mut sim, client, None);
    }
    step(&mut sim, -60_000);
    assert_eq!(sim.send(&get("/").from(0)), "limit");
    assert_eq!(poll(&mut sim, 999).batches.len(), 5);
    sim.wait_ms(4000);
    assert_eq!(sim.send(&get("/").from(0)), "limit");
    sim.wait_ms(1);
    assert_eq!(sim.send(&get("/").from(0)), "passed");
}

#[test]
fn a_hit_ends_the_misses_from_before_the_step() {
    let (mut sim, item) = (start(&tags::policy(json!({}))), get("/items/0"));
    miss(&mut sim, &item);
    miss(&mut sim, &item);
    step(&mut sim, -60_000);
    sim.send(&item);
    miss(&mut sim, &item);
    assert!(!is_tagged(&mut sim, &item));
}

#[test]
fn a_hit_from_before_the_step_hides_no_miss_even_in_a_replayed_cookie() {
    let mut sim = start(&tags::policy(json!({})));
    let with = |cookie: &str| get("/items/0").header("cookie", cookie.split(';').next().unwrap());
    let missed = miss(&mut sim, &get("/items/0")).unwrap();
    let answer = sim.exchange(&with(&missed), 200).1;
    let replayed = with(header(&answer, "set-cookie").unwrap());
    step(&mut sim, -60_000);
    for _ in 0..3 {
        assert!(!is_tagged(&mut sim, &replayed));
        miss(&mut sim, &replayed);
    }
    assert!(is_tagged(&mut sim, &replayed));
}
