//! The `limits` gates: what a request is charged, and what this Envoy knows of each count.

mod charge;
mod hold;
mod key;
mod last_refusal;
mod local_counts;

pub(crate) use self::charge::PendingCharge;
pub(crate) use self::hold::{Hold, LateCharge};
pub(crate) use self::key::KeyReader;
pub(crate) use self::last_refusal::{LocalStanding, RefusalTrust};
pub(crate) use self::local_counts::LocalCounts;
