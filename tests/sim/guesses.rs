//! What a request spends when the edge answers that its thing does not exist.

use nilgate_engine::edge::Step;
use nilgate_engine::protocol::{Existence, Verdict};
use serde_json::{Value, json};

use crate::json::merged;
use crate::link::{answer, poll};
use crate::misses::ID;
use crate::sim::{Call, SECRET, Sim, get, header, reason};
use crate::tags::is_tagged;

const REMEMBERED: &str = "remembered_miss";

/// `/gone` is a remembered miss, which has spent nothing of `limit`: two a minute.
fn start(limit: Value, tag: Value) -> Sim {
    let limit = merged(json!({"name": "n", "limit": 2, "window": "1m", "on_missing": "reject"}), limit);
    let policy = |limits: Value, tag: &Value| {
        json!({"secrets": [SECRET], "routes": [
            {"name": "r", "match": {"prefix": "/"}, "empty": {"remember": {}, "tag": tag}, "limits": limits},
        ]})
    };
    let mut sim = Sim::new(&policy(json!([]), &Value::Null));
    sim.exchange(&ask("/gone"), 404);
    sim.reload(&policy(json!([limit]), &tag));
    sim
}

fn ask(path: &str) -> Call {
    let headers = [("x-api-key", "k"), ("x-tenant", "t"), ("user-agent", "u")];
    headers.iter().fold(get(path), |call, (name, value)| call.header(name, value))
}

#[test]
fn a_guess_spends_its_clients_own_limits_and_then_learns_nothing() {
    for limit in [
        json!({"key": ["ip"]}),
        json!({"key": ["header:x-api-key"]}),
        json!({"key": ["header:x-tenant", "ip"]}),
        json!({"key": [{"first": ["jwt:sub", "ip"]}]}),
        json!({"key": ["query:tenant"], "on_missing": "ip"}),
        json!({"key": [{"first": ["cookie:JSESSIONID", "header:x-user-id", "query:client_id", "ip"]}]}),
        json!({"key": ["ip"], "count": "empty"}),
        json!({"key": ["ip"], "count": {"status": [404]}}),
        json!({"key": ["ip"], "action": "challenge"}),
    ] {
        let mut sim = start(limit.clone(), Value::Null);
        let answers = sim.send_all(["/gone", "/gone", "/gone", "/real"].map(ask));
        assert_eq!(answers, [REMEMBERED, REMEMBERED, "limit", "limit"], "{limit}");
    }
}

#[test]
fn a_guess_spends_nothing_that_clients_share_nor_what_a_miss_would_get_back() {
    for limit in [
        json!({"key": []}),
        json!({"key": [], "count": "empty"}),
        json!({"key": ["route"]}),
        json!({"key": ["header:x-tenant"]}),
        json!({"key": ["header:user-agent"]}),
        json!({"key": [{"first": ["query:author", "ip"]}]}),
        json!({"key": [{"first": ["query:keyword", "ip"]}]}),
        json!({"key": [{"first": ["header:x-client-platform", "ip"]}]}),
        json!({"key": [{"first": ["cookie:region", "ip"]}]}),
        json!({"key": [{"first": ["jwt:tenant", "ip"]}]}),
        json!({"key": [{"from": "ip", "v4_prefix": 24}]}),
        json!({"key": ["ip"], "count": {"status": [401]}}),
        json!({"key": ["ip"], "algorithm": "concurrency"}),
    ] {
        let mut sim = start(limit.clone(), Value::Null);
        assert_eq!(sim.send_all(vec![ask("/gone"); 5]), [REMEMBERED; 5], "{limit}");
        assert_eq!(sim.send_all(vec![ask("/real"); 2]), ["passed"; 2], "{limit}");
    }
}

#[test]
fn guesses_earn_the_tag_and_are_then_cache_misses() {
    let mut sim = start(json!({"key": []}), json!({}));
    for _ in 0..3 {
        let (decision, _) = sim.exchange(&ask("/gone"), 200);
        assert_eq!((reason(&decision), header(&decision, "set-cookie").is_some()), (REMEMBERED, true));
    }
    assert_eq!(sim.send(&ask("/gone")), "cache_only_miss");
    assert!(is_tagged(&mut sim, &ask("/real")));
}

#[test]
fn a_late_verdict_on_a_guess_hands_back_only_what_it_spent() {
    let limit =
        |name: &str, key: Value| json!({"name": name, "key": key, "limit": 5, "algorithm": "concurrency"});
    let policy = json!({
        "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
        "indexes": {"things": {}},
        "routes": [{
            "name": "r", "match": {"prefix": "/"}, "id": {"from": "path:1", "format": "mastodon", "index": "things"},
            "limits": [limit("all", json!([])), limit("own", json!(["ip"]))],
        }],
    });
    let mut sim = Sim::new(&policy);
    assert_eq!(sim.begin(&get(format!("/{ID}"))), Step::Wait);
    let batch = poll(&mut sim).batches.remove(0);
    assert_eq!(Vec::from_iter(batch.1.questions[0].charges.iter().map(|it| it.personal)), [false, true]);
    sim.edge.on_end(sim.stream, sim.now());
    let verdict =
        Verdict { found: vec![Existence::Absent], is_guess: true, at_ms: vec![1, 1], ..Verdict::default() };
    let (_, next) = answer(&mut sim, &batch, &verdict).batches.remove(0);
    assert_eq!((next.settlements.len(), &*next.counters[0].name), (1, "r/own"));
}
