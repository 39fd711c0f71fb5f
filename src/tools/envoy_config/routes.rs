//! Where a request goes, and when it is sent again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::upstream::{Pool, Prefix};
use super::{Proxy, extension};

pub const CACHE_CLUSTER: &str = "origin_cache";

const IDEMPOTENT_METHODS: &str = "GET|HEAD|OPTIONS|TRACE|PUT|DELETE";
/// The failures that show that the origin has seen nothing of a request.
const UNSEEN: &str = "connect-failure,refused-stream,reset-before-request";
const NO_POOL: &str = "No service is set up for this host and path.\n";

pub fn route_config(proxy: &Proxy) -> Value {
    let pools = proxy.pools();
    let mut hosts = vec![json!({"name": "site", "domains": ["*"], "routes": routes(proxy, &pools, None)})];
    let names = BTreeSet::from_iter(pools.iter().filter_map(|pool| pool.share.host.as_deref()));
    for name in &names {
        let domains = [(*name).to_owned(), format!("{name}.")];
        hosts.push(json!({"name": name, "domains": domains, "routes": routes(proxy, &pools, Some(name))}));
    }
    let mut config = json!({"virtual_hosts": hosts});
    if !names.is_empty() {
        config["ignore_port_in_host_matching"] = json!(true);
    }
    config
}

/// The routes of one host: its own pools, the longest prefix first, and then those that name no host.
fn routes(proxy: &Proxy, pools: &[Pool], host: Option<&str>) -> Vec<Value> {
    let mut routes = Vec::new();
    if proxy.cache_upstream.is_some() {
        routes.push(cache_route());
    }
    let mut pools =
        Vec::from_iter(pools.iter().filter(|it| it.share.host.is_none() || it.share.host.as_deref() == host));
    pools.sort_by_key(|it| {
        (it.share.host.is_none(), Reverse(it.share.prefix.as_ref().map(|it| it.text().len())))
    });
    for pool in pools {
        // As in nginx. The path with no slash would otherwise meet this pool's gates on its way to another.
        if let Some(Prefix::Text(text)) = &pool.share.prefix
            && let Some(bare) = text.strip_suffix('/')
        {
            routes.push(json!({"match": {"path": bare}, "redirect": {"path_redirect": text}}));
        }
        routes.extend(to_pool(pool));
        if pool.share.prefix.is_none() {
            return routes;
        }
    }
    routes.push(json!({"match": {"prefix": "/"}, "direct_response": {"status": 404, "body": {"inline_string": NO_POOL}}}));
    routes
}

fn to_pool(pool: &Pool) -> [Value; 3] {
    let paths = match &pool.share.prefix {
        Some(Prefix::Segments(path)) => json!({"path_separated_prefix": path}),
        Some(Prefix::Text(text)) => json!({"prefix": text}),
        None => json!({"prefix": "/"}),
    };
    let with = |field: &str, value| {
        let mut condition = paths.clone();
        condition[field] = value;
        condition
    };
    let members = pool.members.len();
    // Envoy cannot tell an origin that closed an idle connection from one that acted and then died.
    let idempotent = with("headers", json!([method_in(IDEMPOTENT_METHODS)]));
    [
        route(with("grpc", json!({})), &pool.grpc_name(), retries(UNSEEN, members)),
        route(idempotent, &pool.name(), retries("reset", members)),
        route(paths.clone(), &pool.name(), retries(UNSEEN, members)),
    ]
}

/// Matches the reads of tagged clients, and must come before the route that they would otherwise take.
pub fn cache_route() -> Value {
    let condition = json!({
        "prefix": "/",
        "headers": [{"name": "x-nilgate-cache-only", "string_match": {"exact": "1"}}, method_in("GET|HEAD")],
    });
    route(condition, CACHE_CLUSTER, retries("reset", 1))
}

/// A header matcher. `methods` has `|` between them.
pub fn method_in(methods: &str) -> Value {
    json!({"name": ":method", "string_match": {"safe_regex": {"regex": methods}}})
}

/// A route with no timeout. The default would cut every download and event stream at 15 s. Idle streams still end.
fn route(condition: Value, cluster: &str, retries: Value) -> Value {
    json!({"match": condition, "route": {"cluster": cluster, "timeout": "0s", "retry_policy": retries}})
}

/// Two retries, each at another member if there is one. No more, as a request may be what kills a server.
fn retries(causes: &str, members: usize) -> Value {
    let mut policy = json!({"retry_on": causes, "num_retries": 2});
    if members > 1 {
        policy["retry_host_predicate"] = json!([extension(
            "envoy.retry_host_predicates.previous_hosts",
            "envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate",
            json!({}),
        )]);
        policy["host_selection_retry_max_attempts"] = json!(members);
    }
    policy
}
