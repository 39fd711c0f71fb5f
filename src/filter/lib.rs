//! The glue between Envoy and the engine, on the proxy-wasm SDK.
//!
//! Each Envoy worker has a [`root::Root`] for each policy in use, which makes the callouts, and a
//! [`stream::Stream`] for each request. They share a [`worker::Worker`].

#![deny(unsafe_code)]

mod bodies;
mod entry;
mod envoy;
mod forwarding;
mod pairs;
mod protection;
#[allow(unsafe_code)]
mod raw;
mod root;
mod shared;
mod stream;
#[allow(unsafe_code)]
mod system;
mod waker;
mod worker;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Warn);
    protection::report_panics();
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
