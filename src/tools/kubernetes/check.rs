//! Finds the policies in a file of manifests, and what an API server or a gateway would do to them.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use nilgate_engine::policy::Envelope;
use serde_json::Value;

use super::{one_entry_warnings, refuse_address, refuse_unserved};
use crate::lists;
use crate::policy_file::{self, PolicyFile};
use crate::yaml::{self, Document};

const MAX_MANIFEST_BYTES: usize = 8 << 20;
/// The largest whole number that a double holds exactly.
const MAX_EXACT: u64 = 1 << 53;

pub struct Checked {
    /// The resource that holds it, such as `WasmPlugin/shop`. `None` for a file that is just a policy.
    pub resource: Option<String>,
    pub file: PolicyFile,
    pub warnings: Vec<String>,
}

/// One entry for a Wasm module in a resource.
struct Plugin<'a> {
    document: &'a Document,
    resource: &'a Value,
    /// The path of its configuration in the document.
    path: String,
    configuration: &'a Value,
    /// Its name and its module's address, as JSON.
    names: String,
    variables: Vec<&'a str>,
    fails_open: bool,
}

/// The policy that the file at `path` is, or those that its resources hold.
pub fn policies_in(path: &Path) -> anyhow::Result<Vec<Checked>> {
    let text = policy_file::read_up_to(path, MAX_MANIFEST_BYTES, |text| {
        text.windows(10).any(|it| it == b"apiVersion")
    })?;
    let documents = match yaml::documents(&text) {
        Ok(documents) if documents.iter().any(|it| it.value.get("apiVersion").is_some()) => documents,
        Err(error) if text.lines().any(|line| line.starts_with("apiVersion:")) => return Err(error),
        _ => {
            let file = PolicyFile::parse_file(path, text)?;
            lists::check_files(&file.policy, path)?;
            return Ok(vec![Checked { resource: None, warnings: file.unset_variable_warnings(), file }]);
        }
    };
    let mut found = Vec::new();
    for document in &documents {
        for (path, resource) in document.resources() {
            for plugin in plugins(document, &path, resource).iter().filter(|plugin| plugin.is_nilgates()) {
                found.push(plugin.check().with_context(|| plugin.resource_name())?);
            }
        }
    }
    ensure!(!found.is_empty(), "no EnvoyExtensionPolicy, WasmPlugin or TrafficExtension here loads nilgate");
    Ok(found)
}

fn plugins<'a>(document: &'a Document, path: &str, resource: &'a Value) -> Vec<Plugin<'a>> {
    let list = |value: &'a Value| value.as_array().into_iter().flatten();
    let of_istio = |entry: &'a Value, at: &str| Plugin {
        document,
        resource,
        path: format!("{path}{at}.pluginConfig"),
        configuration: &entry["pluginConfig"],
        names: format!("{} {}", resource["metadata"]["name"], entry["url"]),
        variables: list(&entry["vmConfig"]["env"]).filter_map(|it| it["name"].as_str()).collect(),
        fails_open: entry["failStrategy"] == "FAIL_OPEN",
    };
    let of_envoy_gateway = |(position, entry): (usize, &'a Value)| Plugin {
        document,
        resource,
        path: format!("{path}spec.wasm[{position}].config"),
        configuration: &entry["config"],
        names: format!("{} {}", entry["name"], entry["code"]),
        variables: list(&entry["env"]["hostKeys"]).filter_map(Value::as_str).collect(),
        fails_open: entry["failOpen"] == true,
    };
    let spec = &resource["spec"];
    match resource["kind"].as_str() {
        Some("EnvoyExtensionPolicy") => list(&spec["wasm"]).enumerate().map(of_envoy_gateway).collect(),
        Some("WasmPlugin") => vec![of_istio(spec, "spec")],
        Some("TrafficExtension") if spec["wasm"].is_object() => vec![of_istio(&spec["wasm"], "spec.wasm")],
        _ => Vec::new(),
    }
}

impl Plugin<'_> {
    fn is_nilgates(&self) -> bool {
        self.names.contains("nilgate")
            || self.configuration["policy"].is_string()
            || self.configuration["routes"].is_array()
    }

    fn resource_name(&self) -> String {
        let [kind, name] = [&self.resource["kind"], &self.resource["metadata"]["name"]]
            .map(|it| it.as_str().unwrap_or_default());
        format!("{kind}/{name}")
    }

    fn check(&self) -> anyhow::Result<Checked> {
        let line = self.document.line(&self.path);
        ensure!(self.configuration.is_object(), "line {line}: {}: the policy is missing", self.path);
        let mut fails_open = self.fails_open;
        let file = if self.configuration.get("policy").is_some() {
            let envelope: Envelope =
                serde_json::from_value(self.configuration.clone()).with_context(|| format!("line {line}"))?;
            fails_open |= envelope.fail_open;
            let line = self.document.line(&format!("{}.policy", self.path));
            PolicyFile::parse(envelope.policy).with_context(|| format!("in the JSON under line {line}"))?
        } else {
            self.ensure_unspoilt()?;
            PolicyFile::from_yaml(self.document, &self.path, self.configuration)?
        };
        if let Some(name) = file.variables.iter().find(|name| !self.variables.contains(&name.as_str())) {
            bail!("line {line}: the policy needs {name}, which the plugin's `env` does not let in");
        }
        refuse_unserved(&file)?;
        let spec = &self.resource["spec"];
        let mut targets = spec["targetRefs"].as_array().into_iter().flatten().chain([&spec["targetRef"]]);
        let is_waypoint = |it: &Value| {
            it["kind"] == "Service" || it["name"].as_str().is_some_and(|name| name.contains("waypoint"))
        };
        if self.resource["kind"] != "EnvoyExtensionPolicy" && targets.any(is_waypoint) {
            refuse_address(&file, "on a waypoint")?;
        }
        if spec["match"].as_array().into_iter().flatten().any(|it| it["mode"] == "SERVER") {
            refuse_address(&file, "on a sidecar")?;
        }
        let mut warnings = one_entry_warnings(&file);
        if !fails_open {
            warnings.push(format!(
                "warning: {}: with a bad policy or an unset secret, a new pod answers 503 to everything; \
                 `nilgate kubernetes` prints a resource that keeps the site up",
                self.resource_name()
            ));
        }
        Ok(Checked { resource: Some(self.resource_name()), file, warnings })
    }

    /// Fails for a policy in YAML's own fields that would not reach Envoy as it reads here.
    fn ensure_unspoilt(&self) -> anyhow::Result<()> {
        let doubtful = self.document.doubtful.iter().find(|path| path.starts_with(&self.path));
        let doubtful = doubtful
            .map(|path| (path.clone(), "kubectl reads this as a boolean or a number; put it in quotes"));
        match doubtful.or_else(|| spoilt(self.configuration, &self.path)) {
            Some((path, cause)) => bail!("line {}: {path}: {cause}", self.document.line(&path)),
            None => Ok(()),
        }
    }
}

/// The first value that an API server would change, and how.
fn spoilt(value: &Value, path: &str) -> Option<(String, &'static str)> {
    match value {
        Value::Null => {
            Some((path.into(), "`kubectl apply` drops a null; give the policy as one string, in `policy`"))
        }
        Value::Number(number) if number.as_u64().is_some_and(|it| it > MAX_EXACT) => {
            Some((path.into(), "a number this large may be rounded; put it in quotes"))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| spoilt(item, &format!("{path}[{at}]")))
        }
        Value::Object(fields) => {
            fields.iter().find_map(|(name, field)| spoilt(field, &format!("{path}.{name}")))
        }
        _ => None,
    }
}
