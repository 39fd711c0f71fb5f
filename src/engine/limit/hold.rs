//! The charges whose counts change when their request ends.

use std::cell::Cell;
use std::rc::Rc;

use super::charge::PendingCharge;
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

/// An admitted request's charge, where its end changes the count.
pub struct Hold {
    pub charge: PendingCharge,
    /// When this Envoy's table was charged, and when Redis was.
    pub local_ms: Option<u64>,
    pub remote_ms: Option<u64>,
    /// Set if the request went on without a verdict that may yet come.
    pub late: Option<Rc<Cell<LateCharge>>>,
}

impl Hold {
    /// The holds of an admitted request. `local_ms` has the time of each charge in this Envoy's table, and
    /// `remote_ms` in Redis; either is empty if nothing was charged there.
    pub fn all(
        charges: &[PendingCharge],
        verdict: &Verdict,
        local_ms: &[u64],
        remote_ms: &[u64],
    ) -> Vec<Self> {
        let mut holds = Vec::new();
        for (index, charge) in charges.iter().enumerate() {
            if charge.is_check_only || !charge.limit.follows_response() {
                continue;
            }
            let mut hold = Self { charge: charge.clone(), local_ms: None, remote_ms: None, late: None };
            if charge.is_spent(charges, verdict) {
                hold.local_ms = local_ms.get(index).copied();
                hold.remote_ms = remote_ms.get(index).copied();
            }
            holds.push(hold);
        }
        holds
    }

    /// Notes which of the `late` charges a request should pay, as it has gone on without their verdict.
    pub fn want_late(holds: &mut [Self], charges: &[PendingCharge], late: &[Rc<Cell<LateCharge>>]) {
        for (charge, late) in charges.iter().zip(late) {
            let is_its = |hold: &&mut Self| {
                hold.charge.limit.gate.id == charge.limit.gate.id && hold.charge.key == charge.key
            };
            match holds.iter_mut().find(is_its) {
                Some(hold) => hold.late = Some(late.clone()),
                // Nothing will say how the request ends.
                None if charge.meter().refundable => continue,
                None => {}
            }
            late.set(LateCharge::Wanted);
        }
    }

    pub fn is_slot(&self) -> bool {
        self.charge.limit.holds_slots() && self.local_ms.is_some()
    }

    /// Gives up the charge in Redis, and returns its time. A late verdict that is still to come hands it back itself.
    pub fn release_remote(&self) -> Option<u64> {
        match self.late.as_ref().map(|charge| charge.replace(LateCharge::Unwanted)) {
            Some(LateCharge::Made(at_ms)) => Some(at_ms),
            _ => self.remote_ms,
        }
    }
}
