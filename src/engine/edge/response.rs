//! What follows from how a request ends: refunds, resets, freed slots, streaks and cookies.

use super::Edge;
use super::exchange::{Exchange, Phase};
use crate::base::{Mode, Response, Status, StreamId, Time};
use crate::decision::{Decision, Edit, GateHit};
use crate::features::adaptive::RouteMetric;
use crate::features::challenge::{GRANT_HEADER, PassHolder};
use crate::limit::Hold;
use crate::policy::{Count, Empty, TagRule};
use crate::protocol::Change;

impl Edge {
    /// Whether [`Self::on_end`] has anything to do.
    pub fn follows(&self, stream: StreamId) -> bool {
        self.exchanges.contains_key(&stream) || self.times(stream) || self.bodies.holds(stream)
    }

    /// Whether [`Self::on_response`] has anything to do.
    pub fn awaits_response(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| matches!(exchange.phase, Phase::Forwarded))
    }

    pub fn watches_body(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| matches!(exchange.phase, Phase::Watching(_)))
    }

    pub fn on_response(&mut self, stream: StreamId, response: &Response<'_>, now: Time) -> Decision {
        let Some(mut exchange) = self.awaits_response(stream).then(|| self.take(stream)).flatten() else {
            return Decision::default();
        };
        let status = Status(response.status());
        // A client can make Envoy give these once the origin has its request, so they count as leaving.
        let was_aborted = !response.from_origin && matches!(status.0, 400 | 408 | 413);
        for hold in &exchange.holds {
            let (charge, limit) = (&hold.charge, &hold.charge.limit);
            self.adaptive.answered(charge, now.us().saturating_sub(exchange.forwarded_us), Some(response));
            if matches!(&limit.count, Count::Statuses(counted) if counted.fit(response)) {
                self.adaptive.demand(charge, charge.take.cost, now);
            }
            if charge.may_reset && limit.reset_on.fit(response) && response.is_own_answer_to(&exchange.target)
            {
                self.settle(hold, Change::Reset, now);
            } else if !was_aborted
                && matches!(&limit.count, Count::Statuses(counted) if !counted.fit(response))
            {
                self.refund(hold, now);
            }
        }
        (exchange.phase, exchange.succeeded) = (Phase::Answered, status.0 < 400);
        let removals = self.hear_origin(&mut exchange, response, now);
        let is_result = response.from_origin && status.0 < 500;
        let is_empty = is_result && exchange.empty().is_some_and(|empty| empty.fits_headers(response));
        let mut decision = Decision::default();
        let hangs_on_body =
            is_result && !is_empty && exchange.empty().is_some_and(|empty| empty.could_fit_body(response));
        if let Some(cause) = exchange.cache_only() {
            let missed = is_empty || (is_result && status.0 == 404);
            decision = if missed { self.refuse_cache_miss(&exchange, cause) } else { Decision::private() };
            if hangs_on_body && !missed {
                exchange.phase = Phase::Watching(Vec::new());
            } else {
                self.end_turn(&mut exchange, missed || was_aborted, now);
            }
        } else if is_result && exchange.judges_result() {
            if hangs_on_body {
                exchange.phase = Phase::Watching(Vec::new());
            } else if let Some(cookie) = self.count_result(&mut exchange, is_empty, now) {
                decision = Decision::private();
                decision.edits.push(Edit::Add("set-cookie", cookie));
            }
        } else if is_result && exchange.empty().is_none() {
            self.judge_existence(&exchange, status.0 == 404, now);
        }
        if decision.reply.is_none() {
            decision.edits.extend(removals);
            decision.warn(&exchange.hits);
            decision.edits.extend(self.grant(&exchange, response, now));
        }
        self.keep(stream, exchange);
        decision
    }

    /// Swaps the origin's word that a client has met the site's own challenge for a pass.
    fn grant(&mut self, exchange: &Exchange, response: &Response<'_>, now: Time) -> Vec<Edit> {
        let Some(named) = response.headers.get(GRANT_HEADER) else { return Vec::new() };
        let mut edits = vec![Edit::Remove(GRANT_HEADER)];
        let is_named =
            |it: &&PassHolder| it.challenge.route.as_ref().is_none_or(|route| route.as_bytes() == named);
        let holder = exchange.holders.iter().find(is_named);
        if holder.is_none() {
            let line = "the origin's `x-nilgate-pass` names no route whose `challenge` has a `url`, so it grants nothing";
            self.complain("bad_grant", line, now);
        }
        let holder = holder.filter(|_| self.policy.mode == Mode::Enforce);
        if let Some(cookie) = holder.and_then(|it| it.grant(&self.policy.signer, self.random.key(), now)) {
            self.telemetry.decision(&exchange.label, &self.none, "pass_granted");
            edits.extend(Decision::private().edits.into_iter().chain([Edit::Add("set-cookie", cookie)]));
        }
        edits
    }

    /// The next part of a response whose body the edge [watches](Self::watches_body).
    /// More than [`Empty::MAX_BODY_BYTES`] and one need not be passed.
    pub fn on_response_body(&mut self, stream: StreamId, chunk: &[u8], is_last: bool, now: Time) {
        let Some(mut exchange) = self.take(stream) else { return };
        if let Phase::Watching(body) = &mut exchange.phase {
            body.extend_from_slice(chunk);
            let is_small = body.len() <= Empty::MAX_BODY_BYTES;
            if is_last || !is_small {
                let body = std::mem::take(body);
                let is_empty = is_small && exchange.empty().is_some_and(|empty| empty.fits_body(&body));
                self.end_turn(&mut exchange, is_empty, now);
                if exchange.judges_result() {
                    // The headers have left, so there is no cookie.
                    self.count_result(&mut exchange, is_empty, now);
                }
                exchange.phase = Phase::Answered;
            }
        }
        self.keep(stream, exchange);
    }

    /// The response is complete, or the client has left. It may be called twice.
    pub fn on_end(&mut self, stream: StreamId, now: Time) {
        self.on_timed(stream, None, now);
        self.bodies.release(stream);
        let Some(mut exchange) = self.take(stream) else { return };
        self.awaiting_turns.remove(&stream);
        // A client that leaves once the origin has its guess keeps the charge, and loses the turn.
        self.end_turn(&mut exchange, true, now);
        let never_forwarded = matches!(exchange.phase, Phase::Delayed { .. });
        for hold in &exchange.holds {
            if matches!(exchange.phase, Phase::Forwarded) {
                self.adaptive.answered(&hold.charge, now.us().saturating_sub(exchange.forwarded_us), None);
            }
            if hold.is_slot() || (never_forwarded && hold.charge.meter().refundable) {
                self.refund(hold, now);
            }
        }
    }

    pub(super) fn renew_slots(&mut self, exchange: &mut Exchange, now: Time) {
        if exchange.renew_us.is_none_or(|at_us| at_us > now.us()) {
            return;
        }
        for hold in exchange.holds.iter_mut().filter(|hold| hold.is_slot()) {
            self.settle(hold, Change::Spend, now);
            // A slot that was taken during an outage is now in Redis too.
            hold.remote_ms.get_or_insert(0);
        }
        exchange.schedule_renewal(now);
    }

    pub(super) fn count_tag(&mut self, tag_rule: &TagRule) {
        let outcome = if tag_rule.gate.mode == Mode::Enforce { "tagged" } else { "shadow_tagged" };
        self.telemetry.decision(&tag_rule.route, &tag_rule.gate.name, outcome);
    }

    /// Takes in a result of the origin's. Returns the cookie to set.
    fn count_result(&mut self, exchange: &mut Exchange, is_empty: bool, now: Time) -> Option<String> {
        self.judge_existence(exchange, is_empty, now);
        if is_empty {
            self.telemetry.decision(&exchange.label, &exchange.empty()?.gate.name, "empty");
            self.adaptive.count(&exchange.label, RouteMetric::EmptyResults, now);
        }
        self.charge_result(exchange, is_empty, now)
    }

    /// Counts a result against its client. Returns the cookie to set.
    pub(super) fn charge_result(
        &mut self,
        exchange: &mut Exchange,
        is_empty: bool,
        now: Time,
    ) -> Option<String> {
        if is_empty {
            for hold in
                exchange.holds.iter().filter(|it| matches!(it.charge.limit.count, Count::EmptyResults))
            {
                if !hold.charge.is_covered {
                    self.settle(hold, Change::Spend, now);
                }
                self.adaptive.demand(&hold.charge, hold.charge.take.cost, now);
            }
        }
        let visit = exchange.visit.take()?;
        let tag_rule = visit.tag_rule.clone();
        let tracked = match is_empty {
            true => self.tagger.miss(&self.policy, visit, now),
            false => self.tagger.hit(&self.policy, visit, now),
        };
        if tracked.tagged {
            self.count_tag(&tag_rule);
        }
        tracked.set_cookie
    }

    fn refuse_cache_miss(&mut self, exchange: &Exchange, cause: &GateHit) -> Decision {
        self.telemetry.decision(&exchange.label, &cause.gate.name, "cache_only_miss");
        Decision::from_hits(&exchange.label, &[cause.cache_miss()])
    }

    pub(super) fn refund(&mut self, hold: &Hold, now: Time) {
        if let Some(at_ms) = hold.local_ms {
            self.counters.settle(&hold.charge, Change::Refund(at_ms), now);
        }
        if let Some((limiter, at_ms)) = self.limiter.as_mut().zip(hold.release_remote()) {
            limiter.settle(&hold.charge, Change::Refund(at_ms), &self.telemetry);
        }
    }

    fn settle(&mut self, hold: &Hold, change: Change, now: Time) {
        self.counters.settle(&hold.charge, change, now);
        if let Some(limiter) = &mut self.limiter {
            limiter.settle(&hold.charge, change, &self.telemetry);
        }
    }
}
