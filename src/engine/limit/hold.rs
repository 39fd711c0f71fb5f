//! The charges whose counts change when their request ends.

use std::cell::Cell;
use std::rc::Rc;

use super::charge::PendingCharge;
use crate::policy::Count;
use crate::protocol::Verdict;

/// What is to become of a charge that Redis may have made for a request which could not wait for the verdict.
/// The verdict and the request's end come in either order, and the later one settles the charge.
#[derive(Clone, Copy, Default)]
pub enum LateCharge {
    /// It is handed back when the verdict comes.
    #[default]
    Unwanted,
    Wanted,
    /// It is wanted, and was made at this time by Redis's clock.
    Made(u64),
}

/// An admitted request's claim, where its end changes the count.
pub struct Hold {
    pub charge: PendingCharge,
    /// When this Envoy's table was charged, and when Redis was.
    pub local_ms: Option<u64>,
    pub remote_ms: Option<u64>,
    /// Set if the request went on without a verdict that may yet come.
    pub late: Option<Rc<Cell<LateCharge>>>,
}

impl Hold {
    /// `local_ms` has the time of each claim's charge here; `verdict` has Redis's if `remote`.
    pub fn all(charges: &[PendingCharge], verdict: &Verdict, local_ms: &[u64], remote: bool) -> Vec<Self> {
        let matters = |charge: &PendingCharge| {
            let limit = &charge.limit;
            limit.follows_load()
                || limit.holds_slots()
                || !matches!(limit.count, Count::Requests)
                || !limit.reset_on.is_empty()
        };
        let hold = |(index, charge): (usize, &PendingCharge)| {
            let time =
                |times: &[u64]| times.get(index).copied().filter(|_| charge.is_spent(charges, verdict));
            Self {
                charge: charge.clone(),
                local_ms: time(local_ms),
                remote_ms: time(&verdict.at_ms).filter(|_| remote),
                late: None,
            }
        };
        charges
            .iter()
            .enumerate()
            .filter(|(_, charge)| matters(charge) && !charge.is_look)
            .map(hold)
            .collect()
    }

    pub fn is_slot(&self) -> bool {
        self.charge.limit.holds_slots() && self.local_ms.is_some()
    }
}

impl Hold {
    /// Gives up the charge in Redis, and returns its time. A late verdict that is still to come hands it back itself.
    pub fn release_remote(&self) -> Option<u64> {
        match self.late.as_ref().map(|charge| charge.replace(LateCharge::Unwanted)) {
            Some(LateCharge::Made(at_ms)) => Some(at_ms),
            _ => self.remote_ms,
        }
    }
}
