//! The examples in `docs/migrating.md`.

use std::fs;

use nilgate_engine::policy::Policy;

use crate::import::Import;
use crate::support::envoy::SECRET;
use crate::support::process::repository;

pub fn examples(language: &str) -> Vec<String> {
    let guide = fs::read_to_string(repository().join("docs/migrating.md")).unwrap();
    guide
        .split("```")
        .filter_map(|block| Some(block.strip_prefix(language)?.trim_start().to_owned()))
        .collect()
}

#[test]
fn its_configuration_gives_its_policy_and_its_report() {
    let import = Import::of(&examples("nginx")[0]);
    assert_eq!(import.text, examples("json")[0]);
    assert!(import.report.starts_with(&examples("text")[0]), "{}", import.report);
}

#[test]
fn its_policies_are_valid() {
    for policy in examples("json") {
        assert_eq!(Policy::parse(&policy, &|_| Some(SECRET.to_owned())).err(), None);
    }
}
