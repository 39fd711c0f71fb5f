//! Each kind of gate on a log's clock, and those that a log cannot feed.

use serde_json::{Value, json};

use super::{SECRET, START_S, limiting, line, outcomes, replay, rows, totals};

const TIMED: [&str; 2] = ["--log-format", "$msec $request_time $remote_addr $request_uri $status"];

/// From when each request began, and how long it took, in milliseconds. nginx logs it as it ends.
fn timed(requests: &[(i64, i64)], status: u16) -> String {
    let mut ends = Vec::from_iter(
        requests.iter().map(|(start_ms, took_ms)| (START_S * 1000 + start_ms + took_ms, took_ms)),
    );
    ends.sort_unstable();
    let seconds = |ms: i64| format!("{}.{:03}", ms / 1000, ms % 1000);
    ends.iter()
        .map(|(end_ms, took_ms)| format!("{} {} 11.0.0.1 / {status}\n", seconds(*end_ms), seconds(**took_ms)))
        .collect()
}

fn unfed(report: &Value) -> Vec<String> {
    rows(&report["unfed"], &["route", "gate", "effect", "cause"])
}

#[test]
fn a_limiter_is_not_called_and_a_shadow_gate_is_counted_apart() {
    let mut policy = limiting(json!({"mode": "shadow"}));
    policy["limiter"] = json!({"cluster": "c", "token": {"env": "NILGATE_TOKEN"}, "on_failure": "refuse"});
    let report = replay(&policy, line(0, 1, "GET /", 200).repeat(5), &[]);
    assert_eq!((totals(&report), &report["shadow_refused"]), ([5, 0, 0], &json!(3)));
}

#[test]
fn misses_in_one_second_keep_their_order_and_earn_a_tag() {
    let policy = json!({"secrets": [SECRET], "routes": [{"name": "all", "match": {}, "empty": {"tag": {}}}]});
    let statuses =
        [(0, 404), (0, 404), (0, 200), (0, 404), (0, 404), (0, 404), (1, 200), (2, 404), (700, 200)];
    let log = String::from_iter(statuses.map(|(second, status)| line(second, 1, "GET /a", status)));
    let expected =
        ["all empty empty 5", "all tag cache_only 2", "all tag cache_only_miss 1", "all tag tagged 1"];
    assert_eq!(outcomes(&replay(&policy, log, &[])), expected);
}

#[test]
fn only_the_counted_statuses_fill_a_limit_and_lead_to_a_ban() {
    let policy =
        limiting(json!({"count": {"status": [401]}, "ban": {"after": 2, "within": "1m", "for": "1h"}}));
    let log = |status| line(0, 1, "POST /", status).repeat(4) + &line(600, 1, "POST /", status);
    assert_eq!(totals(&replay(&policy, log(200), &[])), [5, 0, 0]);
    let expected = ["- site refused 2", "- site-ban banned 1", "- site-ban refused 1"];
    assert_eq!(outcomes(&replay(&policy, log(401), &[])), expected);
    // A client that leaves keeps its charge.
    assert_eq!(outcomes(&replay(&policy, log(499), &[])), expected);
}

#[test]
fn a_slot_is_held_from_a_requests_start_to_its_end() {
    let policy = limiting(json!({"algorithm": "concurrency", "limit": 1, "window": "10s"}));
    let report = replay(
        &policy,
        timed(&[(0, 90_000), (500, 10), (80_000, 10), (90_001, 10), (90_020, 10)], 200),
        &TIMED,
    );
    assert_eq!((totals(&report), unfed(&report)), ([5, 0, 2], vec![]));
}

#[test]
fn a_leaky_bucket_delays_and_each_delayed_request_goes_on_at_its_time() {
    let mut policy = limiting(json!({"algorithm": "leaky_bucket", "limit": 1, "window": "1s", "burst": 2}));
    let misses = json!({"name": "misses", "key": [], "limit": 3, "window": "1m", "count": "empty"});
    policy["routes"] = json!([{"name": "all", "match": {}, "empty": {}, "limits": [misses]}]);
    // Were the delayed ones answered only at the next line, their misses would refuse it.
    let report =
        replay(&policy, timed(&[(0, 1), (1, 1), (2, 1), (3, 1), (63_000, 1), (65_000, 1)], 404), &TIMED);
    assert_eq!(outcomes(&report), ["all - delayed 2", "all empty empty 5", "all site refused 1"]);
    assert_eq!(report["routes"], json!({"all": 6}));
}

#[test]
fn an_adaptive_limit_learns_from_the_log() {
    let policy = limiting(json!({"limit": 1000, "adaptive": {"by": "typical", "times": 5, "min": 10}}));
    let ordinary = (0..3600).map(|second| line(second, (second % 60) as u32, "GET /", 200));
    let flood = line(3600, 99, "GET /", 200).repeat(100);
    assert_eq!(totals(&replay(&policy, &flood, &[])), [100, 0, 0]);
    assert_eq!(totals(&replay(&policy, String::from_iter(ordinary) + &flood, &[])), [3700, 0, 90]);
}

#[test]
fn a_gate_that_the_log_cannot_feed_is_named_and_refuses_nobody() {
    let limit = |name: &str, mut fields: Value| {
        fields["name"] = name.into();
        limiting(fields)["limits"][0].take()
    };
    let policy = json!({
        "secrets": [SECRET],
        "rules": [{"name": "bots", "when": {"from": "suspicion", "above": 3}}],
        "routes": [
            {"name": "named"},
            {"name": "all", "match": {}, "id": {"from": "json:/id", "format": "ulid"}, "empty": { "header": "x-empty"},
             "limits": [
                limit("key", json!({"key": ["header:x-api-key"], "on_missing": "reject"})),
                limit("slots", json!({"algorithm": "concurrency"})),
                limit("user", json!({"key": [{"first": ["jwt:sub", "ip"]}], "limit": 4})),
                limit("agent", json!({"key": ["header:User-Agent"], "on_missing": "reject", "limit": 9})),
                limit("unused", json!({"key": ["tls:ja4"], "on_missing": "reject", "mode": "off"})),
            ]},
        ],
    });
    let report = replay(&policy, line(0, 1, "GET /", 200).repeat(5), &[]);
    assert_eq!(outcomes(&report), ["all user refused 1"]);
    let expected = [
        "- bots left_out the log has no suspicion",
        "named match left_out only Envoy's route metadata leads to it",
        "all key left_out the log has no header:x-api-key",
        "all slots left_out the log has no durations; the log's times are whole seconds",
        "all user rough the log has no jwt:sub, so ip stands in",
        "all id left_out the log has no json:/id",
        "all empty left_out the log has no response headers or bodies",
    ];
    assert_eq!(unfed(&report), expected);
}

#[test]
fn a_route_by_host_needs_one() {
    let policy =
        json!({"routes": [{"name": "api", "match": {"hosts": ["api.example"]}, "deny": ["11.0.0.1"]}]});
    let report = |flags| replay(&policy, line(0, 1, "GET /", 200), flags);
    assert_eq!(unfed(&report(&[])), ["api match left_out the log has no host; give --host"]);
    let hosted = report(&["--host", "api.example"]);
    assert_eq!((outcomes(&hosted), unfed(&hosted)), (vec!["api deny refused 1".to_owned()], vec![]));
}
