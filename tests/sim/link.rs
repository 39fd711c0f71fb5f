//! Batches, deadlines and the breaker, against a limiter that says what each test tells it to.

use nilgate_engine::base::StreamId;
use nilgate_engine::edge::{CallId, Output, Step};
use nilgate_engine::protocol::{Batch, MAX_BATCH_CHARGES, SyncRequest, Verdict, Verdicts};
use serde_json::{Value, json};

use crate::sim::{Sim, get, header, reason};

#[derive(Default)]
pub struct Polled {
    pub decisions: Vec<(StreamId, &'static str)>,
    pub retry_after: Option<String>,
    pub batches: Vec<(CallId, Batch)>,
}

fn start() -> Sim {
    Sim::new(&json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}, "timeout": "50ms"},
        "limits": [{"name": "n", "key": ["ip"], "limit": 2, "window": "1m"}],
    }))
}

/// With a timeout of 100 ms, and one limit by address: five in five minutes, but for what `more` changes.
pub fn start_with(on_failure: &str, more: Value) -> Sim {
    let mut limit = json!({"name": "n", "key": ["ip"], "limit": 5, "window": "5m"});
    limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Sim::new(&json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}, "on_failure": on_failure},
        "limits": [limit],
    }))
}

pub fn refusal(wait_ms: u64) -> Verdict {
    Verdict { waits_ms: vec![wait_ms], ..Verdict::default() }
}

pub fn fail(sim: &mut Sim, (id, _): &(CallId, Batch), status: u16) -> Polled {
    sim.edge.on_answer(*id, Some(status), b"", sim.now());
    poll(sim)
}

/// Leaves the first sync unanswered, so that no other is sent. An answered one ends a run of failures.
pub fn stall_syncs(sim: &mut Sim) {
    assert!(matches!(sim.edge.poll(sim.now()), Some(Output::Call(call)) if call.id == CallId::Sync));
}

pub fn outages(sim: &Sim) -> usize {
    sim.memory.log.borrow().iter().filter(|line| line.starts_with("outage:")).count()
}

pub fn poll(sim: &mut Sim) -> Polled {
    let mut polled = Polled::default();
    while let Some(output) = sim.edge.poll(sim.now()) {
        match output {
            Output::Decided(stream, decision) => {
                polled.decisions.push((stream, reason(&decision)));
                polled.retry_after = header(&decision, "retry-after").map(String::from);
            }
            Output::Call(call) if call.id == CallId::Sync => {
                sim.edge.on_answer(call.id, Some(200), b"{}", sim.now())
            }
            // With no lease, every request asks.
            Output::Call(call) if call.id == CallId::Lease => {}
            Output::Call(call) => polled.batches.push((call.id, serde_json::from_slice(&call.body).unwrap())),
        }
    }
    polled
}

pub fn answer(sim: &mut Sim, (id, batch): &(CallId, Batch), verdict: &Verdict) -> Polled {
    let verdicts = Verdicts { verdicts: vec![Some(verdict.clone()); batch.questions.len()], is_full: false };
    sim.edge.on_answer(*id, Some(200), &serde_json::to_vec(&verdicts).unwrap(), sim.now());
    poll(sim)
}

pub fn ask(sim: &mut Sim, client: u32) -> (CallId, Batch) {
    assert_eq!(sim.begin(&get("/").from(client)), Step::Wait);
    poll(sim).batches.remove(0)
}

#[test]
fn one_request_leaves_at_once_and_the_next_ones_travel_together() {
    let mut sim = start();
    let first = ask(&mut sim, 0);
    (1..=30).for_each(|client| assert_eq!(sim.begin(&get("/").from(client)), Step::Wait));
    assert!(poll(&mut sim).batches.is_empty());
    let next = answer(&mut sim, &first, &Verdict::default());
    assert_eq!((next.decisions, next.batches[0].1.questions.len()), (vec![(1, "passed")], 30));
}

#[test]
fn a_refusal_is_repeated_for_a_second_unless_it_is_provisional() {
    let mut sim = start();
    let refusal = Verdict { waits_ms: vec![30_000], ..Verdict::default() };
    let batch = ask(&mut sim, 0);
    answer(&mut sim, &batch, &refusal);
    sim.wait_ms(999);
    assert_eq!(sim.send(&get("/").from(0)), "limit");
    sim.wait_ms(1);
    let batch = ask(&mut sim, 0);
    assert_eq!(answer(&mut sim, &batch, &refusal).decisions, [(3, "limit")]);
    let batch = ask(&mut sim, 1);
    assert_eq!(answer(&mut sim, &batch, &Verdict { provisional: true, ..refusal }).decisions, [(4, "limit")]);
    let batch = ask(&mut sim, 1);
    assert_eq!(answer(&mut sim, &batch, &Verdict::default()).decisions, [(5, "passed")]);
}

