//! Keys, conditions and costs.

use serde_json::{Value, json};

use crate::sim::{Call, DAY_MS, Sim, get};

/// Whether the first call uses up the second's quota.
pub fn share_a_key(key: &Value, first: Call, second: Call) -> bool {
    let limit = json!({"name": "once", "key": key, "on_missing": "ip", "limit": 1, "window": "1m"});
    match Sim::new(&json!({"limits": [limit]})).send_all([first, second.clone()])[..] {
        ["passed", "limit"] => true,
        ["passed", "passed"] => false,
        ref other => panic!("{second:?}: {other:?}"),
    }
}

fn refusing(when: Value) -> Sim {
    Sim::new(&json!({"rules": [{"name": "it", "when": when}]}))
}

#[test]
fn every_spelling_of_a_phone_number_is_one_key() {
    let cases: [(&str, &[&str]); 3] = [
        (
            "US",
            &[
                "%2B1+202-555-0100",
                "(202)%20555-0100",
                "%2B12025550100",
                "+12025550100",
                "011-1-202.555.0100",
            ],
        ),
        ("CN", &["13800138000", "%2B86%20138%200013%208000", "008613800138000", "１３８００１３８０００"]),
        ("GB", &["020%207946%200018", "%2B44%20(0)20%207946%200018", "00442079460018"]),
    ];
    for (country, spellings) in cases {
        let key = json!([{"from": "query:phone", "as": "phone", "country": country}]);
        let same = |other: &str| {
            share_a_key(&key, get(format!("/?phone={}", spellings[0])), get(format!("/?phone={other}")))
        };
        for spelling in spellings {
            assert!(same(spelling), "{spelling}");
        }
        assert!(!same("202-555-0199"));
    }
}

#[test]
fn every_spelling_of_an_email_address_is_one_key() {
    let key = json!([{"from": "header:user", "as": "email"}]);
    let same =
        |(a, b): (&str, &str)| share_a_key(&key, get("/").header("user", a), get("/").header("user", b));
    let pairs = [
        ("A@example.com", "a@EXAMPLE.com."),
        ("a+1@example.com", "a\u{200b}@example.com"),
        ("a.b@gmail.com", "ab@googlemail.com"),
        ("a.b@example.com", "ab@example.com"),
    ];
    assert_eq!(pairs.map(same), [true, true, true, false]);
}

#[test]
fn parts_of_a_key_never_run_together_or_pose_as_an_address() {
    let pair = |a, b| get("/").header("a", a).header("b", b);
    assert!(!share_a_key(&json!(["header:a", "header:b"]), pair("xy", "z"), pair("x", "yz")));
    for key in [json!(["header:a"]), json!([{"first": ["header:a", "ip"]}])] {
        assert!(!share_a_key(&key, get("/").header("a", "11.0.0.1"), get("/").from(1)));
    }
}

#[test]
fn a_cookies_name_has_one_case_unless_the_source_ignores_it() {
    let sending = |client, cookies| get("/").from(client).header("cookie", cookies);
    let any_case = json!([{"from": "cookie:sid", "ignore_case": true}]);
    assert!(!share_a_key(&json!(["cookie:sid"]), sending(1, "sid=a"), sending(2, "SID=a")));
    assert!(share_a_key(&any_case, sending(1, "sid=a"), sending(2, "SID=a")));
    assert!(share_a_key(&any_case, sending(1, "sid=a"), sending(2, "sid=b; Sid=a")));
    assert!(!share_a_key(&any_case, sending(1, "sid=a"), sending(2, "sid=A")));
}

#[test]
fn addresses_group_by_prefix() {
    let key = json!([{"from": "ip", "v4_prefix": 24}]);
    assert_eq!(
        [255, 256].map(|other| share_a_key(&key, get("/").from(1), get("/").from(other))),
        [true, false]
    );
}

#[test]
fn conditions_test_values() {
    let cases = [
        (json!({"from": "query:v", "in": ["a", 7]}), ["a", "7", "A", ""], [true, true, false, false]),
        (
            json!({"from": {"from": "query:v", "as": "lowercase"}, "in": ["Ab"]}),
            ["ab", "AB", "b", ""],
            [true, true, false, false],
        ),
        (json!({"from": "query:v", "regex": "^a+$"}), ["a", "aa", "ab", ""], [true, true, false, false]),
        (
            json!({"from": "query:v", "cidr": ["10.0.0.0/8"]}),
            ["10.1.1.1", "::ffff:10.0.0.1", "11.0.0.1", "x"],
            [true, true, false, false],
        ),
        (
            json!({"from": "query:v", "above": 1, "below": 3}),
            ["2", "25e-1", "1", "3"],
            [true, true, false, false],
        ),
        (json!({"from": "query:v", "present": false}), ["", "&w=1", "0", "a"], [true, true, false, false]),
        (
            json!({"all": [{"from": "query:v", "above": 0}, {"not": {"any": [{"from": "query:v", "in": [2]}]}}]}),
            ["1", "3", "2", "0"],
            [true, true, false, false],
        ),
    ];
    for (when, values, expected) in cases {
        let mut sim = refusing(when.clone());
        assert_eq!(values.map(|value| sim.send(&get(format!("/?v={value}"))) == "rule"), expected, "{when}");
    }
}

