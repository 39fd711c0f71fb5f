//! From a screened request to its ruling: who counts its claims, and what follows from the verdict.

use std::cell::Cell;
use std::rc::Rc;

use super::exchange::{Exchange, Phase, Waiver};
use super::known::KnownRefusal;
use super::{Edge, Output};
use crate::base::{Action, Mode, Problem, Reason, StreamId, Time};
use crate::decision::{Decision, GateHit};
use crate::features::adaptive::RouteMetric;
use crate::limit::{Hold, LateCharge, PendingCharge};
use crate::policy::{Count, LONGEST_DELAY, OnFailure};
use crate::protocol::Verdict;

/// Why a request has no verdict.
#[derive(Clone, Copy, PartialEq)]
pub enum NoVerdict {
    /// The limiter or Redis has failed, so `on_failure` applies.
    Failure,
    /// Clients can have caused it, so this Envoy counts the request whatever `on_failure` says.
    Flood,
}

impl Edge {
    /// `None` if the request must wait. With a `refusal`, nothing is counted or asked.
    pub(super) fn admit(
        &mut self,
        stream: StreamId,
        mut exchange: Box<Exchange>,
        mut charges: Vec<PendingCharge>,
        refusal: Option<Verdict>,
        now: Time,
    ) -> Option<Decision> {
        for charge in &mut charges {
            let counts_now = matches!(charge.limit.count, Count::Requests);
            self.adaptive.demand(charge, if counts_now { charge.take.cost } else { 0 }, now);
            self.apportion_blame(charge, now);
        }
        match refusal {
            Some(verdict) => exchange.note(&charges, &verdict),
            None => self.count(stream, &mut exchange, charges, now),
        }
        self.conclude(stream, exchange, now)
    }

    fn count(
        &mut self,
        stream: StreamId,
        exchange: &mut Exchange,
        mut charges: Vec<PendingCharge>,
        now: Time,
    ) {
        if let (None, Some(search)) = (&self.limiter, &mut exchange.search) {
            search.on_verdict(None, &mut exchange.hits);
            if search.is_guess() {
                charges = PendingCharge::for_guess(&charges);
            }
        }
        let known = self.recall(&charges, now);
        let Some(limiter) = &mut self.limiter else { return self.decide_here(exchange, &charges, now) };
        limiter.has_traffic = true;
        match known {
            Some(KnownRefusal::Fresh(verdict)) => {
                if let Some(charges) = exchange.apply(&charges, &verdict, &[], false, now) {
                    self.count(stream, exchange, charges, now);
                }
                return;
            }
            // The limiter is asked only how long the wait is. If Redis has lost the key, it must charge nothing.
            Some(KnownRefusal::Certain(verdict)) => {
                charges.iter_mut().for_each(|charge| charge.peek = true);
                exchange.certain_refusal = Some(verdict);
            }
            None => {}
        }
        let looks = exchange.search.as_ref().map(|search| search.looks()).unwrap_or_default();
        if !charges.is_empty() || !looks.is_empty() {
            let charges: Rc<[PendingCharge]> = charges.into();
            if limiter.ask(stream, &charges, looks, &self.telemetry, now) {
                exchange.phase = Phase::Asking(charges);
            } else {
                let silence = limiter.silence(now);
                self.do_without_verdict(exchange, &charges, silence, now);
            }
        }
    }

