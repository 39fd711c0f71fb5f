//! CPU per request, as a ratio to bare Envoy.

fn main() {}
