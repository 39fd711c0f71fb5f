//! Where a request goes, and when it is sent again.

use serde_json::{Value, json};

use super::Proxy;

pub const ORIGIN_CLUSTER: &str = "origin";
pub const GRPC_CLUSTER: &str = "origin_grpc";
pub const CACHE_CLUSTER: &str = "origin_cache";

const IDEMPOTENT_METHODS: &str = "GET|HEAD|OPTIONS|TRACE|PUT|DELETE";

pub fn routes(proxy: &Proxy) -> Value {
    let cached = proxy.cache_upstream.iter().map(|_| cache_route());
    // A refused stream is one that the origin says it has not begun.
    let grpc = route(json!({"prefix": "/", "grpc": {}}), GRPC_CLUSTER, json!({"retry_on": "refused-stream"}));
    cached.chain([grpc, route(json!({"prefix": "/"}), ORIGIN_CLUSTER, idempotent_retries())]).collect()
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

/// The default timeout would cut every download and event stream at 15 s. Idle streams still end.
fn route(condition: Value, cluster: &str, retries: Value) -> Value {
    json!({"match": condition, "route": {"cluster": cluster, "timeout": "0s", "retry_policy": retries}})
}

/// The origin may close a connection just as a request goes out on it. Envoy cannot tell that from an origin that
/// acted and then died, so it sends again only what is safe to do twice.
fn idempotent_retries() -> Value {
    json!({"retry_on": "reset", "num_retries": 2, "retriable_request_headers": [method_in(IDEMPOTENT_METHODS)]})
}
