//! From a screened request to its ruling: who counts its claims, and what follows from the verdict.

use std::cell::Cell;
use std::rc::Rc;

use super::exchange::{Exchange, Hold, Phase, Waiver};
use super::known::Known;
use super::{Edge, Output, StreamId};
use crate::adaptive::Sign;
use crate::claim::Claim;
use crate::link::LateCharge;
use crate::policy::{Action, Count, LONGEST_DELAY, Mode, OnFailure};
use crate::protocol::Verdict;
use crate::reason::{Problem, Reason};
use crate::ruling::{Finding, Ruling};

/// Why a request has no verdict.
#[derive(Clone, Copy, PartialEq)]
pub enum Silence {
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
        mut claims: Vec<Claim>,
        refusal: Option<Verdict>,
        now_us: u64,
    ) -> Option<Ruling> {
        let now_ms = now_us / 1000;
        for claim in &mut claims {
            let counts_now = matches!(claim.limit.count, Count::Requests);
            self.watcher.demand(claim, if counts_now { claim.take.cost } else { 0 }, now_ms);
            self.apportion_blame(claim, now_ms);
        }
        match refusal {
            Some(verdict) => exchange.note(&claims, &verdict),
            None => self.count(stream, &mut exchange, claims, now_us),
        }
        self.conclude(stream, exchange, now_us)
    }

    fn count(&mut self, stream: StreamId, exchange: &mut Exchange, mut claims: Vec<Claim>, now_us: u64) {
        if let (None, Some(search)) = (&self.uplink, &mut exchange.search) {
            search.on_verdict(None, &mut exchange.findings);
            if search.is_guess() {
                claims = Claim::for_guess(&claims);
            }
        }
        let known = self.recall(&claims, now_us / 1000);
        let Some(uplink) = &mut self.uplink else { return self.decide_here(exchange, &claims, now_us) };
        uplink.has_traffic = true;
        match known {
            Some(Known::Fresh(verdict)) => {
                if let Some(claims) = exchange.apply(&claims, &verdict, &[], false, now_us) {
                    self.count(stream, exchange, claims, now_us);
                }
                return;
            }
            // The limiter is asked only how long the wait is. If Redis has lost the key, it must charge nothing.
            Some(Known::Certain(verdict)) => {
                claims.iter_mut().for_each(|claim| claim.peek = true);
                exchange.certain_refusal = Some(verdict);
            }
            None => {}
        }
        let looks = exchange.search.as_ref().map(|search| search.looks()).unwrap_or_default();
        if !claims.is_empty() || !looks.is_empty() {
            let claims: Rc<[Claim]> = claims.into();
            if uplink.ask(stream, &claims, looks, &self.monitor, now_us) {
                exchange.phase = Phase::Asking(claims);
            } else {
                let silence = uplink.silence(now_us);
                self.do_without_verdict(exchange, &claims, silence, now_us);
            }
        }
    }

    pub(super) fn awaits_verdict(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|it| it.is_asking())
    }

    /// Ends the wait of a request that [`Self::awaits_verdict`].
    pub(super) fn on_verdict(&mut self, stream: StreamId, verdict: &Verdict, now_us: u64) {
        let Some((mut exchange, mut claims)) = self.stop_asking(stream) else { return };
        self.hear_existence(&mut exchange, Some(verdict), now_us / 1000);
        if exchange.is_guess() {
            claims = Claim::for_guess(&claims).into();
        }
        let with_pass = match exchange.certain_refusal.take() {
            Some(refusal) if Claim::admitted(&claims, verdict) => {
                if let Some(reporter) = &mut self.tracker.reporter {
                    reporter.holds_lost_count = true;
                }
                exchange.apply(&claims, &refusal, &[], false, now_us)
            }
            _ => {
                let local_ms = self.counters.record(&claims, verdict, now_us / 1000);
                exchange.apply(&claims, verdict, &local_ms, true, now_us)
            }
        };
        if let Some(claims) = with_pass {
            self.count(stream, &mut exchange, claims, now_us);
        }
        let ruling = self.conclude(stream, exchange, now_us);
        self.outputs.extend(ruling.map(|ruling| Output::Rule(stream, ruling)));
    }

    /// Ends a request's wait, if it still waits, with no verdict. `late` is empty unless one may yet come.
    pub(super) fn on_silence(
        &mut self,
        stream: StreamId,
        silence: Silence,
        late: &[Rc<Cell<LateCharge>>],
        now_us: u64,
    ) {
        let Some((mut exchange, claims)) = self.stop_asking(stream) else { return };
        self.do_without_verdict(&mut exchange, &claims, silence, now_us);
        exchange.want_late_charges(&claims, late);
        let ruling = self.conclude(stream, exchange, now_us);
        self.outputs.extend(ruling.map(|ruling| Output::Rule(stream, ruling)));
    }

    fn stop_asking(&mut self, stream: StreamId) -> Option<(Box<Exchange>, Rc<[Claim]>)> {
        let Phase::Asking(claims) = &self.exchanges.get(&stream)?.phase else { return None };
        let claims = claims.clone();
        let mut exchange = self.take(stream)?;
        exchange.phase = Phase::Screened;
        Some((exchange, claims))
    }

    /// Rules on a request whose limits have been counted, unless it must wait.
    pub(super) fn release(
        &mut self,
        stream: StreamId,
        exchange: &mut Exchange,
        now_us: u64,
    ) -> Option<Ruling> {
        if !matches!(exchange.phase, Phase::Screened) {
            return None;
        }
        if !exchange.is_refused() {
            if exchange.is_guess() {
                self.answer_guess(exchange, now_us);
            } else {
                self.take_turn(stream, exchange, now_us);
            }
        }
        match exchange.phase {
            Phase::Screened => Some(self.rule(stream, exchange, now_us)),
            _ => None,
        }
    }

    /// Rules on what the gates found, and counts and logs that.
    fn rule(&mut self, stream: StreamId, exchange: &mut Exchange, now_us: u64) -> Ruling {
        let now_ms = now_us / 1000;
        self.bodies.release(stream);
        // No answer will show what these would have counted as, and an attack must not look smaller than it is.
        for (_, claim) in
            exchange.exceeded.iter().filter(|(_, it)| !matches!(it.limit.count, Count::Requests))
        {
            self.watcher.demand(claim, claim.take.cost, now_ms);
        }
        self.escalate(exchange, now_ms);
        let (label, refusal) = (&exchange.label, Ruling::refusal(&exchange.findings));
        // A refusal is the one enforced outcome of its request.
        let others = exchange.findings.iter().filter(|it| refusal.is_none() || it.gate.mode == Mode::Shadow);
        for finding in others.chain(refusal) {
            self.monitor.decision(label, &finding.gate.name, finding.outcome());
        }
        self.watcher.count(label, Sign::Traffic, now_ms);
        match refusal {
            Some(_) => self.watcher.count(label, Sign::Refusals, now_ms),
            None => self.monitor.decision(label, &self.none, "passed"),
        }
        if let Some(herald) = &mut self.herald {
            herald.see(stream, exchange.address, label, refusal, now_us);
        }
        let mut ruling = Ruling::from_findings(label, &exchange.findings);
        if let (Some(refusal), Some(reply)) = (refusal, &mut ruling.reply) {
            reply.headers.extend(exchange.set_cookie.take().map(|cookie| ("set-cookie", cookie.into())));
            // Envoy makes the body the call's message. That of a challenge must hold its task.
            if exchange.is_grpc && refusal.gate.action != Action::Challenge {
                reply.body = refusal.detail().into();
            }
            if let Some(prompt) = &exchange.prompt {
                prompt.complete(refusal, reply, &self.policy.signer, &mut self.random, now_ms);
            }
        }
        if let Some(note) = &ruling.note {
            let kind = if refusal.is_some() { "refused" } else { "noted" };
            self.monitor.log(kind, format_args!("address={} {note}", exchange.address), now_ms);
        }
        exchange.forwarded_us = now_us;
        if refusal.is_some() {
            exchange.phase = Phase::Answered;
        } else {
            exchange.phase = Phase::Forwarded;
            // Now, so that the other Envoys have heard by the time that the client has its answer.
            self.note_writer(exchange, now_ms);
        }
        ruling
    }

    fn conclude(&mut self, stream: StreamId, mut exchange: Box<Exchange>, now_us: u64) -> Option<Ruling> {
        let ruling = self.release(stream, &mut exchange, now_us);
        if let Phase::Delayed { .. } = exchange.phase {
            self.monitor.decision(&exchange.label, &self.none, "delayed");
        }
        self.keep(stream, exchange);
        ruling
    }

    fn decide_here(&self, exchange: &mut Exchange, claims: &[Claim], now_us: u64) {
        let verdict = self.counters.decide(claims, now_us / 1000);
        if let Some(claims) = exchange.apply(claims, &verdict, &verdict.at_ms, false, now_us) {
            self.decide_here(exchange, &claims, now_us);
        }
    }

    fn do_without_verdict(
        &mut self,
        exchange: &mut Exchange,
        claims: &[Claim],
        silence: Silence,
        now_us: u64,
    ) {
        self.hear_existence(exchange, None, now_us / 1000);
        self.monitor.decision(&exchange.label, &self.none, "no_verdict");
        let on_failure = match (&self.policy.limiter, silence) {
            (Some(limiter), Silence::Failure) => limiter.on_failure,
            _ => OnFailure::Local,
        };
        if exchange.is_guess() {
            self.fall_back(exchange, &Claim::for_guess(claims), on_failure, now_us);
        } else {
            self.fall_back(exchange, claims, on_failure, now_us);
        }
    }

    /// A client that is known to be over a limit is refused under every `on_failure`.
    fn fall_back(&self, exchange: &mut Exchange, claims: &[Claim], on_failure: OnFailure, now_us: u64) {
        let refusal = match exchange.certain_refusal.take() {
            Some(certain) => {
                self.refusal_without_limiter(claims, OnFailure::Local, now_us / 1000).or(Some(certain))
            }
            // Counting here finds the refusal too.
            None if on_failure == OnFailure::Local => None,
            None => self.refusal_without_limiter(claims, on_failure, now_us / 1000),
        };
        if let Some(refusal) = refusal {
            if let Some(claims) = exchange.apply(claims, &refusal, &[], false, now_us) {
                self.fall_back(exchange, &claims, on_failure, now_us);
            }
            return;
        }
        match (on_failure, claims.iter().find(|claim| claim.can_refuse())) {
            (OnFailure::Allow, _) => {}
            (OnFailure::Refuse, Some(claim)) => {
                let problem = Problem::new(Reason::NoVerdict, "The rate limiter did not answer.");
                exchange.findings.push(Finding::unreadable(&claim.limit.gate, problem).lasting(1000));
            }
            _ => self.decide_here(exchange, claims, now_us),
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
        claims: &[Claim],
        verdict: &Verdict,
        local_ms: &[u64],
        remote: bool,
        now_us: u64,
    ) -> Option<Vec<Claim>> {
        let screened = self.findings.len();
        self.note(claims, verdict);
        if self.is_refused() {
            self.withdraw_waiver();
            return self.offer_pass(screened);
        }
        self.holds = Hold::all(claims, verdict, local_ms, remote);
        self.schedule_renewal(now_us);
        if let delay_ms @ 1.. = Claim::delay_ms(claims, verdict) {
            // Whatever a limiter says, no request hangs.
            self.phase = Phase::Delayed { until_us: now_us + delay_ms.min(LONGEST_DELAY.ms) * 1000 };
        }
        None
    }

    /// Takes back the findings from `first` on, if only challenges stop the request and it has a pass.
    fn offer_pass(&mut self, first: usize) -> Option<Vec<Claim>> {
        let stops = || self.findings.iter().filter(|it| it.stops());
        if self.claims_with_pass.is_empty() || !stops().all(|it| it.gate.challenges()) {
            return None;
        }
        let wait_ms = stops().filter_map(|it| it.wait_ms).max();
        let exceeded =
            self.exceeded.drain(..).map(|(_, claim)| claim).filter(|it| it.limit.gate.challenges());
        self.waiver = Some(Waiver { wait_ms, exceeded: exceeded.collect() });
        self.findings.truncate(first);
        let claims = std::mem::take(&mut self.claims_with_pass);
        Some(if self.is_guess() { Claim::for_guess(&claims) } else { claims })
    }

    /// A client whose pass is no good is as one with none: it waits no longer, and its refusal is a strike.
    fn withdraw_waiver(&mut self) {
        let (Some(mut waiver), Some(prompt)) = (self.waiver.take(), &self.prompt) else { return };
        for (index, finding) in self.findings.iter_mut().enumerate() {
            if prompt.holder.challenge.owns(&finding.gate) {
                finding.wait_ms = finding.wait_ms.min(waiver.wait_ms);
                self.exceeded.extend(waiver.exceeded.drain(..).map(|claim| (index, claim)));
            }
        }
    }

    fn note(&mut self, claims: &[Claim], verdict: &Verdict) {
        let mut first = 0;
        for copies in claims.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.limit, &b.limit)) {
            let indexes = first..first + copies.len();
            first = indexes.end;
            let worst = indexes.clone().max_by_key(|index| verdict.wait_ms(*index)).unwrap_or_default();
            let (claim, wait_ms) = (&claims[worst], verdict.wait_ms(worst));
            let (limit, left) = (&claim.limit, indexes.filter_map(|index| *verdict.left.get(index)?).min());
            if wait_ms > 0 {
                let has_sequel =
                    limit.ban.is_some() || limit.drop_after.is_some() || limit.adaptive.is_some();
                if has_sequel && !verdict.provisional {
                    self.exceeded.push((self.findings.len(), claim.clone()));
                }
                self.findings.push(Finding::over_limit(&limit.gate, claim.meter(), wait_ms));
            } else if let Some(left) = left.filter(|_| Claim::admitted(claims, verdict)) {
                self.findings.push(Finding::warning(&limit.gate, claim.meter(), left));
            }
        }
    }
}
