//! Who counts a request's charges: the limiter, this Envoy, or nobody.

use std::cell::Cell;
use std::rc::Rc;

use super::Edge;
use super::exchange::{Exchange, Phase};
use crate::base::{Outcome, Problem, Reason, StreamId, Time};
use crate::decision::{Decision, GateHit};
use crate::limit::{Hold, LateCharge, LimitHits, PendingCharge};
use crate::limiter_client::{KnownRefusal, NoVerdict};
use crate::policy::{Count, OnFailure};
use crate::protocol::{RoundWait, Verdict};

/// When to try again after a refusal for want of a verdict.
const NO_VERDICT_RETRY_MS: u64 = 1000;

impl Edge {
    /// Counts a request that has met its gates, and decides it unless it must wait. With a `refusal`, nothing is
    /// counted or asked.
    pub(super) fn admit(
        &mut self,
        mut exchange: Box<Exchange>,
        mut charges: Vec<PendingCharge>,
        refusal: Option<Verdict>,
        now: Time,
    ) -> Option<Decision> {
        for charge in &mut charges {
            let counts_now = matches!(charge.limit.count, Count::Requests);
            self.adaptive.demand(charge, if counts_now { charge.take.cost } else { 0 }, now);
            self.counts.apportion_blame(charge, now);
        }
        match refusal {
            Some(verdict) => exchange.add_hits(LimitHits::new(&charges, &verdict)),
            None => self.count(&mut exchange, charges, now),
        }
        self.conclude(exchange, now)
    }

