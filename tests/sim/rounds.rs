//! Requests that wait for a follower's round, against a limiter that says what each test tells it to.

use nilgate_engine::edge::{CallId, Output, Step};
use nilgate_engine::protocol::{
    Batch, Existence, MAX_BODY_BYTES, QueryTarget, RoundWait, Rounds, SyncRequest, Verdict,
};
use serde_json::json;

use crate::link::{Polled, answer, poll};
use crate::sim::{Sim, get};

fn start(mode: &str) -> Sim {
    Sim::new(&json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
        "indexes": {"things": {"mode": mode}},
        "routes": [{"name": "things", "match": {"path": "/{id}"}, "id": {"from": "path:id", "format": "text", "index": "things"}, "empty": {"remember": {}}}],
    }))
}

fn found(existence: Existence) -> Verdict {
    Verdict { found: vec![existence], ..Verdict::default() }
}

fn pending(next: u64, ended: u64) -> Verdict {
    Verdict { rounds: Some(Rounds { next, ended }), ..found(Existence::Pending) }
}

fn ask(sim: &mut Sim, id: &str) -> (CallId, Batch) {
    assert_eq!(sim.begin(&get(format!("/{id}"))), Step::Wait);
    poll(sim).batches.remove(0)
}

fn waits((_, batch): &(CallId, Batch)) -> Vec<(&str, RoundWait)> {
    let of_index = batch.looks.iter().filter_map(|query| match &query.about {
        QueryTarget::Index { id, wait, .. } => Some((&**id, *wait)),
        QueryTarget::Miss { .. } => None,
    });
    of_index.collect()
}

/// Answers every batch with `verdict` of how its first request stands, until none is left.
fn serve(sim: &mut Sim, mut polled: Polled, verdict: impl Fn(RoundWait) -> Verdict) -> Vec<&'static str> {
    let mut reasons = Vec::from_iter(polled.decisions.iter().map(|(_, reason)| *reason));
    while let Some(batch) = polled.batches.pop() {
        let next = answer(sim, &batch, &verdict(waits(&batch)[0].1));
        reasons.extend(next.decisions.iter().map(|(_, reason)| *reason));
        polled.batches.extend(next.batches);
    }
    reasons
}

#[test]
fn a_request_is_looked_up_again_only_after_a_round_that_began_later_has_ended() {
    let mut sim = start("enforce");
    let early = ask(&mut sim, "early");
    answer(&mut sim, &early, &pending(8, 7));
    let late = ask(&mut sim, "late");
    assert!(answer(&mut sim, &late, &pending(9, 7)).batches.is_empty());

    sim.wait_ms(10);
    let scout = poll(&mut sim).batches.remove(0);
    assert_eq!(waits(&scout), [("early", RoundWait::Begun)]);
    let again = answer(&mut sim, &scout, &pending(10, 8)).batches.remove(0);
    assert_eq!(waits(&again), [("early", RoundWait::Over)]);
    assert_eq!(answer(&mut sim, &again, &found(Existence::Absent)).decisions, [(1, "id_absent")]);

    sim.wait_ms(10);
    let scout = poll(&mut sim).batches.remove(0);
    assert_eq!(answer(&mut sim, &scout, &found(Existence::Present)).decisions, [(2, "passed")]);
    assert_eq!((sim.memory.count("awaited_round"), sim.edge.is_busy(sim.now())), (2, false));
}

#[test]
fn the_hold_is_bounded_in_time_and_number_and_then_requests_pass() {
    let mut sim = start("enforce");
    let stalled =
        |wait| if wait == RoundWait::Impossible { found(Existence::Unknown) } else { pending(8, 7) };
    let mut reasons = Vec::new();
    for id in 0..16_384 + 256 {
        assert_eq!(sim.begin(&get(format!("/{id}"))), Step::Wait);
        if id % 256 == 255 {
            let polled = poll(&mut sim);
            reasons.extend(serve(&mut sim, polled, stalled));
        }
    }
    assert_eq!(reasons, ["passed"; 256]);
    sim.edge.on_end(1, sim.now());
    sim.wait_ms(1950);
    let polled = poll(&mut sim);
    assert!(serve(&mut sim, polled, stalled).is_empty());
    sim.wait_ms(50);
    let polled = poll(&mut sim);
    assert_eq!(serve(&mut sim, polled, stalled), ["passed"; 16_383]);
    assert_eq!(sim.memory.count("round_given_up"), 256 + 16_383);
}

