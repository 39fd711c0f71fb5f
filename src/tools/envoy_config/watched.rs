//! The filter's entries as files that Envoy watches (ECDS), so that a reload drops no connection.

use std::fs;
use std::io;
use std::path::{self, Path};

use serde_json::{Value, json};

use super::filter::{FilterEntry, Module, WASM};
use super::{Proxy, tls, type_url};
use crate::policy_file::PolicyFile;

/// Configured with nothing, this filter holds the place of an entry that a later policy may need.
const IDLE: &str = "envoy.extensions.filters.http.set_filter_state.v3.Config";

/// Writes the files, and returns the entries for `http_filters` that name them.
pub fn publish(folder: &Path, file: &PolicyFile, module: &Module) -> io::Result<Vec<Value>> {
    fs::create_dir_all(folder)?;
    let folder = path::absolute(folder)?;
    let location = |entry: FilterEntry| folder.join(entry.name()).with_extension("json");

    // The body entry comes into use first and goes out of use last, so that no route is left to neither.
    let mut order = FilterEntry::ALL;
    if file.policy.reads_body() {
        order.reverse();
    }
    for entry in order {
        let config = entry.config(file, module).unwrap_or_else(|| json!({"@type": type_url(IDLE)}));
        let resource = json!({
            "@type": type_url("envoy.config.core.v3.TypedExtensionConfig"),
            "name": entry.name(),
            "typed_config": config,
        });
        replace(&location(entry), &json!({"resources": [resource]}))?;
    }

    let listed = |entry: FilterEntry| {
        json!({
            "name": entry.name(),
            "config_discovery": {
                "config_source": {"path_config_source": {"path": location(entry).to_string_lossy()}},
                "type_urls": [type_url(WASM), type_url(IDLE)],
            },
        })
    };
    Ok(FilterEntry::ALL.map(listed).into())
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
