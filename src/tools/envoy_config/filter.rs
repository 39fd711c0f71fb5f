//! The filter's entries in `http_filters`.

use nilgate_engine::base::PROXIES_VARIABLE;
use serde_json::{Value, json};

use super::{Trust, extension, type_url};
use crate::policy_file::PolicyFile;

pub const WASM: &str = "envoy.extensions.filters.http.wasm.v3.Wasm";

pub const LISTS: &str = "nilgate-lists";

/// The Wasm module, and what it is told besides the policy.
pub struct Module<'a> {
    pub path: &'a str,
    pub trust: &'a Trust,
}

/// One of nilgate's entries in `http_filters`.
///
/// Envoy lets a filter wait for a body only under a flag that makes every large upload fail while it
/// waits for a verdict. So the routes that read bodies get an entry of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum FilterEntry {
    Headers,
    Body,
}

impl FilterEntry {
    pub const ALL: [Self; 2] = [Self::Headers, Self::Body];

    pub fn name(self) -> &'static str {
        match self {
            Self::Headers => "nilgate",
            Self::Body => "nilgate-body",
        }
    }

    /// The entry's `typed_config`, or `None` when the policy has no use for this entry.
    pub fn config(self, file: &PolicyFile, module: &Module) -> Option<Value> {
        let mut plugin = json!({
            "name": self.name(),
            // The default leaves a worker answering 503 for good after one trap.
            "failure_policy": "FAIL_RELOAD",
            "reload_config": {"backoff": {"base_interval": "0.01s"}},
            "vm_config": vm(file, module),
            "configuration": string_value(&on_plain_lines(&file.text)),
        });
        if self == Self::Body {
            if !file.policy.reads_body() {
                return None;
            }
            plugin["root_id"] = json!("body");
            plugin["allow_on_headers_stop_iteration"] = json!(true);
        }
        Some(json!({"@type": type_url(WASM), "config": plugin}))
    }
}

pub fn entries(file: &PolicyFile, module: &Module) -> Vec<Value> {
    let listed =
        |entry: FilterEntry| Some(json!({"name": entry.name(), "typed_config": entry.config(file, module)?}));
    FilterEntry::ALL.into_iter().filter_map(listed).collect()
}

/// An entry that leaves a value for nilgate in the filter state `key`.
pub fn filter_state(name: &str, key: &str, format: &str) -> Value {
    let value = json!({"text_format_source": {"inline_string": format}});
    let config = json!({"on_request_headers": [{"object_key": key, "factory_key": "envoy.string", "format_string": value}]});
    extension(name, "envoy.extensions.filters.http.set_filter_state.v3.Config", config)
}

/// The `typed_config` of the entry that carries the lists. It has the filter's `vm_id`, and so its shared data.
pub fn lists_config(package: &str, module_path: &str) -> Value {
    let plugin = json!({
        "name": LISTS,
        "root_id": "lists",
        "failure_policy": "FAIL_OPEN",
        "vm_config": plain_vm(module_path),
        "configuration": string_value(package),
    });
    json!({"@type": type_url(WASM), "config": plugin})
}

fn plain_vm(module_path: &str) -> Value {
    json!({"vm_id": "nilgate", "runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": module_path}}})
}

fn vm(file: &PolicyFile, module: &Module) -> Value {
    let mut vm = plain_vm(module.path);
    let mut environment = Vec::from_iter(file.variables.iter().cloned());
    if !file.variables.is_empty() {
        vm["environment_variables"]["host_env_keys"] = json!(file.variables);
    }
    if let Some(trusted) = module.trust.for_filter() {
        vm["environment_variables"]["key_values"] = json!({PROXIES_VARIABLE: trusted});
        environment.push(trusted);
    }
    if !environment.is_empty() {
        // A reload keeps the VM, and with it the old environment, unless this differs.
        vm["configuration"] = string_value(&environment.join(" "));
    }
    vm
}

fn string_value(text: &str) -> Value {
    json!({"@type": type_url("google.protobuf.StringValue"), "value": text})
}

/// Escapes the characters that only some YAML parsers take for a line end. In JSON they occur only in strings.
pub fn on_plain_lines(json: &str) -> String {
    let escaped =
        |json: String, separator: char| json.replace(separator, &format!("\\u{:04x}", u32::from(separator)));
    ['\u{85}', '\u{2028}', '\u{2029}'].into_iter().fold(json.to_owned(), escaped)
}
