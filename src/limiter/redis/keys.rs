//! The names of Redis keys. They are stored, so they never change within a format version.

use std::collections::HashMap;
use std::fmt::Display;

use nilgate_engine::base::Key;
use nilgate_engine::index::Part;
use nilgate_engine::meter::{Algorithm, Counter};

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
    /// A cell's position in `KEYS`, where it is added if new. It counts from 1, as Lua does.
    pub fn number(&mut self, cell: Cell<'a>) -> u16 {
        *self.numbers.entry(cell).or_insert_with(|| {
            self.in_order.push(cell);
            self.in_order.len() as u16
        })
    }

    pub fn names(&self, namespace: &str) -> Vec<String> {
        self.in_order.iter().map(|cell| cell.redis_key(namespace)).collect()
    }
}

impl<'a> Cell<'a> {
    /// One client's count on `counter`.
    pub fn of(counter: &'a Counter, key: Key) -> Self {
        Self { kind: kind(counter.meter.algorithm), name: &counter.name, key }
    }

    /// The client is the hash tag, so all of one client's keys share a cluster slot.
    pub fn redis_key(&self, namespace: &str) -> String {
        [FORMAT, ":", namespace, ":", self.kind, ":", self.name, ":{", &self.key.to_string(), "}"].concat()
    }
}

/// An algorithm's code in key names.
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

/// A feed's stream. The namespace is the hash tag, so one call reads all its feeds.
pub fn feed(namespace: &str, feed: &str) -> String {
    format!("{FORMAT}:{namespace}:feed:{feed}:{{{namespace}}}")
}

/// The key that exists while Envoys may hold entries that the feeds have lost.
pub fn feed_gap(namespace: &str) -> String {
    feed(namespace, "gap")
}

/// The leases of a namespace's Envoys, or its stream of closings. The namespace is the hash tag.
pub fn allowances(namespace: &str, what: &str) -> String {
    format!("{FORMAT}:{namespace}:allowance:{what}:{{{namespace}}}")
}

/// The notes that `report.lua` needs beside the counts with the hash tag `tag`.
pub fn notes(namespace: &str, what: &str, tag: Key) -> String {
    format!("{FORMAT}:{namespace}:allowance:{what}:{{{tag}}}")
}

pub fn series(namespace: &str, name: &str) -> String {
    format!("{FORMAT}:{namespace}:series:{name}")
}

/// A table of statistics. The namespace is the hash tag, so one call stores a whole report.
pub fn stats(namespace: &str, table: &str) -> String {
    format!("{FORMAT}:{namespace}:stats:{table}:{{{namespace}}}")
}

/// A list that belongs to no one namespace.
pub fn fleet(table: &str) -> String {
    format!("{FORMAT}:{{fleet}}:{table}")
}

/// Each `NAMESPACE:INDEX` that has been loaded, with a space after it.
pub fn indexes() -> String {
    format!("{FORMAT}:indexes")
}

/// An index's manifest, journal, rounds or suspects. They share a slot, so they are lost in the same failover.
pub fn index(namespace: &str, name: &str, what: &str) -> String {
    format!("{FORMAT}:{namespace}:index:{{{name}}}:{what}")
}

pub fn inbox(namespace: &str, name: &str) -> String {
    format!("{FORMAT}:{namespace}:inbox:{name}")
}

pub fn part(namespace: &str, name: &str, tag: &str, Part { period, slot }: Part) -> String {
    format!("{FORMAT}:{namespace}:part:{name}:{tag}:{{{period}.{slot}}}")
}

/// Where a part's new bits wait. It exists only within one script.
pub fn scratch(part: &str) -> String {
    format!("{part}:new")
}

pub fn misses(namespace: &str, key: Key) -> String {
    format!("{FORMAT}:{namespace}:miss:{key}")
}

pub fn writer(namespace: &str, address: Key) -> String {
    format!("{FORMAT}:{namespace}:writer:{address}")
}

pub fn ledger(namespace: &str, route: &str) -> String {
    format!("{FORMAT}:{namespace}:ledger:{route}")
}

/// A key for probes. It is never written, as they only ask to overwrite it.
pub fn probe(name: impl Display) -> String {
    format!("{FORMAT}:probe:{name}")
}

/// What is between a key's braces. Keys that have the same one are on the same shard.
pub fn hash_tag(key: &str) -> Option<&str> {
    Some(key.split_once('{')?.1.split_once('}')?.0)
}

/// A key that is only `key`'s hash tag, and is never written. Named first in a script call, it leads the call to
/// one server, even through a proxy that hashes whole keys. `prelude.lua` takes it off again.
pub fn route(key: &str) -> Option<String> {
    Some(format!("{FORMAT}:{{{}}}", hash_tag(key)?))
}
