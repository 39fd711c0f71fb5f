//! What Envoy calls. It skips a callback that is not exported, so a request costs none for logging or deletion.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use rustc_hash::FxHashMap;

use crate::envoy;
use crate::root::Root;
use crate::stream::Stream;

const CONTINUE: u32 = 0;
const PAUSE: u32 = 1;

thread_local! {
    static ROOTS: RefCell<FxHashMap<u32, Root>> = RefCell::default();
    static STREAMS: RefCell<FxHashMap<u32, Stream>> = RefCell::default();
}

/// A root that has stopped is forgotten.
fn with_root<T: Default>(id: u32, call: impl FnOnce(&mut Root) -> T) -> T {
    ROOTS.with_borrow_mut(|roots| {
        let Some(root) = roots.get_mut(&id) else { return T::default() };
        let result = call(root);
        if root.has_stopped() {
            roots.remove(&id);
        }
        result
    })
}

/// `call` says whether the message goes on.
fn with_stream(id: u32, call: impl FnOnce(&mut Stream) -> bool) -> u32 {
    if STREAMS.with_borrow_mut(|streams| streams.get_mut(&id).is_none_or(call)) { CONTINUE } else { PAUSE }
}

#[unsafe(no_mangle)]
extern "C" fn proxy_abi_version_0_2_1() {}

#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    std::panic::set_hook(Box::new(|panic| envoy::log_panic(&panic.to_string())));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_memory_allocate(size: usize) -> *mut u8 {
    ManuallyDrop::new(Vec::with_capacity(size)).as_mut_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_context_create(id: u32, parent: u32) {
    if let Some(stream) = ROOTS.with_borrow(|roots| Some(roots.get(&parent)?.stream(id))) {
        STREAMS.with_borrow_mut(|streams| streams.insert(id, stream));
    }
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_configure(id: u32, size: usize) -> u32 {
    let root = Root::configure(id, size);
    root.map(|root| ROOTS.with_borrow_mut(|roots| roots.insert(id, root))).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_tick(id: u32) {
    with_root(id, Root::on_tick);
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_queue_ready(id: u32, queue: u32) {
    with_root(id, |root| root.on_woken(queue));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_http_call_response(id: u32, token: u32, headers: usize, body_size: usize, _: usize) {
    with_root(id, |root| root.on_answer(token, headers > 0, body_size));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_headers(id: u32, _: usize, is_last: u32) -> u32 {
    with_stream(id, |stream| stream.on_request_headers(is_last != 0))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_body(id: u32, size: usize, is_last: u32) -> u32 {
    with_stream(id, |stream| stream.on_request_data(Some(size), is_last != 0))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_trailers(id: u32, _: usize) -> u32 {
    with_stream(id, |stream| stream.on_request_data(None, true))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_headers(id: u32, _: usize, is_last: u32) -> u32 {
    with_stream(id, |stream| stream.on_response_headers(is_last != 0))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_body(id: u32, size: usize, is_last: u32) -> u32 {
    with_stream(id, |stream| stream.on_response_data(size, is_last != 0))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_trailers(id: u32, _: usize) -> u32 {
    with_stream(id, |stream| stream.on_response_data(0, true))
}

/// Returns whether Envoy may delete the context.
#[unsafe(no_mangle)]
extern "C" fn proxy_on_done(id: u32) -> u32 {
    match STREAMS.with_borrow_mut(|streams| streams.remove(&id)) {
        Some(stream) => {
            stream.on_done();
            true.into()
        }
        None => (!with_root(id, Root::lingers)).into(),
    }
}