    pub(super) fn awaits_verdict(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| exchange.is_asking())
    }

    /// Ends the wait of a request that [`Self::awaits_verdict`].
    pub(super) fn on_verdict(&mut self, stream: StreamId, verdict: &Verdict, now: Time) {
        let Some((mut exchange, charges)) = self.stop_asking(stream) else { return };
        if let Some(rounds) = verdict.rounds {
            return self.await_round(exchange, charges, rounds, now);
        }
        let charges = self.learn_existence(&mut exchange, charges, Some(verdict), now);
        if verdict.is_held && self.hold(&mut exchange, &charges, verdict, now) {
            return self.keep(exchange);
        }
        let with_pass = match exchange.certain_refusal.take() {
            Some(refusal) if PendingCharge::admitted(&charges, verdict) => {
                self.reporting.outbox.note_lost_count();
                exchange.apply(&charges, &refusal, &[], &[], now)
            }
            _ => {
                let local_ms = self.counts.record(&charges, verdict, now);
                exchange.apply(&charges, verdict, &local_ms, &verdict.at_ms, now)
            }
        };
        if let Some(charges) = with_pass {
            self.count(&mut exchange, charges, now);
        }
        self.conclude_later(exchange, now);
    }

    /// Ends a request's wait, if it still waits, with no verdict. `late` is empty unless one may yet come.
    pub(super) fn on_no_verdict(
        &mut self,
        stream: StreamId,
        cause: NoVerdict,
        late: &[Rc<Cell<LateCharge>>],
        now: Time,
    ) {
        let Some((mut exchange, charges)) = self.stop_asking(stream) else { return };
        self.do_without_verdict(&mut exchange, charges.clone(), cause, now);
        if !exchange.is_refused() {
            Hold::want_late(&mut exchange.holds, &charges, late);
        }
        self.conclude_later(exchange, now);
    }

    pub(super) fn count(&mut self, exchange: &mut Exchange, mut charges: Vec<PendingCharge>, now: Time) {
        let is_existence_known =
            exchange.existence.as_ref().is_none_or(|check| check.unasked().next().is_none());
        if let Some(limiter) = &mut self.limiter {
            limiter.note_traffic();
            if is_existence_known && (charges.is_empty() || self.count_alone(exchange, &charges, now)) {
                return;
            }
        }
        let steady = self.steady(now);
        let Some(limiter) = &mut self.limiter else {
            if let Some(check) = &mut exchange.existence {
                exchange.hits.extend(check.take_answers(None));
            }
            if exchange.is_guess() {
                charges = PendingCharge::for_guess(&charges);
            }
            return self.count_here(exchange, &charges, now);
        };
        match limiter.known_refusal(&self.counts.standings(&charges, now), now) {
            Some(KnownRefusal::Fresh(verdict)) => {
                if let Some(with_pass) = exchange.apply(&charges, &verdict, &[], &[], now) {
                    self.count(exchange, with_pass, now);
                }
                return;
            }
            // The limiter is asked only how long the wait is. If Redis has lost the key, it must charge nothing.
            Some(KnownRefusal::Certain(verdict)) => {
                for charge in &mut charges {
                    charge.peek = true;
                }
                exchange.certain_refusal = Some(verdict);
                if let Some(check) = &mut exchange.existence {
                    check.wait = RoundWait::Impossible;
                }
            }
            None => {}
        }
        let queries = exchange.existence.as_ref().map(|check| check.queries()).unwrap_or_default();
        if charges.is_empty() && queries.is_empty() {
            return;
        }
        if let Some(allowances) = &mut self.allowances {
            allowances.set_reserves(&mut charges, steady);
        }
        let charges = Rc::from(charges);
        match limiter.ask(exchange.stream, &charges, queries, &self.reporting.telemetry, now) {
            Ok(()) => {
                exchange.phase = Phase::Asking(charges);
                if !exchange.has_waited {
                    exchange.has_waited = true;
                    self.reporting.telemetry.route_decision(&exchange.label, Outcome::Waited);
                }
            }
            Err(cause) => self.do_without_verdict(exchange, charges, cause, now),
        }
    }

    fn count_here(&self, exchange: &mut Exchange, charges: &[PendingCharge], now: Time) {
        let verdict = self.counts.decide(charges, now);
        if let Some(with_pass) = exchange.apply(charges, &verdict, &verdict.at_ms, &[], now) {
            self.count_here(exchange, &with_pass, now);
        }
    }

    fn stop_asking(&mut self, stream: StreamId) -> Option<(Box<Exchange>, Rc<[PendingCharge]>)> {
        let Phase::Asking(charges) = &self.exchanges.get(&stream)?.phase else { return None };
        let charges = charges.clone();
        let mut exchange = self.take(stream)?;
        exchange.phase = Phase::Undecided;
        Some((exchange, charges))
    }

    /// Takes in whether the thing exists. Returns the `charges` as they apply after that.
    fn learn_existence(
        &mut self,
        exchange: &mut Exchange,
        charges: Rc<[PendingCharge]>,
        verdict: Option<&Verdict>,
        now: Time,
    ) -> Rc<[PendingCharge]> {
        if let Some(check) = &mut exchange.existence {
            let hits =
                self.misses.on_verdict(check, verdict, &exchange.label, &mut self.reporting.telemetry, now);
            exchange.hits.extend(hits);
        }
        if exchange.is_guess() { PendingCharge::for_guess(&charges).into() } else { charges }
    }

    pub(super) fn do_without_verdict(
        &mut self,
        exchange: &mut Exchange,
        charges: Rc<[PendingCharge]>,
        cause: NoVerdict,
        now: Time,
    ) {
        let charges = self.learn_existence(exchange, charges, None, now);
        self.reporting.telemetry.route_decision(&exchange.label, Outcome::NoVerdict);
        let on_failure = self.limiter.as_ref().map_or(OnFailure::Local, |limiter| limiter.fallback(cause));
        self.fall_back(exchange, &charges, on_failure, now);
    }

    /// Applies `on_failure`. Whichever it is, a client that is known to be over a limit is refused.
    fn fall_back(
        &self,
        exchange: &mut Exchange,
        charges: &[PendingCharge],
        on_failure: OnFailure,
        now: Time,
    ) {
        let refusal = match exchange.certain_refusal.take() {
            Some(certain) => {
                self.counts.refusal_without_limiter(charges, OnFailure::Local, now).or(Some(certain))
            }
            // Counting here finds the refusal too.
            None if on_failure == OnFailure::Local => None,
            None => self.counts.refusal_without_limiter(charges, on_failure, now),
        };
        if let Some(refusal) = refusal {
            if let Some(with_pass) = exchange.apply(charges, &refusal, &[], &[], now) {
                self.fall_back(exchange, &with_pass, on_failure, now);
            }
            return;
        }
        match (on_failure, charges.iter().find(|charge| charge.can_refuse())) {
            (OnFailure::Allow, _) => {}
            (OnFailure::Refuse, Some(charge)) => {
                let problem = Problem::new(Reason::NoVerdict, "The rate limiter did not answer.");
                exchange
                    .hits
                    .push(GateHit::unreadable(&charge.limit.gate, problem).lasting(NO_VERDICT_RETRY_MS));
            }
            _ => self.count_here(exchange, charges, now),
        }
    }
}
