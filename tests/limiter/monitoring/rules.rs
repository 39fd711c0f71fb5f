//! The rules pass their unit tests, and no alert lacks a test or a runbook.

use std::collections::BTreeSet;

use serde_json::Value;

use super::manual::MANUAL;
use super::prometheus::{promtool, read, shipped};
use crate::support::envoy::output;
use crate::support::process::repository;

pub fn all() -> Vec<Value> {
    let file = read("rules.yml");
    file["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["rules"].as_array().unwrap())
        .cloned()
        .collect()
}

fn alerts() -> BTreeSet<String> {
    all().iter().filter_map(|rule| rule["alert"].as_str().map(String::from)).collect()
}

#[test]
fn promtool_accepts_the_configuration_and_the_rules() {
    output(promtool().args(["check", "config", "--lint-fatal"]).arg(shipped("prometheus.yml")));
}

#[test]
fn every_alert_fires_when_it_should_and_not_otherwise() {
    output(promtool().args(["test", "rules"]).arg(repository().join("tests/limiter/monitoring/alerts.yml")));

    let file: Value = serde_norway::from_str(include_str!("alerts.yml")).unwrap();
    let cases =
        file["tests"].as_array().unwrap().iter().flat_map(|it| it["alert_rule_test"].as_array().unwrap());
    let firing = cases.filter(|case| case["exp_alerts"].is_array());
    assert_eq!(
        BTreeSet::from_iter(firing.map(|case| case["alertname"].as_str().unwrap().to_owned())),
        alerts()
    );
}

#[test]
fn every_alert_links_to_its_runbook() {
    let headings = MANUAL.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(
        BTreeSet::from_iter(headings.filter(|it| it.starts_with("Nilgate")).map(String::from)),
        alerts()
    );
    for rule in all() {
        if let Some(alert) = rule["alert"].as_str() {
            assert_eq!(rule["annotations"]["runbook"], format!("docs/metrics.md#{}", alert.to_lowercase()));
        }
    }
}
