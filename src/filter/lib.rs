//! The proxy-wasm glue between Envoy and the engine.
//!
//! Each Envoy worker has a [`root::Root`] for each policy in use, which makes the callouts, and a
//! [`stream::Stream`] for each request. They share a [`worker::Worker`].

mod bodies;
mod entry;
mod envoy;
mod pairs;
mod root;
mod shared;
mod stream;
mod waker;
mod worker;

/// Faster than the standard one, on a request's few dozen small allocations.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

proxy_wasm::main! {{
    // Installs the hook that logs a panic before the VM traps.
    proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Warn);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
