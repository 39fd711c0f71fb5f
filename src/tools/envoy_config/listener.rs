//! The listener: what a client may send, and what is taken out of it.

use serde_json::{Map, Value, json};

use super::routes::routes;
use super::{Endpoint, Proxy, access_log, extension, limits, trust};

const MANAGER: &str = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
/// Any protocol but WebSocket. RE2 has no negation, so it takes a name of another length or another letter.
const NOT_WEBSOCKET: &str = r"(?i)\C{0,8}|\C{10,}|\C*[^websocket]\C*";

pub fn listener(proxy: &Proxy, upstream: &Endpoint, mut filters: Vec<Value>, buffer_bytes: usize) -> Value {
    filters.push(router());
    let mut manager = json!({
        "stat_prefix": "ingress",
        "http_protocol_options": http1_options(upstream),
        "http2_protocol_options": limits::http2_options(buffer_bytes),
        "common_http_protocol_options": {
            // Longer than any load balancer keeps an idle connection, so that it is never the one to be cut.
            "idle_timeout": "3600s",
            "max_headers_count": limits::MAX_HEADERS,
        },
        "stream_idle_timeout": "300s",
        "request_headers_timeout": "30s",
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{"name": "site", "domains": ["*"], "routes": routes(proxy)}]},
    });
    for (name, value) in manager_fields(proxy, access_log::of_decisions_and_errors(&proxy.trust), filters) {
        manager[name] = value;
    }
    json!({
        "name": "ingress",
        "address": Endpoint::from(proxy.listen).address(),
        "per_connection_buffer_limit_bytes": buffer_bytes,
        "filter_chains": filter_chains(manager),
    })
}

pub fn router() -> Value {
    extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", json!({}))
}

/// Those of a listener that has only this HTTP connection manager.
pub fn filter_chains(manager: Value) -> Value {
    json!([{"filters": [extension("envoy.filters.network.http_connection_manager", MANAGER, manager)]}])
}

/// The fields that any HTTP connection manager needs for nilgate.
pub fn manager_fields(proxy: &Proxy, access_log: Value, filters: Vec<Value>) -> Map<String, Value> {
    let mut fields = Map::new();
    let mut set = |name: &str, value| fields.insert(name.into(), value);
    let mut mutations = vec![remove_headers("x-nilgate-")];
    let ranges = proxy.trust.ranges();
    if ranges.is_empty() {
        // Without this, the client chooses its own address.
        set("use_remote_address", json!(true));
        set("xff_num_trusted_hops", json!(proxy.trust.hops()));
        // The filter counts hops from the entry that Envoy appends.
        set("skip_xff_append", json!(false));
    } else {
        // Envoy allows this only without `use_remote_address`, and then leaves some of its own headers in.
        set("original_ip_detection_extensions", json!([trust::detection(&ranges)]));
        mutations.extend([remove_headers("x-envoy-"), trust::shorten_forwarded_for()]);
    }
    set("early_header_mutation_extensions", json!([before_routing(mutations)]));
    set("access_log", access_log);
    set("http_filters", filters.into());
    fields
}

/// Accepts the requests that nginx serves and Envoy by default refuses.
fn http1_options(upstream: &Endpoint) -> Value {
    json!({
        "accept_http_10": true,
        "default_host_for_http_10": upstream.to_string(),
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
