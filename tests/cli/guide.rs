//! The policies in `docs/guide.md`.

use serde_json::Value;

use crate::support::envoy::SECRET;
use crate::support::shell::{Outcome, Shell};

const GUIDE: &str = include_str!("../../docs/guide.md");

/// The reader's `policy.json` after each JSON block. A block is a whole policy, a route to add, or a field to add.
fn policies() -> Vec<Value> {
    let mut policies = Vec::new();
    let mut policy = Value::Null;
    for block in GUIDE.split("```").filter_map(|block| block.strip_prefix("json")) {
        if let Some(field) = block.trim().strip_suffix(',') {
            let fields: Value = serde_json::from_str(&format!("{{{field}}}")).unwrap();
            policy.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        } else {
            let object: Value = serde_json::from_str(block).unwrap();
            if object.get("version").is_some() {
                policy = object;
            } else {
                policy["routes"].as_array_mut().unwrap().push(object);
            }
        }
        policies.push(policy.clone());
    }
    policies
}

#[test]
fn its_policies_are_valid_and_draw_no_warning() {
    let policies = policies();
    assert!(!policies.is_empty(), "docs/guide.md has no policy");
    for policy in policies {
        let shell = Shell::with(policy.to_string());
        let outcome = Outcome::of(shell.command("check policy.json").env("NILGATE_KEY_SECRET", SECRET));
        assert_eq!(outcome.succeeds().stderr, "", "{policy}");
    }
}
