//! This Envoy's table of bans.

use serde::{Deserialize, Serialize};

use crate::base::{Key, Time};
use crate::state::{Keep, Store, Table};

/// The entries that one bucket holds. The feeds of bans and orders keep 300,000, which is 18 to a bucket on average.
/// Keys spread unevenly, but the chance that any bucket gets more than this is under one in a trillion.
const BUCKET_ENTRIES: u8 = 64;

/// One client's latest ban, or its lifting, under one `ban`. It outlasts the ban, so that a repeat is known for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BanState {
    /// When it was imposed or lifted. This orders one client's feed entries, which arrive in any order.
    pub at_ms: u64,
    pub until_ms: u64,
    /// Bans so far, this one too; 0 once lifted.
    pub count: u8,
}

pub struct BanTable {
    table: Table<BanState>,
}

impl BanState {
    /// How much longer it lasts. `None` unless it is in force.
    pub fn left_ms(&self, now: Time) -> Option<u64> {
        if self.until_ms > now.ms() { Some(self.until_ms - now.ms()) } else { None }
    }
}

impl BanTable {
    pub fn new(store: &Store) -> Self {
        let table = Table::new(store, "bans", "ban_evicted").with_bucket_entries(BUCKET_ENTRIES);
        Self { table }
    }

    pub fn get(&self, entry: Key, now: Time) -> BanState {
        self.table.get(entry, now)
    }

    /// Stores `ban` if `replaces` accepts what was there, and returns whether it did. A full table keeps operators'
    /// orders longest.
    pub fn put(
        &self,
        entry: Key,
        ban: BanState,
        forget_ms: u64,
        is_order: bool,
        replaces: impl Fn(&BanState) -> bool,
        now: Time,
    ) -> bool {
        self.table.update(entry, now, |known| {
            if !replaces(known) {
                return (None, false);
            }
            *known = ban;
            (Some(Keep { worth: is_order.into(), until_ms: forget_ms }), true)
        })
    }
}
