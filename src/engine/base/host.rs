//! What the engine needs from whatever runs it.

use super::outcome::Outcome;

/// The storage that the workers of one Envoy share, and their metrics and log.
pub trait Host {
    /// A cell's bytes, empty if it was never stored, and its version. Cells cannot be deleted.
    fn load(&self, cell: &str) -> (Vec<u8>, u32);
    /// Writes a cell. Fails if it has been stored since `version` was loaded.
    fn store(&self, cell: &str, value: &[u8], version: u32) -> bool;
    fn signal(&self, signal: Signal<'_>);
}

/// What operators see. No label holds anything from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal<'a> {
    Decision {
        route: &'a str,
        gate: &'a str,
        outcome: Outcome,
    },
    Event(&'static str),
    Outage(bool),
    /// An adaptive limit's size.
    Limit {
        route: &'a str,
        gate: &'a str,
        size: u32,
    },
    Anomaly {
        route: &'a str,
        sign: &'static str,
        is_on: bool,
    },
    /// A change in the bytes that one worker holds for request bodies. The gauge is the sum over workers.
    HeldBytes {
        change: i64,
    },
    Log(&'a str),
}

/// How often [`Edge::poll`](crate::edge::Edge::poll) is due while a request waits, and otherwise.
pub const BUSY_TICK_MS: u64 = 5;

pub const IDLE_TICK_MS: u64 = 100;