    pub(super) fn awaits_verdict(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|it| it.is_asking())
    }

    /// Ends the wait of a request that [`Self::awaits_verdict`].
    pub(super) fn on_verdict(&mut self, stream: StreamId, verdict: &Verdict, now: Time) {
        let Some((mut exchange, mut charges)) = self.stop_asking(stream) else { return };
        self.hear_existence(&mut exchange, Some(verdict), now);
        if exchange.is_guess() {
            charges = PendingCharge::for_guess(&charges).into();
        }
        let with_pass = match exchange.certain_refusal.take() {
            Some(refusal) if PendingCharge::admitted(&charges, verdict) => {
                if let Some(outbox) = &mut self.tagger.outbox {
                    outbox.holds_lost_count = true;
                }
                exchange.apply(&charges, &refusal, &[], false, now)
            }
            _ => {
                let local_ms = self.counters.record(&charges, verdict, now);
                exchange.apply(&charges, verdict, &local_ms, true, now)
            }
        };
        if let Some(charges) = with_pass {
            self.count(stream, &mut exchange, charges, now);
        }
        let decision = self.conclude(stream, exchange, now);
        self.outputs.extend(decision.map(|decision| Output::Rule(stream, decision)));
    }

    /// Ends a request's wait, if it still waits, with no verdict. `late` is empty unless one may yet come.
    pub(super) fn on_silence(
        &mut self,
        stream: StreamId,
        silence: NoVerdict,
        late: &[Rc<Cell<LateCharge>>],
        now: Time,
    ) {
        let Some((mut exchange, charges)) = self.stop_asking(stream) else { return };
        self.do_without_verdict(&mut exchange, &charges, silence, now);
        exchange.want_late_charges(&charges, late);
        let decision = self.conclude(stream, exchange, now);
        self.outputs.extend(decision.map(|decision| Output::Rule(stream, decision)));
    }

    fn stop_asking(&mut self, stream: StreamId) -> Option<(Box<Exchange>, Rc<[PendingCharge]>)> {
        let Phase::Asking(charges) = &self.exchanges.get(&stream)?.phase else { return None };
        let charges = charges.clone();
        let mut exchange = self.take(stream)?;
        exchange.phase = Phase::Screened;
        Some((exchange, charges))
    }

    /// Rules on a request whose limits have been counted, unless it must wait.
    pub(super) fn release(
        &mut self,
        stream: StreamId,
        exchange: &mut Exchange,
        now: Time,
    ) -> Option<Decision> {
        if !matches!(exchange.phase, Phase::Screened) {
            return None;
        }
        if !exchange.is_refused() {
            if exchange.is_guess() {
                self.answer_guess(exchange, now);
            } else {
                self.take_turn(stream, exchange, now);
            }
        }
        match exchange.phase {
            Phase::Screened => Some(self.rule(stream, exchange, now)),
            _ => None,
        }
    }

    /// Rules on what the gates found, and counts and logs that.
    fn rule(&mut self, stream: StreamId, exchange: &mut Exchange, now: Time) -> Decision {
        self.bodies.release(stream);
        // No answer will show what these would have counted as, and an attack must not look smaller than it is.
        for (_, charge) in
            exchange.exceeded.iter().filter(|(_, it)| !matches!(it.limit.count, Count::Requests))
        {
            self.adaptive.demand(charge, charge.take.cost, now);
        }
        self.escalate(exchange, now);
        let (label, refusal) = (&exchange.label, Decision::refusal(&exchange.hits));
        // A refusal is the one enforced outcome of its request.
        let others = exchange.hits.iter().filter(|it| refusal.is_none() || it.gate.mode == Mode::Shadow);
        for hit in others.chain(refusal) {
            self.telemetry.decision(label, &hit.gate.name, hit.outcome());
        }
        self.adaptive.count(label, RouteMetric::Traffic, now);
        match refusal {
            Some(_) => self.adaptive.count(label, RouteMetric::Refusals, now),
            None => self.telemetry.decision(label, &self.none, "passed"),
        }
        if let Some(stats) = &mut self.stats {
            stats.see(stream, exchange.address, label, refusal, now);
        }
        let mut decision = Decision::from_hits(label, &exchange.hits);
        if let (Some(refusal), Some(reply)) = (refusal, &mut decision.reply) {
            reply.headers.extend(exchange.set_cookie.take().map(|cookie| ("set-cookie", cookie.into())));
            // Envoy makes the body the call's message. That of a challenge must hold its task.
            if exchange.is_grpc && refusal.gate.action != Action::Challenge {
                reply.body = refusal.detail().into();
            }
            if let Some(prompt) = &exchange.prompt {
                prompt.complete(refusal, reply, &self.policy.signer, &mut self.random, now);
            }
        }
        if let Some(note) = &decision.note {
            let kind = if refusal.is_some() { "refused" } else { "noted" };
            self.telemetry.log(kind, format_args!("address={} {note}", exchange.address), now);
        }
        exchange.forwarded_us = now.us();
        if refusal.is_some() {
            exchange.phase = Phase::Answered;
        } else {
            exchange.phase = Phase::Forwarded;
            // Now, so that the other Envoys have heard by the time that the client has its answer.
            self.note_writer(exchange, now);
        }
        decision
    }

    fn conclude(&mut self, stream: StreamId, mut exchange: Box<Exchange>, now: Time) -> Option<Decision> {
        let decision = self.release(stream, &mut exchange, now);
        if let Phase::Delayed { .. } = exchange.phase {
            self.telemetry.decision(&exchange.label, &self.none, "delayed");
        }
        self.keep(stream, exchange);
        decision
    }

    fn decide_here(&self, exchange: &mut Exchange, charges: &[PendingCharge], now: Time) {
        let verdict = self.counters.decide(charges, now);
        if let Some(charges) = exchange.apply(charges, &verdict, &verdict.at_ms, false, now) {
            self.decide_here(exchange, &charges, now);
        }
    }

    fn do_without_verdict(
        &mut self,
        exchange: &mut Exchange,
        charges: &[PendingCharge],
        silence: NoVerdict,
        now: Time,
    ) {
        self.hear_existence(exchange, None, now);
        self.telemetry.decision(&exchange.label, &self.none, "no_verdict");
        let on_failure = match (&self.policy.limiter, silence) {
            (Some(limiter), NoVerdict::Failure) => limiter.on_failure,
            _ => OnFailure::Local,
        };
        if exchange.is_guess() {
            self.fall_back(exchange, &PendingCharge::for_guess(charges), on_failure, now);
        } else {
            self.fall_back(exchange, charges, on_failure, now);
        }
    }

    /// A client that is known to be over a limit is refused under every `on_failure`.
    fn fall_back(
        &self,
        exchange: &mut Exchange,
        charges: &[PendingCharge],
        on_failure: OnFailure,
        now: Time,
    ) {
        let refusal = match exchange.certain_refusal.take() {
            Some(certain) => self.refusal_without_limiter(charges, OnFailure::Local, now).or(Some(certain)),
            // Counting here finds the refusal too.
            None if on_failure == OnFailure::Local => None,
            None => self.refusal_without_limiter(charges, on_failure, now),
        };
        if let Some(refusal) = refusal {
            if let Some(charges) = exchange.apply(charges, &refusal, &[], false, now) {
                self.fall_back(exchange, &charges, on_failure, now);
            }
            return;
        }
        match (on_failure, charges.iter().find(|charge| charge.can_refuse())) {
            (OnFailure::Allow, _) => {}
            (OnFailure::Refuse, Some(charge)) => {
                let problem = Problem::new(Reason::NoVerdict, "The rate limiter did not answer.");
                exchange.hits.push(GateHit::unreadable(&charge.limit.gate, problem).lasting(1000));
            }
            _ => self.decide_here(exchange, charges, now),
        }
    }
}

