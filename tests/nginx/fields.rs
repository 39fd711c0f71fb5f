//! Mistakes in the policy fields that only nginx's habits need.

use nilgate_engine::policy::Policy;
use serde_json::{Value, json};

fn fault(matcher: Value, source: Value) -> String {
    let limit = json!({"name": "l", "key": [source], "limit": 1, "window": "1s"});
    let policy = json!({"routes": [{"name": "r", "match": matcher, "limits": [limit]}]});
    Policy::parse(&policy.to_string(), &|_| None).err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn a_bad_match_names_its_field() {
    assert!(fault(json!({"regex": []}), json!("ip")).contains("match.regex: is empty"));
    assert!(fault(json!({"regex": ["a", "("]}), json!("ip")).contains("match.regex: bad regular"));
    assert!(fault(json!({"host_regex": "("}), json!("ip")).contains("match.host_regex: bad regular"));
}

#[test]
fn a_joined_source_is_checked_as_its_parts_are() {
    for (source, cause) in [
        (json!({"from": "ip", "strict": true}), "only for `path`"),
        (json!({"from": "header:a", "ignore_case": true}), "only for a `cookie:`"),
        (json!({"join": ["ip"]}), "2 to 16"),
        (json!({"join": ["ip", {"join": ["ip", "host"]}]}), "2 to 16"),
        (json!({"join": ["ip", "path:id"]}), "has no `{id}`"),
        (json!({"join": ["header:a", "query:b"]}), "may have no header:a + query:b"),
    ] {
        assert!(fault(json!({}), source).contains(cause), "{cause}");
    }
    assert_eq!(fault(json!({}), json!({"join": ["header:a", {"text": ":"}]})), "");
}
