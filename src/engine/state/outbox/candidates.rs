//! The clients that a report may earn a penalty, once the limiter has added other Envoys' reports to it.

use std::net::IpAddr;
use std::sync::Arc;

use crate::base::Key;
use crate::policy::{BanRule, TagRule};

pub enum PenaltyCandidate {
    /// It got an empty result.
    Tag(TagCandidate),
    /// It was refused by a limit that has a `ban`.
    Ban(BanCandidate),
}

#[derive(Clone)]
pub struct TagCandidate {
    pub rule: Arc<TagRule>,
    pub client: ClientKeys,
}

#[derive(Clone, Copy)]
pub struct ClientKeys {
    pub address: Key,
    /// What it is followed by: its cookie if it has one, and otherwise its address and User-Agent.
    pub own: Key,
}

/// A client that a `ban` applies to, and that is not banned.
#[derive(Clone)]
pub struct BanCandidate {
    pub rule: Arc<BanRule>,
    pub address: IpAddr,
    /// Its key within the rule's table ID.
    pub entry: Key,
    pub subjects: Vec<Key>,
    /// When it was last banned, or had a ban lifted. Its strikes count from then.
    pub since_ms: u64,
}
