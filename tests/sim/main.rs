//! The engine alone, on a virtual clock.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod counting;
mod fuzz;
mod ids;
mod link;
mod policies;
mod routes;
mod sim;
mod sources;
mod stored;
mod tags;
