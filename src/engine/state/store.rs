//! The cells that the workers of one Envoy share. They outlive reloads and traps.

use std::hash::Hasher;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use siphasher::sip::SipHasher13;

use crate::base::{Host, Key, Signal};

/// How often a write is tried. An attempt fails only because another worker's succeeded, so this many in a row is all
/// but impossible.
const MAX_ATTEMPTS: usize = 256;
/// The cells of one table.
pub(super) const BUCKETS: u64 = 16_384;

#[derive(Clone)]
pub struct Store {
    pub(super) host: Rc<dyn Host>,
    /// The key of the tables' hash. It is secret, so that no client can aim its keys at another's bucket.
    seed: Key,
}

impl Store {
    /// The first worker's `random` seeds the tables.
    pub fn new(host: Rc<dyn Host>, random: Key) -> Self {
        let store = Self { host, seed: random };
        let seed = store.update(&cell_name("seed", ""), |seed: &mut Option<Key>| *seed.get_or_insert(random));
        Self { seed, ..store }
    }

    /// The cell of the table `name` in which `key` belongs.
    pub fn bucket_cell(&self, name: &str, key: Key) -> String {
        cell_name(name, itoa::Buffer::new().format(self.bucket(key)))
    }

    pub(super) fn bucket(&self, key: Key) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.seed.0);
        hasher.write(&key.0);
        hasher.finish() % BUCKETS
    }

    pub fn bytes(&self, cell: &str) -> Vec<u8> {
        self.host.load(cell).0
    }

    pub fn read<T: Default + DeserializeOwned>(&self, cell: &str) -> T {
        postcard::from_bytes(&self.bytes(cell)).unwrap_or_default()
    }

    /// Changes a cell atomically. `change` may run more than once.
    pub fn update<T, R>(&self, cell: &str, mut change: impl FnMut(&mut T) -> R) -> R
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        self.swap(cell, |bytes| {
            let before: T = postcard::from_bytes(bytes).unwrap_or_default();
            let mut value = before.clone();
            let result = change(&mut value);
            let changed = if value == before { None } else { Some(encode(&value)) };
            (changed, result)
        })
    }

    pub(super) fn swap<R>(&self, cell: &str, mut change: impl FnMut(&[u8]) -> (Option<Vec<u8>>, R)) -> R {
        let mut attempts = 0;
        loop {
            let (bytes, version) = self.host.load(cell);
            let (changed, result) = change(&bytes);
            if changed.is_none_or(|bytes| self.host.store(cell, &bytes, version)) {
                return result;
            }
            attempts += 1;
            if attempts == MAX_ATTEMPTS {
                self.host.signal(Signal::Event("write_contended"));
                return result;
            }
        }
    }
}

/// The name of a cell in shared data. The digit is the layout's version: an old and a new module can share one Envoy
/// during an upgrade.
pub fn cell_name(kind: &str, which: &str) -> String {
    let mut name = String::with_capacity(5 + kind.len() + which.len());
    name.extend(["ng1.", kind, ".", which]);
    name
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(256)).unwrap_or_default()
}
