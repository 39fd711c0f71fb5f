//! Where a request goes, and when it is sent again.

use serde_json::{Value, json};

use super::Proxy;

pub const ORIGIN_CLUSTER: &str = "origin";
pub const GRPC_CLUSTER: &str = "origin_grpc";
pub const CACHE_CLUSTER: &str = "origin_cache";

const IDEMPOTENT_METHODS: &str = "GET|HEAD|OPTIONS|TRACE|PUT|DELETE";

pub fn routes(proxy: &Proxy) -> Value {
    let mut routes = Vec::new();
    if proxy.cache_upstream.is_some() {
        routes.push(cache_route());
    }
    // A refused stream is one that the origin says it has not begun.
    let grpc = route(json!({"prefix": "/", "grpc": {}}), GRPC_CLUSTER, json!({"retry_on": "refused-stream"}));
    routes.push(grpc);
    routes.push(route(json!({"prefix": "/"}), ORIGIN_CLUSTER, idempotent_retries()));
    routes.into()
}

/// Matches the reads of tagged clients, and must come before the route that they would otherwise take.
pub fn cache_route() -> Value {
    let condition = json!({
        "prefix": "/",
        "headers": [{"name": "x-nilgate-cache-only", "string_match": {"exact": "1"}}, method_in("GET|HEAD")],
    });
    route(condition, CACHE_CLUSTER, idempotent_retries())
}

/// A header matcher. `methods` has `|` between them.
pub fn method_in(methods: &str) -> Value {
    json!({"name": ":method", "string_match": {"safe_regex": {"regex": methods}}})
}

/// A route with no timeout. The default would cut every download and event stream at 15 s. Idle streams still end.
fn route(condition: Value, cluster: &str, retries: Value) -> Value {
    json!({"match": condition, "route": {"cluster": cluster, "timeout": "0s", "retry_policy": retries}})
}

/// Retries a reset request only if it is safe to do twice. Envoy cannot tell an origin that closed an idle
/// connection from one that acted and then died.
fn idempotent_retries() -> Value {
    json!({"retry_on": "reset", "num_retries": 2, "retriable_request_headers": [method_in(IDEMPOTENT_METHODS)]})
}
