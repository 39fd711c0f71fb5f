//! Limitador on Redis, behind Envoy's own rate limit filter.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use nilgate_engine::meter::Meter;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::envoy::manager;
use crate::support::process::{Process, free_address};
use crate::support::redis::Redis;

pub struct Limitador {
    pub address: SocketAddr,
    pub process: Process,
    _folder: TempDir,
}

pub fn program() -> Option<OsString> {
    std::env::var_os("NILGATE_LIMITADOR")
}

impl Limitador {
    pub async fn start(meter: Meter, redis: &Redis) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let limits = json!([{
            "namespace": "bench", "max_value": meter.limit, "seconds": meter.window_ms / 1000,
            "conditions": [], "variables": ["descriptors[0].remote_address"],
        }]);
        let file = folder.path().join("limits.yaml");
        fs::write(&file, limits.to_string()).unwrap();
        let mut command = Command::new(program().unwrap());
        command.args(["--rls-ip", "127.0.0.1", "--rls-port", &address.port().to_string()]);
        command.args(["--http-ip", "127.0.0.1", "--http-port", &free_address().port().to_string()]);
        let mut process = Process::spawn(command.arg(file).args(["redis", &redis.url()]));
        process.listening(address).await;
        Self { address, process, _folder: folder }
    }
}

/// Adds the cluster and the descriptor, and returns the filter.
pub fn wire(bootstrap: &mut Value, address: SocketAddr) -> Value {
    const HTTP: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let endpoint =
        json!({"address": {"socket_address": {"address": address.ip(), "port_value": address.port()}}});
    bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(json!({
        "name": "limitador",
        "load_assignment": {"cluster_name": "limitador", "endpoints": [{"lb_endpoints": [{"endpoint": endpoint}]}]},
        "typed_extension_protocol_options": {HTTP: {
            "@type": format!("type.googleapis.com/{HTTP}"), "explicit_http_config": {"http2_protocol_options": {}},
        }},
    }));
    manager(bootstrap)["route_config"]["virtual_hosts"][0]["rate_limits"] =
        json!([{"actions": [{"remote_address": {}}]}]);
    json!({"name": "envoy.filters.http.ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
        "domain": "bench",
        "timeout": "2s",
        "failure_mode_deny": true,
        "rate_limit_service": {"grpc_service": {"envoy_grpc": {"cluster_name": "limitador"}}},
    }})
}
