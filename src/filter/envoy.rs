//! Every host call. Nothing here reads a client's bytes as text, which would trap the VM.

use std::collections::BTreeMap;
use std::ptr;
use std::time::{Duration, UNIX_EPOCH};

use nilgate_engine::link::Callout;
use nilgate_engine::policy::Limiter;
use nilgate_engine::ruling::{Edit, Reply, Ruling};
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, LogLevel, MapType, MetricType, Status};

use crate::pairs;

// What the SDK offers only for UTF-8, without a reply's details, or with copies on every request.
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_get_property(path: *const u8, path_size: usize, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, size: usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

// Envoy has these, but the standard library does not use them on this target.
#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn environ_sizes_get(count: *mut usize, size: *mut usize) -> u32;
    fn environ_get(starts: *mut *mut u8, text: *mut u8) -> u32;
    fn random_get(bytes: *mut u8, size: usize) -> u32;
}

pub fn now_us() -> u64 {
    let now = hostcalls::get_current_time().ok().and_then(|now| now.duration_since(UNIX_EPOCH).ok());
    now.unwrap_or_default().as_micros() as u64
}

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    // SAFETY: the host fills exactly this buffer.
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    bytes
}

/// The variables that the VM's `environment_variables` lets in.
pub fn environment() -> BTreeMap<String, String> {
    let (mut count, mut size) = (0, 0);
    // SAFETY: the host writes one number to each.
    unsafe { environ_sizes_get(&raw mut count, &raw mut size) };
    let (mut starts, mut text) = (vec![ptr::null_mut(); count], vec![0; size]);
    // SAFETY: the buffers have the sizes that the host asked for.
    unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) };
    let text = String::from_utf8_lossy(&text);
    text.split('\0')
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// At a level that Envoy shows by default.
pub fn log(line: &str) {
    let _ = hostcalls::log(LogLevel::Warn, line);
}

pub fn buffer(which: BufferType, most: usize) -> Vec<u8> {
    (most > 0).then(|| hostcalls::get_buffer(which, 0, most).ok()?).flatten().unwrap_or_default()
}

/// NUL separates the parts of `path`. `Err` for a value that Envoy cannot serialize, such as a null.
pub fn try_property(path: &str) -> Result<Option<Vec<u8>>, ()> {
    let (mut data, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the host only reads the path, and hands over a value as in `headers`.
    let status = unsafe { proxy_get_property(path.as_ptr(), path.len(), &raw mut data, &raw mut size) };
    if status != Status::Ok as u32 && status != Status::NotFound as u32 {
        return Err(());
    }
    // SAFETY: as above.
    Ok((!data.is_null()).then(|| unsafe { Vec::from_raw_parts(data, size, size) }))
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    try_property(&path.join("\0")).ok()?
}

pub fn set_property(name: &str, value: &str) {
    let _ = hostcalls::set_property(vec![name], Some(value.as_bytes()));
}

/// In the form that [`pairs::decode`] reads.
pub fn headers(map: MapType) -> Vec<u8> {
    let (mut data, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the host gets `size` bytes from this module's allocator, fills them and hands them over.
    unsafe {
        proxy_get_header_map_pairs(map, &raw mut data, &raw mut size);
        if data.is_null() { Vec::new() } else { Vec::from_raw_parts(data, size, size) }
    }
}

pub fn remove_header(map: MapType, name: &[u8]) {
    // SAFETY: the host only reads the name.
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) };
}

/// Returns whether the message goes on.
pub fn carry_out(map: MapType, ruling: &Ruling) -> bool {
    if let Some(note) = &ruling.note {
        set_property("nilgate", note);
    }
    for edit in &ruling.edits {
        let _ = match edit {
            Edit::Set(name, value) => hostcalls::set_map_value(map, name, Some(value)),
            Edit::Add(name, value) => hostcalls::add_map_value(map, name, value),
            Edit::Remove(name) => hostcalls::set_map_value(map, name, None),
        };
    }
    if ruling.drops {
        let _ = hostcalls::reset_http_request();
    }
    ruling.reply.as_ref().map(send).is_none() && !ruling.drops
}

fn send(reply: &Reply) {
    let (details, headers) = (["nilgate_", reply.reason].concat(), pairs::encode(&reply.headers));
    // SAFETY: the host only reads these.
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
    hostcalls::set_effective_context(context).is_ok()
}

pub fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

/// The call's token, or `None` if no answer will come.
pub fn call(limiter: &Limiter, callout: &Callout) -> Option<u32> {
    let authorization = ["Bearer ", &limiter.token].concat();
    let headers = vec![
        (":method", "POST"),
        (":path", callout.path),
        (":authority", "nilgate-limiter"),
        ("authorization", &authorization),
        // Only failures that prove the limiter saw nothing, so that no charge is made twice.
        ("x-envoy-retry-on", "connect-failure,refused-stream,reset-before-request"),
        ("x-envoy-max-retries", "2"),
    ];
    let timeout = Duration::from_millis(callout.timeout_ms);
    hostcalls::dispatch_http_call(&limiter.cluster, headers, Some(&callout.body), Vec::new(), timeout).ok()
}

/// Only for an answer that has headers.
pub fn call_status() -> Option<u16> {
    let status = hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status").ok()??;
    str::from_utf8(&status).ok()?.parse().ok()
}

/// Zero stops the ticks.
pub fn tick_every(period_ms: u64) {
    let _ = hostcalls::set_tick_period(Duration::from_millis(period_ms));
}

/// Lets Envoy delete a root that asked to stay.
pub fn release_root() {
    let _ = hostcalls::done();
}

pub fn register_queue(name: &str) -> Option<u32> {
    hostcalls::register_shared_queue(name).ok()
}

pub fn enqueue(queue: u32) -> bool {
    hostcalls::enqueue_shared_queue(queue, Some(&[1])).is_ok()
}

pub fn dequeue(queue: u32) -> bool {
    matches!(hostcalls::dequeue_shared_queue(queue), Ok(Some(_)))
}

pub fn load(cell: &str) -> (Option<Vec<u8>>, Option<u32>) {
    hostcalls::get_shared_data(cell).unwrap_or_default()
}

pub fn store(cell: &str, value: &[u8], version: u32) -> bool {
    hostcalls::set_shared_data(cell, Some(value), Some(version)).is_ok()
}

pub fn define_counter(name: &str) -> Option<u32> {
    hostcalls::define_metric(MetricType::Counter, name).ok()
}

pub fn increment(counter: u32) {
    let _ = hostcalls::increment_metric(counter, 1);
}

pub fn set_gauge(name: &str, value: u64) {
    let _ =
        hostcalls::define_metric(MetricType::Gauge, name).and_then(|id| hostcalls::record_metric(id, value));
}
