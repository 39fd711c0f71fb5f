//! Private servers on free loopback ports, and the means to talk to them.

// Each test crate uses its own part of this.
#![allow(dead_code, clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod browser;
pub mod caller;
pub mod client;
pub mod database;
pub mod draw;
pub mod envoy;
pub mod geoip;
pub mod index;
pub mod json;
pub mod limiter;
pub mod load;
pub mod nginx;
pub mod origin;
pub mod process;
pub mod puzzle;
pub mod redis;
pub mod redis_proxy;
pub mod shell;
pub mod shop;
pub mod site;
pub mod tls;
pub mod traffic;
