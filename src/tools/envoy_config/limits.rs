//! The memory that clients can take, as Envoy's guide for edge proxies bounds it.

use nilgate_engine::policy::Policy;
use serde_json::{Value, json};

use super::cluster::MAX_IN_FLIGHT;
use super::extension;

pub const DEFAULT_MAX_HEAP_MIB: u32 = 2048;
pub const BUFFER_BYTES: usize = 32 << 10;
/// The most headers in a message. Envoy's default is 100, where nginx has none. The 60 KiB bound stays.
pub const MAX_HEADERS: u32 = 1000;
const STREAM_WINDOW_BYTES: usize = 64 << 10;
const CONNECTION_WINDOW_BYTES: usize = 1 << 20;
const MAX_STREAMS: u32 = 100;
const HEAP_MONITOR: &str = "envoy.resource_monitors.fixed_heap";

/// The listener's buffer. Envoy holds a request's body in one of that size, or for HTTP/2 in one of the size of a
/// stream's window, and it must take the chunk that passes `max_body` too.
pub fn buffer_bytes(policy: &Policy, is_reloadable: bool) -> usize {
    if policy.reads_body() || is_reloadable { BUFFER_BYTES.max(2 * policy.max_body) } else { BUFFER_BYTES }
}

pub fn http2_options(buffer_bytes: usize) -> Value {
    json!({
        "max_concurrent_streams": MAX_STREAMS,
        "initial_stream_window_size": STREAM_WINDOW_BYTES.max(buffer_bytes),
        "initial_connection_window_size": CONNECTION_WINDOW_BYTES,
    })
}

/// Near its heap's bound Envoy answers new requests with 503, where the kernel would kill it.
pub fn overload_manager(max_heap_mib: u32) -> Value {
    let heap = extension(
        HEAP_MONITOR,
        "envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig",
        json!({"max_heap_size_bytes": u64::from(max_heap_mib) << 20}),
    );
    let connections = extension(
        "envoy.resource_monitors.global_downstream_max_connections",
        "envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
        json!({"max_active_downstream_connections": MAX_IN_FLIGHT}),
    );
    let action = |name: &str, share: f64| {
        json!({
            "name": format!("envoy.overload_actions.{name}"),
            "triggers": [{"name": HEAP_MONITOR, "threshold": {"value": share}}],
        })
    };
    json!({
        "refresh_interval": "0.25s",
        "resource_monitors": [connections, heap],
        "actions": [action("shrink_heap", 0.95), action("stop_accepting_requests", 0.98)],
    })
}
