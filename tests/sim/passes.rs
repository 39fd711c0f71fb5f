//! What a pass is good for, and what is no pass.

use nilgate_engine::decision::Decision;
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

fn cookie(decision: &Decision) -> &str {
    header(decision, "set-cookie").unwrap().split(';').next().unwrap()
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
        let decision = sim.exchange(&call.header("accept", "text/html,*/*"), 200).0;
        header(&decision, "location").map(|url| url.strip_prefix("/captcha?v=2&return=").unwrap().to_owned())
    };
    assert_eq!(location(get("/a?b=\"<c>")).unwrap(), "%2Fa%3Fb%3D%22%3Cc%3E");
    for target in ["//evil", "/\\evil", "/\t/evil", "\\\\evil"] {
        assert_eq!(location(get(target)).unwrap(), "%2Fevil");
    }
    assert_eq!(location(call("POST", "/a")), None);
}

const BROWSER: &str = "Mozilla/5.0";

fn navigation(method: &str, headers: &[(&str, &str)]) -> Call {
    let call = call(method, "/a").header(":authority", "shop.example").header("accept", "text/html");
    headers.iter().fold(call.header("user-agent", BROWSER), |call, (name, value)| call.header(name, value))
}

fn page(sim: &mut Sim, call: &Call) -> String {
    String::from_utf8(sim.exchange(call, 200).0.reply.unwrap().body).unwrap()
}

#[test]
fn only_a_request_that_proves_to_be_the_sites_own_may_be_repeated_as_such() {
    let own: [&[(&str, &str)]; 6] = [
        &[("sec-fetch-site", "same-origin")],
        &[("sec-fetch-site", "same-origin"), ("origin", "null")],
        &[("origin", "http://shop.example")],
        &[("origin", "https://shop.example")],
        &[("referer", "http://shop.example/cart?a=b")],
        &[("origin", "http://public.example"), ("x-forwarded-host", "public.example")],
    ];
    let foreign: [&[(&str, &str)]; 13] = [
        &[],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[("sec-fetch-site", "cross-site"), ("referer", "https://shop.example/")],
        &[("origin", "null")],
        &[("origin", "null"), ("referer", "http://shop.example/")],
        &[("origin", "http://blog.shop.example")],
        &[("origin", "http://shop.example:8080")],
        &[("origin", "http://shop.example.evil.example")],
        &[("origin", "http://shop.example"), ("x-forwarded-proto", "https")],
        &[("referer", "http://evil.example/shop.example")],
        &[("referer", "http://shop.example@evil.example/")],
        &[("referer", "")],
    ];
    let mut work = Sim::new(&policy(json!({})));
    let mut check = Sim::new(&policy(json!({"url": "/captcha?v=2"})));
    for headers in own {
        assert!(page(&mut work, &navigation("POST", headers)).contains("class=\"form own "), "{headers:?}");
        let redirect = check.exchange(&navigation("GET", headers), 200).0;
        assert_eq!(header(&redirect, "location"), Some("/captcha?v=2&return=%2Fa"), "{headers:?}");
    }
    for headers in foreign {
        for sim in [&mut work, &mut check] {
            assert!(page(sim, &navigation("POST", headers)).contains("class=\"form foreign "), "{headers:?}");
            assert!(page(sim, &navigation("GET", headers)).contains("class=\"read foreign "), "{headers:?}");
        }
        let page = page(&mut check, &navigation("GET", headers));
        assert!(page.contains("return=%2Fcaptcha%3Fnilgate%2Dback\"") && !page.contains("return=%2Fa"));
    }
    let typed = [("sec-fetch-site", "none")];
    assert!(page(&mut work, &navigation("GET", &typed)).contains("class=\"read user "));
    assert!(page(&mut work, &navigation("POST", &typed)).contains("class=\"form foreign "));
    let fetch = get("/a").header("sec-fetch-site", "cross-site");
    assert_eq!(problem(&mut check, &fetch)["challenge"]["url"], "/captcha?v=2");
}

#[test]
fn the_page_that_steps_back_never_reaches_the_origin_and_is_sandboxed_unless_it_has_a_key() {
    let mut sim = Sim::new(&json!({"secrets": [SECRET]}));
    for (query, is_sandboxed) in [("", true), ("=", true), ("=.3", true), ("=key.3", false), ("=<b>", false)]
    {
        let reply = sim.exchange(&get(format!("/a?nilgate-back{query}")), 200).0.reply.unwrap();
        let sandbox = reply.headers.iter().any(|(_, value)| value.starts_with("sandbox"));
        assert_eq!((reply.status, sandbox), (200, is_sandboxed), "{query}");
        assert!(!String::from_utf8(reply.body).unwrap().contains("<b>"));
    }
    let others = [
        get("/nilgate-back"),
        get("/?nilgate-backs"),
        get("/?a=?nilgate-back"),
        call("POST", "/?nilgate-back"),
    ];
    assert_eq!(sim.send_all(others), ["passed"; 4]);
    assert_eq!(Sim::new(&json!({})).send(&get("/?nilgate-back")), "passed");
}

#[test]
fn a_granted_pass_works_in_frames_and_a_withdrawal_removes_either_kind_of_cookie() {
    let mut sim = Sim::new(&policy(json!({"url": "/captcha", "requests": 1})));
    let mut grant = |call: Call| sim.exchange_with(&call, 200, &[("x-nilgate-pass", "1")]).1;
    let (plain, secure) = (grant(get("/captcha")), grant(get("/captcha").header(":scheme", "https")));
    assert!(header(&plain, "set-cookie").unwrap().ends_with("; HttpOnly; Max-Age=1800; Path=/"));
    assert!(header(&secure, "set-cookie").unwrap().ends_with("; SameSite=None; Secure; Partitioned"));
    let visit = get("/").header("cookie", cookie(&secure));
    assert_eq!(sim.send(&visit), "passed");
    let headers = sim.exchange(&visit, 200).0.reply.unwrap().headers;
    let cookies = headers.iter().filter(|(name, _)| *name == "set-cookie");
    assert_eq!(
        Vec::from_iter(cookies.map(|(_, value)| value.strip_prefix("nilgate_pass=; Max-Age=0; Path=/"))),
        [Some(""), Some("; SameSite=None; Secure; Partitioned")]
    );
}

#[test]
fn a_pass_can_be_bound_to_a_range_or_to_no_address() {
    let outcomes = |address: Value| {
        let mut sim = Sim::new(&policy(json!({"difficulty": 1, "requests": 3, "address": address})));
        let pass = solve(&problem(&mut sim, &get("/").from(1)));
        assert_eq!(sim.send(&with(&pass).from(1).header("user-agent", "other")), "rule");
        sim.send_all([1, 255, 256, 1 << 24].map(|client| with(&pass).from(client)))
    };
    assert_eq!(outcomes(Value::Null), ["passed", "rule", "rule", "rule"]);
    assert_eq!(outcomes(json!({"v6_prefix": 48})), ["passed", "rule", "rule", "rule"]);
    assert_eq!(outcomes(json!({"v4_prefix": 24})), ["passed", "passed", "rule", "rule"]);
    // All who share a pass share its requests.
    assert_eq!(outcomes(json!("any")), ["passed", "passed", "passed", "limit"]);
    for bad in [json!({"v4_prefix": 33}), json!({"v6_prefix": 129}), json!("none"), json!({"prefix": 8})] {
        let error = parse(&policy(json!({"address": bad})).to_string()).err().unwrap().to_string();
        assert!(error.contains("challenge.address"), "{error}");
    }
}
