//! What filters and limiters say to each other: JSON over POST, with `authorization: Bearer TOKEN`.
//!
//! The version is in the path. Both sides ignore fields that they do not know.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::adaptive::{Outlook, Report};
use crate::audit::Event;
use crate::key::Key;
use crate::meter::Meter;

/// Takes a [`Batch`] and answers [`Verdicts`]. An empty batch is a probe of Redis.
pub const BATCH_PATH: &str = "/v1/batch";
/// Takes a [`Sync`] and answers [`Synced`].
pub const SYNC_PATH: &str = "/v1/sync";
/// Takes a [`Lookup`] and answers [`Found`]. It needs the admin token, as does [`ACT_PATH`].
pub const LOOKUP_PATH: &str = "/v1/admin/lookup";
/// Takes an [`Act`].
pub const ACT_PATH: &str = "/v1/admin/act";

/// The longest body of a request or a reply.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// Charges in one question.
pub const MAX_QUESTION_CHARGES: usize = 130;
/// Charges and settlements together in one batch; also the most questions, and the most counters.
pub const MAX_BATCH_CHARGES: usize = 1024;
/// Items in each list of a [`Sync`], and marks in a [`Synced`].
pub const MAX_SYNC_ITEMS: usize = 512;
/// Reports in a [`Sync`]. Each costs Redis two calls.
pub const MAX_REPORTS: usize = 64;
/// The longest name of a counter, a streak or a namespace.
pub const MAX_NAME_BYTES: usize = 160;
/// The longest [`Mark::body`].
pub const MAX_MARK_BYTES: usize = 1024;
/// Misses in one [`StreakReport`].
pub const MAX_REPORTED_MISSES: usize = 8;
/// The longest streak that a policy may ask for.
pub const MAX_STREAK: u32 = 1000;

/// Names go into Redis keys, so they hold no braces, spaces or colons.
pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./~@".contains(&byte))
}

/// Settlements are applied first; then the questions are decided, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub namespace: Arc<str>,
    pub counters: Vec<Arc<Counter>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settlements: Vec<Settlement>,
    pub questions: Vec<Question>,
}

/// A limit. Its state for one client is found by namespace, algorithm, name and key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub meter: Meter,
}

/// One request's charges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// How much longer the filter will wait, from when the batch left.
    #[serde(rename = "ms")]
    pub patience_ms: u32,
    /// Of those with one algorithm, counter name and key, all but one must [`Charge::peek`].
    #[serde(rename = "c")]
    pub charges: Vec<Charge>,
}

/// A charge is spent only if every charge of its own group fits, and every charge of group 0.
/// So group 0 can refuse the request, and the others (shadow and flagging limits) only observe.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// An index into [`Batch::counters`].
    #[serde(rename = "i")]
    pub counter: u16,
    #[serde(rename = "k")]
    pub key: Key,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub cost: u32,
    /// The slot (`concurrency`) or the member (`distinct`).
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: u8,
    /// Must fit like any other, but spends nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peek: bool,
}

/// A change to a counter that follows from how a request ended. Nobody waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    #[serde(rename = "i")]
    pub counter: u16,
    #[serde(rename = "k")]
    pub key: Key,
    pub change: Change,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub cost: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// [`Meter::spend`], whether or not it fits.
    Spend,
    /// [`Meter::refund`] of the charge that had this [`Verdict::at_ms`].
    Refund(u64),
    /// Forgets the key's history.
    Reset,
}

/// One for each question, in order; `None` is "no verdict".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    pub verdicts: Vec<Option<Verdict>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    /// [`Meter::wait_ms`] for each charge, in order. Empty when all fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_ms: Vec<u64>,
    /// Redis's time for each charge, in order, which a refund must quote. Shards' clocks differ.
    /// Empty unless some counter of the question is [`Meter::refundable`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at_ms: Vec<u64>,
    /// The longest delay that [`Meter::spend`] gave for a charge of group 0.
    #[serde(skip_serializing_if = "is_default")]
    pub delay_ms: u64,
    /// A wait rests on a charge in another slot's transaction, which may yet be refunded.
    #[serde(skip_serializing_if = "is_default")]
    pub provisional: bool,
    /// [`Meter::left`] after each charge of an admitted request. Empty when none is low.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<Option<u32>>,
}

impl Verdict {
    pub fn wait_ms(&self, charge: usize) -> u64 {
        self.waits_ms.get(charge).copied().unwrap_or(0)
    }
}

/// What a filter saw alone, and its poll of the feeds. No request waits for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sync {
    pub namespace: Arc<str>,
    pub streaks: Vec<StreakReport>,
    pub strikes: Vec<Strike>,
    pub publish: Vec<Mark>,
    pub tallies: Vec<Tally>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<Report>,
    /// For the audit log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// Asks for the marks after this [`Synced::cursor`]; empty at first. `None` asks for none.
    pub cursor: Option<String>,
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
    pub misses: Vec<Miss>,
    /// Whether this report may complete a run that holds one of its own misses, and so use that run up.
    pub completes: bool,
}

/// Misses with one `id` count once, at the latest time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Miss {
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

/// Each feed is bounded by itself, so that a flood of one kind cannot push out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feed {
    Tags,
    Resets,
    Bans,
    /// What operators do.
    Orders,
    /// From a later release; skipped.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub feed: Feed,
    /// The life that it has left, so that no two machines' clocks are compared.
    pub ttl_ms: u64,
    /// Only filters read this.
    pub body: String,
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
pub struct Synced {
    /// Indexes into [`Sync::streaks`] of the reports that completed a streak.
    pub completed: Vec<u16>,
    /// Indexes into [`Sync::streaks`] of the other reports whose reset ended a run of misses.
    pub ended: Vec<u16>,
    /// Indexes into [`Sync::strikes`] of those that struck out.
    pub struck_out: Vec<u16>,
    /// One for each of [`Sync::reports`]; `None` where Redis did not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outlooks: Vec<Option<Outlook>>,
    /// Live marks, oldest first.
    pub marks: Vec<Mark>,
    /// Opaque, and at most 256 bytes. `None` when the feeds were not read.
    pub cursor: Option<String>,
    /// More marks wait after `cursor`.
    pub more: bool,
}

/// What an operator wants to know. It changes nothing: every charge must [`Charge::peek`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lookup {
    pub batch: Batch,
    /// Finds the live marks that name any of these.
    pub subjects: Vec<Key>,
    pub reports: Vec<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    pub verdicts: Vec<Option<Verdict>>,
    pub marks: Vec<Mark>,
    pub outlooks: Vec<Option<Outlook>>,
}

/// What an operator does. It can be repeated with no harm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Act {
    /// Only its settlements are applied.
    pub batch: Batch,
    pub publish: Vec<Mark>,
    pub event: Event,
}

fn one() -> u32 {
    1
}

fn is_one(value: &u32) -> bool {
    *value == 1
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