#[test]
fn thousands_that_one_round_frees_are_looked_up_a_few_at_a_time() {
    let mut sim = start("enforce");
    for id in 0..5000 {
        let batch = ask(&mut sim, &id.to_string());
        answer(&mut sim, &batch, &pending(8, 7));
    }
    let last = ask(&mut sim, "last");
    let polled = answer(&mut sim, &last, &pending(9, 8));
    assert!(polled.batches.iter().map(|(_, batch)| batch.questions.len()).sum::<usize>() < 256);
    assert_eq!(serve(&mut sim, polled, |_| found(Existence::Absent)), ["id_absent"; 5000]);
}

#[test]
fn a_shadow_index_holds_nobody_whatever_the_limiter_says() {
    let mut sim = start("shadow");
    for (id, verdict, status) in [
        ("a", found(Existence::Pending), 404),
        ("b", found(Existence::Pending), 200),
        ("c", pending(8, 7), 200),
    ] {
        let batch = ask(&mut sim, id);
        assert_eq!(answer(&mut sim, &batch, &verdict).decisions, [(sim.stream, "passed")]);
        sim.respond(status, &[], 0);
    }
    assert_eq!((sim.memory.count("shadow_refused"), sim.memory.count("wrongly_absent")), (1, 0));
}

#[test]
fn a_doubted_id_is_published_only_if_the_origin_shows_that_it_exists() {
    for (status, location, is_published) in [
        (200, "", true),
        (301, "/old-2", true),
        (404, "", false),
        (403, "", false),
        (301, "/old/", false),
        (302, "/login?next=%2FOLD", false),
    ] {
        let mut sim = start("enforce");
        let batch = ask(&mut sim, "old");
        assert_eq!(answer(&mut sim, &batch, &found(Existence::Doubted)).decisions, [(1, "passed")]);
        sim.respond(status, &[("location", location)], 0);
        let mut published = 0;
        while let Some(Output::Call(call)) = sim.edge.poll(sim.now()) {
            published += serde_json::from_slice::<SyncRequest>(&call.body).unwrap().ids.len();
        }
        assert_eq!(
            [published, sim.memory.count("wrongly_absent")],
            [usize::from(is_published); 2],
            "{status} {location}"
        );
    }
}

#[test]
fn the_longest_ids_make_no_callout_too_long_for_the_limiter() {
    let mut sim = start("enforce");
    for id in 0..2000 {
        assert_eq!(sim.begin(&get(format!("/{id}{}", "%F0%9F%8D%A3".repeat(250)))), Step::Wait);
    }
    let polled = poll(&mut sim);
    assert!(
        polled.batches.iter().all(|(_, batch)| serde_json::to_vec(batch).unwrap().len() < MAX_BODY_BYTES / 2)
    );
    assert_eq!(serve(&mut sim, polled, |_| found(Existence::Unknown)).len(), 2000);
    for stream in 1..=2000 {
        sim.stream = stream;
        sim.respond(404, &[], 0);
    }
    let mut misses = 0;
    while let Some(Output::Call(call)) = sim.edge.poll(sim.now()) {
        assert!(call.body.len() < MAX_BODY_BYTES / 8);
        misses += serde_json::from_slice::<SyncRequest>(&call.body).unwrap().missing.len();
        sim.edge.on_answer(call.id, Some(200), b"{}", sim.now());
    }
    assert_eq!(misses, 2000);
}
