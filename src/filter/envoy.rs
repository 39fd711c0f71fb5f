//! The SDK's calls for time, messages, callouts and metrics, in the engine's terms.
//!
//! They use `hostcalls`, as the traits' helpers unwrap. `hostcalls` too panics on a status that it does not expect,
//! so a function that could meet one says when it may be called.

use std::time::{Duration, UNIX_EPOCH};

use nilgate_engine::base::Time;
use nilgate_engine::decision::{Decision, Edit};
use nilgate_engine::edge::Callout;
use nilgate_engine::policy::LimiterSettings;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{Action, BufferType, MapType, MetricType, Status};

use crate::raw;

/// The time of day, which may step.
pub fn now() -> Time {
    let now = hostcalls::get_current_time().unwrap_or(UNIX_EPOCH);
    Time::default() + now.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The first `most` bytes of a body or of the policy. Empty if Envoy has none.
pub fn buffer(which: BufferType, most: usize) -> Vec<u8> {
    if most == 0 {
        return Vec::new();
    }
    hostcalls::get_buffer(which, 0, most).ok().flatten().unwrap_or_default()
}

/// One of Envoy's attributes. `Err` for a value that Envoy cannot serialize, such as a null.
pub fn try_property(path: &[&str]) -> Result<Option<Vec<u8>>, Status> {
    hostcalls::get_property(path.to_vec())
}

/// One of Envoy's attributes, if it is there and can be read.
pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    try_property(path).ok().flatten()
}

pub fn property_is(path: &[&str], value: &str) -> bool {
    property(path).is_some_and(|found| found == value.as_bytes())
}

/// Keeps a value with the request. Only in a stream's context: the SDK panics in a root's.
pub fn set_property(name: &str, value: &str) {
    let _ = hostcalls::set_property(vec![name], Some(value.as_bytes()));
}

/// A response's status. Only while Envoy holds its headers: the SDK panics on a missing map.
pub fn status(map: MapType) -> Option<u16> {
    let status = hostcalls::get_map_value_bytes(map, ":status").ok()??;
    str::from_utf8(&status).ok()?.parse().ok()
}

/// Replaces a header. Only before the message has gone on: the SDK panics on a missing map.
pub fn set_header(map: MapType, name: &str, value: &str) {
    let _ = hostcalls::set_map_value(map, name, Some(value));
}

/// Edits, answers or drops a message. Only before it has gone on, as for [`set_header`].
pub fn carry_out(map: MapType, decision: &Decision) -> Action {
    if let Some(note) = &decision.note {
        set_property("nilgate", note);
    }
    for edit in &decision.edits {
        match edit {
            Edit::Set(name, value) => set_header(map, name, value),
            Edit::Add(name, value) => {
                let _ = hostcalls::add_map_value(map, name, value);
            }
            Edit::Remove(name) => raw::remove_header(map, name.as_bytes()),
        }
    }
    if decision.drops {
        let _ = hostcalls::reset_http_request();
    }
    if let Some(reply) = &decision.reply {
        raw::send_reply(reply);
    }
    if decision.drops || decision.reply.is_some() { Action::Pause } else { Action::Continue }
}

/// Points later calls at that context. False for a request whose client has left.
pub fn enter(context: u32) -> bool {
    hostcalls::set_effective_context(context).is_ok()
}

pub fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

/// Calls the limiter. Returns the call's token, or `None` if no answer will come.
///
/// Only in a root's callback: the SDK gives the answer to the context whose callback made the call.
pub fn call(limiter: &LimiterSettings, callout: &Callout) -> Option<u32> {
    let authorization = ["Bearer ", &limiter.token].concat();
    let headers = vec![
        (":method", "POST"),
        (":path", callout.path),
        (":authority", "nilgate-limiter"),
        ("authorization", &authorization),
        // Retries only the failures that prove the limiter saw nothing, so that no charge is made twice.
        ("x-envoy-retry-on", "connect-failure,refused-stream,reset-before-request"),
        ("x-envoy-max-retries", "2"),
    ];
    let timeout = Duration::from_millis(callout.timeout_ms);
    hostcalls::dispatch_http_call(&limiter.cluster, headers, Some(&callout.body), Vec::new(), timeout).ok()
}

/// Sets the root's timer. Zero stops it.
pub fn tick_every(period_ms: u64) {
    let _ = hostcalls::set_tick_period(Duration::from_millis(period_ms));
}

pub fn define_metric(kind: MetricType, name: &str) -> Option<u32> {
    hostcalls::define_metric(kind, name).ok()
}

/// Adds to a counter or a gauge. Only a gauge can go down.
pub fn add_to_metric(metric: u32, change: i64) {
    let _ = hostcalls::increment_metric(metric, change);
}

pub fn set_gauge(gauge: u32, value: u64) {
    let _ = hostcalls::record_metric(gauge, value);
}
