//! A verdict that comes after its deadline leaves the charge that its request earned, and no other.

use nilgate_engine::protocol::{Change, Verdict};
use serde_json::{Value, json};

use crate::link::{Polled, answer, ask, outages, poll, refusal, stall_syncs, start_with};
use crate::sim::get;

const CHARGED_MS: u64 = 777;

fn charged() -> Verdict {
    Verdict { at_ms: vec![CHARGED_MS], ..Verdict::default() }
}

fn changes(polled: &Polled) -> Vec<Change> {
    polled.batches.iter().flat_map(|(_, batch)| &batch.settlements).map(|it| it.change).collect()
}

/// What Redis is told of one request whose verdict takes 130 ms.
fn settled(on_failure: &str, more: Value, status: u16, origin_is_first: bool) -> Vec<Change> {
    let mut sim = start_with(on_failure, more);
    let batch = ask(&mut sim, 0);
    assert!(on_failure != "refuse" || batch.1.counters[0].meter.refundable);
    sim.wait_ms(100);
    assert_eq!(poll(&mut sim).decisions.len(), 1);
    if origin_is_first {
        sim.respond(status, &[], 0);
    }
    sim.wait_ms(30);
    let mut told = changes(&answer(&mut sim, &batch, &charged()));
    sim.respond(status, &[], 0);
    sim.wait_ms(10);
    told.extend(changes(&poll(&mut sim)));
    told
}

#[test]
fn a_good_login_is_refunded_and_a_failed_one_stays_charged() {
    for origin_is_first in [true, false] {
        let login = |status| settled("local", json!({"count": {"status": [401]}}), status, origin_is_first);
        assert_eq!([login(200), login(401)], [vec![Change::Refund(CHARGED_MS)], vec![]]);
    }
}

#[test]
fn a_slot_is_freed_once_its_request_has_ended() {
    for (on_failure, origin_is_first) in [("local", true), ("local", false), ("allow", true)] {
        let told = settled(on_failure, json!({"algorithm": "concurrency"}), 200, origin_is_first);
        assert_eq!(told, [Change::Refund(CHARGED_MS)]);
    }
}

#[test]
fn a_request_pays_if_it_was_forwarded_and_not_if_it_got_503() {
    let told = ["local", "allow", "refuse"].map(|on_failure| settled(on_failure, json!({}), 200, true));
    assert_eq!(told, [vec![], vec![], vec![Change::Refund(CHARGED_MS)]]);
}

#[test]
fn late_verdicts_are_an_outage_and_their_refusals_hold_under_allow() {
    let mut sim = start_with("allow", json!({}));
    stall_syncs(&mut sim);
    for client in 0..3 {
        let batch = ask(&mut sim, client);
        sim.wait_ms(130);
        assert_eq!(poll(&mut sim).decisions, [(client + 1, "passed")]);
        answer(&mut sim, &batch, &refusal(60_000));
    }
    assert_eq!((outages(&sim), sim.memory.count("callout_failed")), (1, 3));
    assert_eq!(sim.send_all([get("/").from(0), get("/").from(9)]), ["limit", "passed"]);
}
