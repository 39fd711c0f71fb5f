//! The action `exempt`, and the lists that it usually rests on.

use nilgate_engine::base::{Networks, parse_network};
use nilgate_engine::features::lists::{HEAD_BYTES, pack, unpack};
use serde_json::{Value, json};

use crate::sim::{SECRET, Sim, get, header, parse};

fn site(mode: &str) -> Value {
    json!({
        "secrets": [SECRET],
        "rules": [{"name": "puzzle", "action": "challenge", "when": {"from": "query:puzzle", "present": true}}],
        "limits": [{"name": "per-ip", "key": ["ip"], "limit": 4, "window": "1h", "ban": {"after": 1, "within": "1m", "for": "1h"}}],
        "routes": [{
            "name": "items", "match": {"path": "/items/{id}"}, "id": {"from": "path:id", "format": "integer"},
            "empty": {"tag": {"after": 3}},
            "rules": [
                {"name": "drafts", "when": {"from": "query:draft", "present": true}},
                {"name": "friend", "mode": mode, "action": "exempt", "when": {"from": "header:friend", "present": true}},
            ],
        }],
    })
}

#[test]
fn exempt_lifts_limits_tags_bans_and_challenges_and_nothing_else() {
    let mut sim = Sim::new(&site("enforce"));
    let friend = |target: &str| get(target).header("friend", "1");
    for id in 0..10 {
        assert_eq!(sim.exchange(&friend(&format!("/items/{id}")), 404), Default::default());
    }
    for id in 0..4 {
        let (decision, _) = sim.exchange(&get(format!("/items/{id}")), 404);
        assert_eq!(header(&decision, "x-nilgate-cache-only").is_some(), id == 3);
    }
    assert_eq!(sim.send_all([get("/items/1"), get("/items/1")]), ["limit", "banned"]);
    assert_eq!(sim.exchange(&friend("/items/1?puzzle=1"), 200), Default::default());
    assert_eq!(sim.send_all([friend("/items/1?draft=1"), friend("/items/x")]), ["rule", "id_malformed"]);
}

#[test]
fn in_shadow_it_lifts_nothing_that_is_enforced() {
    let mut sim = Sim::new(&site("shadow"));
    assert_eq!(sim.send_all(vec![get("/items/1").header("friend", "1"); 5])[3..], ["passed", "limit"]);
    assert_eq!(sim.memory.count("shadow_exempt"), 5);
}

#[test]
fn a_gate_waits_for_its_list_and_an_older_package_never_replaces_a_newer() {
    let policy = json!({"lists": {"office": {"file": "a"}},
        "rules": [{"name": "outside", "when": {"not": {"from": "ip", "list": "office"}}}]});
    let mut sim = Sim::new(&policy);
    let deliver = |sim: &mut Sim, number, network| {
        let networks = Networks::from_iter(parse_network(network));
        let package = pack(number, false, [("office", &networks)].into_iter()).into_bytes();
        unpack(&*sim.memory, &package[..HEAD_BYTES], || package.clone()).unwrap();
        sim.wait_ms(100);
        sim.edge.poll(sim.now());
    };
    let both = || [get("/").at("192.0.2.1"), get("/").at("198.51.100.1")];
    assert_eq!(sim.send_all(both()), ["passed", "passed"]);
    deliver(&mut sim, 10, "192.0.2.0/24");
    deliver(&mut sim, 9, "198.51.100.0/24");
    assert_eq!(sim.send_all(both()), ["passed", "rule"]);
    sim.reload(&policy);
    assert_eq!(sim.send_all(both()), ["passed", "rule"]);
    let error = parse(&policy.to_string().replacen("office", "ofice", 1)).err().unwrap().to_string();
    assert!(error.starts_with("rules[0].when: `lists` has no"), "{error}");
}

#[test]
fn a_list_that_has_not_loaded_hides_no_answer_that_does_not_hang_on_it() {
    let when = json!({"any": [{"from": "ip", "list": "bad"}, {"from": "ip", "cidr": ["192.0.2.9"]}]});
    let mut sim =
        Sim::new(&json!({"lists": {"bad": {"file": "a"}}, "rules": [{"name": "bad", "when": when}]}));
    assert_eq!(sim.send_all([get("/").at("192.0.2.9"), get("/")]), ["rule", "passed"]);
}
