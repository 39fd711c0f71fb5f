//! The listener: what a client may send, and what is taken out of it.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::routes::route_config;
use super::{Endpoint, Proxy, access_log, cors, extension, geoip, limits, tls, trust};

pub const MANAGER: &str = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
/// Any protocol but WebSocket. RE2 has no negation, so it takes a name of another length or another letter.
const NOT_WEBSOCKET: &str = r"(?i)\C{0,8}|\C{10,}|\C*[^websocket]\C*";

/// `watched` is the folder of certificates that can be renewed.
pub fn listener(
    proxy: &Proxy,
    mut filters: Vec<Value>,
    buffer_bytes: usize,
    watched: Option<&Path>,
) -> io::Result<Value> {
    filters.push(router());
    let mut manager = json!({
        "stat_prefix": "ingress",
        "http_protocol_options": http1_options(proxy),
        "http2_protocol_options": limits::http2_options(buffer_bytes),
        "common_http_protocol_options": {
            // Longer than any load balancer keeps an idle connection, so that it is never the one to be cut.
            "idle_timeout": "3600s",
            "max_headers_count": limits::MAX_HEADERS,
        },
        "stream_idle_timeout": "300s",
        "request_headers_timeout": "30s",
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": route_config(proxy),
    });
    if proxy.upstreams.iter().any(|upstream| upstream.share.prefix.is_some()) {
        // A pool is chosen by the path as nginx and the policy read it.
        manager["normalize_path"] = json!(true);
        manager["merge_slashes"] = json!(true);
    }
    let logs = access_log::of_decisions_and_errors(&proxy.header_trust());
    for (name, value) in manager_fields(proxy, logs, filters)? {
        manager[name] = value;
    }
    let mut listener = listening_on("ingress", &proxy.listen, proxy, manager);
    listener["per_connection_buffer_limit_bytes"] = json!(buffer_bytes);
    secure(&mut listener, proxy, watched)?;
    Ok(listener)
}

/// A listener for clients.
pub fn listening_on(name: &str, addresses: &[SocketAddr], proxy: &Proxy, manager: Value) -> Value {
    let mut addresses = addresses.iter().map(|address| Endpoint::from(*address).address());
    let mut listener = json!({
        "name": name,
        "address": addresses.next(),
        // A drain closes the inbound listeners, and leaves that for metrics.
        "traffic_direction": "INBOUND",
        "filter_chains": filter_chains(manager),
    });
    let others = Vec::from_iter(addresses.map(|address| json!({"address": address})));
    if !others.is_empty() {
        listener["additional_addresses"] = others.into();
    }
    read_proxy_protocol(&mut listener, proxy);
    listener
}

pub fn read_proxy_protocol(listener: &mut Value, proxy: &Proxy) {
    if !proxy.proxy_protocol {
        return;
    }
    listener["listener_filters"] = json!([extension(
        "envoy.filters.listener.proxy_protocol",
        "envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol",
        json!({}),
    )]);
    // Envoy believes the header from any peer, so no other peer has a filter chain.
    listener["filter_chains"][0]["filter_chain_match"] =
        json!({"direct_source_prefix_ranges": trust::cidrs(&proxy.trust.ranges())});
}

pub fn secure(listener: &mut Value, proxy: &Proxy, watched: Option<&Path>) -> io::Result<()> {
    if !proxy.tls.is_on() {
        return Ok(());
    }
    let mut filters = listener["listener_filters"].as_array().cloned().unwrap_or_default();
    filters.push(tls::inspector());
    listener["listener_filters"] = filters.into();
    let chain = &mut listener["filter_chains"][0];
    chain["transport_socket"] = proxy.tls.transport_socket(watched)?;
    chain["transport_socket_connect_timeout"] = json!("30s");
    Ok(())
}

pub fn router() -> Value {
    extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", json!({}))
}

/// Those of a listener that has only this HTTP connection manager.
pub fn filter_chains(manager: Value) -> Value {
    json!([{"filters": [extension("envoy.filters.network.http_connection_manager", MANAGER, manager)]}])
}

/// The fields that any HTTP connection manager needs for nilgate.
pub fn manager_fields(
    proxy: &Proxy,
    mut logs: Vec<Value>,
    mut filters: Vec<Value>,
) -> io::Result<Map<String, Value>> {
    let mut fields = Map::new();
    let mut set = |name: &str, value| fields.insert(name.into(), value);
    let mut mutations = vec![remove_headers("x-nilgate-")];
    let trust = proxy.header_trust();
    let ranges = trust.ranges();
    if ranges.is_empty() {
        // Without this, the client chooses its own address.
        set("use_remote_address", json!(true));
        set("xff_num_trusted_hops", json!(trust.hops()));
        // The filter counts hops from the entry that Envoy appends.
        set("skip_xff_append", json!(false));
    } else {
        // Envoy allows this only without `use_remote_address`, and then leaves some of its own headers in.
        set("original_ip_detection_extensions", json!([trust::detection(&ranges)]));
        mutations.push(remove_headers("x-envoy-"));
        mutations.extend(proxy.client_header.as_deref().map(trust::forward_from).unwrap_or_default());
        mutations.push(trust::shorten_forwarded_for());
    }
    set("early_header_mutation_extensions", json!([before_routing(mutations)]));
    if !proxy.cors_origins.is_empty() {
        set("local_reply_config", cors::local_replies(&proxy.cors_origins));
    }
    if let Some(path) = &proxy.access_log {
        logs.extend(access_log::of_all(&trust, path)?);
    }
    set("access_log", logs.into());
    if proxy.tls.is_on() {
        filters.insert(0, tls::ja4_filter());
    }
    set("http_filters", [geoip::filters(&proxy.geoip), filters].concat().into());
    Ok(fields)
}

/// Accepts the requests that nginx serves and Envoy by default refuses.
fn http1_options(proxy: &Proxy) -> Value {
    let first = proxy.upstreams.iter().find_map(|upstream| upstream.target.endpoint());
    json!({
        "accept_http_10": true,
        "default_host_for_http_10": first.map_or("localhost".into(), Endpoint::to_string),
        "allow_custom_methods": true,
        // An offer to upgrade may be declined, and the request served as it is.
        "ignore_http_11_upgrade": [{"safe_regex": {"regex": NOT_WEBSOCKET}}],
    })
}

fn remove_headers(prefix: &str) -> Value {
    json!({"remove_on_match": {"key_matcher": {"prefix": prefix}}})
}

/// Changes headers before Envoy chooses the address and the route. In the filter it would be too late.
fn before_routing(mutations: Vec<Value>) -> Value {
    extension(
        "envoy.http.early_header_mutation.header_mutation",
        "envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation",
        json!({"mutations": mutations}),
    )
}
