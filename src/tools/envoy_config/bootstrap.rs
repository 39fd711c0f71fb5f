//! A whole configuration.

use std::path::Path;
use std::slice;

use anyhow::ensure;
use serde_json::{Value, json};

use super::admin::admin;
use super::listener::listener;
use super::routes::CACHE_CLUSTER;
use super::{Proxy, cluster, limits, redirect};
use crate::policy_file::PolicyFile;

/// `watched` is the folder that holds the policy and the certificates, if they can change while Envoy runs.
pub fn bootstrap(
    proxy: &Proxy,
    file: &PolicyFile,
    filters: Vec<Value>,
    watched: Option<&Path>,
) -> anyhow::Result<Value> {
    let mut clusters = Vec::new();
    for pool in proxy.pools() {
        clusters.push(cluster::origin(&pool.name(), &pool.members, proxy)?);
        clusters.push(cluster::grpc_origin(&pool.grpc_name(), &pool.members, proxy)?);
    }
    if let Some(cache) = &proxy.cache_upstream {
        clusters.push(cluster::origin(CACHE_CLUSTER, slice::from_ref(cache), proxy)?);
    }
    let buffer_bytes = limits::buffer_bytes(&file.policy, watched.is_some());
    let mut listeners = vec![listener(proxy, filters, buffer_bytes, watched)?];
    listeners.extend(redirect::listener(proxy)?);
    let admin = admin(proxy.admin);
    if let Some(listener) = admin.listener {
        listeners.push(listener);
    }
    if let Some(cluster) = admin.cluster {
        clusters.push(cluster);
    }
    if let Some(limiter) = cluster::limiter(proxy, file)? {
        let name = &limiter["name"];
        ensure!(
            clusters.iter().all(|other| other["name"] != *name),
            "limiter.cluster: {name} is the name of another cluster"
        );
        clusters.push(limiter);
    }
    let mut runtime = layered_runtime();
    // The fragment is cut off, as nginx ignores it. By default such a request gets 400.
    runtime["layers"][0]["static_layer"]["envoy.reloadable_features.http_reject_path_with_fragment"] =
        json!(false);
    Ok(json!({
        "node": {"id": "nilgate", "cluster": "nilgate"},
        "admin": {"address": admin.address},
        "static_resources": {"listeners": listeners, "clusters": clusters},
        "stats_config": stats_config(),
        "layered_runtime": runtime,
        "overload_manager": limits::overload_manager(proxy.max_heap),
    }))
}

/// Turns the parts of the filter's metric names into labels. Envoy cuts out the outer group.
pub fn stats_config() -> Value {
    // Each label, with the pairs of label and value that can come before it.
    let labels = [("route", 0), ("gate", 1), ("sign", 1), ("outcome", 2), ("event", 0)];
    let tags = labels.map(|(label, before)| {
        let start = format!(r"^wasmcustom\.nilgate\.[a-z_]+{}", r"\.[a-z]+\.[^.]+".repeat(before));
        json!({"tag_name": label, "regex": format!(r"{start}(\.{label}\.([^.]+))")})
    });
    json!({"stats_tags": tags})
}

/// Shortens the pause before a retry. The default could use up half of a callout's timeout.
pub fn layered_runtime() -> Value {
    json!({"layers": [
        {"name": "nilgate", "static_layer": {"upstream.base_retry_backoff_ms": 1}},
        {"name": "admin", "admin_layer": {}},
    ]})
}
