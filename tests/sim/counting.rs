//! The embedded table.

use nilgate_engine::edge::{Output, Step};
use serde_json::{Value, json};

use crate::sim::{SECRET, Sim, get, header, reason};

fn limit(name: &str, limit: u32, window: &str) -> Value {
    json!({"name": name, "key": ["ip"], "limit": limit, "window": window})
}

#[test]
fn retry_after_is_rounded_up_and_true() {
    let mut sim = Sim::new(&json!({"limits": [limit("n", 2, "10s")]}));
    for wait_ms in [4000, 1200] {
        assert_eq!(sim.send(&get("/")), "passed");
        sim.wait_ms(wait_ms);
    }
    assert_eq!(header(&sim.exchange(&get("/"), 200).0, "retry-after"), Some("5"));
    sim.wait_ms(4000);
    assert_eq!(sim.send(&get("/")), "limit");
    sim.wait_ms(1000);
    assert_eq!(sim.send_all([get("/"), get("/")]), ["passed", "limit"]);
}

#[test]
fn of_several_failed_limits_the_longest_answers() {
    let mut sim = Sim::new(
        &json!({"limits": [limit("short", 1, "10s"), limit("long", 1, "1m"), limit("roomy", 9, "1h")]}),
    );
    sim.send(&get("/"));
    let refusal = sim.exchange(&get("/"), 200).0;
    assert_eq!(header(&refusal, "retry-after"), Some("60"));
    assert_eq!(header(&refusal, "ratelimit"), Some(r#""short";r=0;t=10, "long";r=0;t=60"#));
}

#[test]
fn a_limit_that_only_flags_refuses_nothing() {
    let mut flag = limit("busy", 1, "1m");
    flag["action"] = json!("flag");
    let mut sim = Sim::new(&json!({"limits": [flag]}));
    let [first, second] = [(); 2].map(|()| sim.exchange(&get("/"), 200).0);
    assert_eq!((header(&first, "x-nilgate-flag"), header(&second, "x-nilgate-flag")), (None, Some("busy")));
    assert_eq!(reason(&second), "passed");
}

#[test]
fn a_flood_of_new_keys_neither_fills_memory_nor_frees_an_abuser() {
    let mut sim = Sim::new(&json!({"limits": [limit("n", 5, "1h")]}));
    assert_eq!(sim.send_all(vec![get("/"); 6])[5], "limit");
    assert!((0..400_000).all(|client| sim.send(&get("/").from(client)) == "passed"));
    assert!(sim.memory.count("counter_evicted") > 100_000);
    assert!(sim.memory.bytes() < 16 << 20, "{}", sim.memory.bytes());
    assert_eq!(sim.send(&get("/")), "limit");
}

#[test]
fn the_log_has_one_refusal_in_ten_seconds() {
    let mut sim = Sim::new(&json!({"deny": ["0.0.0.0/0"]}));
    for _ in 0..1500 {
        sim.send(&get("/"));
        sim.wait_ms(10);
    }
    let log = sim.memory.log.borrow();
    assert_eq!(log.len(), 2);
    assert!(
        log[1].starts_with("address=198.51.100.1 route=- gate=deny") && log[1].contains("999 more"),
        "{log:?}"
    );
}

#[test]
fn a_leaky_bucket_releases_at_an_even_rate_and_bounds_the_wait() {
    let even = json!({"name": "n", "key": [], "algorithm": "leaky_bucket", "limit": 10, "window": "1s", "max_delay": "300ms"});
    let mut sim = Sim::new(&json!({"limits": [even]}));
    let steps = [(); 5].map(|()| match sim.begin(&get("/")) {
        Step::Decided(decision) => reason(&decision),
        _ => "waits",
    });
    assert_eq!(steps, ["passed", "waits", "waits", "waits", "limit"]);
    let mut released = Vec::new();
    for tick in 1..=10 {
        sim.wait_ms(50);
        while let Some(Output::Decided(stream, _)) = sim.edge.poll(sim.now()) {
            released.push((stream, tick * 50));
        }
    }
    assert_eq!(released, [(2, 100), (3, 200), (4, 300)]);
}

#[test]
fn the_first_of_a_queue_go_at_once_with_delay_after() {
    let staged = json!({"name": "n", "key": [], "algorithm": "leaky_bucket", "limit": 3, "window": "1s", "burst": 3, "delay_after": 2});
    let mut sim = Sim::new(&json!({"limits": [staged]}));
    let waits = [(); 5].map(|()| sim.begin(&get("/")) == Step::Wait);
    assert_eq!((waits, sim.memory.count("refused")), ([false, false, false, true, false], 1));
    sim.wait_ms(330);
    assert!(sim.edge.poll(sim.now()).is_none());
    sim.wait_ms(5);
    assert!(matches!(sim.edge.poll(sim.now()), Some(Output::Decided(4, _))));
}

#[test]
fn an_alias_shares_an_accounts_count_but_cannot_clear_it() {
    let limit = json!({"name": "it", "key": [{"from": "query:u", "as": "email"}], "on_missing": "reject", "limit": 2,
        "window": "1h", "count": {"status": [401]}, "reset_on": {"status": [200]}});
    for (user, last) in [("ann%2Bx@example.com", "limit"), ("Ann@example.com", "passed")] {
        let (mut sim, guess) = (Sim::new(&json!({"limits": [limit]})), get("/?u=ann@example.com"));
        sim.exchange(&guess, 401);
        sim.exchange(&get(format!("/?u={user}")), 200);
        sim.exchange(&guess, 401);
        assert_eq!(sim.send(&guess), last);
    }
}

#[test]
fn a_flood_of_new_keys_frees_nobody_at_a_limit_of_one() {
    let mut sim = Sim::new(&json!({"limits": [{"name": "it", "key": ["ip"], "limit": 1, "window": "1h"}]}));
    let abusers = || (0..20).map(|client| get("/").from(client));
    sim.send_all(abusers().chain(abusers()));
    sim.wait_ms(1000);
    sim.send_all((100..350_000).map(|client| get("/").from(client)));
    assert_eq!(sim.send_all(abusers()), ["limit"; 20]);
}

/// A route for floods, with `count` limits of one request for each key.
fn fill(count: usize) -> Value {
    let limits = Vec::from_iter((0..count).map(|n| limit(&format!("l{n}"), 1, "1h")));
    json!({"name": "fill", "match": {"path": "/fill"}, "limits": limits})
}

#[test]
fn a_flood_of_new_keys_pushes_out_no_other_limits_counts() {
    let login = json!({"name": "login", "match": {"path": "/login"}, "limits": [limit("n", 5, "5m")]});
    let mut sim = Sim::new(&json!({"routes": [fill(16), login]}));
    let mut admitted = [0; 3000];
    for round in 0..7 {
        // Half of the guessers start once the table is full.
        let guessers = if round < 1 { 1500 } else { 3000 };
        for (client, count) in (0..).zip(&mut admitted[..guessers]) {
            *count += u32::from(sim.send(&get("/login").from(client)) == "passed");
        }
        let (first, count) = (round * 100_000, if round < 1 { 20_000 } else { 1000 });
        sim.send_all((first..first + count).map(|client| get("/fill").from(client)));
    }
    assert!(sim.memory.count("counter_evicted") > 100_000);
    assert!(admitted.iter().all(|count| *count == 5), "{admitted:?}");
}

#[test]
fn a_flood_of_misses_pushes_out_no_other_routes_streaks_or_strikes() {
    let route = |name: &str| json!({"name": name, "match": {"path": format!("/{name}")}, "empty": {"tag": {"after": 3}}});
    let mut sim = Sim::new(&json!({"secrets": [SECRET], "routes": [route("fill"), route("items")]}));
    let scanners = || (0..200).map(|client| get("/items").from(client));
    scanners().for_each(|call| drop(sim.exchange(&call, 404)));
    sim.wait_ms(1000);
    for client in 1000..300_000 {
        sim.exchange(&get("/fill").from(client), 404);
    }
    assert!(sim.memory.count("streak_evicted") > 10_000);
    scanners().chain(scanners()).for_each(|call| drop(sim.exchange(&call, 404)));
    assert_eq!(sim.memory.count("tagged"), 200);
}

fn shared(name: &str, size: u32, more: Value) -> Value {
    let mut limit = limit(name, size, "1m");
    limit["counter"] = json!("both");
    limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    limit
}

#[test]
fn limits_on_one_counter_charge_an_empty_result_once() {
    for soft in [json!({"count": "empty", "action": "flag"}), json!({"count": "empty"}), json!({})] {
        let limits = [shared("soft", 10, soft), shared("hard", 10, json!({"count": "empty"}))];
        let mut sim = Sim::new(
            &json!({"routes": [{"name": "r", "match": {"prefix": "/"}, "empty": {}, "limits": limits}]}),
        );
        assert_eq!((0..14).filter(|_| reason(&sim.exchange(&get("/"), 404).0) == "passed").count(), 10);
    }
}

#[test]
fn limits_that_flag_on_one_counter_each_fire_at_their_own_size() {
    let (low, high) =
        (shared("low", 2, json!({"action": "flag"})), shared("high", 5, json!({"action": "flag"})));
    for limits in [[&low, &high], [&high, &low]] {
        let mut sim = Sim::new(&json!({"limits": limits}));
        let flags = [(); 7].map(|()| {
            let decision = sim.exchange(&get("/"), 200).0;
            header(&decision, "x-nilgate-flag").map_or(0, |names| names.split(',').count())
        });
        assert_eq!(flags, [0, 0, 1, 1, 1, 2, 2]);
    }
}
