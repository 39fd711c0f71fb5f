//! The allocator, and the WASI calls that Envoy has but the standard library does not use on this target.

use std::collections::BTreeMap;
use std::ptr;

const SUCCESS: u32 = 0;
const MONOTONIC_CLOCK: u32 = 1;

/// An allocator that is faster than the standard one on a request's few dozen small allocations.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn clock_time_get(clock: u32, precision_ns: u64, now_ns: &mut u64) -> u32;
    safe fn environ_sizes_get(count: &mut usize, size: &mut usize) -> u32;
    fn environ_get(starts: *mut *mut u8, text: *mut u8) -> u32;
    fn random_get(bytes: *mut u8, size: usize) -> u32;
}

/// A clock that never steps, and starts anywhere. `None` if the host has none.
pub fn steady_us() -> Option<u64> {
    let mut now_ns = 0;
    match clock_time_get(MONOTONIC_CLOCK, 0, &mut now_ns) {
        SUCCESS => Some(now_ns / 1000),
        _ => None,
    }
}

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    // SAFETY: the host fills exactly this buffer.
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    bytes
}

/// The variables that the VM's `environment_variables` lets in.
pub fn environment() -> BTreeMap<String, String> {
    let mut count = 0;
    let mut size = 0;
    environ_sizes_get(&mut count, &mut size);
    let mut starts = vec![ptr::null_mut(); count];
    let mut text = vec![0; size];
    // SAFETY: the buffers have the sizes that the host asked for.
    unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) };
    String::from_utf8_lossy(&text)
        .split('\0')
        .filter_map(|variable| variable.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
