//! Another spelling of a route, a key or an address gets no new quota, and two clients never share one.

use nilgate_engine::base::KeyHasher;
use nilgate_engine::request::Source;
use serde_json::{Value, json};

use crate::sim::{Call, Sim, call, get, reason};
use crate::sources::share_a_key;

const FORM: &str = "application/x-www-form-urlencoded";

fn once(key: Value) -> Value {
    json!({"name": "once", "key": key, "on_missing": "reject", "limit": 1, "window": "1m"})
}

fn source(document: Value) -> Source {
    serde_json::from_value(document).unwrap()
}

/// The route that takes a request, by the message that its rule refuses with.
fn route_of(matchers: &Value, request: Call) -> String {
    let route = |(name, matcher): (usize, &Value)| {
        let rule = json!({"name": "all", "when": {"from": "ip", "present": true}});
        json!({"name": name.to_string(), "match": matcher, "rules": [rule]})
    };
    let routes = Vec::from_iter(matchers.as_array().unwrap().iter().enumerate().map(route));
    let note = Sim::new(&json!({"routes": routes})).exchange(&request, 200).0.note;
    note.map_or("-".into(), |note| note["route=".len()..][..1].to_owned())
}

#[test]
fn a_format_suffix_takes_the_same_route() {
    let matchers = json!([
        {"path": "/login"}, {"path": "/login.xml"}, {"path": "/strict", "strict": true}, {"prefix": "/pay/"},
        {"path": "/users/{id}/edit"}, {"regex": r"\.(js|css)$"},
    ]);
    for (method, path, route) in [
        ("POST", "/login.json", "0"),
        ("POST", "/LOGIN.anything.else/", "0"),
        ("POST", "/login.js", "0"),
        ("POST", "/login%2ejson", "0"),
        ("POST", "/login.a%2Fb", "0"),
        ("POST", "/pay.a%2Fb", "3"),
        ("GET", "/login.JSON", "0"),
        ("HEAD", "/login.html", "0"),
        ("GET", "/login.js", "5"),
        ("GET", "/login.png", "-"),
        ("POST", "/login.xml", "1"),
        ("POST", "/login.json/x", "-"),
        ("POST", "/logins.json", "-"),
        ("POST", "/strict.json", "-"),
        ("POST", "/pay.json", "3"),
        ("POST", "/pay.json/x", "-"),
        ("GET", "/users/7/edit.json", "4"),
    ] {
        assert_eq!(route_of(&matchers, call(method, path)), route, "{method} {path}");
    }
}

#[test]
fn a_format_suffix_only_adds_gates() {
    let everyone = json!({"name": "all", "when": {"from": "ip", "present": true}});
    let mut sim = Sim::new(&json!({"limits": [once(json!([]))], "routes": [
        {"name": "api", "match": {"prefix": "/api/"}},
        {"name": "status", "match": {"path": "/status"}, "inherit": false},
        {"name": "open", "match": {"path": "/open"}, "allow": ["0.0.0.0/0"]},
        {"name": "php", "match": {"regex": r"\.php$"}, "rules": [everyone]},
    ]}));
    let paths = ["/api.php", "/open.php", "/status.json", "/status.json", "/open.json", "/status"];
    let reasons = sim.send_all(paths.map(|path| call("POST", path)));
    assert_eq!(reasons, ["rule", "rule", "passed", "limit", "limit", "passed"]);
}

