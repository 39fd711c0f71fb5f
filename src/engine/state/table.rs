//! A hash table of fixed size, one cell to a bucket.

use std::cell::RefCell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::shares::{Owner, SURVEYED_BUCKETS, Shares};
use super::store::{BUCKETS, Store, cell_name, encode};
use crate::base::{Key, Signal, Time};

const BUCKET_ENTRIES: usize = 16;
/// The most bytes in a bucket: room for two of the largest counters.
const BUCKET_BYTES: usize = 32 << 10;

pub struct Table<T> {
    buckets: Buckets,
    holds: PhantomData<T>,
}

/// The part that is the same whatever the table holds, so that the module has it once.
struct Buckets {
    store: Store,
    shares: RefCell<Shares>,
    name: &'static str,
    eviction_event: &'static str,
    max_entries: usize,
}

/// An entry's worth and expiry. Of one owner's entries, a full bucket drops that of least worth, and among equals the
/// one nearest to expiry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Keep {
    pub worth: u8,
    pub until_ms: u64,
}

impl Keep {
    /// The worth of a key that has been refused.
    pub const REFUSED: u8 = u8::MAX;
}

/// One entry of a bucket. A bucket is a count and then its entries, as postcard writes a list of key, keep and value.
struct BucketEntry<'a> {
    key: Key,
    keep: Keep,
    /// The encoded value. It ends with its owner, which decoding ignores.
    value: &'a [u8],
    /// All three as they are stored, so that the neighbours of a changed entry are only copied.
    bytes: &'a [u8],
}

/// Gives an entry's new value from its old one, which is empty if there was none.
type Change<'a> = &'a mut dyn FnMut(&[u8]) -> Option<(Keep, Vec<u8>)>;

impl<T: Default + Serialize + DeserializeOwned> Table<T> {
    pub fn new(store: &Store, name: &'static str, eviction_event: &'static str) -> Self {
        Self {
            buckets: Buckets {
                store: store.clone(),
                shares: RefCell::default(),
                name,
                eviction_event,
                max_entries: BUCKET_ENTRIES,
            },
            holds: PhantomData,
        }
    }

    /// For a table whose buckets must hold more than the usual number of entries.
    #[must_use]
    pub fn with_bucket_entries(mut self, max_entries: u8) -> Self {
        self.buckets.max_entries = max_entries.into();
        self
    }

    /// The value under `key`, or the default if that is absent or has expired.
    pub fn get(&self, key: Key, now: Time) -> T {
        let (bucket, _) = self.buckets.store.host.load(&self.buckets.cell(key));
        decode(live(&bucket, now).find(|entry| entry.key == key).map_or(&[], |entry| entry.value))
    }

    /// Stores the changed value, atomically, if `change` gives a [`Keep`]. It may run more than once.
    /// An entry keeps its owner.
    pub fn update<R>(&self, key: Key, now: Time, change: impl FnMut(&mut T) -> (Option<Keep>, R)) -> R {
        self.change(None, key, now, change)
    }

    /// As [`Self::update`], for the gate whose table ID is `owner`. A flood of its keys spares other gates' entries.
    pub fn update_in<R>(
        &self,
        owner: Key,
        key: Key,
        now: Time,
        change: impl FnMut(&mut T) -> (Option<Keep>, R),
    ) -> R {
        self.change(Some(owner.short() as Owner), key, now, change)
    }

    fn change<R>(
        &self,
        owner: Option<Owner>,
        key: Key,
        now: Time,
        mut change: impl FnMut(&mut T) -> (Option<Keep>, R),
    ) -> R {
        let mut latest = None;
        self.buckets.update(owner, key, now, &mut |bytes| {
            let mut value = decode(bytes);
            let (keep, result) = change(&mut value);
            latest = Some(result);
            keep.map(|keep| (keep, encode(&value)))
        });
        // Only for the compiler: the change has run at least once.
        latest.unwrap_or_else(|| change(&mut T::default()).1)
    }
}

