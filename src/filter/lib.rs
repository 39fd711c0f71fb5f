//! The proxy-wasm glue between Envoy and the engine.
