//! Every host call. Nothing here takes a client's bytes for text.
//!
//! Safety, for each block: the host reads and writes only the ranges that it is given, and only during the call.

use std::collections::BTreeMap;
use std::ptr;

use nilgate_engine::decision::{Decision, Edit, Reply};
use nilgate_engine::edge::Callout;
use nilgate_engine::policy::LimiterSettings;

use crate::abi::*;
use crate::pairs;

/// The time of day, which may step.
pub fn now_us() -> u64 {
    let mut now_ns = 0;
    proxy_get_current_time_nanoseconds(&mut now_ns);
    now_ns / 1000
}

/// A clock that never steps, and starts anywhere.
pub fn steady_us() -> u64 {
    let mut now_ns = 0;
    match clock_time_get(MONOTONIC_CLOCK, 0, &mut now_ns) {
        OK => now_ns / 1000,
        _ => now_us(),
    }
}

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    bytes
}

/// The variables that the VM's `environment_variables` lets in.
pub fn environment() -> BTreeMap<String, String> {
    let (mut count, mut size) = (0, 0);
    environ_sizes_get(&mut count, &mut size);
    let (mut starts, mut text) = (vec![ptr::null_mut(); count], vec![0; size]);
    unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) };
    let text = String::from_utf8_lossy(&text);
    text.split('\0')
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// At a level that Envoy shows by default.
pub fn log(line: &str) {
    unsafe { proxy_log(LOG_WARN, line.as_ptr(), line.len()) };
}

pub fn log_panic(line: &str) {
    unsafe { proxy_log(LOG_CRITICAL, line.as_ptr(), line.len()) };
}

/// The bytes that `call` hands over, or its status. Each costs a call back into the VM, for the memory.
fn receive(call: impl FnOnce(Out, *mut usize) -> u32) -> Result<Option<Vec<u8>>, u32> {
    let (mut data, mut size) = (ptr::null_mut(), 0);
    match call(&raw mut data, &raw mut size) {
        // SAFETY: the host has got `size` bytes from this module's `malloc`, and filled them.
        OK => Ok((!data.is_null()).then(|| unsafe { Vec::from_raw_parts(data, size, size) })),
        status => Err(status),
    }
}

fn bytes(call: impl FnOnce(Out, *mut usize) -> u32) -> Vec<u8> {
    receive(call).ok().flatten().unwrap_or_default()
}

fn handle(call: impl FnOnce(&mut u32) -> u32) -> Option<u32> {
    let mut id = 0;
    (call(&mut id) == OK).then_some(id)
}

pub fn buffer(which: Buffer, most: usize) -> Vec<u8> {
    if most == 0 {
        return Vec::new();
    }
    bytes(|data, size| unsafe { proxy_get_buffer_bytes(which, 0, most, data, size) })
}

/// NUL separates the parts of `path`. `Err` for a value that Envoy cannot serialize, such as a null.
pub fn try_property(path: &str) -> Result<Option<Vec<u8>>, ()> {
    receive(|data, size| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, size) })
        .or_else(|status| if status == NOT_FOUND { Ok(None) } else { Err(()) })
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    try_property(&path.join("\0")).ok()?
}

