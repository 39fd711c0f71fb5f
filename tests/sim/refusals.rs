//! A refusal that an Envoy knows holds, whatever becomes of the limiter or of Redis's keys.

use nilgate_engine::edge::Step;
use nilgate_engine::protocol::Verdict;
use serde_json::{Value, json};

use crate::link::{Polled, answer, ask, fail, outages, poll, refusal, start_with};
use crate::sim::{Call, Sim, get, header};

fn admission() -> Verdict {
    Verdict { at_ms: vec![1], ..Verdict::default() }
}

/// Sends a request that the limiter is asked about, and says whether the question would spend anything.
fn judge(sim: &mut Sim, call: &Call, verdict: &Verdict) -> (Polled, bool) {
    assert_eq!(sim.begin(call), Step::Wait);
    let batch = poll(sim).batches.remove(0);
    let spends = batch.1.questions[0].charges.iter().any(|charge| !charge.peek);
    (answer(sim, &batch, verdict), spends)
}

fn outcome(sim: &mut Sim, call: &Call, verdict: &Verdict) -> &'static str {
    judge(sim, call, verdict).0.decisions[0].1
}

fn failed_logins() -> Value {
    json!({"count": {"status": [401]}})
}

#[test]
fn it_holds_under_every_on_failure() {
    for (on_failure, others) in [("local", "passed"), ("allow", "passed"), ("refuse", "no_verdict")] {
        for more in [json!({}), failed_logins()] {
            let mut sim = start_with(on_failure, more);
            assert_eq!(outcome(&mut sim, &get("/").from(0), &refusal(60_000)), "limit");
            sim.wait_ms(2000);
            for (client, expected) in [(0, "limit"), (1, others), (2, others)] {
                let batch = ask(&mut sim, client);
                assert_eq!(fail(&mut sim, &batch, 503).decisions[0].1, expected);
            }
            assert_eq!((outages(&sim), sim.send(&get("/").from(0))), (1, "limit"));
            sim.wait_ms(58_000);
            assert_eq!(sim.send(&get("/").from(0)), others);
        }
    }
}

#[test]
fn it_holds_to_its_end_when_redis_has_lost_the_key_and_spends_nothing() {
    let mut sim = start_with("local", json!({}));
    outcome(&mut sim, &get("/"), &refusal(60_000));
    sim.wait_ms(59_000);
    let (polled, spends) = judge(&mut sim, &get("/"), &admission());
    assert_eq!((polled.decisions[0].1, polled.retry_after.as_deref(), spends), ("limit", Some("1"), false));
    sim.wait_ms(1000);
    let (polled, spends) = judge(&mut sim, &get("/"), &admission());
    assert_eq!((polled.decisions[0].1, spends), ("passed", true));
}

#[test]
fn an_envoys_own_count_holds_when_redis_keeps_no_key_at_all() {
    for more in [json!({}), failed_logins()] {
        let mut sim = start_with("local", more);
        let mut guess = || {
            let outcome = outcome(&mut sim, &get("/"), &admission());
            sim.respond(401, &[], 0);
            outcome
        };
        assert_eq!([(); 7].map(|()| guess())[4..], ["passed", "limit", "limit"]);
    }
}

#[test]
fn an_admission_that_was_overtaken_neither_ends_it_nor_is_refused() {
    let mut sim = start_with("local", json!({}));
    let first = ask(&mut sim, 0);
    sim.wait_ms(10);
    let second = ask(&mut sim, 0);
    answer(&mut sim, &second, &refusal(60_000));
    assert_eq!(answer(&mut sim, &first, &admission()).decisions, [(1, "passed")]);
    assert_eq!(sim.send(&get("/").from(0)), "limit");
}

#[test]
fn a_refund_or_a_reset_on_another_envoy_ends_it() {
    let resets = json!({"key": ["header:x-user"], "on_missing": "reject", "reset_on": {"status": [200]}});
    for more in [failed_logins(), resets] {
        let (mut sim, call) = (start_with("local", more), get("/").header("x-user", "ann"));
        outcome(&mut sim, &call, &refusal(60_000));
        sim.wait_ms(1000);
        assert_eq!(outcome(&mut sim, &call, &admission()), "passed");
    }
}

#[test]
fn a_reset_elsewhere_outweighs_an_envoys_own_count() {
    let limit = |more: Value| {
        let mut limit = json!({"name": "n", "counter": "tries", "key": ["header:x-user"], "on_missing": "reject",
            "limit": 2, "window": "1h"});
        limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        limit
    };
    let policy = json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
        "routes": [
            {"name": "login", "match": {"path": "/login"}, "limits": [limit(json!({"reset_on": {"status": [200]}}))]},
            {"name": "code", "match": {"path": "/code"}, "limits": [limit(json!({}))]},
        ],
    });
    for path in ["/login", "/code"] {
        let (mut sim, call) = (Sim::new(&policy), get(path).header("x-user", "ann"));
        assert_eq!([(); 4].map(|()| outcome(&mut sim, &call, &admission())), ["passed"; 4]);
    }
}

#[test]
fn a_dear_request_gets_its_own_wait_and_the_cheap_one_keeps_its() {
    let mut sim = start_with("local", json!({"limit": 100, "cost": {"from": "query:n", "measure": "value"}}));
    outcome(&mut sim, &get("/?n=1"), &refusal(10_000));
    let (polled, spends) = judge(&mut sim, &get("/?n=50"), &refusal(200_000));
    assert_eq!((polled.retry_after.as_deref(), spends), (Some("200"), false));
    assert_eq!(outcome(&mut sim, &get("/?n=60"), &admission()), "limit");
    assert_eq!(header(&sim.exchange(&get("/?n=1"), 200).0, "retry-after"), Some("10"));
}

#[test]
fn a_cheap_request_may_fit_where_a_dear_one_did_not() {
    let mut sim = start_with("local", json!({"limit": 100, "cost": {"from": "query:n", "measure": "value"}}));
    outcome(&mut sim, &get("/?n=50"), &refusal(200_000));
    assert_eq!(outcome(&mut sim, &get("/?n=1"), &admission()), "passed");
}
