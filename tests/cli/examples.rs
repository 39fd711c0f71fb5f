//! The files in `envoy/` are current, and work.

use std::fs;
use std::process::Command;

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
    let shell = example();
    let path = repository().join("envoy/envoy.yaml");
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
fn compose_trusts_nobody_unless_its_flags_name_a_proxy() {
    let script = repository().join("envoy/container/direct-by-default");
    let flags = |given: &str| Outcome::of(Command::new(&script).arg("echo").args(given.split(' '))).stdout;
    assert_eq!(flags("--max-heap 512"), "--max-heap 512 --trusted-proxies none\n");
    for given in ["--trusted-proxies 10.0.0.0/8", "--max-heap 512 --trusted-hops=1"] {
        assert_eq!(flags(given).trim(), given);
    }
}