impl Exchange {
    pub(super) fn is_asking(&self) -> bool {
        matches!(self.phase, Phase::Asking(_))
    }

    /// Returns the claims to count next, if the request's pass may yet let it by.
    #[must_use]
    fn apply(
        &mut self,
        charges: &[PendingCharge],
        verdict: &Verdict,
        local_ms: &[u64],
        remote: bool,
        now: Time,
    ) -> Option<Vec<PendingCharge>> {
        let screened = self.hits.len();
        self.note(charges, verdict);
        if self.is_refused() {
            self.withdraw_waiver();
            return self.offer_pass(screened);
        }
        self.holds = Hold::all(charges, verdict, local_ms, remote);
        self.schedule_renewal(now);
        if let delay_ms @ 1.. = PendingCharge::delay_ms(charges, verdict) {
            // Whatever a limiter says, no request hangs.
            self.phase = Phase::Delayed { until_us: now.us() + delay_ms.min(LONGEST_DELAY.ms) * 1000 };
        }
        None
    }

    /// Takes back the findings from `first` on, if only challenges stop the request and it has a pass.
    fn offer_pass(&mut self, first: usize) -> Option<Vec<PendingCharge>> {
        let stops = || self.hits.iter().filter(|it| it.stops());
        if self.charges_with_pass.is_empty() || !stops().all(|it| it.gate.challenges()) {
            return None;
        }
        let wait_ms = stops().filter_map(|it| it.wait_ms).max();
        let exceeded =
            self.exceeded.drain(..).map(|(_, charge)| charge).filter(|it| it.limit.gate.challenges());
        self.waiver = Some(Waiver { wait_ms, exceeded: exceeded.collect() });
        self.hits.truncate(first);
        let charges = std::mem::take(&mut self.charges_with_pass);
        Some(if self.is_guess() { PendingCharge::for_guess(&charges) } else { charges })
    }

    /// A client whose pass is no good is as one with none: it waits no longer, and its refusal is a strike.
    fn withdraw_waiver(&mut self) {
        let (Some(mut waiver), Some(prompt)) = (self.waiver.take(), &self.prompt) else { return };
        for (index, hit) in self.hits.iter_mut().enumerate() {
            if prompt.holder.challenge.owns(&hit.gate) {
                hit.wait_ms = hit.wait_ms.min(waiver.wait_ms);
                self.exceeded.extend(waiver.exceeded.drain(..).map(|charge| (index, charge)));
            }
        }
    }

    fn note(&mut self, charges: &[PendingCharge], verdict: &Verdict) {
        let mut first = 0;
        for copies in charges.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.limit, &b.limit)) {
            let indexes = first..first + copies.len();
            first = indexes.end;
            let worst = indexes.clone().max_by_key(|index| verdict.wait_ms(*index)).unwrap_or_default();
            let (charge, wait_ms) = (&charges[worst], verdict.wait_ms(worst));
            let (limit, left) = (&charge.limit, indexes.filter_map(|index| *verdict.left.get(index)?).min());
            if wait_ms > 0 {
                let has_sequel =
                    limit.ban.is_some() || limit.drop_after.is_some() || limit.adaptive.is_some();
                if has_sequel && !verdict.provisional {
                    self.exceeded.push((self.hits.len(), charge.clone()));
                }
                self.hits.push(GateHit::over_limit(&limit.gate, charge.meter(), wait_ms));
            } else if let Some(left) = left.filter(|_| PendingCharge::admitted(charges, verdict)) {
                self.hits.push(GateHit::warning(&limit.gate, charge.meter(), left));
            }
        }
    }
}