#[test]
fn a_request_that_overrides_its_method_meets_the_gates_of_both() {
    let policy = json!({"routes": [
        {"name": "delete", "match": {"methods": ["DELETE"], "path": "/post"}, "limits": [once(json!([]))]},
        {"name": "login", "match": {"path": "/login"}, "limits": [once(json!(["form:user"]))]},
        {"name": "rest", "match": {}, "limits": [{"name": "two", "key": [], "limit": 2, "window": "1m"}]},
    ]});
    let post = || call("POST", "/post");
    for overriding in [
        post().header("x-http-method-override", "DELETE"),
        post().header("x_http_method_override", "delete"),
        post().header("x-http-method", "DELETE"),
        post().header("x-method-override", "POST, DELETE"),
        call("POST", "/post?_method=Delete"),
        get("/post?%5Fmethod=DELETE"),
        call("POST", format!("/post?{}.method=DELETE", "a&".repeat(5000))),
        post().body(FORM, "a=1&_method=delete"),
        call("post", "/post").body(FORM, "_method=delete"),
        post().body(FORM, "{=1&_method=DELETE"),
        post().body("application/x-www-form-urlencoded; charset=latin1", "_method=DELETE"),
        post().body("application/json", r#"{"_method": "DELETE"}"#),
    ] {
        let reasons = Sim::new(&policy).send_all([overriding.clone(), overriding.clone(), post(), post()]);
        assert_eq!(reasons, ["passed", "limit", "passed", "limit"], "{overriding:?}");
    }
    let twice = call("POST", "/post?_method=PUT").header("x-http-method-override", "DELETE");
    assert_eq!(
        Sim::new(&policy).send_all([twice, call("POST", "/post?_method=card")]),
        ["ambiguous_method", "passed"]
    );
}

#[test]
fn an_override_never_leads_to_fewer_gates() {
    for (lenient, second) in [
        (json!({"inherit": false}), "limit"),
        (json!({"mode": "off", "inherit": false}), "limit"),
        (json!({"mode": "shadow", "allow": ["0.0.0.0/0"]}), "limit"),
        (json!({"allow": ["192.0.2.0/24"]}), "limit"),
        (json!({"allow": ["0.0.0.0/0"]}), "ambiguous_method"),
    ] {
        let route = crate::json::merged(json!({"name": "reads", "match": {"methods": ["GET"]}}), lenient);
        let mut sim = Sim::new(&json!({"limits": [once(json!([]))], "routes": [route]}));
        assert_eq!(
            sim.send_all([call("POST", "/"), call("POST", "/?_method=GET")]),
            ["passed", second],
            "{route}"
        );
    }
    let is_read = json!({"from": "method", "in": ["GET", "POST"]});
    let refusing = json!({"name": "refusing", "when": {"not": is_read}});
    let allowing = json!({"name": "allowing", "when": is_read, "action": "allow"});
    let calls = ["/?_method=GET", "/?_method=DELETE"].map(|target| call("POST", target));
    assert_eq!(Sim::new(&json!({"rules": [allowing, refusing]})).send_all(calls), ["passed", "rule"]);
    let joined = json!([{"join": ["method", "path"]}]);
    assert!(share_a_key(&joined, call("POST", "/"), call("POST", "/?_method=PUT")));
}

#[test]
fn accents_and_lookalikes_are_one_account() {
    for spelling in ["email", "lowercase"] {
        let key = json!([{"from": "header:user", "as": spelling}]);
        let same =
            |a: &str, b: &str| share_a_key(&key, get("/").header("user", a), get("/").header("user", b));
        for other in ["renée", "rene\u{301}e", "ⓡenee", "𝐫enee", "RENÉE", "re\u{5b0}\u{fe0f}nee", "🅡enee"]
        {
            assert!(same("renee@example.com", &format!("{other}@example.com")), "{other}");
        }
        for (a, b) in [
            ("boss", "boß"),
            ("boss", "boßs"),
            ("søren1", "soren١"),
            ("한", "\u{1112}\u{1161}\u{11ab}"),
            ("й", "и\u{306}"),
        ] {
            assert!(same(a, b), "{b}");
        }
        for (a, b) in [("renee", "rene"), ("राम", "रीमा"), ("मीना", "मोना"), ("がき", "かき")]
        {
            assert!(!same(a, b), "{b}");
        }
    }
}

/// A key is the hash of this text, so whatever was stored under it still applies.
#[test]
fn a_value_that_is_spelt_the_ordinary_way_keeps_its_text() {
    let lowercase = source(json!({"from": "form:user", "as": "lowercase"}));
    for name in [
        "ann.o'hara+1@example.com",
        "андрей",
        "张三",
        "김민준",
        "さとうごろう",
        "राहुल",
        "สมศักดิ์",
        "محمد",
        "أحمد",
        "דוד",
    ] {
        assert_eq!(lowercase.spell(name), name);
    }
    for (country, number, text) in [
        ("US", "+1 440 234 5678", "4402345678"),
        ("US", "(440) 234-5678", "4402345678"),
        ("US", "+44 20 7946 0958", "442079460958"),
        ("US", "+39 06 1234 5678", "390612345678"),
        ("US", "+91 91234 56789", "919123456789"),
        ("JP", "03-1234-5678", "312345678"),
        ("JP", "+81 3 1234 5678", "312345678"),
        ("HU", "06 1 234 5678", "12345678"),
        ("DE", "+49 89 12345", "8912345"),
        ("GB", "07700 900123", "7700900123"),
        ("IN", "+91 98765 43210", "9876543210"),
        ("IN", "91234 56789", "23456789"),
        ("RU", "8 912 345-67-89", "9123456789"),
    ] {
        assert_eq!(
            source(json!({"from": "form:phone", "as": "phone", "country": country})).spell(number),
            text
        );
    }
    assert_eq!(source(json!("header:authorization")).spell("Bearer k1"), "Bearer k1");
    assert_eq!(source(json!("header:authorization")).spell("ApiKey k1"), "ApiKey k1");
}

#[test]
fn a_token_is_one_key_whatever_its_scheme_looks_like() {
    let key = json!(["header:authorization"]);
    let with = |text: &str| get("/").header("authorization", text);
    let pairs = [
        ("Bearer k1", "Bearer  k1"),
        ("Bearer k1", "bEARER\tk1"),
        ("ApiKey k1", "APIKEY k1"),
        ("Bearer k1", "Bearer K1"),
    ];
    assert_eq!(pairs.map(|(a, b)| share_a_key(&key, with(a), with(b))), [true, true, true, false]);

    let hasher = KeyHasher::new(b"");
    let named = source(json!("header:authorization")).values_for(&["k1".to_owned()], &[]);
    assert!(named.iter().any(|value| value.subject(hasher) == hasher.part(b'h', b"Bearer k1").finish()));
}

#[test]
fn a_header_under_an_underscore_is_neither_trusted_nor_ignored() {
    let mut limit = once(json!(["header:x-api-key"]));
    limit["on_missing"] = json!("skip");
    let calls = [
        get("/").header("x_api_key", "k"),
        get("/").header("x-api-key", "other").header("x-api_key", "k"),
        get("/").header("x-api-key", "k").header("x_api_key", "k"),
        get("/").header("x_other", "k"),
    ];
    let reasons = Sim::new(&json!({"limits": [limit]})).send_all(calls);
    assert_eq!(reasons, ["value_conflict", "value_conflict", "passed", "passed"]);
}

#[test]
fn a_trunk_zero_makes_no_new_number_and_two_numbers_stay_two() {
    let same = |country: &str, a: &str, b: &str| {
        let key = json!([{"from": "header:phone", "as": "phone", "country": country}]);
        share_a_key(&key, get("/").header("phone", a), get("/").header("phone", b))
    };
    for other in ["+4402079460958", "+44 00 20 7946 0958", "011 44 020 7946 0958", "4402079460958"] {
        assert!(same("US", "+442079460958", other), "{other}");
    }
    for number in ["9191234567", "9100234567", "9123456789"] {
        for prefix in ["+91", "0", "91", "0091", "+91 0"] {
            assert!(same("IN", number, &format!("{prefix}{number}")), "{prefix}{number}");
        }
    }
    assert!(same("RU", "+81 90 1234 5678", "+81 090 1234 5678"));
    assert!(!same("IN", "9191234567", "9100234567"));
    assert!(!same("KZ", "7012345678", "7712345678"));
    assert!(!same("US", "4402345678", "+442345678"));
}

#[test]
fn a_preflight_spends_nothing_but_is_refused_for_a_key_that_is_over_its_limit() {
    let mut by_phone = once(json!(["form:phone"]));
    by_phone["reset_on"] = json!({"status": [204]});
    let by_address = json!({"name": "address", "key": ["ip"], "limit": 1, "window": "1m"});
    let mut sim =
        Sim::new(&json!({"routes": [{"name": "sms", "match": {}, "limits": [by_phone, by_address]}]}));
    let preflight = |target: &str| {
        call("OPTIONS", target)
            .header("origin", "https://a.test")
            .header("access-control-request-method", "GET")
    };
    assert_eq!(
        sim.send_all([preflight("/?phone=1"), preflight("/?phone=1"), get("/?phone=1")]),
        ["passed"; 3]
    );
    let calls = ["/?phone=1", "/?phone=1&phone=2", "/?phone=2", "/"].map(preflight);
    assert_eq!(sim.send_all(calls), ["limit", "value_conflict", "passed", "passed"]);
}

/// Whether this request, with this answer, clears an account's one failure.
fn resets(matcher: Value, reset_on: Value, request: Call, headers: &[(&str, &str)]) -> bool {
    let mut limit = once(json!([{"from": "header:user", "as": "lowercase"}]));
    (limit["limit"], limit["count"], limit["reset_on"]) = (json!(2), json!({"status": [200]}), reset_on);
    let mut sim = Sim::new(&json!({"routes": [{"name": "login", "match": matcher, "limits": [limit]}]}));
    let failure = call("POST", "/admin/Login/").header("user", "cat");
    assert_eq!(sim.send(&failure), "passed");
    assert_eq!(reason(&sim.exchange_with(&request, 302, headers).0), "passed");
    sim.send_all([failure.clone(), failure]) == ["passed"; 2]
}

#[test]
fn only_the_route_and_the_account_as_they_are_spelt_reset() {
    for matcher in [json!({"path": "/admin/Login/"}), json!({"prefix": "/admin/Login/"})] {
        let resets = |path: &str, user: &str, location: &str| {
            let request = call("POST", path).header("user", user);
            resets(matcher.clone(), json!({"status": [302]}), request, &[("location", location)])
        };
        assert!(resets("/admin/Login/?next=/", "Cat", "/admin/"));
        for path in [
            "/admin/Login",
            "/admin/login/",
            "/admin//Login/",
            "/admin/%4cogin/",
            "/admin/Login.json",
            "/admin/./Login/",
        ] {
            assert!(!resets(path, "cat", "/admin/"), "{path}");
        }
        assert!(!resets("/admin/Login/", "cát", "/admin/"));
        assert!(!resets("/admin/Login/?_method=GET", "cat", "/admin/"));
        for location in ["/admin/login", "https://www.a.test/admin/Login/?next=/", "?failed", "../Login/"] {
            assert!(!resets("/admin/Login/", "cat", location), "{location}");
        }
    }
}

#[test]
fn neither_an_override_in_the_body_nor_the_plain_twin_of_a_name_clears_its_failures() {
    let mut limit = once(json!([{"from": "form:user", "as": "email"}]));
    (limit["limit"], limit["count"], limit["reset_on"]) =
        (json!(2), json!({"status": [401]}), json!({"status": [200]}));
    let login = |body: &str| call("POST", "/").body(FORM, body);
    for (victim, success) in [("user=ann", "user=ann&_method=GET"), ("user=josé", "user=jose")] {
        let mut sim = Sim::new(&json!({"limits": [limit]}));
        let attempts = [(victim, 401), (success, 200), (victim, 401), (victim, 401)];
        let reasons = attempts.map(|(body, status)| reason(&sim.exchange(&login(body), status).0));
        assert_eq!(reasons, ["passed", "passed", "passed", "limit"], "{success}");
    }
}

#[test]
fn a_reset_can_ask_for_a_response_header() {
    let resets = |reset_on: &Value, headers: &[(&str, &str)]| {
        resets(json!({}), reset_on.clone(), call("POST", "/admin/Login/").header("user", "cat"), headers)
    };
    let cookies = [("set-cookie", "csrf=1"), ("set-cookie", "session=2")];
    for (reset_on, expected) in [
        (json!({"header": "Set-Cookie"}), true),
        (json!({"status": [302], "header": {"name": "set-cookie", "regex": "^session="}}), true),
        (json!({"header": {"name": "set-cookie", "value": "csrf=1"}}), true),
        (json!({"status": [303], "header": "set-cookie"}), false),
        (json!({"header": {"name": "set-cookie", "regex": "^user="}}), false),
    ] {
        assert_eq!((resets(&reset_on, &cookies), resets(&reset_on, &[])), (expected, false), "{reset_on}");
    }
}

#[test]
fn a_client_inside_an_ipv6_address_is_its_ipv4_address() {
    let same = |a: &str, b: &str| share_a_key(&json!(["ip"]), get("/").at(a), get("/").at(b));
    for carried in [
        "64:ff9b::198.18.1.1",
        "64:ff9b:1::198.18.1.1",
        "2002:c612:101:9::1",
        "2001:0:4136:e378:8000:63bf:39ed:fefe",
    ] {
        assert!(same("198.18.1.1", carried), "{carried}");
        assert_eq!(Sim::new(&json!({"deny": ["198.18.1.0/24"]})).send(&get("/").at(carried)), "listed");
    }
    assert!(!same("64:ff9b::198.18.1.1", "64:ff9b::198.19.2.2"));
    assert!(!same("10.0.0.1", "2002:a00:1::1"));
    assert_eq!(Sim::new(&json!({"deny": ["2002::/16"]})).send(&get("/").at("2002:c612:101::1")), "listed");

    let rule =
        json!({"name": "it", "when": {"from": "ip", "in": ["2001:DB8:0:0:0:0:0:1", "::ffff:192.0.2.1"]}});
    let calls = ["2001:db8::1", "192.0.2.1", "2001:db8::2"].map(|address| get("/").at(address));
    assert_eq!(Sim::new(&json!({"rules": [rule]})).send_all(calls), ["rule", "rule", "passed"]);
}

#[test]
fn a_boundary_with_a_comma_is_read() {
    let send = |parameter: &str, user: &str| {
        let body =
            format!("--a,b\r\nContent-Disposition: form-data; name=\"user\"\r\n\r\n{user}\r\n--a,b--\r\n");
        let request = call("POST", "/").body(&format!("multipart/form-data; {parameter}"), body);
        Sim::new(&json!({"limits": [once(json!(["form:user"]))]})).send(&request)
    };
    assert_eq!([send("boundary=\"a,b\"", "ann"), send("boundary=a,b", "ann")], ["passed"; 2]);
    assert_eq!(send("boundary=\"a,b\"", "ann\r\n--a\r\nhidden"), "body_malformed");
    assert_eq!(send("boundary=a,application/json", "ann"), "body_unsupported");
}
