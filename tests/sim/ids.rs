//! The ID check, on IDs that their issuers have published.

use serde_json::{Value, json};

use crate::sim::{DAY_MS, START_MS, Sim, get, parse};

/// From the X API's Tweet object, Discord's and Mastodon's API docs, Stack Overflow question 63683015 (Instagram),
/// unfurl's tests (Sonyflake), the READMEs of ulid/javascript and segmentio/ksuid, RFC 9562 and MongoDB's specification.
/// The one for `sonyflake2` is worked out from the defaults in sony/sonyflake's `v2/sonyflake.go`.
const VECTORS: [(&str, &str, u64); 13] = [
    ("twitter", "1050118621198921728", 1_539_202_764_211),
    ("discord", "175928847299117063", 1_462_015_105_796),
    ("instagram", "2384288897814875714", 1_598_449_407_313),
    ("sonyflake", "314948827708654619", 1_597_253_729_980),
    ("mastodon", "103270115826048975", 1_575_776_913_849),
    ("ulid", "01ARYZ6S41TSV4RRFFQ69G5FAV", 1_469_918_176_385),
    ("ulid", "01aryz6s41tsv4rrffq69g5fav", 1_469_918_176_385),
    ("uuidv7", "017F22E2-79B0-7CC3-98C4-DC0C0C07398F", 1_645_557_742_000),
    ("objectid", "7fffffff0000000000000000", 2_147_483_647_000),
    ("objectid", "ffffffff0000000000000000", 4_294_967_295_000),
    ("ksuid", "0ujtsYcgvSTl8PAuAdqWYSMnLOv", 1_507_608_047_000),
    ("ksuid", "0ujzPyRiIAffKhBux4PvQdDqMHY", 1_507_610_780_000),
    ("sonyflake2", "52908628394377217", 1_767_225_600_010),
];

fn policy(mut check: Value) -> Value {
    check.as_object_mut().unwrap().entry("from").or_insert(json!("path:id"));
    json!({"routes": [{"name": "item", "match": {"path": "/{id}"}, "id": check}]})
}

fn days() -> Value {
    json!({"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": "1970-01-01T00:00:00Z"})
}

fn day_id(line: u64, days_from_now: i64) -> u64 {
    line << 40 | (START_MS / DAY_MS).strict_add_signed(days_from_now) << 16 | 9
}

#[test]
fn each_preset_reads_the_published_time() {
    for (format, id, issued_ms) in VECTORS {
        let mut sim = Sim::new(&policy(json!({"format": format, "max_future": "0s", "max_age": "1h"})));
        let moments = [
            (issued_ms - 1, "id_future"),
            (issued_ms, "passed"),
            (issued_ms + 3_600_000, "passed"),
            (issued_ms + 3_601_000, "id_too_old"),
        ];
        for (now_ms, expected) in moments {
            sim.now_us = now_ms * 1000;
            assert_eq!(sim.send(&get(format!("/{id}"))), expected, "{format} {id} at {now_ms}");
        }
    }
}

#[test]
fn an_id_stands_for_its_whole_day() {
    let mut sim = Sim::new(&policy(json!({"format": days(), "max_age": "90d", "max_future": "1d"})));
    sim.wait_ms(DAY_MS / 2);
    let reasons = sim.send_all([2, 1, 0, -90, -91].map(|days| get(format!("/{}", day_id(1, days)))));
    assert_eq!(reasons, ["id_future", "passed", "passed", "passed", "id_too_old"]);
}

#[test]
fn fields_legacy_ids_and_several_formats() {
    let line = json!({"name": "line", "shift": 40, "bits": 24, "in": [1, 2]});
    let check =
        json!({"format": [days(), "ulid"], "max_age": "3650d", "legacy_below": 1000, "fields": [line]});
    let ids = [day_id(2, 0), day_id(3, 0), 999, 1000].map(|id| id.to_string());
    let calls = ids.into_iter().chain([VECTORS[5].1.to_owned()]).map(|id| get(format!("/{id}")));
    assert_eq!(
        Sim::new(&policy(check)).send_all(calls),
        ["passed", "id_field", "passed", "id_too_old", "passed"]
    );
}

#[test]
fn malformed_ids_are_refused() {
    let cases = [
        ("ulid", format!("8{}", "0".repeat(25))),
        ("ulid", "01ARYZ6S41TSV4RRFFQ69G5FAU".into()),
        ("twitter", "9".repeat(128)),
        ("twitter", "18446744073709551616".into()),
        ("twitter", "+1050118621198921728".into()),
        ("twitter", "1e18".into()),
        ("uuidv7", "017F22E2-79B0-4CC3-98C4-DC0C0C07398F".into()),
        ("objectid", "7fffffff000000000000000g".into()),
        ("ksuid", "z".repeat(27)),
    ];
    for (format, id) in cases {
        assert_eq!(
            Sim::new(&policy(json!({"format": format}))).send(&get(format!("/{id}"))),
            "id_malformed",
            "{id}"
        );
    }
}

#[test]
fn a_nineteen_digit_json_number_is_read_exactly() {
    let last_bit = json!({"shift": 0, "bits": 1, "in": [1]});
    let mut sim = Sim::new(&policy(json!({"from": "json:/id", "format": "twitter", "fields": [last_bit]})));
    let body = |id| get("/x").body("application/json", format!(r#"{{"id": {id}}}"#));
    assert_eq!(
        sim.send_all([1_050_118_621_198_921_729_u64, 1_050_118_621_198_921_728].map(body)),
        ["passed", "id_field"]
    );
}

#[test]
fn a_layout_about_to_run_out_gets_a_warning() {
    let short = json!({"time_shift": 35, "time_bits": 28, "unit": "1s", "epoch": "2018-01-01"});
    let warnings = |format| parse(&policy(json!({"format": format})).to_string()).unwrap().warnings(START_MS);
    assert!(warnings(short.clone())[0].starts_with("routes[0].id.format: the time bits run out in 184 days"));
    assert_eq!(warnings(json!([short, "twitter"])), [""; 0]);
}
