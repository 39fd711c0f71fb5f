//! What a wrong policy is told.

use nilgate_engine::base::MAX_POLICY_BYTES;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{START_MS, Sim, get, parse};

fn error(policy: &str) -> String {
    parse(policy).err().unwrap_or_else(|| panic!("accepted: {policy}")).to_string()
}

fn with_limit(changes: Value) -> Value {
    let limit = merged(json!({"name": "n", "key": ["ip"], "limit": 5, "window": "1m"}), changes);
    json!({"routes": [{"name": "a"}, {"name": "b", "match": {"path": "/b/{item}"}, "limits": [limit]}]})
}

#[test]
fn a_bad_limit_names_its_field_and_cause() {
    let cases = [
        (json!({"window": "0s"}), "window", "zero"),
        (json!({"window": 60}), "window", "unit"),
        (json!({"window": "1M"}), "window", "minutes or months"),
        (json!({"windw": "1m"}), "windw", "`window`"),
        (json!({"limit": 0}), "limit", "from 1"),
        (json!({"limit": -1}), "limit", "-1"),
        (json!({"key": ["heder:x"]}), "key", "`header`"),
        (json!({"key": ["header:x"]}), "on_missing", "reject"),
        (json!({"key": ["path:id"]}), "key[0]", "{id}"),
        (json!({"key": [{"from": "query:p", "as": "phone", "country": "XX"}]}), "key", "country"),
        (json!({"algorithm": "token_buckit"}), "algorithm", "token_bucket"),
        (json!({"burst": 3}), "burst", "token_bucket"),
        (json!({"cost": 6}), "cost", "never fit"),
        (json!({"count": "empty"}), "count", "no `empty`"),
        (json!({"reset_on": {"status": [200]}}), "reset_on", "addresses alone"),
        (json!({"action": "allow"}), "action", "only a rule"),
        (json!({"status": 200}), "status", "400"),
        (json!({"when": {"from": "ip"}}), "when", "needs a test"),
        (json!({"when": {"from": "path", "regex": "(?=a)"}}), "when.regex", "look-around"),
        (json!({"when": {"from": "query:n", "above": 5, "below": 2}}), "when", "no number"),
        (json!({"when": {"time": {"zone": "Europe/Berlim"}}}), "when.time", "Europe/Berlin"),
    ];
    for (changes, field, cause) in cases {
        let error = error(&with_limit(changes).to_string());
        assert!(
            error.starts_with(&format!("routes[1].limits[0].{field}")) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_bad_document_says_what_is_wrong() {
    let tagged = r#"{"routes": [{"name": "a", "empty": {"tag": {}}}]}"#;
    let cases = [
        ("", "JSON object"),
        ("[]", "JSON object"),
        ("{\n\"version\": 1,\n}", "line 3"),
        ("{} {}", "trailing"),
        (r#"{"version": 2}"#, "version 1"),
        (r#"{"mode": "off", "mode": "enforce"}"#, "`mode`"),
        (r#"{"secrets": ["short"]}"#, "32 bytes"),
        (r#"{"secrets": [{"env": "UNSET"}]}"#, "UNSET"),
        (r#"{"deny": ["192.0.2.0/33"]}"#, "deny"),
        (r#"{"routes": [{"name": "a"}, {"name": "a"}]}"#, "routes[1].name"),
        (r#"{"routes": [{"name": "a", "match": {"path": "/a", "prefix": "/a"}}]}"#, "routes[0].match"),
        (tagged, "`secrets`"),
        (&format!("{{}}{}", " ".repeat(MAX_POLICY_BYTES)), "too large"),
        (&format!(r#"{{"rules": [{{"name": "a", "when": {}"#, r#"{"not":"#.repeat(1000)), "recursion"),
    ];
    for (policy, cause) in cases {
        let error = error(policy);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_policy_saved_on_windows_loads() {
    let text = format!("\u{feff}{:#}\n\n", with_limit(json!({}))).replace('\n', "\r\n");
    assert_eq!(parse(&text).ok().unwrap().routes.len(), 2);
}

#[test]
fn limits_that_a_client_can_dodge_get_a_warning() {
    let warnings = |key: &str| {
        let policy = with_limit(json!({"key": [key], "on_missing": "reject"}));
        parse(&policy.to_string()).ok().unwrap().warnings(START_MS).len()
    };
    assert_eq!(["ip", "jwt:sub", "header:x-api-key", "cookie:id"].map(warnings), [0, 0, 1, 1]);
}

#[test]
fn the_filter_loads_phone_numbers_with_no_key_secret_and_logs_what_to_add() {
    let by_phone = json!({"key": [{"from": "query:p", "as": "phone"}], "on_missing": "reject"});
    let by_email = json!({"distinct": {"from": "query:p", "as": "email"}, "on_missing": "reject"});
    for (limit, in_redis, key_secret, lines) in [
        (&by_phone, true, Value::Null, 1),
        (&by_email, true, Value::Null, 1),
        (&by_phone, true, json!(false), 0),
        (&by_phone, true, json!({"env": "KEY"}), 0),
        (&by_phone, false, Value::Null, 0),
        (&json!({}), true, Value::Null, 0),
    ] {
        let mut policy = with_limit(limit.clone());
        policy["key_secret"] = key_secret;
        if in_redis {
            policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "TOKEN"}});
        }
        let log = Sim::new(&policy).memory.log.take();
        assert_eq!(
            log.iter().filter(|line| line.starts_with("key_secret: routes[1]")).count(),
            lines,
            "{policy}"
        );
    }
    assert!(error(r#"{"key_secret": true}"#).starts_with("key_secret: "));
}

#[test]
fn no_key_secret_and_false_make_the_same_keys() {
    let [unstated, stated] = ["{}", r#"{"key_secret": false}"#].map(|text| parse(text).ok().unwrap());
    assert_eq!(stated.hasher.finish(), unstated.hasher.finish());
    assert_eq!(stated.outline().open(&[]).unwrap().1, Ok(()));
}

#[test]
fn a_refusal_has_the_phrase_of_its_status() {
    for (status, title) in [(410, "Gone"), (451, "Unavailable For Legal Reasons"), (502, "Bad Gateway")] {
        let rule = json!({"name": "a", "when": {"from": "ip", "present": true}, "status": status});
        let reply = Sim::new(&json!({"rules": [rule]})).exchange(&get("/"), 200).0.reply.unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&reply.body).unwrap()["title"], title);
    }
}

#[test]
fn a_limit_that_would_recover_slowly_from_load_gets_a_warning() {
    let warnings = |window: &str| {
        let policy = with_limit(json!({"limit": 100, "window": window, "adaptive": {"by": "load"}}));
        parse(&policy.to_string()).ok().unwrap().warnings(START_MS).len()
    };
    assert_eq!(["1s", "10s", "1m"].map(warnings), [0, 0, 1]);
}
