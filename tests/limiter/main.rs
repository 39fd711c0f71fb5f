//! The limiter on real Redis.

#[path = "../support/mod.rs"]
mod support;
