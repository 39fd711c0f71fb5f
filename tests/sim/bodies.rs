//! Requests that are held for their bodies.

use nilgate_engine::base::{Body, StreamId};
use nilgate_engine::edge::Step;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{Call, Sim, call, reason};

const MIB: i64 = 1 << 20;

fn policy(more: Value) -> Value {
    let account = json!({"name": "account", "key": ["json:/user"], "on_missing": "reject", "limit": 99, "window": "1m"});
    let address = json!({"name": "address", "key": ["ip"], "limit": 1, "window": "1m"});
    merged(json!({"routes": [{"name": "login", "match": {}, "limits": [account, address]}]}), more)
}

fn login(client: u32) -> Call {
    call("POST", "/").from(client).body("application/json", r#"{"user": "ann"}"#)
}

/// "held", or how the request is ruled on.
fn outcome(step: Step) -> &'static str {
    match step {
        Step::ReadBody => "held",
        Step::Decided(decision) => reason(&decision),
        Step::Wait => "waits",
    }
}

fn begin(sim: &mut Sim, request: &Call) -> &'static str {
    sim.stream += 1;
    outcome(sim.present(sim.stream, request, Body::Pending))
}

/// Sends most of a body, as the filter would report it.
fn stall(sim: &mut Sim, client: u32) -> &'static str {
    let begun = begin(sim, &login(client));
    match sim.edge.on_body_data(sim.stream, 64_000) {
        Some(body) => outcome(sim.present(sim.stream, &login(client), body)),
        None => begun,
    }
}

/// Returns the requests that are given up, and why.
fn tick(sim: &mut Sim) -> Vec<(StreamId, &'static str)> {
    let mut given_up = Vec::new();
    while let Some((stream, body)) = sim.edge.give_up_body(sim.now()) {
        given_up.push((stream, outcome(sim.present(stream, &login(0), body))));
    }
    assert!(sim.edge.poll(sim.now()).is_none());
    given_up
}

fn logs_in(sim: &mut Sim, client: u32) -> bool {
    begin(sim, &login(client)) == "held"
        && tick(sim).iter().all(|(stream, _)| *stream != sim.stream)
        && outcome(sim.present(sim.stream, &login(client), Body::Whole(br#"{"user": "ann"}"#))) == "passed"
}

#[test]
fn an_address_gives_up_its_oldest_bodies_and_nobody_elses() {
    let mut sim = Sim::new(&policy(json!({})));
    stall(&mut sim, 2);
    for _ in 0..100 {
        assert_eq!(stall(&mut sim, 1), "held");
    }
    assert!(sim.edge.is_busy(sim.now()));
    assert_eq!(tick(&mut sim), Vec::from_iter((2..44).map(|stream| (stream, "too_many_bodies"))));
    assert!((4 * MIB - 80_000..4 * MIB + 80_000).contains(&sim.memory.held_bytes.get()));
    assert_eq!(sim.memory.count("body_crowded_out"), 42);
    assert!(logs_in(&mut sim, 1));

    sim.wait_ms(30_001);
    assert!(tick(&mut sim).iter().all(|(_, reason)| *reason == "body_too_slow"));
    assert_eq!(sim.memory.held_bytes.get(), 0);
}

#[test]
fn between_ticks_an_address_gets_twice_its_share_and_no_more() {
    let mut sim = Sim::new(&policy(json!({})));
    let outcomes = Vec::from_iter((0..1000).map(|_| stall(&mut sim, 1)));
    assert_eq!(outcomes.iter().filter(|it| **it == "held").count(), (8 << 20) / 72_300);
    assert_eq!(outcomes.last(), Some(&"too_many_bodies"));
}

#[test]
fn many_addresses_fill_a_worker_and_a_customer_still_logs_in() {
    let mut sim = Sim::new(&policy(json!({})));
    for client in 0..3000 {
        stall(&mut sim, client);
        tick(&mut sim);
        assert!(sim.memory.held_bytes.get() <= 64 * MIB);
    }
    assert!(sim.memory.held_bytes.get() > 63 * MIB);
    assert!(logs_in(&mut sim, 5000));
    (1..=sim.stream).for_each(|stream| sim.edge.on_end(stream, sim.now()));
    tick(&mut sim);
    assert_eq!(sim.memory.held_bytes.get(), 0);
}

#[test]
fn a_client_that_is_already_refused_is_not_read() {
    let by_body = json!({"name": "body", "when": {"from": "json:/admin", "present": true}});
    let by_header = json!({"name": "header", "when": {"from": "header:bot", "present": true}});
    let mut sim = Sim::new(&policy(json!({"deny": ["11.0.0.9"], "rules": [by_body, by_header]})));
    assert!(logs_in(&mut sim, 1));
    let requests = [login(1), login(9), login(2).header("bot", "1"), login(2)];
    assert_eq!(requests.map(|request| begin(&mut sim, &request)), ["limit", "listed", "rule", "held"]);
}

#[test]
fn a_body_is_read_if_it_could_lift_a_refusal_or_precedes_an_allowance() {
    let by_body =
        |action| json!({"name": "body", "when": {"from": "json:/user", "present": true}, "action": action});
    let everyone = |action| json!({"name": "all", "when": {"from": "ip", "present": true}, "action": action});
    for (rules, in_the_end) in
        [([by_body("allow"), everyone("refuse")], "passed"), ([by_body("refuse"), everyone("allow")], "rule")]
    {
        let mut sim = Sim::new(&policy(json!({"rules": rules})));
        assert_eq!((begin(&mut sim, &login(1)), sim.send(&login(1))), ("held", in_the_end));
    }
}

#[test]
fn in_shadow_a_body_that_is_crowded_out_passes() {
    let mut sim = Sim::new(&policy(json!({"mode": "shadow"})));
    let request = login(1).header("content-length", "65000");
    let outcomes = Vec::from_iter((0..2000).map(|_| begin(&mut sim, &request)));
    assert_eq!((outcomes[0], outcomes[1999]), ("held", "passed"));
}
