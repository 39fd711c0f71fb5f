//! How many of a tagged client's requests reach an origin that ignores the cache-only header.

use nilgate_engine::edge::{Output, Step};
use serde_json::json;

use crate::sim::{Call, Sim, get, header, reason};
use crate::tags::{is_tagged, miss, policy};

fn tagged() -> Sim {
    let mut sim = Sim::new(&policy(json!({})));
    for _ in 0..3 {
        miss(&mut sim, &get("/items/0"));
    }
    sim
}

fn reaches_origin(sim: &mut Sim, call: &Call) -> bool {
    sim.exchange(call, 404).0.reply.is_none()
}

/// Sends `count` requests at once. The origin answers each with `status`; returns how many it got.
fn at_once(sim: &mut Sim, count: usize, status: u16) -> usize {
    let mut forwarded = Vec::new();
    let mut waiting = 0;
    for _ in 0..count {
        match sim.begin(&get("/items/1")) {
            Step::Decided(decision) if decision.reply.is_none() => forwarded.push(sim.stream),
            Step::Decided(_) => {}
            _ => waiting += 1,
        }
    }
    let last = sim.stream;
    let mut reached = 0;
    while waiting > 0 || !forwarded.is_empty() {
        for stream in forwarded.drain(..) {
            sim.stream = stream;
            sim.respond(status, &[], 0);
            reached += 1;
        }
        sim.wait_ms(10);
        while let Some(Output::Decided(stream, decision)) = sim.edge.poll(sim.now()) {
            waiting -= 1;
            if decision.reply.is_none() {
                forwarded.push(stream);
            }
        }
    }
    sim.stream = last;
    reached
}

#[test]
fn past_ten_misses_one_a_second_reaches_the_origin() {
    let mut sim = tagged();
    let mut reached = 0;
    for n in 0..6000 {
        reached += usize::from(reaches_origin(&mut sim, &get(format!("/items/{n}"))));
        sim.wait_ms(10);
    }
    assert_eq!(reached, 10 + 59);
    reaches_origin(&mut sim, &get("/items/0"));
    let (refusal, _) = sim.exchange(&get("/items/0"), 200);
    assert_eq!((reason(&refusal), header(&refusal, "retry-after")), ("cache_only_miss", Some("1")));
    assert!(is_tagged(&mut sim, &get("/checkout")), "other routes are still served");
    assert_eq!(sim.send(&get("/items/0").header("user-agent", "a neighbour")), "passed");
}

#[test]
fn parallel_misses_get_no_more_and_parallel_hits_all_pass() {
    let mut sim = tagged();
    assert_eq!(at_once(&mut sim, 200, 200), 200);
    assert_eq!(at_once(&mut sim, 1000, 404), 10);
}

#[test]
fn hanging_up_spends_the_turn() {
    let mut sim = tagged();
    for _ in 0..10 {
        sim.begin(&get("/items/0"));
        sim.edge.on_end(sim.stream, sim.now());
    }
    assert!(!reaches_origin(&mut sim, &get("/items/0")));
}

#[test]
fn a_request_waits_five_seconds_for_a_turn_at_most() {
    let mut sim = tagged();
    let steps = Vec::from_iter((0..11).map(|_| sim.begin(&get("/items/0"))));
    assert_eq!(steps[10], Step::Wait);
    sim.wait_ms(5000);
    let Some(Output::Decided(_, decision)) = sim.edge.poll(sim.now()) else { panic!("it still waits") };
    assert_eq!(reason(&decision), "cache_only_miss");
}

#[test]
fn a_new_user_agent_brings_no_new_turns_to_an_address_that_is_tagged_whole() {
    let mut sim = Sim::new(&policy(json!({"per_address": 20})));
    let guess = |n: u32| get("/items/0").header("user-agent", n.to_string());
    assert_eq!((0..200).filter(|n| reaches_origin(&mut sim, &guess(*n))).count(), 20 + 20);
}

#[test]
fn one_browser_cannot_spend_the_turns_of_its_neighbours() {
    let mut sim = Sim::new(&policy(json!({"per_address": 20})));
    let image = get("/items/0").header("sec-fetch-site", "cross-site").header("sec-fetch-dest", "image");
    let image = image.header("sec-fetch-mode", "no-cors");
    assert_eq!((0..200).filter(|_| reaches_origin(&mut sim, &image)).count(), 20 + 10);
    assert!(is_tagged(&mut sim, &get("/items/1").header("user-agent", "a neighbour")));
}
