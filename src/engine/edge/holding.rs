//! Requests under a limit with a reserve: those that pass on an allowance, and those that must wait for the others'.

use std::rc::Rc;
use std::time::Duration;

use super::exchange::{Exchange, HeldQuestion, Phase};
use super::{Edge, Output};
use crate::base::{Outcome, Time};
use crate::limit::{LimitHits, PendingCharge};
use crate::protocol::{MEMBER_LIFE_MS, Verdict};

/// The longest hold. It outlasts the share of an Envoy that has died.
const LONGEST_HOLD: Duration = Duration::from_millis(MEMBER_LIFE_MS + 1000);
/// How often a held request is asked about, as its count may fall.
const RETRY: Duration = Duration::from_millis(250);
const MAX_HELD: usize = 4096;

impl Edge {
    /// Counts a request on this Envoy's allowances, and returns whether they had room.
    pub(super) fn count_alone(
        &mut self,
        exchange: &mut Exchange,
        charges: &[PendingCharge],
        now: Time,
    ) -> bool {
        let steady = self.steady(now);
        let Some(allowances) = &mut self.allowances else { return false };
        if !allowances.spend(charges, steady) {
            return false;
        }
        // The table must know of it for an outage. After one, the table may know more than Redis does.
        let verdict = self.counts.decide(charges, now);
        if !PendingCharge::admitted(charges, &verdict) {
            return false;
        }
        allowances.report(charges, &verdict, steady);
        exchange.add_hits(LimitHits::new(charges, &verdict));
        true
    }

    /// Holds a request whose `verdict` says so, and returns whether there was room and time for that.
    pub(super) fn hold(
        &mut self,
        exchange: &mut Exchange,
        charges: &Rc<[PendingCharge]>,
        verdict: &Verdict,
        now: Time,
    ) -> bool {
        let Some(allowances) = &self.allowances else { return false };
        let is_released = allowances.is_released(charges, verdict, self.steady(now));
        if exchange.hold_ends_at.is_none() {
            self.reporting.telemetry.route_decision(&exchange.label, Outcome::Held);
        }
        let ends_at = *exchange.hold_ends_at.get_or_insert(now + LONGEST_HOLD);
        if now >= ends_at || self.held.len() >= MAX_HELD {
            self.reporting.telemetry.event("hold_given_up");
            return false;
        }
        let retry_at = if is_released { now } else { ends_at.min(now + RETRY) };
        let question = HeldQuestion { charges: charges.clone(), verdict: verdict.clone(), retry_at };
        exchange.phase = Phase::Held(Box::new(question));
        true
    }

    /// Counts a held request afresh.
    pub(super) fn ask_again(&mut self, mut exchange: Box<Exchange>, now: Time) {
        if let Phase::Held(question) = std::mem::replace(&mut exchange.phase, Phase::Undecided) {
            self.count(&mut exchange, question.charges.to_vec(), now);
        }
        self.conclude_later(exchange, now);
    }

    /// Makes the callouts that are due, and asks about the held requests whose keys have been released.
    pub(super) fn drive_allowances(&mut self, now: Time) {
        let steady = self.steady(now);
        let Some(allowances) = &mut self.allowances else { return };
        self.outputs.extend(allowances.callouts(!self.held.is_empty(), steady).map(Output::Call));
        if !allowances.take_progress() {
            return;
        }
        let mut released = Vec::new();
        for exchange in self.held.iter().filter_map(|stream| self.exchanges.get(stream)) {
            if let Phase::Held(question) = &exchange.phase
                && allowances.is_released(&question.charges, &question.verdict, steady)
            {
                released.push(exchange.stream);
            }
        }
        for stream in released {
            if let Some(exchange) = self.take(stream) {
                self.ask_again(exchange, now);
            }
        }
    }
}
