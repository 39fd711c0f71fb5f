//! A hash table of fixed size, one cell to a bucket.

use std::hash::Hasher;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::{Store, cell_name, encode};
use crate::host::Signal;
use crate::key::Key;

const BUCKETS: u64 = 16_384;
const BUCKET_ENTRIES: usize = 16;
/// Room for two of the largest counters.
const BUCKET_BYTES: usize = 32 << 10;

pub struct Table<T> {
    store: Store,
    name: &'static str,
    eviction_event: &'static str,
    holds: PhantomData<T>,
}

/// A full bucket drops the entry of least worth, and among equals the one nearest to expiry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Keep {
    pub worth: u8,
    pub until_ms: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    key: Key,
    keep: Keep,
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
}

impl<T: Default + Serialize + DeserializeOwned> Table<T> {
    pub fn new(store: &Store, name: &'static str, eviction_event: &'static str) -> Self {
        Self { store: store.clone(), name, eviction_event, holds: PhantomData }
    }

    /// The default for a key that is absent or has expired.
    pub fn get(&self, key: Key, now_ms: u64) -> T {
        self.update(key, now_ms, |value| (None, std::mem::take(value)))
    }

    /// Stores the changed value, atomically, if `change` gives a [`Keep`]. It may run more than once.
    pub fn update<R>(&self, key: Key, now_ms: u64, mut change: impl FnMut(&mut T) -> (Option<Keep>, R)) -> R {
        let (evicted, result) = self.store.swap(&self.bucket(key), |bytes| {
            let mut others: Vec<Entry<'_>> = postcard::from_bytes(bytes).unwrap_or_default();
            others.retain(|entry| entry.keep.until_ms > now_ms);
            let own = others.iter().position(|entry| entry.key == key).map(|at| others.swap_remove(at));
            let mut value = own.and_then(|own| postcard::from_bytes(own.value).ok()).unwrap_or_default();
            let (keep, result) = change(&mut value);
            let Some(keep) = keep else { return (None, (0, result)) };
            let (value, mut entries, mut evicted) = (encode(&value), others, 0);
            if keep.until_ms > now_ms {
                evicted = make_room(&mut entries, value.len());
                entries.push(Entry { key, keep, value: &value });
            }
            (Some(encode(&entries)), (evicted, result))
        });
        (0..evicted).for_each(|_| self.store.host.signal(Signal::Event(self.eviction_event)));
        result
    }

    fn bucket(&self, key: Key) -> String {
        let mut hasher = SipHasher13::new_with_key(&self.store.seed.0);
        hasher.write(&key.0);
        cell_name(self.name, itoa::Buffer::new().format(hasher.finish() % BUCKETS))
    }
}

/// Returns how many entries had to go.
fn make_room(entries: &mut Vec<Entry<'_>>, bytes: usize) -> usize {
    let before = entries.len();
    let size = |entries: &[Entry<'_>]| entries.iter().map(|entry| entry.value.len()).sum::<usize>();
    while entries.len() >= BUCKET_ENTRIES || size(entries) + bytes > BUCKET_BYTES {
        let Some(least) = (0..entries.len()).min_by_key(|at| entries[*at].keep) else { break };
        entries.swap_remove(least);
    }
    before - entries.len()
}
