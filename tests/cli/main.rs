//! The commands, run as a user runs them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod check;
mod closing_origin;
mod config;
mod demo;
mod edge;
mod examples;
mod explain;
mod guide;
mod kubernetes;
mod like_nginx;
mod lists;
mod proxy;
mod replay;
mod run;
#[path = "../support/mod.rs"]
mod support;
mod yaml;
