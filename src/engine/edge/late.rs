//! Settles the charges of a verdict that came after its request had gone on, or gone away.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::Edge;
use super::exchange::{Exchange, Hold};
use crate::claim::Claim;
use crate::link::{Inquiry, LateCharge};
use crate::policy::OnFailure;
use crate::protocol::{Change, Verdict};

impl Edge {
    pub(super) fn on_late_verdict(&mut self, inquiry: &Inquiry, verdict: &Verdict, now_ms: u64) {
        let (Some(uplink), Some(limiter)) = (&mut self.uplink, &self.policy.limiter) else { return };
        let claims =
            &if verdict.is_guess { Claim::for_guess(&inquiry.claims) } else { inquiry.claims.to_vec() };
        // Under `allow` this Envoy has no count of its own that would refuse the client's next request.
        if limiter.on_failure == OnFailure::Allow && !Claim::admitted(claims, verdict) {
            self.counters.record(claims, verdict, now_ms);
        }
        for (index, (claim, &at_ms)) in claims.iter().zip(&verdict.at_ms).enumerate() {
            if !claim.is_spent(claims, verdict) {
                continue;
            }
            let is_unwanted = match inquiry.late.get(index) {
                Some(charge) => matches!(charge.replace(LateCharge::Made(at_ms)), LateCharge::Unwanted),
                // The client left before the deadline.
                None => claim.meter().refundable,
            };
            if is_unwanted {
                uplink.settle(claim, Change::Refund(at_ms), &self.monitor);
            }
        }
    }
}

impl Exchange {
    /// Marks the late charges that a request which was ruled on without its verdict should pay.
    pub(super) fn want_late_charges(&mut self, claims: &[Claim], late: &[Rc<Cell<LateCharge>>]) {
        if self.is_refused() {
            return;
        }
        for (claim, charge) in claims.iter().zip(late) {
            let is_its = |hold: &&mut Hold| {
                Arc::ptr_eq(&hold.claim.limit, &claim.limit) && hold.claim.key == claim.key
            };
            match self.holds.iter_mut().find(is_its) {
                Some(hold) => hold.late = Some(charge.clone()),
                // Nothing will say how the request ends.
                None if claim.meter().refundable => continue,
                None => {}
            }
            charge.set(LateCharge::Wanted);
        }
    }
}

impl Hold {
    /// Gives up the charge in Redis, and returns its time. A late verdict that is still to come hands it back itself.
    pub(super) fn release_remote(&self) -> Option<u64> {
        match self.late.as_ref().map(|charge| charge.replace(LateCharge::Unwanted)) {
            Some(LateCharge::Made(at_ms)) => Some(at_ms),
            _ => self.remote_ms,
        }
    }
}
