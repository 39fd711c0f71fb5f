//! `nilgate import-nginx`: what it reads, what it reports, and whether Envoy then answers as nginx does.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access;
mod answers;
mod clients;
mod fields;
mod guards;
mod guide;
mod import;
mod ingress;
mod input;
mod keys;
mod pair;
mod rates;
mod report;
mod retiring;
mod routing;
#[path = "../support/mod.rs"]
mod support;
mod trees;
