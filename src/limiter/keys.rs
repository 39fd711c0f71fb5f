//! The names of Redis keys. They are stored, so they never change within a format version.

use std::collections::HashMap;

use nilgate_engine::key::Key;
use nilgate_engine::meter::Algorithm;

const FORMAT: &str = "ng1";

pub const STREAK: &str = "streak";
pub const STRIKE: &str = "strike";

/// One client's state under one name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cell<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub key: Key,
}

/// The `KEYS` of one script call, each named once.
#[derive(Default)]
pub struct Cells<'a> {
    numbers: HashMap<Cell<'a>, u16>,
    in_order: Vec<Cell<'a>>,
}

impl<'a> Cells<'a> {
    /// Counts from 1, as Lua does.
    pub fn number(&mut self, cell: Cell<'a>) -> u16 {
        *self.numbers.entry(cell).or_insert_with(|| {
            self.in_order.push(cell);
            self.in_order.len() as u16
        })
    }

    /// The client is the hash tag, so all of one client's keys share a cluster slot.
    pub fn names(&self, namespace: &str) -> Vec<String> {
        let name = |cell: &Cell| {
            [FORMAT, ":", namespace, ":", cell.kind, ":", cell.name, ":{", &cell.key.to_string(), "}"]
                .concat()
        };
        self.in_order.iter().map(name).collect()
    }
}

pub fn kind(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::SlidingWindow => "sw",
        Algorithm::SlidingCounter => "sc",
        Algorithm::FixedWindow => "fw",
        Algorithm::TokenBucket => "tb",
        Algorithm::LeakyBucket => "lb",
        Algorithm::Concurrency => "cc",
        Algorithm::Distinct => "di",
    }
}

/// The namespace is the hash tag, so one call reads all its feeds.
pub fn feed(namespace: &str, feed: &str) -> String {
    format!("{FORMAT}:{namespace}:feed:{feed}:{{{namespace}}}")
}

pub fn series(namespace: &str, name: &str) -> String {
    format!("{FORMAT}:{namespace}:series:{name}")
}

/// Never written: probes only ask to overwrite it.
pub fn probe(number: u32) -> String {
    format!("{FORMAT}:probe:{number}")
}
