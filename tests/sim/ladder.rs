//! Bans and drops over time.

use nilgate_engine::base::Key;
use nilgate_engine::edge::Output;
use nilgate_engine::protocol::{MAX_BANS, MAX_ORDERS};
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{DAY_MS, SECRET, Sim, get, header, parse};

fn limit(fields: Value) -> Value {
    merged(json!({"name": "it", "key": ["ip"], "limit": 1, "window": "1s"}), fields)
}

fn on_login(fields: Value) -> Value {
    json!({"secrets": [SECRET], "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [limit(fields)]}]})
}

fn ban(fields: Value) -> Value {
    merged(json!({"after": 2, "within": "1m", "for": "1h"}), fields)
}

/// Returns the ban's length in hours, and waits it out.
fn earn_and_serve(sim: &mut Sim) -> u64 {
    assert_eq!(sim.send_all([get("/login"), get("/login")]), ["passed", "limit"]);
    let seconds =
        |sim: &mut Sim| header(&sim.exchange(&get("/login"), 200).0, "retry-after").unwrap().parse::<u64>();
    let told = seconds(sim).unwrap();
    assert_eq!(seconds(sim), Ok(told), "the refusal that earns a ban tells of its end");
    sim.wait_ms(told * 1000 - 5);
    assert_eq!(sim.send(&get("/login")), "banned");
    sim.wait_ms(5);
    told / 3600
}

#[test]
fn a_repeat_doubles_the_ban_up_to_its_cap_until_it_is_forgotten() {
    let mut sim = Sim::new(&on_login(json!({"ban": ban(json!({"max": "5h"}))})));
    assert_eq!([(); 5].map(|()| earn_and_serve(&mut sim)), [1, 2, 4, 5, 5]);
    sim.wait_ms(DAY_MS);
    assert_eq!(earn_and_serve(&mut sim), 1);
}

#[test]
fn strikes_start_afresh_after_a_ban_and_lapse() {
    let mut sim = Sim::new(&on_login(json!({"ban": ban(json!({"for": "2s", "max": "2s"}))})));
    assert_eq!(sim.send_all([(); 4].map(|()| get("/login"))), ["passed", "limit", "limit", "banned"]);
    for pause_ms in [2000, 60_000, 60_000] {
        sim.wait_ms(pause_ms);
        assert_eq!(sim.send_all([get("/login"), get("/login")]), ["passed", "limit"]);
    }
    assert_eq!(sim.memory.count("banned"), 1);
}

#[test]
fn a_ban_holds_on_its_route_or_the_whole_site() {
    for (scope, elsewhere) in [("route", "passed"), ("site", "banned")] {
        let mut sim = Sim::new(&on_login(json!({"ban": ban(json!({"scope": scope}))})));
        sim.send_all([(); 3].map(|()| get("/login")));
        assert_eq!(
            sim.send_all([get("/login"), get("/"), get("/").from(2)]),
            ["banned", elsewhere, "passed"]
        );
    }
}

#[test]
fn only_a_lockout_bans_a_stranger() {
    let cases = [
        (json!(["query:user"]), json!({}), "passed", "ban"),
        (json!([]), json!({}), "passed", "ban"),
        (json!(["query:user"]), json!({"key": ["query:user"]}), "banned", "lockout"),
    ];
    for (key, fields, victim, event) in cases {
        let mut sim = Sim::new(&on_login(json!({"key": key, "on_missing": "reject", "ban": ban(fields)})));
        assert_eq!(sim.send_all([(); 4].map(|()| get("/login?user=ann").from(66)))[3], "banned");
        sim.wait_ms(1000);
        assert_eq!(sim.send(&get("/login?user=ann")), victim);
        let log = sim.memory.log.borrow().join("\n");
        assert!(log.contains(&format!(r#""event":"{event}""#)) && !log.contains("=ann"), "{log}");
    }
}

#[test]
fn a_client_is_not_punished_for_a_limit_that_others_filled() {
    for key in [json!(["query:user"]), json!([])] {
        let fields = json!({"key": key, "on_missing": "reject", "limit": 5, "window": "1h", "drop_after": 3, "ban": ban(json!({}))});
        let mut sim = Sim::new(&on_login(fields));
        let mut login = |client, times| sim.send_all((0..times).map(|_| get("/login?user=ann").from(client)));
        assert_eq!(login(1, 1), ["passed"]);
        assert_eq!(login(66, 8)[3..], ["passed", "limit", "limit", "limit", "banned"]);
        assert_eq!([login(1, 4), login(2, 5)].concat(), ["limit"; 9]);
        assert_eq!(login(2, 3), ["limit", "limit", "banned"], "by now it is past the limit by itself");
    }
}

#[test]
fn the_allow_list_and_the_policy_have_the_last_word() {
    let policy = on_login(json!({"ban": ban(json!({"action": "drop", "scope": "site"}))}));
    let mut sim = Sim::new(&policy);
    assert_eq!(sim.send_all([(); 4].map(|()| get("/login")))[3], "dropped");
    for (field, value) in
        [("allow", json!(["198.51.100.1"])), ("mode", json!("shadow")), ("routes", json!([]))]
    {
        let mut changed = policy.clone();
        changed[field] = value;
        sim.reload(&changed);
        assert_eq!(sim.send(&get("/")), "passed", "{field}");
    }
    sim.reload(&policy);
    assert_eq!(sim.send(&get("/")), "dropped");
}

#[test]
fn in_shadow_the_whole_ladder_is_counted_and_nothing_shows() {
    let fields = json!({"limit": 2, "warn_at": 2, "action": "challenge", "drop_after": 1, "ban": ban(json!({"after": 3}))});
    let mut policy = on_login(fields);
    policy["mode"] = json!("shadow");
    let mut sim = Sim::new(&policy);
    for _ in 0..6 {
        let (request, response) = sim.exchange(&get("/login"), 200);
        assert!(
            request.reply.is_none()
                && !request.drops
                && request.edits.is_empty()
                && response.edits.is_empty()
        );
    }
    let outcomes =
        ["shadow_warned", "shadow_challenged", "shadow_dropped", "shadow_banned", "shadow_refused"];
    assert_eq!(outcomes.map(|outcome| sim.memory.count(outcome)), [1, 1, 2, 1, 1]);
    policy["mode"] = json!("enforce");
    sim.reload(&policy);
    assert_eq!(sim.send(&get("/login")), "passed");
}

#[test]
fn as_many_bans_as_the_feeds_keep_all_hold_in_bounded_memory() {
    const EARNED: u32 = 1000;
    let mut policy = on_login(json!({"ban": ban(json!({"after": 1}))}));
    let mut sim = Sim::new(&policy);
    for client in 0..EARNED {
        sim.send_all([(); 2].map(|()| get("/login").from(client)));
    }

    // The rest come from the feed and last longer, so a full bucket would drop the earned ones.
    policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "TOKEN"}});
    sim.reload(&policy);
    let mark = |number: u32| {
        let entry = Key(u128::from(number).to_le_bytes());
        format!(
            r#"{{"feed":"bans","ttl_ms":{},"body":"{{\"entry\":\"{entry}\",\"at_ms\":1,\"count\":1}}"}}"#,
            7 * DAY_MS
        )
    };
    let marks = Vec::from_iter((EARNED..MAX_BANS + MAX_ORDERS).map(mark)).join(",");
    let Some(Output::Call(call)) = sim.edge.poll(sim.now()) else { panic!("no callout") };
    sim.edge.on_answer(call.id, Some(200), format!(r#"{{"marks":[{marks}]}}"#).as_bytes(), sim.now());

    assert!((8 << 20..16 << 20).contains(&sim.memory.bytes()), "{}", sim.memory.bytes());
    assert_eq!(sim.memory.count("ban_evicted"), 0);
    assert!((0..EARNED).all(|client| sim.send(&get("/login").from(client)) == "banned"));
}

#[test]
fn check_names_a_ladder_that_cannot_work() {
    let cases = [
        (json!({"warn_at": 2}), "warn_at"),
        (json!({"warn_at": 1, "algorithm": "concurrency"}), "warn_at"),
        (json!({"drop_after": 5, "action": "flag"}), "drop_after"),
        (json!({"ban": ban(json!({"key": []}))}), "ban.key"),
        (json!({"ban": ban(json!({"max": "1m"}))}), "ban.max"),
        (json!({"ban": ban(json!({"key": ["json:/user"], "scope": "site"}))}), "ban.scope"),
        (json!({"adaptive": {"by": "load", "min": 2}}), "adaptive.min"),
        (json!({"adaptive": {"by": "load", "times": 2}}), "adaptive.times"),
        (json!({"adaptive": {"by": "load", "header": "x-load"}}), "adaptive.above"),
        (json!({"adaptive": {"by": "baseline"}, "window": "1d"}), "adaptive.by"),
    ];
    for (fields, field) in cases {
        let error = parse(&on_login(fields).to_string()).err().unwrap();
        assert_eq!(error.path, format!("routes[0].limits[0].{field}"), "{error}");
    }
    let unsigned = json!({"limits": [limit(json!({"action": "challenge"}))]});
    assert!(parse(&unsigned.to_string()).err().unwrap().cause.contains("`secrets`"));
    for url in ["https://other.example/", "//other.example/x", "/", "/a\"b", "/a/../b"] {
        assert_eq!(
            parse(&json!({"challenge": {"url": url}}).to_string()).err().unwrap().path,
            "challenge.url"
        );
    }
}
