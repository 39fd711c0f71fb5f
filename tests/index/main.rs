//! The existence index, remembered misses, the ledger and the drill, on real servers.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod drill;
mod files;
mod following;
mod formats;
mod guesses;
mod losses;
mod misses;
mod publishing;
mod shop;
mod sql;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod watermarks;
