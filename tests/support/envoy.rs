//! Test support: envoy.
