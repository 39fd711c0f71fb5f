//! Envoy's admin interface. It shows the policy and can stop Envoy, so beyond loopback only metrics are served.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::listener::{filter_chains, router};
use super::routes::method_in;
use super::{Endpoint, cluster, is_loopback};

const CLUSTER: &str = "envoy_admin";
const PUBLIC_PATHS: [&str; 3] = ["/ready", "/stats", "/stats/prometheus"];

pub struct Admin {
    /// Where the whole interface listens.
    pub address: Value,
    pub listener: Option<Value>,
    pub cluster: Option<Value>,
}

/// Places the interface. Beyond loopback it goes on an abstract Unix socket, behind a listener, because
/// Envoy 1.36 cannot restrict it.
pub fn admin(address: SocketAddr) -> Admin {
    if is_loopback(address) {
        return Admin { address: Endpoint::from(address).address(), listener: None, cluster: None };
    }
    let socket = json!({"pipe": {"path": format!("@{}", socket_name(address))}});
    let cluster = cluster::at(CLUSTER, [socket.clone()], "1s");
    Admin { address: socket, listener: Some(listener(address)), cluster: Some(cluster) }
}

/// The abstract socket of an interface that is beyond loopback.
pub fn socket_name(address: SocketAddr) -> String {
    format!("nilgate-admin-{address}")
}

fn listener(address: SocketAddr) -> Value {
    let reads = [method_in("GET|HEAD")];
    let route = |path| json!({"match": {"path": path, "headers": reads}, "route": {"cluster": CLUSTER}});
    let mut routes = Vec::from(PUBLIC_PATHS.map(route));
    let refusal = format!("Beyond loopback, --admin serves only GET {}\n", PUBLIC_PATHS.join(", "));
    routes.push(json!({
        "match": {"prefix": "/"},
        "direct_response": {"status": 403, "body": {"inline_string": refusal}},
    }));
    let manager = json!({
        "stat_prefix": "metrics",
        "http_protocol_options": {"accept_http_10": true, "default_host_for_http_10": "admin"},
        "request_headers_timeout": "30s",
        "route_config": {"virtual_hosts": [{"name": "metrics", "domains": ["*"], "routes": routes}]},
        "http_filters": [router()],
    });
    json!({
        "name": "metrics",
        "address": Endpoint::from(address).address(),
        // An overloaded Envoy is the one whose metrics are wanted.
        "bypass_overload_manager": true,
        "ignore_global_conn_limit": true,
        "filter_chains": filter_chains(manager),
    })
}
