//! What requests wait for: questions, and their verdicts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::allowance::Reserve;
use crate::base::{Key, is_default};
use crate::meter::Counter;

/// What one callout asks. Settlements are applied first; then the questions are decided, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub namespace: Arc<str>,
    pub counters: Vec<Arc<Counter>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settlements: Vec<Settlement>,
    pub questions: Vec<Question>,
    /// The existence queries, in the order of their questions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub looks: Vec<ExistenceQuery>,
}

/// Asks whether the thing that a request wants exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExistenceQuery {
    /// An index into [`Batch::questions`].
    #[serde(rename = "q")]
    pub question: u16,
    /// If it is absent, the request is a guess, which spends only its [`Charge::personal`] charges.
    #[serde(rename = "r")]
    pub refuses: bool,
    #[serde(rename = "a")]
    pub about: QueryTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueryTarget {
    Index {
        name: Arc<str>,
        id: Arc<str>,
        /// It may be absent though it is newer than the watermark.
        #[serde(default, skip_serializing_if = "is_default")]
        checks_fresh: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        wait: RoundWait,
    },
    /// Absent if a remembered [miss](super::MissReport) speaks for the request, present if the thing has only other
    /// misses, and otherwise unknown.
    Miss {
        key: Key,
        variants: [Key; 2],
        /// The client's address. No miss speaks for a [`Writer`](super::Writer).
        #[serde(default, skip_serializing_if = "is_default")]
        address: Option<Key>,
        /// The Envoy has such a miss, which Redis may not have yet. It holds unless the thing was found since.
        #[serde(default, skip_serializing_if = "is_default")]
        is_known: bool,
    },
}

/// How a request stands to the rounds in which `ids sync` reads new rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoundWait {
    /// It can wait for one.
    Possible,
    /// It is waiting.
    Begun,
    /// A round that began after it came has ended.
    Over,
    #[default]
    #[serde(other)]
    Impossible,
}

/// A follower's rounds, which are numbered in the order in which they begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rounds {
    /// Any round from this number on has yet to begin.
    pub next: u64,
    pub ended: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Existence {
    Present,
    Absent,
    /// Absent, but it might be new. If the query refuses, the question has spent nothing, and waits for a round.
    Pending,
    /// Absent, but one of the few that the origin gets all the same, as it may know better.
    Doubted,
    #[serde(other)]
    Unknown,
}

/// One request's charges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// How much longer the filter will wait, from when the batch left.
    #[serde(rename = "ms")]
    pub patience_ms: u32,
    /// Of the charges with one algorithm, counter name and key, all but one must [`Charge::peek`].
    #[serde(rename = "c")]
    pub charges: Vec<Charge>,
}

/// What a request asks of one counter. A charge is spent only if every charge of its own group fits, and every charge
/// of group 0. So group 0 can refuse the request, and the others (shadow and flagging limits) only observe.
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
    /// The count is this client's alone. Only a question with existence queries says so.
    #[serde(rename = "p", default, skip_serializing_if = "is_default")]
    pub personal: bool,
    #[serde(rename = "r", default, skip_serializing_if = "is_default")]
    pub reserve: Reserve,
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
    /// [`Meter::spend`](crate::meter::Meter::spend), whether or not it fits.
    Spend,
    /// [`Meter::refund`](crate::meter::Meter::refund) of the charge that had this [`Verdict::at_ms`].
    Refund(u64),
    /// Forgets the key's history.
    Reset,
}

/// The answer to a batch: one verdict for each question, in order. `None` is "no verdict".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    pub verdicts: Vec<Option<Verdict>>,
    /// Some verdict is missing because Redis is full, which a flood of new keys can bring about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_full: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    /// [`Meter::wait_ms`](crate::meter::Meter::wait_ms) for each charge, in order. Empty when all fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_ms: Vec<u64>,
    /// Redis's time for each charge, in order, which a refund must quote. Shards' clocks differ.
    /// Empty unless some counter of the question is [refundable](crate::meter::Meter::refundable).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub at_ms: Vec<u64>,
    /// The longest delay that [`Meter::spend`](crate::meter::Meter::spend) gave for a charge of group 0.
    #[serde(skip_serializing_if = "is_default")]
    pub delay_ms: u64,
    /// A wait rests on a charge in another slot's transaction, which may yet be refunded.
    #[serde(skip_serializing_if = "is_default")]
    pub provisional: bool,
    /// [`Meter::left`](crate::meter::Meter::left) after each charge of an admitted request. Empty when none is low.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<Option<u32>>,
    /// The answer to each of the question's existence queries, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<Existence>,
    /// How much longer the miss that a query found is remembered.
    #[serde(skip_serializing_if = "is_default")]
    pub remembered_ms: u64,
    /// Set if the request should be asked about again after the follower's next round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<Rounds>,
    /// An existence query refused the request, so only its [`Charge::personal`] charges can have been spent.
    #[serde(skip_serializing_if = "is_default")]
    pub is_guess: bool,
    /// The request fits only by using a [kept](Reserve::Kept) reserve, so it should be asked about again. The rest of
    /// the verdict is a provisional refusal, for when it cannot be.
    #[serde(skip_serializing_if = "is_default")]
    pub is_held: bool,
    /// Indexes of the charges with a reserve whose keys should close.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub high: Vec<u8>,
}

impl ExistenceQuery {
    /// The room that it takes in a batch, where a charge takes 1. So a batch of long IDs fits a body too.
    pub fn size(&self) -> usize {
        match &self.about {
            QueryTarget::Index { id, .. } => 1 + id.len() / 128,
            QueryTarget::Miss { .. } => 1,
        }
    }
}

impl Verdict {
    pub fn wait_ms(&self, charge: usize) -> u64 {
        self.waits_ms.get(charge).copied().unwrap_or(0)
    }
}

fn one() -> u32 {
    1
}

fn is_one(value: &u32) -> bool {
    *value == 1
}

/// How long a batch's callout outlasts the verdicts' timeout. Envoy's timer runs on while a busy worker has yet to
/// read the answer, and a verdict that comes late still says which charges to hand back.
pub(crate) const GRACE_MS: u64 = 5000;
