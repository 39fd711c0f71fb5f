//! What a pass is good for, and what is no pass.

use nilgate_engine::ruling::Ruling;
use serde_json::{Value, json};

use crate::puzzle::{solve, zeros};
use crate::sim::{Call, SECRET, Sim, call, get, header, parse};

fn policy(challenge: Value) -> Value {
    let rule = json!({"name": "all", "when": {"from": "ip", "present": true}, "action": "challenge"});
    let pay = json!({"name": "pay", "match": {"prefix": "/pay"}, "challenge": {"url": "/verify", "bind": ["cookie:sid"]}});
    json!({"secrets": [SECRET], "challenge": challenge, "rules": [rule], "routes": [pay]})
}

fn problem(sim: &mut Sim, call: &Call) -> Value {
    serde_json::from_slice(&sim.exchange(call, 200).0.reply.unwrap().body).unwrap()
}

fn with(pass: &str) -> Call {
    get("/").header("nilgate-pass", pass)
}

fn cookie(ruling: &Ruling) -> &str {
    header(ruling, "set-cookie").unwrap().split(';').next().unwrap()
}

#[test]
fn a_forged_borrowed_unsolved_or_expired_pass_fails() {
    let mut sim = Sim::new(&policy(json!({"difficulty": 4, "for": "10m"})));
    let mut challenge = problem(&mut sim, &get("/"));
    let (pass, puzzle) = (solve(&challenge), challenge["challenge"]["puzzle"].as_str().unwrap().to_owned());
    let unsolved = (0..).map(|n| format!("{puzzle}.{n}")).find(|pass| zeros(pass) < 4).unwrap();
    let mut bad =
        vec![with(&unsolved), with(&pass).from(2), with(&pass).header("user-agent", "other"), with("")];
    for at in 0..puzzle.len() {
        let mut forged = puzzle.clone();
        forged.replace_range(at..=at, if &puzzle[at..=at] == "A" { "B" } else { "A" });
        challenge["challenge"]["puzzle"] = json!(forged);
        bad.push(with(&solve(&challenge)));
        challenge["challenge"]["puzzle"] = json!(puzzle[..at]);
        bad.push(with(&solve(&challenge)));
    }
    assert!(sim.send_all(bad).iter().all(|reason| *reason == "rule"));
    sim.wait_ms(599_000);
    assert_eq!(
        sim.send_all([with(&pass), get("/").header("cookie", format!("nilgate_pass={pass}"))]),
        ["passed"; 2]
    );
    sim.wait_ms(1000);
    assert_eq!(sim.send(&with(&pass)), "rule");
}

#[test]
fn a_used_up_pass_is_withdrawn_and_cannot_be_replayed() {
    let mut sim = Sim::new(&policy(json!({"difficulty": 4, "requests": 2, "for": "10m"})));
    let pass = solve(&problem(&mut sim, &get("/")));
    assert_eq!(sim.send_all([with(&pass), with(&pass)]), ["passed"; 2]);
    assert_eq!(cookie(&sim.exchange(&with(&pass), 200).0), "nilgate_pass=");
    for _ in 0..20 {
        assert!(problem(&mut sim, &with(&pass))["challenge"]["puzzle"].is_string());
        sim.wait_ms(60_000);
    }
}

#[test]
fn a_pass_lifts_no_other_limit_and_a_refusal_comes_before_a_challenge() {
    let limit = |name, limit, action| json!({"name": name, "key": ["ip"], "limit": limit, "window": "1m", "action": action});
    let limits = [limit("soft", 1, "challenge"), limit("hard", 2, "refuse")];
    let mut sim = Sim::new(&json!({"secrets": [SECRET], "challenge": {"difficulty": 1}, "limits": limits}));
    sim.send(&get("/"));
    let pass = solve(&problem(&mut sim, &get("/")));
    assert_eq!(sim.send(&with(&pass)), "passed");
    for call in [with(&pass), get("/")] {
        let refusal = problem(&mut sim, &call);
        assert_eq!((&refusal["gate"], &refusal["challenge"]), (&json!("hard"), &Value::Null));
    }
}

