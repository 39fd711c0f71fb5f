//! The proxy-wasm glue between Envoy and the engine.
//!
//! Each Envoy worker has a [`root::Root`] for each policy in use, which makes the callouts, and a
//! [`stream::Stream`] for each request. They share a [`worker::Worker`].

mod abi;
mod bodies;
mod callbacks;
mod entry;
mod envoy;
mod forwarding;
mod pairs;
mod root;
mod shared;
mod stream;
mod waker;
mod worker;

/// Faster than the standard one, on a request's few dozen small allocations.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();
