//! The filter in real Envoy.
