//! What a request's result does to its counts: refunds, resets, late charges, freed slots and streaks.

use super::Edge;
use super::exchange::{Exchange, Phase};
use crate::base::{Headers, Response, Time};
use crate::limit::Hold;
use crate::policy::Count;
use crate::protocol::Change;

impl Edge {
    pub(super) fn settle_by_response(&mut self, exchange: &Exchange, response: &Response<'_>, now: Time) {
        for hold in &exchange.holds {
            let charge = &hold.charge;
            self.adaptive.answered(charge, now.since(exchange.forwarded_at), Some(response));
            let is_counted = match &charge.limit.count {
                Count::Statuses(counted) => Some(counted.fit(response)),
                _ => None,
            };
            if is_counted == Some(true) {
                self.adaptive.demand(charge, charge.take.cost, now);
            }
            if charge.may_reset
                && charge.limit.reset_on.fit(response)
                && response.is_own_answer_to(&exchange.target)
            {
                self.settle(hold, Change::Reset, now);
            } else if is_counted == Some(false) && !response.is_abort() {
                self.refund(hold, now);
            }
        }
    }

    /// Settles a request that the edge answers itself, as the origin's empty result would have.
    pub(super) fn settle_as_miss(&mut self, exchange: &mut Exchange, now: Time) {
        let status = exchange.empty().and_then(|empty| empty.status.first()).map_or(404, |status| status.0);
        let mut digits = itoa::Buffer::new();
        let headers = Headers(vec![(b":status", digits.format(status).as_bytes())]);
        let response = Response { headers, from_origin: true, has_body: false };
        for hold in &exchange.holds {
            if matches!(&hold.charge.limit.count, Count::Statuses(counted) if !counted.fit(&response)) {
                self.refund(hold, now);
            }
        }
        if exchange.judges_result() {
            exchange.set_cookie = self.charge_result(exchange, true, now);
        }
    }

    /// Counts a result against its client. Returns the cookie to set.
    pub(super) fn charge_result(
        &mut self,
        exchange: &mut Exchange,
        is_empty: bool,
        now: Time,
    ) -> Option<String> {
        if !is_empty {
            let visit = exchange.visit.take()?;
            return self.tagger.on_found(&visit, &self.policy.signer, &mut self.reporting.outbox, now);
        }
        for hold in &exchange.holds {
            if matches!(hold.charge.limit.count, Count::EmptyResults) {
                if !hold.charge.is_covered {
                    self.settle(hold, Change::Spend, now);
                }
                self.adaptive.demand(&hold.charge, hold.charge.take.cost, now);
            }
        }
        let visit = exchange.visit.take()?;
        self.tagger.on_empty(&visit, &self.policy.signer, &mut self.reporting, now)
    }

    /// Frees the slots of a request that has ended, and what it was charged if it never left.
    pub(super) fn settle_at_end(&mut self, exchange: &Exchange, now: Time) {
        let never_left = matches!(exchange.phase, Phase::Delayed { .. });
        for hold in &exchange.holds {
            if matches!(exchange.phase, Phase::Forwarded) {
                self.adaptive.answered(&hold.charge, now.since(exchange.forwarded_at), None);
            }
            if hold.is_slot() || (never_left && hold.charge.meter().refundable) {
                self.refund(hold, now);
            }
        }
    }

    pub(super) fn renew_slots(&mut self, exchange: &mut Exchange, now: Time) {
        if exchange.renew_at.is_none_or(|at| at > now) {
            return;
        }
        for hold in exchange.holds.iter_mut().filter(|hold| hold.is_slot()) {
            self.settle(hold, Change::Spend, now);
            // A slot that was taken during an outage is now in Redis too.
            hold.remote_ms.get_or_insert(0);
        }
        exchange.schedule_renewal(now);
    }

    fn refund(&mut self, hold: &Hold, now: Time) {
        if let Some(at_ms) = hold.local_ms {
            self.counts.settle(&hold.charge, Change::Refund(at_ms), now);
        }
        if let Some(at_ms) = hold.release_remote()
            && let Some(limiter) = &mut self.limiter
        {
            limiter.settle(&hold.charge, Change::Refund(at_ms), &self.reporting.telemetry);
        }
    }

    fn settle(&mut self, hold: &Hold, change: Change, now: Time) {
        self.counts.settle(&hold.charge, change, now);
        if let Some(limiter) = &mut self.limiter {
            limiter.settle(&hold.charge, change, &self.reporting.telemetry);
        }
    }
}
