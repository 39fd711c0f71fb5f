//! One customer's own size of a limit, as its feed carries it.

use serde::{Deserialize, Serialize};

use crate::base::Key;

/// The length of an override that has no end.
pub const FOR_GOOD_MS: u64 = 100 * 366 * 86_400_000;

/// An override or its end, as a feed entry's body.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OverrideEntry {
    /// The limit's [`override_id`](crate::policy::Limit::override_id).
    pub counter: Key,
    pub key: Key,
    /// Each part of that key by itself, by which operators find this.
    pub subjects: Vec<Key>,
    pub limit: u32,
    /// This orders one key's entries, which arrive in any order.
    pub at_ms: u64,
    /// The last part of the feed entry's life, in which the override is over. For one that only ends another, all.
    pub memory_ms: u64,
    /// The operator's reason.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl OverrideEntry {
    /// Its name among the overrides of all limits.
    pub fn entry(&self) -> Key {
        self.key.within(self.counter)
    }
}
