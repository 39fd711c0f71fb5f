//! What operators ask and do.

use serde::{Deserialize, Serialize};

use super::audit::AuditEvent;
use super::batch::{Batch, Verdict};
use super::feed::FeedEntry;
use super::series::{Outlook, SeriesReport};
use crate::base::Key;

/// The most [`LookupResponse::marks`].
pub const MAX_FOUND_ENTRIES: usize = 1000;
/// The most [`ActRequest::publish`]: room to lift every ban that was found, and those that were not.
pub const MAX_ACT_ENTRIES: usize = 2 * MAX_FOUND_ENTRIES;
/// The time in which every Envoy gets an order and answers it, and a refusal that it remembers lapses.
pub const SPREAD_MS: u64 = 1200;

/// What an operator wants to know. It changes no count and no ban: every charge must [`peek`](super::Charge::peek).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LookupRequest {
    pub batch: Batch,
    /// Finds the live feed entries that name any of these.
    pub subjects: Vec<Key>,
    pub reports: Vec<SeriesReport>,
    /// Orders that make the Envoys publish what they hold. They are sent only if Redis may have lost feed entries.
    pub recalls: Vec<FeedEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LookupResponse {
    pub verdicts: Vec<Option<Verdict>>,
    pub marks: Vec<FeedEntry>,
    pub outlooks: Vec<Option<Outlook>>,
    /// There may be more feed entries on the subjects: Redis has lost some, or too many were found.
    pub is_partial: bool,
    /// The limiter's time when it answered.
    pub now_ms: u64,
}

/// What an operator does. It can be repeated with no harm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActRequest {
    /// A batch, of which only the settlements are applied.
    pub batch: Batch,
    pub publish: Vec<FeedEntry>,
    pub event: AuditEvent,
}
