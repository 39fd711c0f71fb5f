//! `replay`.

mod files;
mod formats;
mod gates;
mod live;
mod report;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::json::merged;
use crate::support::shell::{Outcome, Shell};

/// Thursday 1 January 2026, at midnight UTC.
const START_S: i64 = 1_767_225_600;
const SECRET: &str = "a-secret-for-tests-0123456789abcdef";

/// A line of nginx's combined format.
fn line(second: i64, client: u32, request: &str, status: u16) -> String {
    let time = Timestamp::from_second(START_S + second).unwrap().strftime("%d/%b/%Y:%H:%M:%S %z");
    let address = std::net::Ipv4Addr::from(0x0b00_0000 + client);
    format!("{address} - - [{time}] \"{request} HTTP/1.1\" {status} 512 \"-\" \"Mozilla/5.0 (X11)\"\n")
}

/// A top-level limit by address, with `fields` in place of the usual ones.
fn limiting(fields: Value) -> Value {
    let limit = merged(json!({"name": "site", "key": ["ip"], "limit": 2, "window": "1m"}), fields);
    json!({"secrets": [SECRET], "limits": [limit]})
}

fn run(policy: &Value, log: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    let shell = Shell::with(policy.to_string());
    shell.write("access.log", log);
    Outcome::of(shell.command("replay --policy policy.json access.log").args(flags))
}

#[track_caller]
fn replay(policy: &Value, log: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    parsed(run(policy, log, &[flags, &["--json"]].concat()))
}

#[track_caller]
fn parsed(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.succeeds().stdout).unwrap()
}

/// Requests, skipped lines and refusals.
fn totals(report: &Value) -> [u64; 3] {
    ["requests", "skipped", "refused"].map(|name| report[name].as_u64().unwrap())
}

/// Each item of a list, as some of its fields with spaces between.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let row = |item: &Value| {
        Vec::from_iter(fields.iter().map(|name| text(item.pointer(&format!("/{name}")).unwrap())))
    };
    list.as_array().unwrap().iter().map(|item| row(item).join(" ")).collect()
}

fn outcomes(report: &Value) -> Vec<String> {
    rows(&report["gates"], &["route", "gate", "outcome", "requests"])
}