#[test]
fn a_value_that_cannot_be_tested_is_refused() {
    let mut sim =
        refusing(json!({"any": [{"from": "query:n", "above": 9}, {"from": "query:text", "regex": "x"}]}));
    let calls =
        ["/?n=NaN".to_owned(), "/?n=1&n=10".to_owned(), format!("/?text={}", "a".repeat(8193))].map(get);
    assert_eq!(sim.send_all(calls), ["value_malformed", "value_conflict", "value_too_long"]);
}

#[test]
fn a_time_of_day_follows_its_zone_through_the_year() {
    let mut sim =
        refusing(json!({"time": {"zone": "Europe/Berlin", "from": "22:00", "to": "06:00", "days": ["thu"]}}));
    let start_us = sim.now_us;
    let mut holds = |(days, utc_hour): (u64, u64)| {
        sim.now_us = start_us + (days * DAY_MS + utc_hour * 3_600_000) * 1000;
        sim.send(&get("/")) == "rule"
    };
    assert_eq!(
        [(0, 20), (0, 21), (1, 4), (1, 5), (1, 21)].map(&mut holds),
        [false, true, true, false, false]
    );
    assert_eq!([(182, 19), (182, 20), (183, 4)].map(&mut holds), [false, true, false]);
}

#[test]
fn suspicion_has_its_documented_scores() {
    let agent = |text| get("/").header("accept", "*/*").header("user-agent", text);
    let browser = agent("Mozilla/5.0").header("accept-language", "en").header("accept-encoding", "br");
    for (call, score) in [
        (browser, 0),
        (agent("ShopApp/3"), 0),
        (agent("curl/8.5"), 5),
        (agent("Mozilla/5.0"), 7),
        (get("/"), 7),
    ] {
        assert_eq!(refusing(json!({"from": "suspicion", "in": [score]})).send(&call), "rule", "{call:?}");
    }
}

#[test]
fn each_measure_gives_its_cost() {
    let cases = [
        ("length", json!("héllo"), 5),
        ("value", json!(2.5), 3),
        ("items", json!([1, [2, 3], 4]), 3),
        ("items", json!("a,b"), 2),
        ("depth", json!({"a": [{"b": "]]{{{{"}]}), 3),
        ("depth", json!("{a(x: \"}}}\") # }}\n {b {c}}}"), 3),
        ("value", json!(null), 1),
    ];
    for (measure, value, cost) in cases {
        let limit = json!({"name": "n", "key": [], "limit": 60, "window": "1m", "cost": {"from": "json:/v", "measure": measure}});
        let call = get("/").body("application/json", json!({"v": value}).to_string());
        let reasons = Sim::new(&json!({"limits": [limit]})).send_all(vec![call; 61]);
        assert_eq!(reasons.iter().filter(|it| **it == "passed").count(), 60 / cost, "{measure} of {value}");
    }
}

#[test]
fn a_json_field_is_read_from_the_query_and_beside_any_file_too() {
    let limit =
        json!({"name": "it", "key": ["json:/user"], "on_missing": "reject", "limit": 9, "window": "1m"});
    let mut sim = Sim::new(&json!({"limits": [limit]}));
    let with_query =
        |user: &str| get(format!("/?user={user}")).body("application/json", r#"{"user": "ann"}"#);
    assert_eq!(sim.send_all([with_query("ann"), with_query("bob")]), ["passed", "value_conflict"]);
    let upload = |file: &str| {
        let user = "name=\"user\"\r\nContent-Type: text/plain; charset=US-ASCII\r\n\r\nann";
        let parts = [user.to_owned(), format!("name=\"file\"; filename=\"{file}\"\r\n\r\ndata")];
        let body = parts.map(|part| format!("--b\r\nContent-Disposition: form-data; {part}\r\n")).concat();
        get("/").body("multipart/form-data; boundary=b", body + "--b--")
    };
    assert_eq!(
        sim.send_all([upload("tournament.png"), upload("x; name=user")]),
        ["passed", "body_malformed"]
    );
}
