//! The parts to paste into a configuration that exists, each under a comment that says where.

use std::path::Path;
use std::slice;

use serde_json::{Value, json};

use super::bootstrap::{layered_runtime, stats_config};
use super::listener::{manager_fields, read_proxy_protocol, secure};
use super::routes::{CACHE_CLUSTER, cache_route};
use super::{Proxy, access_log, cluster, redirect};
use crate::policy_file::PolicyFile;

pub fn snippet(
    proxy: &Proxy,
    file: &PolicyFile,
    filters: Vec<Value>,
    watched: Option<&Path>,
) -> anyhow::Result<String> {
    let mut parts = vec![(
        "In the HTTP connection manager, in place of its use_remote_address, xff_num_trusted_hops and skip_xff_append.\n\
         # These http_filters go after CORS and JWT, and before the router.",
        Value::from(manager_fields(proxy, access_log::of_decisions(&proxy.header_trust()), filters)?),
    )];
    if proxy.proxy_protocol || proxy.tls.is_on() {
        let mut listener = json!({"filter_chains": [{}]});
        read_proxy_protocol(&mut listener, proxy);
        secure(&mut listener, proxy, watched)?;
        parts.push(("In the listener, and in its filter chain.", listener));
    }
    if let Some(listener) = redirect::listener(proxy)? {
        parts.push(("In static_resources, beside your listener.", json!({"listeners": [listener]})));
    }
    let mut clusters = Vec::from_iter(cluster::limiter(proxy, file)?);
    if let Some(cache) = &proxy.cache_upstream {
        clusters.push(cluster::origin(CACHE_CLUSTER, slice::from_ref(cache), proxy)?);
        parts.push(("In the virtual host, before its other routes.", json!({"routes": [cache_route()]})));
    }
    if !clusters.is_empty() {
        parts.push(("In static_resources.", json!({"clusters": clusters})));
    }
    parts.push(("At the top level: labels for the metrics.", json!({"stats_config": stats_config()})));
    if file.policy.limiter.is_some() {
        let runtime = json!({"layered_runtime": layered_runtime()});
        parts.push((
            "At the top level, optional: quicker retries, for every route with no back-off of its own.",
            runtime,
        ));
    }
    let commented = |(place, part)| Ok(format!("# {place}\n{}", serde_norway::to_string(&part)?));
    Ok(parts.into_iter().map(commented).collect::<anyhow::Result<Vec<_>>>()?.join("\n"))
}
