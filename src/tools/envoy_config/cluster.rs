//! Envoy's clusters: the pools and the limiters.

use std::path::Path;

use serde_json::{Value, json};

use super::upstream::Target;
use super::{Endpoint, Proxy, limits, tls, type_url, typed};
use crate::policy_file::PolicyFile;

/// The bound on requests and connections. Envoy's default, 1,024, is within a flood's reach, and past it
/// innocent clients get 503.
pub const MAX_IN_FLIGHT: u32 = 100_000;
const HEALTH_INTERVAL: &str = "0.25s";
/// Shorter than servers keep an idle connection (gunicorn 2 s, Node and Apache 5 s), so that Envoy closes it first.
/// A POST that crossed the origin's close could not be sent again.
const ORIGIN_IDLE_TIMEOUT: &str = "0.5s";

pub fn origin(name: &str, members: &[Target], proxy: &Proxy) -> anyhow::Result<Value> {
    let common = json!({"idle_timeout": ORIGIN_IDLE_TIMEOUT, "max_headers_count": limits::MAX_HEADERS});
    let options = json!({"common_http_protocol_options": common, "explicit_http_config": {"http_protocol_options": {}}});
    Ok(with_protocol(pool(name, members, proxy)?, options))
}

pub fn grpc_origin(name: &str, members: &[Target], proxy: &Proxy) -> anyhow::Result<Value> {
    Ok(over_http2(pool(name, members, proxy)?, limits::http2_options(limits::BUFFER_BYTES)))
}

/// The limiters' cluster. `None` when the filter counts by itself, or their addresses are not known.
pub fn limiter(proxy: &Proxy, file: &PolicyFile) -> anyhow::Result<Option<Value>> {
    let Some(settings) = file.policy.limiter.as_ref().filter(|_| !proxy.limiters.is_empty()) else {
        return Ok(None);
    };
    let members = Vec::from_iter(proxy.limiters.iter().cloned().map(Target::Server));
    let cluster = cluster(&settings.cluster, &members, proxy.limiter_ca.as_deref(), "0.5s")?;
    let mut cluster = over_http2(cluster, json!({}));
    cluster["health_checks"] = json!([{
        "http_health_check": {"path": "/readyz"},
        "timeout": "0.5s",
        "interval": HEALTH_INTERVAL,
        // Otherwise a minute, until the first callout.
        "no_traffic_interval": HEALTH_INTERVAL,
        "unhealthy_threshold": 2,
        "healthy_threshold": 1,
    }]);
    // Callouts pile up on a frozen node, so it gets no more of them long before its health checks fail.
    cluster["load_balancing_policy"] = json!({"policies": [{"typed_extension_config": {
        "name": "envoy.load_balancing_policies.least_request",
        "typed_config": {
            "@type": type_url("envoy.extensions.load_balancing_policies.least_request.v3.LeastRequest"),
            "selection_method": "FULL_SCAN",
        },
    }}]});
    // Errors eject a node before its health checks fail. The next one that passes brings it back.
    cluster["outlier_detection"] = json!({
        "consecutive_5xx": 2,
        "interval": "1s",
        "base_ejection_time": "2s",
        "max_ejection_time": "2s",
        "max_ejection_percent": 100,
        "enforcing_success_rate": 0,
    });
    cluster["common_lb_config"] = heeding_health();
    Ok(Some(cluster))
}

fn pool(name: &str, members: &[Target], proxy: &Proxy) -> anyhow::Result<Value> {
    let mut cluster = cluster(name, members, proxy.upstream_ca.as_deref(), "5s")?;
    cluster["per_connection_buffer_limit_bytes"] = json!(limits::BUFFER_BYTES);
    if members.len() > 1 {
        // Only a connection is tried. Were members judged by their answers, a client could have them thrown out.
        cluster["health_checks"] = json!([{
            "tcp_health_check": {},
            "timeout": "2s",
            "interval": "1s",
            "no_traffic_interval": "5s",
            "unhealthy_threshold": 2,
            "healthy_threshold": 1,
        }]);
        cluster["common_lb_config"] = heeding_health();
    }
    Ok(cluster)
}

fn heeding_health() -> Value {
    json!({
        // Ask unhealthy members only when there is no other. The default does so once half are down.
        "healthy_panic_threshold": {"value": 1},
        // Otherwise workers hear of an ejection up to a second late.
        "update_merge_window": "0s",
    })
}

fn over_http2(cluster: Value, options: Value) -> Value {
    with_protocol(cluster, json!({"explicit_http_config": {"http2_protocol_options": options}}))
}

fn with_protocol(mut cluster: Value, options: Value) -> Value {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    cluster["typed_extension_protocol_options"] = json!({OPTIONS: typed(OPTIONS, options)});
    cluster
}

/// A cluster of these members, each an `Address` message.
pub fn at(name: &str, addresses: impl IntoIterator<Item = Value>, connect_timeout: &str) -> Value {
    let members = addresses.into_iter().map(|address| json!({"endpoint": {"address": address}}));
    json!({
        "name": name,
        "connect_timeout": connect_timeout,
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": Value::from_iter(members)}]},
    })
}

fn cluster(
    name: &str,
    members: &[Target],
    authorities: Option<&Path>,
    connect_timeout: &str,
) -> anyhow::Result<Value> {
    let mut cluster = at(name, members.iter().map(Target::address), connect_timeout);
    // Each member is verified against its own name.
    let mut sockets = Vec::new();
    for (position, member) in members.iter().enumerate() {
        let Some(server) = member.endpoint().filter(|it| it.has_tls) else { continue };
        let mark = json!({"member": position.to_string()});
        cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][position]["metadata"] =
            json!({"filter_metadata": {"envoy.transport_socket_match": mark}});
        let socket = tls::verifying(server, authorities)?;
        sockets
            .push(json!({"name": format!("member-{position}"), "match": mark, "transport_socket": socket}));
    }
    if !sockets.is_empty() {
        cluster["transport_socket_matches"] = sockets.into();
    }
    cluster["circuit_breakers"] = json!({"thresholds": [{
        "max_connections": MAX_IN_FLIGHT,
        "max_pending_requests": MAX_IN_FLIGHT,
        "max_requests": MAX_IN_FLIGHT,
        "max_retries": MAX_IN_FLIGHT,
    }]});
    if members.iter().filter_map(Target::endpoint).any(Endpoint::needs_dns) {
        cluster["cluster_type"] = json!({
            "name": "envoy.cluster.dns",
            "typed_config": {
                "@type": type_url("envoy.extensions.clusters.dns.v3.DnsCluster"),
                "dns_lookup_family": "V4_PREFERRED",
                "dns_refresh_rate": "1s",
            },
        });
    }
    Ok(cluster)
}
