//! The filter's entries as files that Envoy watches (ECDS), so that a reload drops no connection.

use std::fs;
use std::io;
use std::path::{self, Path, PathBuf};

use serde_json::{Value, json};

use super::filter::{FilterEntry, LISTS, Module, WASM};
use super::{Proxy, tls, type_url};
use crate::policy_file::PolicyFile;

/// Configured with nothing, this filter holds the place of an entry that a later policy may need.
const IDLE: &str = "envoy.extensions.filters.http.set_filter_state.v3.Config";

/// Writes the files, and returns the entries for `http_filters` that name them.
pub fn publish(folder: &Path, file: &PolicyFile, module: &Module) -> io::Result<Vec<Value>> {
    fs::create_dir_all(folder)?;
    // The body entry comes into use first and goes out of use last, so that no route is left to neither.
    let mut order = FilterEntry::ALL;
    if file.policy.reads_body() {
        order.reverse();
    }
    for entry in order {
        write_entry(folder, entry.name(), entry.config(file, module))?;
    }
    FilterEntry::ALL.into_iter().map(|entry| listed(folder, entry.name())).collect()
}

/// As [`publish`], for the entry that carries the lists. No request goes through it.
pub fn publish_lists(folder: &Path, config: Option<Value>) -> io::Result<Value> {
    write_entry(folder, LISTS, config)?;
    let mut entry = listed(folder, LISTS)?;
    entry["disabled"] = json!(true);
    Ok(entry)
}

fn write_entry(folder: &Path, name: &str, config: Option<Value>) -> io::Result<()> {
    let resource = json!({
        "@type": type_url("envoy.config.core.v3.TypedExtensionConfig"),
        "name": name,
        "typed_config": config.unwrap_or_else(|| json!({"@type": type_url(IDLE)})),
    });
    replace(&location(folder, name)?, &json!({"resources": [resource]}))
}

fn listed(folder: &Path, name: &str) -> io::Result<Value> {
    Ok(json!({
        "name": name,
        "config_discovery": {
            "config_source": {"path_config_source": {"path": location(folder, name)?.to_string_lossy()}},
            "type_urls": [type_url(WASM), type_url(IDLE)],
        },
    }))
}

fn location(folder: &Path, name: &str) -> io::Result<PathBuf> {
    path::absolute(folder.join(name).with_extension("json"))
}

pub fn publish_certificates(folder: &Path, proxy: &Proxy) -> io::Result<()> {
    for (position, files) in proxy.tls.certificates().iter().enumerate() {
        tls::publish(folder, position, files)?;
    }
    Ok(())
}

/// Replaces a file by a rename, which is all that Envoy notices.
pub fn replace(path: &Path, content: &Value) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, content.to_string())?;
    fs::rename(draft, path)
}