#[test]
fn a_pass_is_spent_only_past_the_limit_and_a_spent_one_is_as_none() {
    let ban = json!({"after": 3, "within": "1m", "for": "1h"});
    let limit =
        json!({"name": "soft", "key": ["ip"], "limit": 2, "window": "5s", "action": "challenge", "ban": ban});
    let challenge = json!({"difficulty": 1, "requests": 2});
    let mut sim = Sim::new(&json!({"secrets": [SECRET], "challenge": challenge, "limits": [limit]}));
    sim.send_all([get("/"), get("/")]);
    let pass = solve(&problem(&mut sim, &get("/")));
    for _ in 0..10 {
        sim.wait_ms(3000);
        assert_eq!(sim.send(&with(&pass)), "passed");
    }
    // The first of those was past the limit, and spent half of the pass.
    assert_eq!(sim.send(&with(&pass)), "passed");
    let refusal = problem(&mut sim, &with(&pass));
    assert_eq!((&refusal["gate"], &refusal["retry_after"]), (&json!("pass"), &json!(2)));
    assert_eq!(sim.send_all([with(&pass), with(&pass)]), ["limit", "banned"]);
}

#[test]
fn check_warns_of_guesses_that_only_a_challenge_limits() {
    let limit = |name, action| json!({"name": name, "key": ["ip"], "limit": 5, "window": "5m", "count": {"status": [401]}, "action": action});
    let warnings = |limits: &[Value]| {
        let policy = json!({"secrets": [SECRET], "routes": [{"name": "login", "limits": limits}]});
        parse(&policy.to_string()).unwrap().warnings(0).concat()
    };
    assert!(warnings(&[limit("soft", "challenge")]).contains("2000 more tries an hour"));
    assert_eq!(warnings(&[limit("soft", "challenge"), limit("hard", "refuse")]), "");
}

#[test]
fn a_routes_own_check_takes_only_the_pass_that_the_origin_grants_for_it() {
    let mut sim = Sim::new(&policy(json!({"difficulty": 1})));
    let work = solve(&problem(&mut sim, &get("/")));
    let session = |call: Call, id: &str| call.header("cookie", format!("sid={id}"));
    assert_eq!(sim.send(&session(get("/pay"), "ann").header("nilgate-pass", &work)), "rule");

    let mut verify =
        |name| sim.exchange_with(&session(get("/verify/code"), "ann"), 200, &[("x-nilgate-pass", name)]).1;
    let (wrong, granted) = (verify("other"), verify("pay"));
    assert_eq!((header(&wrong, "set-cookie"), sim.memory.count("bad_grant")), (None, 1));
    let paying = |id| session(get("/pay"), id).header("cookie", cookie(&granted));
    assert_eq!(sim.send_all([paying("ann"), paying("bob")]), ["passed", "rule"]);
    assert_eq!(
        sim.send_all([get("/verify/../pay"), get("/verify/%2e%2e/pay"), get("/verifying")]),
        ["rule"; 3]
    );
}

#[test]
fn the_way_back_never_leaves_the_site_and_a_form_is_never_redirected() {
    let mut sim = Sim::new(&policy(json!({"url": "/captcha?v=2"})));
    let mut location = |call: Call| {
        let ruling = sim.exchange(&call.header("accept", "text/html,*/*"), 200).0;
        header(&ruling, "location").map(|url| url.strip_prefix("/captcha?v=2&return=").unwrap().to_owned())
    };
    assert_eq!(location(get("/a?b=\"<c>")).unwrap(), "%2Fa%3Fb%3D%22%3Cc%3E");
    for target in ["//evil", "/\\evil", "/\t/evil", "\\\\evil"] {
        assert_eq!(location(get(target)).unwrap(), "%2Fevil");
    }
    assert_eq!(location(call("POST", "/a")), None);
}
