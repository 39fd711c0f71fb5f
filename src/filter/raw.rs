//! The four host calls that are made without the SDK. Each says why.

use std::ptr;

use nilgate_engine::decision::Reply;
use proxy_wasm::types::MapType;

use crate::pairs;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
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
    safe fn proxy_done() -> u32;
}

/// A message's headers, for [`pairs::decode`]. The SDK's getters panic on a name that is not UTF-8.
pub fn headers(map: MapType) -> Vec<u8> {
    let mut data = ptr::null_mut();
    let mut size = 0;
    // SAFETY: the host writes one word to each.
    unsafe { proxy_get_header_map_pairs(map, &raw mut data, &raw mut size) };
    if data.is_null() {
        return Vec::new();
    }
    // SAFETY: the host got `size` bytes from the SDK's `malloc`, filled them, and has handed them over.
    unsafe { Vec::from_raw_parts(data, size, size) }
}

/// Removes every copy of a header. The SDK takes only a name that is UTF-8.
pub fn remove_header(map: MapType, name: &[u8]) {
    // SAFETY: the host only reads the name, during the call.
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) };
}

/// Answers the client. The SDK cannot give the details that the access log reads, nor both an HTTP and a gRPC status.
pub fn send_reply(reply: &Reply) {
    let details = ["nilgate_", reply.reason].concat();
    let headers = pairs::encode(&reply.headers);
    // SAFETY: the host only reads these, during the call.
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

/// Lets Envoy delete a root that asked to stay. The SDK panics if Envoy does not list the root as waiting.
pub fn release_root() {
    proxy_done();
}
