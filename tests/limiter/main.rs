//! The limiter on real Redis. `NILGATE_REDIS_SERVER` names the server to test against.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod monitoring;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod algorithms;
mod allowances;
mod behaviour;
mod cluster;
mod compatibility;
mod failover;
mod feeds;
mod fuzz;
mod kinds;
mod learning;
mod lifecycle;
mod memory;
mod outage;
mod protocol;
mod rig;
mod streaks;
mod tls;
mod window;
