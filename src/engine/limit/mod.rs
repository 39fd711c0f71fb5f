//! The `limits` gates: what a request is charged, and what this Envoy knows of each count.

mod blame;
mod charge;
mod gate;
mod hits;
mod hold;
mod key;
mod known;
mod last_refusal;
mod local_counts;

pub(crate) use self::charge::{OverrideStatus, PendingCharge};
pub(crate) use self::gate::{limit_applies, preflight_charges, read_charges};
pub(crate) use self::hits::{ExceededCharge, LimitHits, quotas};
pub(crate) use self::hold::{Hold, LateCharge};
pub(crate) use self::key::KeyReader;
pub(crate) use self::known::Standings;
pub(crate) use self::last_refusal::RefusalTrust;
pub(crate) use self::local_counts::LocalCounts;
