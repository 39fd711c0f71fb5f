//! Allowances: reports of what an Envoy admitted alone, and the lease under which it may.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Key, is_default};
use crate::meter::{Algorithm, Counter, Meter};

/// The whole reserve, as a [`Lease::share`].
pub const WHOLE_SHARE: u32 = 1 << 16;
/// How long an Envoy may use its share, from when it sent the poll.
pub const LEASE_MS: u64 = 1500;
/// How long Redis keeps a silent Envoy's share. The rest is for that Envoy's last reports.
pub const MEMBER_LIFE_MS: u64 = 2 * LEASE_MS;
/// The oldest admission that is reported, and so the longest that Redis must know a report again.
pub const MAX_REPORT_AGE_MS: u64 = 3_600_000;
/// Admissions in one report.
pub const MAX_ADMISSIONS: usize = 512;
/// Closings in one [`LeaseRequest`].
pub const MAX_CLOSINGS: usize = 64;

/// The part of a limit that is divided among the Envoys. `None` if its algorithm has none.
pub fn reserve_of(meter: &Meter) -> Option<u32> {
    match meter.algorithm {
        Algorithm::SlidingWindow | Algorithm::FixedWindow => Some(meter.limit / 4),
        _ => None,
    }
}

/// How a charge treats its limit's reserve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reserve {
    #[default]
    None,
    /// Allowances may be in use. If the charge fits only by using the reserve, its request is held.
    Kept,
    /// The charge may use the reserve. Its verdict still says whether the count is high.
    Open,
}

/// What one worker admitted alone. It is sent until it is stored, and counts once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdmissionReport {
    pub namespace: Arc<str>,
    pub sender: Key,
    /// Rises from 1 for each sender, and none is sent until the one before is stored.
    pub number: u32,
    pub counters: Vec<Arc<Counter>>,
    pub admissions: Vec<ReportedAdmission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportedAdmission {
    /// An index into [`AdmissionReport::counters`].
    #[serde(rename = "i")]
    pub counter: u16,
    #[serde(rename = "k")]
    pub key: Key,
    #[serde(rename = "c")]
    pub cost: u32,
    /// How long before this callout it was admitted, so that no two machines' clocks are compared.
    #[serde(rename = "ms")]
    pub age_ms: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportReceipt {
    /// False if some of it may not have been stored, so all should be sent again.
    pub is_stored: bool,
    /// Indexes of admissions, one for each key whose count is now over half its limit.
    pub high: Vec<u16>,
}

/// Publishes closings, and may renew the Envoy's lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseRequest {
    pub namespace: Arc<str>,
    pub closings: Vec<Closing>,
    pub poll: Option<LeasePoll>,
}

/// Ends every allowance on one key, for a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    /// The client's key within the limit's table ID.
    pub entry: Key,
    /// The life that it has left.
    pub ttl_ms: u64,
    /// Its place in the feed of closings. Only the limiter sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeasePoll {
    pub envoy: Key,
    /// Rises with each poll of an Envoy's.
    pub number: u32,
    /// A digest of its limits that have a reserve. `None` if it has counted without the reserve since its last poll.
    pub terms: Option<Key>,
    /// As far as this Envoy can tell, nothing has been counted in the namespace before.
    pub is_first: bool,
    /// The [`Lease::epoch`] of `cursor` and `acknowledged`.
    pub epoch: u64,
    /// The last position that it has read.
    pub cursor: u64,
    /// Redis has all that the Envoy admitted before it read this position.
    pub acknowledged: u64,
    /// The largest share under which it may have unreported admissions.
    pub using: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseResponse {
    /// False if Redis did not take the call.
    pub is_stored: bool,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    /// Changes when Redis may have lost leases or closings. Positions then start again.
    pub epoch: u64,
    /// This Envoy's part of every reserve, out of [`WHOLE_SHARE`].
    pub share: u32,
    /// For how long every Envoy has kept the same reserves.
    pub agreed_ms: u64,
    /// Every Envoy with a share has acknowledged this position.
    pub settled: u64,
    /// The live closings after the poll's cursor, up to the new `cursor`.
    pub closings: Vec<Closing>,
    pub cursor: u64,
    /// More wait after `cursor`.
    pub more: bool,
    /// The feed has lost closings that this Envoy had not read, which last this long at most.
    pub blind_ms: u64,
}
