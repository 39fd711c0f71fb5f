//! Which kinds of operators' orders are in force, so that a request looks only for those.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{Store, cell_name};
use crate::base::Time;

/// How stale a worker's copy may be.
const REFRESH: Duration = Duration::from_millis(100);
const MAX_KINDS: usize = 4096;

/// For each kind, when its last order ends. An Envoy's workers share it.
pub struct Horizons<K> {
    store: Store,
    cell: String,
    /// In the order of the kinds.
    ends_ms: Vec<(K, u64)>,
    /// How many orders have come.
    orders: u64,
    read_at: Time,
}

impl<K: Copy + Ord + Serialize + DeserializeOwned> Horizons<K> {
    pub fn new(store: &Store, name: &str) -> Self {
        Self {
            store: store.clone(),
            cell: cell_name("horizons", name),
            ends_ms: Vec::new(),
            orders: 0,
            read_at: Time::default(),
        }
    }

    pub fn in_force(&mut self, now: Time) -> impl Iterator<Item = K> {
        self.refresh(now);
        self.ends_ms.iter().filter(move |(_, end_ms)| *end_ms > now.ms()).map(|(kind, _)| *kind)
    }

    pub fn has(&mut self, kind: K, now: Time) -> bool {
        self.refresh(now);
        self.ends_ms
            .binary_search_by_key(&kind, |(kind, _)| *kind)
            .is_ok_and(|at| self.ends_ms[at].1 > now.ms())
    }

    /// It rises whenever an order comes, of any kind.
    pub fn orders(&self) -> u64 {
        self.orders
    }

    pub fn extend(&mut self, kind: K, until_ms: u64, now: Time) {
        self.read_at = now;
        (self.orders, self.ends_ms) =
            self.store.update(&self.cell, |(orders, ends_ms): &mut (u64, Vec<(K, u64)>)| {
                *orders += 1;
                ends_ms.retain(|(_, end_ms)| *end_ms > now.ms());
                match ends_ms.binary_search_by_key(&kind, |(kind, _)| *kind) {
                    Ok(at) => ends_ms[at].1 = until_ms.max(ends_ms[at].1),
                    Err(at) if ends_ms.len() < MAX_KINDS => ends_ms.insert(at, (kind, until_ms)),
                    Err(_) => {}
                }
                (*orders, ends_ms.clone())
            });
    }

    fn refresh(&mut self, now: Time) {
        if now.distance(self.read_at) >= REFRESH {
            self.read_at = now;
            (self.orders, self.ends_ms) = self.store.read(&self.cell);
        }
    }
}
