//! What an Envoy has spent of each key's allowance, and which keys are closed.
//!
//! Unlike the other tables, this one forgets nothing that matters. With no room, it closes more keys than it must.

use serde::{Deserialize, Serialize};

use super::lease::LeaseState;
use crate::base::{Key, Time};
use crate::protocol::{Closing, Lease};
use crate::state::Store;

const TABLE: &str = "allowances";
/// The most spends, and the most closed keys, in a bucket.
const BUCKET_ENTRIES: usize = 16;
/// How long a closing has to come back through the feed before it is published again.
const ANNOUNCE_MS: u64 = 1000;

pub struct KeyTable(Store);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Bucket {
    spends: Vec<Spend>,
    closed: Vec<ClosedKey>,
    /// Every key of the bucket is closed until then, for the sake of one that had no room.
    closed_until_ms: u64,
}

/// It counts until its generation is reported, so renewing an allowance needs no write.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Spend {
    entry: Key,
    generation: u64,
    cost: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ClosedKey {
    entry: Key,
    until_ms: u64,
    /// Until then, a closing that this Envoy has published may still be on its way.
    announced_until_ms: u64,
    /// The latest closing from the feed, and the one before, which covers until the latest is settled.
    notices: [Notice; 2],
}

/// A closing that every Envoy will read.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Notice {
    epoch: u64,
    position: u64,
    /// No Envoy ends it before this.
    until_ms: u64,
}

/// Why a key should be closed.
#[derive(Clone, Copy)]
pub struct CloseRequest {
    /// A closing in the feed is enough if it lasts until then.
    pub needed_until_ms: u64,
    /// The end of a new one.
    pub until_ms: u64,
    /// Whether another worker's closing is enough, though it has yet to reach the feed.
    pub trusts_announcement: bool,
}

impl KeyTable {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Returns whether the key is open and `cost` fits its `allowance`. Unless it is to `peek`, that spends the cost.
    pub fn spend(
        &self,
        entry: Key,
        cost: u32,
        allowance: u32,
        peek: bool,
        lease: &LeaseState,
        now: Time,
    ) -> bool {
        let reported = lease.oldest_generation();
        self.0.update(&self.0.bucket_cell(TABLE, entry), |bucket: &mut Bucket| {
            if bucket.closed_until_ms > now.ms() || bucket.closed(entry, now).is_some() {
                return false;
            }
            let unreported = || bucket.spends.iter().filter(|spend| spend.generation >= reported);
            let spent: u32 = unreported().filter(|spend| spend.entry == entry).map(|spend| spend.cost).sum();
            if spent.saturating_add(cost) > allowance || unreported().count() >= BUCKET_ENTRIES {
                return false;
            }
            if !peek {
                bucket.closed.retain(|key| key.until_ms > now.ms());
                bucket.spends.retain(|spend| spend.generation >= reported);
                bucket.add(Spend { entry, generation: lease.generation, cost });
            }
            true
        })
    }

    /// Whether no Envoy has anything unreported on the key, or will admit it alone before `until_ms`.
    pub fn is_released(&self, entry: Key, until_ms: u64, lease: &LeaseState, now: Time) -> bool {
        let bucket: Bucket = self.0.read(&self.0.bucket_cell(TABLE, entry));
        let Some(key) = bucket.closed(entry, now) else { return false };
        let covers = |notice: &Notice| {
            notice.epoch == lease.epoch && notice.position <= lease.settled && notice.until_ms >= until_ms
        };
        key.notices.iter().any(covers)
    }

    /// Closes a key in this Envoy. Returns whether the others must be told.
    pub fn close(&self, entry: Key, request: CloseRequest, epoch: u64, now: Time) -> bool {
        self.0.update(&self.0.bucket_cell(TABLE, entry), |bucket: &mut Bucket| {
            let key = bucket.close(entry, now);
            let [latest, _] = key.notices;
            let is_in_feed = latest.epoch == epoch && latest.until_ms >= request.needed_until_ms;
            let is_announced = request.trusts_announcement && key.announced_until_ms > now.ms();
            if is_in_feed || is_announced {
                return false;
            }
            key.until_ms = key.until_ms.max(request.until_ms);
            key.announced_until_ms = now.ms() + ANNOUNCE_MS;
            true
        })
    }

    /// Takes in a closing from the feed. Redis read its life at some time between `asked_ms` and `now`.
    pub fn apply(&self, closing: &Closing, lease: &Lease, asked_ms: u64, now: Time) {
        let until_ms = asked_ms.saturating_add(closing.ttl_ms);
        let notice = Notice { epoch: lease.epoch, position: closing.position, until_ms };
        self.0.update(&self.0.bucket_cell(TABLE, closing.entry), |bucket: &mut Bucket| {
            let key = bucket.close(closing.entry, now);
            key.until_ms = key.until_ms.max(now.ms().saturating_add(closing.ttl_ms));
            let [latest, _] = key.notices;
            // Several Envoys close a key at about the same time, and the first of those is settled first.
            if latest.epoch != notice.epoch || notice.until_ms >= latest.until_ms.saturating_add(ANNOUNCE_MS)
            {
                key.notices = [notice, latest];
            }
        });
    }
}

impl Bucket {
    fn closed(&self, entry: Key, now: Time) -> Option<&ClosedKey> {
        self.closed.iter().find(|key| key.entry == entry && key.until_ms > now.ms())
    }

    fn add(&mut self, spend: Spend) {
        let is_same = |known: &&mut Spend| known.entry == spend.entry && known.generation == spend.generation;
        match self.spends.iter_mut().find(is_same) {
            Some(known) => known.cost += spend.cost,
            None => self.spends.push(spend),
        }
    }

    /// The record of a closed key, which is added if it is new.
    fn close(&mut self, entry: Key, now: Time) -> &mut ClosedKey {
        self.closed.retain(|key| key.until_ms > now.ms());
        if let Some(position) = self.closed.iter().position(|key| key.entry == entry) {
            return &mut self.closed[position];
        }
        if self.closed.len() == BUCKET_ENTRIES {
            let oldest = self.closed.remove(0);
            self.closed_until_ms = self.closed_until_ms.max(oldest.until_ms);
        }
        let position = self.closed.len();
        self.closed.push(ClosedKey { entry, ..ClosedKey::default() });
        &mut self.closed[position]
    }
}
