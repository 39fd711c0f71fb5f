//! Which route a request gets.

use serde_json::{Value, json};

use crate::sim::{Call, Sim, call, get};

/// A route that refuses whatever it matches.
fn matches(matcher: Value, request: Call) -> bool {
    let policy = json!({"routes": [{"name": "it", "match": matcher, "deny": ["0.0.0.0/0"]}]});
    match Sim::new(&policy).send(&request) {
        "listed" => true,
        "passed" => false,
        other => panic!("{request:?} got {other}"),
    }
}

#[test]
fn a_template_matches_every_spelling_of_its_path() {
    let fits = |path: &str| matches(json!({"path": "/api/login"}), get(path));
    let same = [
        "/api/login/",
        "/API/Login",
        "//api///login",
        "/api/%6cogin",
        "/api;a/login;b?c",
        "/x/../api/./login",
        "/api%2Flogin",
        "/api\\login",
        "/x/%2e%2e/api/login",
        "/api/login#x",
    ];
    assert_eq!(same.map(fits), [true; 10]);
    assert_eq!(
        ["/api/login2", "/api/login/x", "/api", "/api/%256cogin", "/?/api/login"].map(fits),
        [false; 5]
    );
}

#[test]
fn a_segment_of_parameters_alone_is_still_a_segment() {
    for path in ["/content/;999", "/content/%3B999"] {
        assert!(matches(json!({"path": "/content/{id}"}), get(path)), "{path}");
    }
    let mut sim = Sim::new(&json!({"routes": [{"name": "it", "match": {"path": "/content/{id}"}}]}));
    assert_eq!(sim.send_all([get("/content/.;9"), get("/content/..;9")]), ["ambiguous_path"; 2]);
}

#[test]
fn a_listed_path_is_read_as_a_requests_is() {
    let rule = json!({"name": "it", "when": {"from": "path", "in": ["/Admin//x/"]}});
    assert_eq!(
        Sim::new(&json!({"rules": [rule]})).send_all([get("/admin/x"), get("/admin/x/")]),
        ["rule"; 2]
    );
}

#[test]
fn strict_matches_as_nginx_does() {
    let fits = |path: &str| matches(json!({"path": "/login", "strict": true}), get(path));
    assert_eq!(
        ["//login", "/%6cogin?x", "/Login", "/login/", "/login;x"].map(fits),
        [true, true, false, false, false]
    );
}

#[test]
fn prefixes_and_regular_expressions() {
    assert!(matches(json!({"prefix": "/pay"}), get("/PAY/card")));
    assert!(!matches(json!({"prefix": "/pay"}), get("/x/pay")));
    assert!(matches(json!({"regex": r"\.php$"}), get("/a/index.PHP?x=1")));
    assert!(!matches(json!({"regex": r"\.php$"}), get("/a?x=.php")));
}

#[test]
fn hosts_and_methods() {
    let fits = |host: &str| {
        matches(json!({"hosts": ["Shop.example", "*.shop.test"]}), get("/").header(":authority", host))
    };
    assert_eq!(
        ["shop.EXAMPLE.:8443", "a.shop.test", "shop.test", "myshop.example"].map(fits),
        [true, true, false, false]
    );
    let fits = |method: &str| matches(json!({"methods": ["get"]}), call(method, "/"));
    assert_eq!(["GET", "HEAD", "POST"].map(fits), [true, true, false]);
}

#[test]
fn a_hidden_dot_segment_that_changes_the_route_is_refused() {
    let policy = json!({"routes": [{"name": "public", "match": {"prefix": "/public"}}, {"name": "admin", "match": {"prefix": "/admin"}}]});
    let paths = ["/public/..%2Fadmin", "/public/..\\admin", "/public/a%2Fb"];
    assert_eq!(Sim::new(&policy).send_all(paths.map(get)), ["ambiguous_path", "ambiguous_path", "passed"]);
}

#[test]
fn a_route_can_leave_the_top_level_limits_but_not_the_lists() {
    let mut sim = Sim::new(&json!({
        "deny": ["11.0.0.9"],
        "limits": [{"name": "site", "key": [], "limit": 1, "window": "1m"}],
        "routes": [{"name": "health", "match": {"path": "/health"}, "inherit": false}],
    }));
    let calls = [get("/"), get("/"), get("/health"), get("/health").from(9)];
    assert_eq!(sim.send_all(calls), ["passed", "limit", "passed", "listed"]);
}

#[test]
fn the_least_strict_mode_wins() {
    for (top, route, gate, reason, would) in [
        ("enforce", "enforce", "enforce", "rule", 0),
        ("shadow", "enforce", "enforce", "passed", 1),
        ("enforce", "shadow", "enforce", "passed", 1),
        ("shadow", "enforce", "off", "passed", 0),
        ("off", "shadow", "enforce", "passed", 0),
    ] {
        let rule = json!({"name": "all", "when": {"from": "ip", "present": true}, "mode": gate});
        let mut sim = Sim::new(
            &json!({"mode": top, "routes": [{"name": "a", "match": {}, "mode": route, "rules": [rule]}]}),
        );
        assert_eq!((sim.send(&get("/")), sim.memory.count("shadow_refused")), (reason, would));
    }
}