impl Buckets {
    fn update(&self, owner: Option<Owner>, key: Key, now: Time, change: Change<'_>) {
        let evicted = self.store.swap(&self.cell(key), |bucket| {
            // Most buckets hold one entry, and then this allocates nothing.
            let mut others = Vec::new();
            let mut own = None;
            for entry in live(bucket, now) {
                if entry.key == key {
                    own = Some(entry);
                } else {
                    others.push(entry);
                }
            }
            let owner = owner.or(own.as_ref().map(BucketEntry::owner)).unwrap_or_default();
            let Some((keep, mut value)) = change(own.map_or(&[], |own| own.value)) else { return (None, 0) };
            value.extend(owner.to_le_bytes());
            let is_kept = keep.until_ms > now.ms();
            let evicted = if is_kept { self.make_room(&mut others, key, owner, value.len(), now) } else { 0 };
            let mut changed = Vec::with_capacity(bucket.len() + value.len() + 32);
            changed.push(others.len() as u8 + u8::from(is_kept));
            for entry in &others {
                changed.extend_from_slice(entry.bytes);
            }
            if is_kept {
                changed.extend_from_slice(&key.0);
                changed = postcard::to_extend(&(keep, Bytes::new(&value)), changed).unwrap_or_default();
            }
            (Some(changed), evicted)
        });
        for _ in 0..evicted {
            self.store.host.signal(Signal::Event(self.eviction_event));
        }
    }

    /// Returns how many entries had to go, for one of `bytes` under `key`.
    fn make_room(
        &self,
        entries: &mut Vec<BucketEntry<'_>>,
        key: Key,
        owner: Owner,
        bytes: usize,
        now: Time,
    ) -> usize {
        let before = entries.len();
        let size = |entries: &[BucketEntry<'_>]| entries.iter().map(|entry| entry.value.len()).sum::<usize>();
        while entries.len() >= self.max_entries || size(entries) + bytes > BUCKET_BYTES {
            let shares = &mut *self.shares.borrow_mut();
            if shares.is_stale(now) {
                self.survey(shares, self.store.bucket(key), now);
            }
            let candidates = entries.iter().map(|entry| (entry.owner(), entry.keep));
            let Some(victim) = shares.victim(candidates, owner) else { break };
            entries.swap_remove(victim);
        }
        before - entries.len()
    }

    fn survey(&self, shares: &mut Shares, first: u64, now: Time) {
        shares.begin_survey(now);
        for bucket in first..first + SURVEYED_BUCKETS {
            let (bytes, _) =
                self.store.host.load(&cell_name(self.name, itoa::Buffer::new().format(bucket % BUCKETS)));
            for entry in live(&bytes, now) {
                // A bucket runs out of places or of bytes, and an entry counts by whichever it takes more of.
                shares.count(entry.owner(), entry.value.len().max(BUCKET_BYTES / BUCKET_ENTRIES));
            }
        }
    }

    fn cell(&self, key: Key) -> String {
        self.store.bucket_cell(self.name, key)
    }
}

impl BucketEntry<'_> {
    fn owner(&self) -> Owner {
        self.value.last_chunk().map_or(0, |bytes| Owner::from_le_bytes(*bytes))
    }
}

fn decode<T: Default + DeserializeOwned>(value: &[u8]) -> T {
    postcard::from_bytes(value).unwrap_or_default()
}

fn live(bucket: &[u8], now: Time) -> impl Iterator<Item = BucketEntry<'_>> {
    let mut rest = bucket.get(1..).unwrap_or_default();
    let next = move || {
        let (key, after_key) = rest.split_first_chunk()?;
        let ((keep, value), after) = postcard::take_from_bytes(after_key).ok()?;
        let bytes = &rest[..rest.len() - after.len()];
        rest = after;
        Some(BucketEntry { key: Key(*key), keep, value, bytes })
    };
    std::iter::from_fn(next).filter(move |entry| entry.keep.until_ms > now.ms())
}
