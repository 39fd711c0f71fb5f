//! `check`, `schema` and `wasm`.

use std::fs;

use nilgate_engine::base::MAX_POLICY_BYTES;
use serde_json::{Value, json};

use crate::support::shell::{Outcome, Shell, limited};

fn check(policy: impl AsRef<[u8]>) -> Outcome {
    Shell::with(policy).nilgate("check policy.json")
}

#[test]
fn a_valid_policy_passes() {
    let outcome = check(limited(5).to_string()).succeeds();
    assert_eq!(outcome.stdout, "policy.json: valid, 1 route\n");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_bad_policy_names_its_file_and_field() {
    let mut policy = limited(5);
    policy["routes"][0]["limits"][0]["window"] = json!("soon");
    check(policy.to_string()).fails(1, "policy.json: routes[0].limits[0].window");
}

#[test]
fn a_policy_saved_on_windows_loads() {
    let text = format!("\u{feff}{:#}\n", limited(5)).replace('\n', "\r\n");
    check(&text).succeeds();
    check(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).succeeds();
    check(Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes))).succeeds();
}

#[test]
fn text_in_another_encoding_is_refused() {
    check(b"{\"version\": 1, \"namespace\": \"caf\xe9\"}").fails(1, "save it as UTF-8");
}

#[test]
fn the_size_limit_is_exact_and_an_endless_file_ends() {
    let padded = |size| limited(5).to_string() + &" ".repeat(size - limited(5).to_string().len());
    let limit = format!("at most {MAX_POLICY_BYTES} bytes");
    check(padded(MAX_POLICY_BYTES)).succeeds();
    check(padded(MAX_POLICY_BYTES + 1)).fails(1, &limit);
    Shell::with("").nilgate("check /dev/zero").fails(1, &limit);
}

#[test]
fn an_empty_or_missing_file_is_an_error() {
    check("").fails(1, "policy.json");
    Shell::with("").nilgate("check absent.json").fails(1, "absent.json: No such file");
}

#[test]
fn an_unset_secret_warns_and_a_short_one_fails() {
    let shell = Shell::with(json!({"version": 1, "secrets": [{"env": "NILGATE_SECRET"}]}).to_string());
    assert!(shell.nilgate("check policy.json").succeeds().stderr.contains("NILGATE_SECRET is not set"));
    Outcome::of(shell.command("check policy.json").env("NILGATE_SECRET", "short")).fails(1, "secrets[0]");
}

#[test]
fn the_schema_describes_a_policy() {
    let schema: Value = serde_json::from_str(&Shell::with("").nilgate("schema").succeeds().stdout).unwrap();
    assert!(schema["$schema"].is_string() && schema["properties"]["routes"].is_object(), "{schema}");
}

#[test]
fn the_binary_carries_the_module() {
    let shell = Shell::with("");
    shell.nilgate("wasm out.wasm").succeeds();
    assert!(fs::read(shell.path("out.wasm")).unwrap().starts_with(b"\0asm"));
    shell.nilgate("wasm absent/out.wasm").fails(1, "cannot write absent/out.wasm");
}

#[test]
fn phone_numbers_go_to_redis_only_once_key_secret_is_stated() {
    let mut policy: Value = serde_json::from_str(include_str!("../../envoy/recipes/sms.json")).unwrap();
    let print = "envoy --policy policy.json --upstream app:80 --limiter limiter:8470";
    let run = "run --policy policy.json --upstream app:80 --redis redis://127.0.0.1:1";
    let shell = Shell::with(policy.to_string());
    shell.nilgate("check policy.json").succeeds();
    for line in [print, run] {
        shell.nilgate(line).fails(1, "or \"key_secret\": false");
    }
    policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "NILGATE_TOKEN"}});
    check(policy.to_string()).fails(1, "policy.json: key_secret: routes[0].limits[0]");
    for key_secret in [json!(false), json!({"env": "NILGATE_KEY_SECRET"})] {
        policy["key_secret"] = key_secret;
        check(policy.to_string()).succeeds();
        Shell::with(policy.to_string()).nilgate(print).succeeds();
    }
}
