//! The files in `envoy/` are current, and work.

use std::fs;

use crate::config::validate;
use crate::support::envoy::SECRET;
use crate::support::process::repository;
use crate::support::shell::{Outcome, Shell};

const COMMAND: &str = "envoy --policy policy.json --upstream 127.0.0.1:8080";

fn example() -> Shell {
    Shell::with(fs::read(repository().join("envoy/policy.json")).unwrap())
}

#[test]
fn the_example_policy_draws_no_warning() {
    let outcome = Outcome::of(example().command("check policy.json").env("NILGATE_SECRET", SECRET));
    assert_eq!(outcome.succeeds().stderr, "");
}

#[test]
fn the_example_configuration_is_current() {
    let (shell, path) = (example(), repository().join("envoy/envoy.yaml"));
    let yaml = format!("# Printed by: nilgate {COMMAND}\n{}", shell.nilgate(COMMAND).succeeds().stdout);
    if std::env::var_os("NILGATE_UPDATE_EXAMPLES").is_some() {
        fs::write(&path, &yaml).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == yaml,
        "envoy/envoy.yaml is out of date: run `make examples`"
    );
    validate(&shell, &yaml);
}

#[test]
fn the_kubernetes_examples_hold_valid_policies() {
    for (file, place) in [("istio.yaml", "/spec/pluginConfig"), ("envoy-gateway.yaml", "/spec/wasm/0/config")]
    {
        let yaml = fs::read(repository().join("envoy/kubernetes").join(file)).unwrap();
        let resource: serde_json::Value = serde_norway::from_slice(&yaml).unwrap();
        Shell::with(resource.pointer(place).unwrap().to_string()).nilgate("check policy.json").succeeds();
    }
}
