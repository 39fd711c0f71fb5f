//! A policy as the commands read it, and as they hand it to Envoy.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use nilgate_engine::base::MAX_POLICY_BYTES;
use nilgate_engine::policy::Policy;
use nilgate_limiter::now_ms;
use serde_json::{Map, Value, json};

use crate::yaml::{self, Document};

pub const TOKEN_VARIABLE: &str = "NILGATE_TOKEN";
pub const LIMITER_CLUSTER: &str = "nilgate_limiter";

pub struct PolicyFile {
    pub text: String,
    pub policy: Policy,
    /// The environment variables that it names.
    pub variables: BTreeSet<String>,
}

impl PolicyFile {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        read(path).and_then(|text| Self::parse_file(path, text)).with_context(|| path.display().to_string())
    }

    /// Parses the text of the file at `path`, as JSON or as YAML. A name that says neither leaves it to the text.
    pub fn parse_file(path: &Path, text: String) -> anyhow::Result<Self> {
        let is_json = match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("json") => true,
            Some("yaml" | "yml") => false,
            _ => text.trim_start_matches('\u{feff}').trim_start().starts_with('{'),
        };
        if is_json {
            return Self::parse(text);
        }
        match yaml::documents(&text)?.as_slice() {
            [only] if only.value.is_object() => Self::from_yaml(only, "", &only.value),
            [_, second, ..] => bail!("line {}: a second document; a policy is one", second.line("")),
            _ => bail!("line 1: expected the policy's fields, such as `version: 1`"),
        }
    }

    /// Parses the `policy` that stands at `path` in a document.
    pub fn from_yaml(document: &Document, path: &str, policy: &Value) -> anyhow::Result<Self> {
        // It would count as left out, and a route with no `prefix` takes every path.
        if let Some(blank) = document.blanks.iter().find(|blank| blank.starts_with(path)) {
            bail!("line {}: {blank}: has no value; give it one, or take the line out", document.line(blank));
        }
        Self::of_value(policy).map_err(|error| match error.downcast_ref() {
            Some(error) => document.locate(path, error),
            None => error,
        })
    }

    fn of_value(policy: &Value) -> anyhow::Result<Self> {
        let indented = format!("{policy:#}\n");
        Self::parse(if indented.len() <= MAX_POLICY_BYTES { indented } else { policy.to_string() })
    }

    /// Parses a policy. An unset variable is no error here: it may well be set where Envoy runs.
    pub fn parse(text: String) -> anyhow::Result<Self> {
        let variables = RefCell::new(BTreeSet::new());
        let policy = Policy::parse(&text, &|name| {
            variables.borrow_mut().insert(name.to_owned());
            Some(std::env::var(name).unwrap_or_else(|_| format!("{name:-<32}")))
        })?;
        Ok(Self { text, policy, variables: variables.into_inner() })
    }

    pub fn unset_variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(String::as_str).filter(|name| std::env::var(name).is_err())
    }

    pub fn key_secret_variable(&self) -> Option<String> {
        self.fields().ok()?.get("key_secret")?["env"].as_str().map(Into::into)
    }

    /// Fails if the policy needs a `key_secret` and has none. The filter itself only logs that.
    pub fn require_key_secret(&self) -> anyhow::Result<()> {
        match self.policy.missing_key_secret() {
            Some(advice) => bail!(advice),
            None => Ok(()),
        }
    }

    /// A line for each thing in the policy that is allowed, but likely a mistake.
    pub fn warnings(&self) -> Vec<String> {
        self.policy.warnings(now_ms()).iter().map(|warning| format!("warning: {warning}")).collect()
    }

    /// A line for each index that no limiter serves. `check` leaves these out, as a flag may yet add a limiter.
    pub fn unused_index_warnings(&self) -> Vec<String> {
        if self.policy.limiter.is_some() {
            return Vec::new();
        }
        let warning =
            |name| format!("warning: indexes.{name}: with no limiter it is never asked, and refuses nothing");
        self.policy.indexes.keys().map(warning).collect()
    }

    /// A line for each variable that the policy names and this process lacks.
    pub fn unset_variable_warnings(&self) -> Vec<String> {
        let warning = |name| format!("warning: {name} is not set here; it must be set where Envoy runs");
        self.unset_variables().map(warning).collect()
    }

    /// Adds a `limiter` section, unless there is one.
    pub fn with_limiter(self) -> anyhow::Result<Self> {
        if self.policy.limiter.is_some() {
            return Ok(self);
        }
        let section = json!({"cluster": LIMITER_CLUSTER, "token": {"env": TOKEN_VARIABLE}});
        self.edit(|fields| drop(fields.insert("limiter".into(), section)))
    }

    /// Changes top-level fields. Only a parsed policy is edited, because `Value` would hide a repeated field.
    pub fn edit(self, change: impl FnOnce(&mut Map<String, Value>)) -> anyhow::Result<Self> {
        let mut fields = self.fields()?;
        change(&mut fields);
        Self::of_value(&Value::Object(fields))
    }

    /// The policy's JSON, as it was written.
    pub fn document(&self) -> serde_json::Result<Value> {
        self.fields().map(Value::Object)
    }

    fn fields(&self) -> serde_json::Result<Map<String, Value>> {
        // Decoding takes off one byte order mark, and a file that was converted twice has two.
        serde_json::from_str(self.text.trim_start_matches('\u{feff}'))
    }
}

/// Reads a file as UTF-8, or as whatever a byte order mark says.
pub fn read(path: &Path) -> anyhow::Result<String> {
    read_up_to(path, MAX_POLICY_BYTES, |_| false)
}

/// As [`read`], for a file that may have `most` bytes if it `is_manifest`.
pub fn read_up_to(path: &Path, most: usize, is_manifest: impl Fn(&[u8]) -> bool) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_POLICY_BYTES {
        ensure!(is_manifest(&bytes), "a policy may be at most {MAX_POLICY_BYTES} bytes");
        ensure!(bytes.len() <= most, "manifests may be at most {} MiB", most >> 20);
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => bail!("the file is not valid {}; save it as UTF-8", encoding.name()),
    }
}
