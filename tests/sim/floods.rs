//! What a flood does to a worker, the limiter or Redis is no outage, and switches no limit off.

use nilgate_engine::edge::{CallId, Edge, Output, Step};
use nilgate_engine::protocol::{Verdict, Verdicts};
use serde_json::json;

use crate::link::{Polled, answer, ask, fail, outages, poll, stall_syncs, start_with};
use crate::sim::{Sim, get, parse};

/// One turn of the worker's event loop.
fn turn(sim: &mut Sim, ms: u64) -> Polled {
    sim.wait_ms(ms);
    sim.edge.on_tick(sim.now());
    poll(sim)
}

fn ticking(on_failure: &str) -> Sim {
    let mut sim = start_with(on_failure, json!({}));
    stall_syncs(&mut sim);
    turn(&mut sim, 0);
    sim
}

/// 300 requests from one address, and then a customer's.
fn flood(sim: &mut Sim) -> Polled {
    for client in [0; 300].into_iter().chain([sim.stream + 1]) {
        assert_eq!(sim.begin(&get("/").from(client)), Step::Wait);
    }
    poll(sim)
}

fn counts(sim: &Sim) -> [usize; 2] {
    ["passed", "refused"].map(|outcome| sim.memory.count(outcome))
}

#[test]
fn a_workers_backlog_does_not_use_up_the_timeout() {
    let mut sim = ticking("refuse");
    for client in 0..5 {
        let batch = ask(&mut sim, client);
        for _ in 0..9 {
            assert_eq!(turn(&mut sim, 400).decisions, []);
        }
        assert_eq!(answer(&mut sim, &batch, &Verdict::default()).decisions, [(client + 1, "passed")]);
    }
    assert_eq!((sim.memory.count("callout_failed"), outages(&sim)), (0, 0));
}

#[test]
fn a_silent_limiter_is_waited_for_the_timeout_or_ten_turns() {
    for (turn_ms, turns) in [(5, 20), (400, 10)] {
        let mut sim = ticking("refuse");
        // The idle time before the request is not its own.
        sim.wait_ms(90);
        ask(&mut sim, 0);
        assert_eq!((1..100).find(|_| turn(&mut sim, turn_ms).decisions == [(1, "no_verdict")]), Some(turns));
    }
}

#[test]
fn a_callout_that_envoy_ends_during_a_backlog_is_counted_here() {
    let mut sim = ticking("refuse");
    let mut decisions = Vec::new();
    for _ in 0..5 {
        let batch = ask(&mut sim, 0);
        turn(&mut sim, 6000);
        let polled = fail(&mut sim, &batch, 504);
        decisions.extend(polled.decisions.iter().map(|(_, reason)| *reason));
        answer(&mut sim, &polled.batches[0], &Verdict::default());
    }
    assert_eq!((decisions, outages(&sim)), (vec!["passed"; 5], 0));
    let batch = ask(&mut sim, 0);
    assert_eq!(fail(&mut sim, &batch, 504).decisions, [(6, "limit")]);
}

#[test]
fn a_sync_that_times_out_is_checked_with_a_probe() {
    let mut sim = Sim::new(&json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
        "limits": [{"name": "n", "key": ["ip"], "limit": 5, "window": "5m"}],
    }));
    let batch = ask(&mut sim, 0);
    answer(&mut sim, &batch, &Verdict::default());
    for (probe_status, expected) in [(200, 0), (503, 1)] {
        for _ in 0..10 {
            sim.wait_ms(250);
            while let Some(Output::Call(call)) = sim.edge.poll(sim.now()) {
                let status = if call.id == CallId::Sync { 504 } else { probe_status };
                sim.edge.on_answer(call.id, Some(status), br#"{"verdicts": []}"#, sim.now());
            }
        }
        assert_eq!(outages(&sim), expected);
    }
}

#[test]
fn past_a_full_queue_requests_are_counted_here_under_every_on_failure() {
    for on_failure in ["allow", "refuse"] {
        let mut sim = ticking(on_failure);
        for client in 1..=16_384 {
            assert_eq!(sim.begin(&get("/").from(client)), Step::Wait);
        }
        assert_eq!(sim.send_all(vec![get("/").from(0); 7])[4..], ["passed", "limit", "limit"]);
        assert_eq!(sim.send(&get("/").from(99_999)), "passed");
    }
}

#[test]
fn a_flood_that_overloads_the_limiter_is_counted_here() {
    for (on_failure, sheds) in [("allow", true), ("allow", false), ("refuse", true), ("refuse", false)] {
        let mut sim = ticking(on_failure);
        let batches = flood(&mut sim).batches;
        if sheds {
            fail(&mut sim, &batches[0], 503);
        } else {
            (0..20).for_each(|_| drop(turn(&mut sim, 5)));
        }
        assert_eq!((counts(&sim), outages(&sim)), ([5 + 1, 295], 0));
    }
}

#[test]
fn a_flood_on_one_worker_is_no_outage_on_another() {
    let mut sim = ticking("refuse");
    flood(&mut sim);
    let policy = json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}, "on_failure": "refuse"},
        "limits": [{"name": "n", "key": ["ip"], "limit": 5, "window": "5m"}],
    });
    sim.edge = Edge::new(parse(&policy.to_string()).unwrap(), sim.memory.clone(), b"second worker");
    let batch = ask(&mut sim, 7);
    assert_eq!(fail(&mut sim, &batch, 503).decisions, [(sim.stream, "passed")]);
}

#[test]
fn probes_find_a_real_outage_during_a_flood() {
    let mut sim = ticking("refuse");
    for round in 1..=3 {
        for client in 0..300 {
            assert_eq!(sim.begin(&get("/").from(round * 1000 + client)), Step::Wait);
        }
        let mut batches = poll(&mut sim).batches;
        while let Some(batch) = batches.pop() {
            batches.extend(fail(&mut sim, &batch, 503).batches);
        }
        sim.wait_ms(200);
    }
    assert_eq!((counts(&sim), outages(&sim)), ([900, 0], 1));
    assert_eq!(sim.send(&get("/")), "no_verdict");
}

#[test]
fn a_full_redis_is_counted_here_but_a_lost_shard_is_a_failure() {
    for (on_failure, is_full, expected) in [
        ("allow", true, [5, 3]),
        ("refuse", true, [5, 3]),
        ("allow", false, [8, 0]),
        ("refuse", false, [0, 8]),
    ] {
        let mut sim = ticking(on_failure);
        let body = serde_json::to_vec(&Verdicts { verdicts: vec![None], is_full }).unwrap();
        for _ in 0..8 {
            let (id, _) = ask(&mut sim, 0);
            sim.edge.on_answer(id, Some(200), &body, sim.now());
            poll(&mut sim);
        }
        assert_eq!(counts(&sim), expected, "{on_failure} {is_full}");
    }
}
