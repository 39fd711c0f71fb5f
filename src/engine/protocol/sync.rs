//! What no request waits for: reports, and the feeds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::audit::AuditEvent;
use super::feed::{Feed, FeedEntry};
use super::series::{Outlook, SeriesReport};
use super::stats::StatsReport;
use crate::base::{Key, is_default};

/// What a filter saw alone, and its poll of the feeds. No request waits for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncRequest {
    pub namespace: Arc<str>,
    pub streaks: Vec<StreakReport>,
    pub strikes: Vec<Strike>,
    pub publish: Vec<FeedEntry>,
    pub tallies: Vec<Tally>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<SeriesReport>,
    /// Lines for the audit log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<AuditEvent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<Publication>,
    /// The keys of things that the origin has shown to exist, which ends their misses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<Key>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<Writer>,
    /// A statistics report, for the console. A filter that makes them sends `tallies` only beside one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bulletin: Option<StatsReport>,
    /// Asks for the feed entries after this [`SyncResponse::cursor`]; empty at first. `None` asks for none.
    pub cursor: Option<String>,
    /// Goes with `cursor`. If a feed has lost the cursor's place, this says for how long the loss matters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<FeedHorizon>,
    /// The Envoy has refused a client on a count that Redis has lost.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_lost_count: bool,
    /// The Envoy polls for a lease. While any Envoy of a namespace does not, none has an allowance.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_reserves: bool,
}

/// The longest life left among the feed entries that an Envoy has read from one feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedHorizon {
    pub feed: Feed,
    pub ttl_ms: u64,
}

/// An empty result to remember.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissReport {
    pub key: Key,
    /// The requests that it speaks for.
    pub variant: Key,
    pub ttl_ms: u64,
    /// For the ledger.
    pub route: Arc<str>,
    pub id: Option<Arc<str>>,
}

/// An address that has sent a write. It may have made anything, so for `ttl_ms` no remembered miss answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    pub address: Key,
    pub ttl_ms: u64,
}

/// An ID that exists. With no index, it only ends the ID's misses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub index: Option<Arc<str>>,
    pub id: Arc<str>,
}

/// Part of one client's history on one route, to merge with what other Envoys reported.
///
/// Reports arrive out of order, so times are the reporters' own. A report with no misses never creates a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreakReport {
    pub name: Arc<str>,
    pub key: Key,
    /// The streak is complete when this many misses lie between two resets, and within `within_ms`.
    pub after: u32,
    pub within_ms: u64,
    /// When a result that was not empty last ended the streak; 0 for never.
    pub reset_us: u64,
    pub misses: Vec<StreakMiss>,
    /// Whether this report may complete a run that holds one of its own misses, and so use that run up.
    pub completes: bool,
}

/// One empty result in a streak. Misses with one `id` count once, at the latest time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreakMiss {
    pub at_us: u64,
    pub id: u32,
}

/// One event in a sliding window. It "strikes out" when it is at least the `after`th within `within_ms`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strike {
    pub name: Arc<str>,
    pub key: Key,
    pub after: u32,
    pub within_ms: u64,
}

/// Decisions since the last report, refusals from memory among them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub route: Arc<str>,
    pub gate: Arc<str>,
    pub outcome: Arc<str>,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncResponse {
    /// Indexes into [`SyncRequest::streaks`] of the reports that completed a streak.
    pub completed: Vec<u16>,
    /// Indexes into [`SyncRequest::streaks`] of the other reports whose reset ended a run of misses.
    pub ended: Vec<u16>,
    /// Indexes into [`SyncRequest::strikes`] of those that struck out.
    pub struck_out: Vec<u16>,
    /// One for each of [`SyncRequest::reports`]; `None` where Redis did not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outlooks: Vec<Option<Outlook>>,
    /// Some of [`SyncRequest::ids`] may not have been stored, so all should be sent again.
    #[serde(skip_serializing_if = "is_default")]
    pub ids_lost: bool,
    /// Likewise for [`SyncRequest::publish`].
    #[serde(skip_serializing_if = "is_default")]
    pub marks_lost: bool,
    /// [`SyncRequest::bulletin`] may not have been stored, so it should be sent again.
    #[serde(skip_serializing_if = "is_default")]
    pub bulletin_lost: bool,
    /// Redis lacks the outline of the policy that the statistics report announced.
    #[serde(skip_serializing_if = "is_default")]
    pub wants_policy: bool,
    /// Live feed entries, oldest first. A later reply may bring older ones.
    pub marks: Vec<FeedEntry>,
    /// Where to read on from. It is opaque, and at most 256 bytes. `None` when the feeds were not read.
    pub cursor: Option<String>,
    /// More feed entries wait after `cursor`.
    pub more: bool,
}