#[test]
fn each_request_keeps_its_own_deadline_and_is_ruled_on_once() {
    let mut sim = start();
    let first = ask(&mut sim, 0);
    sim.wait_ms(20);
    ask(&mut sim, 1);
    let mut after = |ms| {
        sim.wait_ms(ms);
        poll(&mut sim).decisions
    };
    assert_eq!(
        [after(29), after(1), after(19), after(1)],
        [vec![], vec![(1, "passed")], vec![], vec![(2, "passed")]]
    );
    assert_eq!(answer(&mut sim, &first, &Verdict::default()).decisions, []);
}

#[test]
fn three_failures_stop_the_waiting_until_a_probe_is_answered() {
    let mut sim = start();
    let healthy = ask(&mut sim, 7);
    answer(&mut sim, &healthy, &Verdict::default());
    for client in 0..3 {
        let (id, _) = ask(&mut sim, client);
        sim.edge.on_answer(id, Some(503), b"", sim.now());
        assert_eq!(poll(&mut sim).decisions.len(), 1);
    }
    assert_eq!(sim.send_all(vec![get("/").from(0); 2]), ["passed", "limit"]);
    sim.wait_ms(200);
    let probe = poll(&mut sim).batches.remove(0);
    assert!(probe.1.questions.is_empty());
    answer(&mut sim, &probe, &Verdict::default());
    assert_eq!(sim.begin(&get("/").from(9)), Step::Wait);
    assert_eq!(sim.memory.log.borrow().iter().filter(|line| line.starts_with("outage")).count(), 2);
}

#[test]
fn lost_marks_are_tried_singly_and_keep_no_replaced_worker_waiting() {
    let mut sim = Sim::new(&json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
        "limits": [{"name": "n", "key": ["ip"], "limit": 1, "window": "1m",
            "ban": {"after": 1, "within": "1m", "for": "1h"}}],
    }));
    let ids = [0, 1, 2].map(|client| {
        sim.wait_ms(10);
        ask(&mut sim, client).0
    });
    let refusal = Verdicts {
        verdicts: vec![Some(Verdict { waits_ms: vec![30_000], ..Verdict::default() })],
        is_full: false,
    };
    for id in ids {
        sim.edge.on_answer(id, Some(200), &serde_json::to_vec(&refusal).unwrap(), sim.now());
    }
    assert!(!sim.edge.is_drained(sim.now()));
    let lost = r#"{"marks_lost":true}"#;
    for (answer, expected) in [(lost, 3), (lost, 1), ("{}", 3), ("{}", 0)] {
        sim.wait_ms(100);
        let mut sent = 0;
        while let Some(output) = sim.edge.poll(sim.now()) {
            let Output::Call(call) = output else { continue };
            sent += serde_json::from_slice::<SyncRequest>(&call.body).unwrap().publish.len();
            sim.edge.on_answer(call.id, Some(200), answer.as_bytes(), sim.now());
        }
        assert_eq!((sent, sim.edge.is_drained(sim.now())), (expected, true), "{answer}");
    }
}

#[test]
fn past_a_full_queue_requests_are_counted_here() {
    let mut sim = start();
    let waiting = (0..20_000).filter(|_| sim.begin(&get("/")) == Step::Wait).count();
    assert_eq!((waiting, sim.memory.count("passed")), (16_384, 2));
    let batches = poll(&mut sim).batches;
    assert!(batches.iter().all(|(_, batch)| batch.questions.len() == MAX_BATCH_CHARGES));
    assert_eq!(batches.len(), 16);
}

#[test]
fn no_verdict_delays_a_request_past_two_minutes() {
    let mut sim = start();
    let batch = ask(&mut sim, 0);
    assert!(
        answer(&mut sim, &batch, &Verdict { delay_ms: u64::MAX, ..Verdict::default() }).decisions.is_empty()
    );
    sim.wait_ms(120_000);
    assert_eq!(poll(&mut sim).decisions, [(1, "passed")]);
}
