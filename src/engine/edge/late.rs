//! Settles the charges of a verdict that came after its request had gone on, or gone away.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::Edge;
use super::exchange::Exchange;
use crate::base::Time;
use crate::limit::{Hold, LateCharge, PendingCharge};
use crate::limiter_client::QueuedQuestion;
use crate::policy::OnFailure;
use crate::protocol::{Change, Verdict};

impl Edge {
    pub(super) fn on_late_verdict(&mut self, question: &QueuedQuestion, verdict: &Verdict, now: Time) {
        let (Some(limiter), Some(settings)) = (&mut self.limiter, &self.policy.limiter) else { return };
        let charges = &if verdict.is_guess {
            PendingCharge::for_guess(&question.charges)
        } else {
            question.charges.to_vec()
        };
        // Under `allow` this Envoy has no count of its own that would refuse the client's next request.
        if settings.on_failure == OnFailure::Allow && !PendingCharge::admitted(charges, verdict) {
            self.counters.record(charges, verdict, now);
        }
        for (index, (charge, &at_ms)) in charges.iter().zip(&verdict.at_ms).enumerate() {
            if !charge.is_spent(charges, verdict) {
                continue;
            }
            let is_unwanted = match question.late.get(index) {
                Some(charge) => matches!(charge.replace(LateCharge::Made(at_ms)), LateCharge::Unwanted),
                // The client left before the deadline.
                None => charge.meter().refundable,
            };
            if is_unwanted {
                limiter.settle(charge, Change::Refund(at_ms), &self.telemetry);
            }
        }
    }
}

impl Exchange {
    /// Marks the late charges that a request which was ruled on without its verdict should pay.
    pub(super) fn want_late_charges(&mut self, charges: &[PendingCharge], late: &[Rc<Cell<LateCharge>>]) {
        if self.is_refused() {
            return;
        }
        for (charge, late) in charges.iter().zip(late) {
            let is_its = |hold: &&mut Hold| {
                Arc::ptr_eq(&hold.charge.limit, &charge.limit) && hold.charge.key == charge.key
            };
            match self.holds.iter_mut().find(is_its) {
                Some(hold) => hold.late = Some(late.clone()),
                // Nothing will say how the request ends.
                None if charge.meter().refundable => continue,
                None => {}
            }
            late.set(LateCharge::Wanted);
        }
    }
}