pub fn set_property(name: &str, value: &str) {
    unsafe { proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

/// In the form that [`pairs::decode`] reads.
pub fn headers(map: Map) -> Vec<u8> {
    bytes(|data, size| unsafe { proxy_get_header_map_pairs(map, data, size) })
}

/// Only for a message that has headers.
pub fn status(map: Map) -> Option<u16> {
    let name = ":status";
    let status =
        bytes(|data, size| unsafe { proxy_get_header_map_value(map, name.as_ptr(), name.len(), data, size) });
    str::from_utf8(&status).ok()?.parse().ok()
}

pub fn set_header(map: Map, name: &[u8], value: &str) {
    unsafe { proxy_replace_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

pub fn remove_header(map: Map, name: &[u8]) {
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) };
}

/// Returns whether the message goes on.
pub fn carry_out(map: Map, decision: &Decision) -> bool {
    if let Some(note) = &decision.note {
        set_property("nilgate", note);
    }
    for edit in &decision.edits {
        match edit {
            Edit::Set(name, value) => set_header(map, name.as_bytes(), value),
            Edit::Add(name, value) => unsafe {
                proxy_add_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len());
            },
            Edit::Remove(name) => remove_header(map, name.as_bytes()),
        }
    }
    if decision.drops {
        proxy_close_stream(REQUEST_STREAM);
    }
    decision.reply.as_ref().map(send).is_none() && !decision.drops
}

fn send(reply: &Reply) {
    let (details, headers) = (["nilgate_", reply.reason].concat(), pairs::encode(&reply.headers));
    unsafe {
        proxy_send_local_response(
            reply.status.into(),
            details.as_ptr(),
            details.len(),
            reply.body.as_ptr(),
            reply.body.len(),
            headers.as_ptr(),
            headers.len(),
            reply.grpc_status.into(),
        )
    };
}

/// Points later calls at that context. False for a request whose client has left.
pub fn enter(context: u32) -> bool {
    proxy_set_effective_context(context) == OK
}

pub fn resume_request() {
    proxy_continue_stream(REQUEST_STREAM);
}

/// The call's token, or `None` if no answer will come.
pub fn call(limiter: &LimiterSettings, callout: &Callout) -> Option<u32> {
    let headers = pairs::encode(&[
        (":method", "POST"),
        (":path", callout.path),
        (":authority", "nilgate-limiter"),
        ("authorization", &["Bearer ", &limiter.token].concat()),
        // Only failures that prove the limiter saw nothing, so that no charge is made twice.
        ("x-envoy-retry-on", "connect-failure,refused-stream,reset-before-request"),
        ("x-envoy-max-retries", "2"),
    ]);
    let (cluster, body, trailers) = (&limiter.cluster, &callout.body, pairs::NONE);
    handle(|token| unsafe {
        proxy_http_call(
            cluster.as_ptr(),
            cluster.len(),
            headers.as_ptr(),
            headers.len(),
            body.as_ptr(),
            body.len(),
            trailers.as_ptr(),
            trailers.len(),
            callout.timeout_ms as u32,
            token,
        )
    })
}

/// Zero stops the ticks.
pub fn tick_every(period_ms: u64) {
    proxy_set_tick_period_milliseconds(period_ms as u32);
}

/// Lets Envoy delete a root that asked to stay.
pub fn release_root() {
    proxy_done();
}

pub fn register_queue(name: &str) -> Option<u32> {
    handle(|queue| unsafe { proxy_register_shared_queue(name.as_ptr(), name.len(), queue) })
}

pub fn enqueue(queue: u32) -> bool {
    unsafe { proxy_enqueue_shared_queue(queue, "".as_ptr(), 0) == OK }
}

pub fn dequeue(queue: u32) -> bool {
    receive(|data, size| unsafe { proxy_dequeue_shared_queue(queue, data, size) }).is_ok()
}

/// `version` is left as it is for a cell that was never stored.
pub fn load(cell: &str, version: &mut u32) -> Vec<u8> {
    bytes(|data, size| unsafe { proxy_get_shared_data(cell.as_ptr(), cell.len(), data, size, version) })
}

pub fn store(cell: &str, value: &[u8], version: u32) -> bool {
    unsafe { proxy_set_shared_data(cell.as_ptr(), cell.len(), value.as_ptr(), value.len(), version) == OK }
}

pub fn define_counter(name: &str) -> Option<u32> {
    handle(|metric| unsafe { proxy_define_metric(COUNTER, name.as_ptr(), name.len(), metric) })
}

pub fn increment(counter: u32) {
    proxy_increment_metric(counter, 1);
}

pub fn set_gauge(name: &str, value: u64) {
    if let Some(gauge) = define_gauge(name) {
        proxy_record_metric(gauge, value);
    }
}

pub fn add_to_gauge(name: &str, change: i64) {
    if let Some(gauge) = define_gauge(name) {
        proxy_increment_metric(gauge, change);
    }
}

fn define_gauge(name: &str) -> Option<u32> {
    handle(|metric| unsafe { proxy_define_metric(GAUGE, name.as_ptr(), name.len(), metric) })
}
