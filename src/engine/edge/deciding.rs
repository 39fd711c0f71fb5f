//! Turns what the gates found into the request's decision, and counts and logs that.

use super::exchange::{Exchange, Phase};

use super::{Edge, Output};
use crate::base::{Action, Mode, Outcome, Time};
use crate::decision::{Decision, GateHit, Notice, quota_headers};
use crate::features::adaptive::RouteMetric;
use crate::features::tag::Admission;
use crate::limit::ExceededCharge;
use crate::policy::Count;

impl Edge {
    /// Decides a request whose limits have been counted, unless it must wait, and keeps it if it still matters.
    pub(super) fn conclude(&mut self, mut exchange: Box<Exchange>, now: Time) -> Option<Decision> {
        let decision = self.try_to_decide(&mut exchange, now);
        if let Phase::Delayed { .. } = exchange.phase {
            self.reporting.telemetry.route_decision(&exchange.label, Outcome::Delayed);
        }
        self.keep(exchange);
        decision
    }

    /// As [`Self::conclude`], for a request that has waited: its decision comes from [`Self::poll`].
    pub(super) fn conclude_later(&mut self, exchange: Box<Exchange>, now: Time) {
        let stream = exchange.stream;
        if let Some(decision) = self.conclude(exchange, now) {
            self.outputs.push_back(Output::Decided(stream, decision));
        }
    }

    pub(super) fn try_to_decide(&mut self, exchange: &mut Exchange, now: Time) -> Option<Decision> {
        if !matches!(exchange.phase, Phase::Undecided) {
            return None;
        }
        if exchange.is_refused() {
            // A client over a limit learns nothing of what exists.
        } else if exchange.is_guess() {
            if let Some(refusal) = exchange.refusal_of_guess() {
                exchange.hits.push(refusal);
            }
            self.settle_as_miss(exchange, now);
        } else if let Some(ticket) = &mut exchange.ticket {
            match self.throttle.admit(exchange.stream, ticket, now) {
                Admission::Now => {}
                Admission::RetryAt(until) => {
                    exchange.phase = Phase::Delayed { until };
                    return None;
                }
                Admission::Never => {
                    exchange.hits.push(ticket.refusal.clone());
                    self.settle_as_miss(exchange, now);
                }
            }
        }
        Some(self.decide(exchange, now))
    }

    fn decide(&mut self, exchange: &mut Exchange, now: Time) -> Decision {
        self.bodies.release(exchange.stream);
        self.escalate(exchange, now);
        // A request has one outcome, so headers that go ahead leave that to their body.
        let mut earlier_phase = None;
        if exchange.is_refused() || !self.await_body(exchange, now) {
            earlier_phase = exchange.join();
            self.count_outcomes(exchange, now);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.record_hits(&exchange.hits);
        }

        let refusal = Decision::refusal(&exchange.hits);
        let mut decision = Decision::from_hits(&exchange.label, &exchange.hits);
        if let Some(refusal) = refusal
            && let Some(reply) = &mut decision.reply
        {
            // A guess, for one, has spent its client's quota.
            reply
                .headers
                .extend(quota_headers(exchange.quotas.iter()).map(|(name, value)| (name, value.into())));
            if let Some(cookie) = exchange.set_cookie.take() {
                reply.headers.push(("set-cookie", cookie.into()));
            }
            if let Some(prompt) = &exchange.prompt {
                prompt.complete(refusal, reply, &self.policy.signer, &mut self.random, now);
            }
        }
        if let Some(refusal) = refusal {
            self.put_into_words(exchange, refusal, &mut decision, now);
        }
        if let Some(note) = &decision.note {
            let kind = if refusal.is_some() { "refused" } else { "noted" };
            self.reporting.telemetry.log(kind, format_args!("address={} {note}", exchange.address), now);
        }

        if refusal.is_some() {
            exchange.phase = Phase::Answered;
        } else if let Some(phase) = earlier_phase {
            // The origin has the headers, and may even have answered them.
            decision.edits.clear();
            exchange.phase = phase;
        } else {
            exchange.forwarded_at = now;
            exchange.phase = Phase::Forwarded;
            // Report the write now, so that the other Envoys know of it by the time that the client has its answer.
            if let Some(write) = &exchange.write {
                self.misses.note_writer(write, &mut self.reporting.outbox, now);
            }
        }
        decision
    }

    pub(super) fn put_into_words(
        &mut self,
        exchange: &Exchange,
        hit: &GateHit,
        decision: &mut Decision,
        now: Time,
    ) {
        let route = exchange.route.as_deref();
        Notice { policy: &self.policy, route, hit, audience: exchange.audience, now }
            .write(decision, &mut self.random);
    }

    /// Counts a strike for each limit that the request exceeded, and applies any penalty that follows.
    fn escalate(&mut self, exchange: &mut Exchange, now: Time) {
        for ExceededCharge { charge, gate } in std::mem::take(&mut exchange.exceeded) {
            // No answer will show what this would have counted as, and an attack must not look smaller than it is.
            if !matches!(charge.limit.count, Count::Requests) {
                self.adaptive.demand(&charge, charge.take.cost, now);
            }
            let Some(hit) = exchange.hits.iter_mut().find(|hit| hit.gate.id == gate) else { continue };
            if self.counts.count_towards_drop(&charge, now) {
                hit.gate.action = Action::Drop;
            }
            // A retry at the limit's own time would meet the ban.
            let ban_ms = self.bans.count_refusal(&charge, &exchange.ban_candidates, &mut self.reporting, now);
            hit.wait_ms = hit.wait_ms.max(ban_ms);
        }
    }

    pub(super) fn count_outcomes(&mut self, exchange: &Exchange, now: Time) {
        let label = &exchange.label;
        let telemetry = &mut self.reporting.telemetry;
        let refusal = Decision::refusal(&exchange.hits);
        // A refusal is the one enforced outcome of its request.
        for hit in &exchange.hits {
            if refusal.is_none() || hit.gate.mode == Mode::Shadow {
                telemetry.decision(label, &hit.gate.name, hit.outcome());
            }
        }
        self.adaptive.count(label, RouteMetric::Traffic, now);
        match refusal {
            Some(refusal) => {
                telemetry.decision(label, &refusal.gate.name, refusal.outcome());
                self.adaptive.count(label, RouteMetric::Refusals, now);
            }
            None => telemetry.route_decision(label, Outcome::Passed),
        }
        if let Some(stats) = &mut self.stats {
            stats.count(exchange.stream, exchange.address, exchange.place, label, &exchange.hits, now);
        }
    }
}
