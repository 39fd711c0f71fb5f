//! The limits that operators have set for single customers.

use serde::{Deserialize, Serialize};

use crate::base::{Key, Time};
use crate::limit::{OverrideStatus, PendingCharge};
use crate::protocol::{OverrideEntry, SPREAD_MS};
use crate::state::{Horizons, Keep, Store, Table};

/// The feed keeps 250,000 entries, which is 15 to a bucket on average.
const BUCKET_ENTRIES: u8 = 64;
/// How many keys a worker remembers as having no override.
const ABSENT_SLOTS: usize = 1 << 16;

pub struct Overrides {
    table: Table<Override>,
    /// The limits that have any, so that the others cost a request nothing.
    counters: Horizons<Key>,
    /// Half the bits of keys that have none, which spares their next requests a host call. Empty until it is needed.
    absent: Vec<u64>,
    /// [`Horizons::orders`] when those were looked up.
    absent_as_of: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Override {
    limit: u32,
    at_ms: u64,
    until_ms: u64,
}

impl Overrides {
    pub fn new(store: &Store) -> Self {
        Self {
            table: Table::new(store, "overrides", "override_evicted").with_bucket_entries(BUCKET_ENTRIES),
            counters: Horizons::new(store, "overrides"),
            absent: Vec::new(),
            absent_as_of: 0,
        }
    }

    /// Gives `charge` its customer's own limit, if there is one.
    pub fn resize(&mut self, charge: &mut PendingCharge, now: Time) {
        let counter = charge.limit.override_id;
        if !self.counters.has(counter, now) {
            return;
        }
        if self.absent.is_empty() || self.absent_as_of != self.counters.orders() {
            self.absent_as_of = self.counters.orders();
            self.absent.clear();
            self.absent.resize(ABSENT_SLOTS, 0);
        }
        let entry = charge.key.within(counter);
        let mark = (u128::from_le_bytes(entry.0) >> 64) as u64;
        let slot = &mut self.absent[entry.short() as usize % ABSENT_SLOTS];
        if *slot == mark {
            return;
        }
        let found = self.table.get(entry, now);
        if found.until_ms == 0 {
            *slot = mark;
        } else if found.until_ms > now.ms() {
            let meter = charge.limit.meter_at(now).unwrap_or(*charge.limit.meter());
            charge.set_meter(meter.resized(found.limit));
            charge.overridden = OverrideStatus::InForce;
        } else if found.until_ms + charge.meter().window_ms + SPREAD_MS > now.ms() {
            charge.overridden = OverrideStatus::Ended;
        }
    }

    /// Takes in an override, or its end, from the feed.
    pub fn apply(&mut self, entry: &OverrideEntry, ttl_ms: u64, now: Time) {
        let forget_ms = now.ms().saturating_add(ttl_ms);
        let until_ms = forget_ms.saturating_sub(entry.memory_ms);
        self.table.update(entry.entry(), now, |known| {
            if known.at_ms >= entry.at_ms {
                return (None, ());
            }
            *known = Override { limit: entry.limit.max(1), at_ms: entry.at_ms, until_ms };
            (Some(Keep { worth: (until_ms > now.ms()).into(), until_ms: forget_ms }), ())
        });
        self.counters.extend(entry.counter, forget_ms, now);
    }
}
