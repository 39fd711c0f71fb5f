//! A policy with its secrets taken out, from which a limiter can list its gates and make clients' keys.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Policy;
use crate::base::{Key, KeyHasher, MAX_POLICY_BYTES, read_json};

/// The longest outline. Even with every byte escaped, it leaves half of a sync for the rest.
pub const MAX_OUTLINE_BYTES: usize = MAX_POLICY_BYTES / 4;
const SIGNING_SECRET: &str = "SECRET";
const KEY_SECRET: &str = "KEY_SECRET";
const STAND_IN: &str = "a stand-in for a secret that is not known";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// Empty if it is too large.
    pub text: String,
    /// The address lists were left out, to make it fit.
    pub lacks_lists: bool,
    /// A key like any client's. Only the right `key_secret` makes it again.
    pub proof: Key,
}

/// Why an outline cannot serve.
#[derive(Clone, Debug, PartialEq)]
pub enum OutlineError {
    TooLarge,
    /// It does not parse, most likely because a later release wrote it.
    Unreadable(String),
    NeedsKeySecret,
    WrongKeySecret,
}

impl Policy {
    /// A hash that differs whenever the text or `key_secret` does.
    pub fn digest(&self) -> Key {
        self.hasher.part(u8::MAX, self.text.as_bytes()).finish()
    }

    pub fn outline(&self) -> Outline {
        let mut fields: Map<String, Value> = read_json(&self.text).unwrap_or_default();
        fields.remove("limiter");
        fields.remove("lists");
        replace(&mut fields, "key_secret", json!({"env": KEY_SECRET}));
        let secrets = if self.signer.can_sign() { json!([{"env": SIGNING_SECRET}]) } else { json!([]) };
        replace(&mut fields, "secrets", secrets);
        each_level(&mut fields, hide_conditions);
        each_level(&mut fields, |level| drop(level.remove("refusal")));
        let fitting = |fields: &Map<_, _>| {
            serde_json::to_string(fields).ok().filter(|text| text.len() <= MAX_OUTLINE_BYTES)
        };
        let proof = proof(self.hasher);
        if let Some(text) = fitting(&fields) {
            return Outline { text, lacks_lists: false, proof };
        }
        each_level(&mut fields, |level| level.retain(|name, _| name != "allow" && name != "deny"));
        Outline { text: fitting(&fields).unwrap_or_default(), lacks_lists: true, proof }
    }
}

impl Outline {
    /// The policy, and whether its keys are the filters' own, for which one of `key_secrets` must be right.
    pub fn open(&self, key_secrets: &[String]) -> Result<(Policy, Result<(), OutlineError>), OutlineError> {
        if self.text.is_empty() {
            return Err(OutlineError::TooLarge);
        }
        let secret = key_secrets.iter().find(|it| proof(KeyHasher::new(it.as_bytes())) == self.proof);
        let reveal = |name: &str| match secret {
            Some(secret) if name == KEY_SECRET => Some(secret.clone()),
            _ => Some(STAND_IN.to_owned()),
        };
        let policy =
            Policy::parse(&self.text, &reveal).map_err(|it| OutlineError::Unreadable(it.to_string()))?;
        let keys = if proof(policy.hasher) == self.proof {
            Ok(())
        } else if key_secrets.is_empty() {
            Err(OutlineError::NeedsKeySecret)
        } else {
            Err(OutlineError::WrongKeySecret)
        };
        Ok((policy, keys))
    }
}

fn proof(hasher: KeyHasher) -> Key {
    hasher.part(u8::MAX, &[]).finish()
}

/// Replaces each `when`. A condition may list API keys or accounts, and no client's key depends on one.
fn hide_conditions(level: &mut Map<String, Value>) {
    for list in ["rules", "limits"] {
        for gate in objects(level, list) {
            replace(gate, "when", json!({"from": "ip", "present": true}));
        }
    }
}

fn each_level(top: &mut Map<String, Value>, change: impl Fn(&mut Map<String, Value>)) {
    change(top);
    for route in objects(top, "routes") {
        change(route);
    }
}

fn objects<'a>(
    parent: &'a mut Map<String, Value>,
    list: &str,
) -> impl Iterator<Item = &'a mut Map<String, Value>> + use<'a> {
    parent.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

fn replace(fields: &mut Map<String, Value>, name: &str, stand_in: Value) {
    if let Some(value) = fields.get_mut(name).filter(|value| !value.is_null() && !value.is_boolean()) {
        *value = stand_in;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hidden-0123456789abcdef0123456789";

    fn outline(policy: &Value) -> (Policy, Outline) {
        let policy = Policy::parse(&policy.to_string(), &|_| None).unwrap();
        let outline = policy.outline();
        (policy, outline)
    }

    #[test]
    fn it_holds_no_secret_and_makes_the_same_keys_only_with_the_right_one() {
        let when = json!({"from": "header:key", "in": ["hidden-key"]});
        let limit = json!({"name": "a", "key": ["ip"], "limit": 1, "window": "1s", "when": when});
        let (policy, outline) = outline(&json!({
            "secrets": [SECRET], "key_secret": SECRET, "limiter": {"cluster": "c", "token": SECRET},
            "limits": [limit], "routes": [{"name": "r", "rules": [{"name": "b", "when": when}]}],
        }));
        assert!(!outline.text.contains("hidden"), "{}", outline.text);
        let keys = |secrets: &[String]| outline.open(secrets).unwrap().1;
        assert_eq!(keys(&[]), Err(OutlineError::NeedsKeySecret));
        assert_eq!(keys(&[SECRET.replace('0', "1")]), Err(OutlineError::WrongKeySecret));
        let (opened, keys) = outline.open(&["other".into(), SECRET.into()]).unwrap();
        assert_eq!((keys, opened.hasher.finish()), (Ok(()), policy.hasher.finish()));
    }

    #[test]
    fn long_lists_are_left_out() {
        let deny = Vec::from_iter((0..40_000_u32).map(|n| std::net::Ipv4Addr::from(n << 8).to_string()));
        let (_, outline) = outline(&json!({"deny": deny, "routes": [{"name": "r"}]}));
        let (opened, keys) = outline.open(&[SECRET.into()]).unwrap();
        assert!(outline.lacks_lists && opened.route("r").is_some() && keys.is_ok());
    }
}
