//! Bans and operators' orders, as the feeds carry them.

use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::feed::{FeedEntry, FeedEvent};
use crate::base::{Grouping, Key, KeyHasher, Mode, Network};
use crate::policy::BanRule;

/// The most subjects of a [`BanEntry`], so that it fits a feed entry.
pub const MAX_SUBJECTS: usize = 9;

/// The gate of an operator's ban of an address.
pub const OPERATORS_GATE: &str = "ban";

/// The widest networks that an operator can ban.
pub const WIDEST_BAN: Grouping = Grouping { v4_prefix: 8, v6_prefix: 16 };

/// The life of a feed entry that only running Envoys and a waiting operator need.
pub const BRIEF_MS: u64 = 10_000;

/// A ban or its lifting, as a feed entry's body.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BanEntry {
    /// The client's key within the ban's table ID.
    pub entry: Key,
    /// Each part of that key by itself, so that an operator who knows only one can find this.
    pub subjects: Vec<Key>,
    pub route: Arc<str>,
    pub gate: Arc<str>,
    pub shadow: bool,
    pub at_ms: u64,
    pub count: u8,
    /// The last part of the feed entry's life, in which the ban is over.
    pub memory_ms: u64,
    /// An operator's reason.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// Set for an operator's ban of a whole network. Its one subject is the [widest](WIDEST_BAN) network round it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
}

impl BanEntry {
    pub fn blank(ban_rule: &BanRule, entry: Key, subjects: Vec<Key>) -> Self {
        Self {
            entry,
            subjects,
            route: ban_rule.route.clone(),
            gate: ban_rule.gate.name.clone(),
            shadow: ban_rule.gate.mode == Mode::Shadow,
            ..Self::default()
        }
    }

    /// What is left of the ban, when its entry has `ttl_ms` to live.
    pub fn left_ms(&self, ttl_ms: u64) -> u64 {
        if self.count == 0 { 0 } else { ttl_ms.saturating_sub(self.memory_ms) }
    }
}

pub fn network_key(hasher: KeyHasher, network: IpNet) -> Key {
    let hasher = hasher.part(b'N', &[network.prefix_len()]);
    match network.trunc() {
        IpNet::V4(v4) => hasher.part(4, &v4.addr().octets()).finish(),
        IpNet::V6(v6) => hasher.part(6, &v6.addr().octets()).finish(),
    }
}

/// What an operator does, as a feed entry's body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorOrder {
    Ban(BanEntry),
    /// Forgets this entry of the Envoy's own counts.
    Reset(Key),
    /// Asks each Envoy to publish again the ban that it holds on this entry. The fields give what its table does not
    /// keep.
    Recall(BanEntry),
    /// Likewise for the tags on this address.
    RecallTags(Key),
}

impl OperatorOrder {
    pub fn into_entry(self, ttl_ms: u64) -> FeedEntry {
        FeedEntry::new(&FeedEvent::Order(self), ttl_ms)
    }
}

/// The table IDs of what operators do to an address.
#[derive(Clone, Copy)]
pub struct OperatorTables {
    pub bans: Key,
    /// While one lasts, no tag applies to the address.
    pub pardons: Key,
}

impl OperatorTables {
    pub fn new(namespace: &str) -> Self {
        let id = |name: &[u8]| KeyHasher::new(namespace.as_bytes()).part(b'd', name).finish();
        Self { bans: id(b"bans"), pardons: id(b"pardons") }
    }
}
