//! A request's way out: its response, and its end.

use super::Edge;
use super::exchange::{Exchange, Phase};
use super::parts::Part;
use crate::base::{Outcome, Response, StreamId, Time};
use crate::decision::{Decision, Edit};
use crate::features::adaptive::RouteMetric;
use crate::features::challenge::grant_pass;
use crate::features::existence::OriginResult;
use crate::policy::Empty;

impl Edge {
    /// Whether [`Self::on_end`] has anything to do.
    pub fn follows(&self, stream: StreamId) -> bool {
        self.exchanges.contains_key(&stream) || self.times(stream) || self.bodies.holds(stream)
    }

    /// Whether [`Self::on_response`] has anything to do.
    pub fn awaits_response(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| matches!(exchange.phase, Phase::Forwarded))
    }

    /// Whether [`Self::on_response_body`] has anything to do.
    pub fn watches_body(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| matches!(exchange.phase, Phase::Watching(_)))
    }

    /// Whether the request is one of the few whose response should go to [`Self::on_timed`].
    pub fn times(&self, stream: StreamId) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.times(stream))
    }

    /// Ends the timing of a request. `status` is `None` if no response came.
    pub fn on_timed(&mut self, stream: StreamId, status: Option<u16>, now: Time) {
        if let Some(stats) = &mut self.stats {
            stats.stop_timing(stream, status, now);
        }
    }

    pub fn on_response(&mut self, stream: StreamId, response: &Response<'_>, now: Time) -> Decision {
        if !self.awaits_response(stream) {
            return Decision::default();
        }
        let Some(mut exchange) = self.take(stream) else { return Decision::default() };
        exchange.phase = Phase::Answered;
        exchange.succeeded = response.status() < 400;
        self.settle_by_response(&exchange, response, now);
        if let Some(check) = &mut exchange.existence {
            check.on_response(response);
        }
        let route = exchange.route.as_deref();
        let write = exchange.write.as_deref();
        let removals =
            self.misses.on_response(&self.policy, route, write, response, &mut self.reporting, now);

        let mut decision = self.judge_response(&mut exchange, response, now);
        if decision.reply.is_none() {
            decision.edits.extend(removals);
            decision.tell_quotas(&exchange.quotas, &exchange.hits);
            let telemetry = &mut self.reporting.telemetry;
            let holders = &exchange.pass_holders;
            decision.edits.extend(grant_pass(
                &self.policy,
                holders,
                &exchange.label,
                response,
                &mut self.random,
                telemetry,
                now,
            ));
        }
        self.keep(exchange);
        decision
    }

    /// Takes the next part of a response whose body the edge [watches](Self::watches_body).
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
        self.keep(exchange);
    }

    /// Ends a request, whose response is complete or whose client has left. It may be called twice.
    pub fn on_end(&mut self, stream: StreamId, now: Time) {
        self.on_timed(stream, None, now);
        self.bodies.release(stream);
        let Some(mut exchange) = self.take(stream) else { return };
        let has_gone_ahead =
            matches!(exchange.phase, Phase::Forwarded | Phase::Watching(_) | Phase::Answered)
                && matches!(exchange.part, Part::Headers(_));
        let earlier_phase = exchange.join();
        if has_gone_ahead || earlier_phase.is_some() {
            self.count_outcomes(&exchange, now);
        }
        exchange.phase = earlier_phase.unwrap_or(exchange.phase);
        // With no response its charges stay and its turn is spent, or a guesser could hang up and pay nothing.
        self.end_turn(&mut exchange, true, now);
        self.settle_at_end(&exchange, now);
    }

    /// Finds out whether the response is an empty result, and acts on that.
    fn judge_response(&mut self, exchange: &mut Exchange, response: &Response<'_>, now: Time) -> Decision {
        let is_result = response.from_origin && response.status() < 500;
        let is_not_found = is_result && response.status() == 404;
        let is_empty = is_result && exchange.empty().is_some_and(|empty| empty.fits_headers(response));
        let hangs_on_body =
            is_result && !is_empty && exchange.empty().is_some_and(|empty| empty.could_fit_body(response));

        if let Some(cause) = exchange.cache_only() {
            if is_empty || is_not_found {
                self.reporting.telemetry.decision(&exchange.label, &cause.gate.name, Outcome::CacheOnlyMiss);
                let hits = [cause.cache_miss()];
                let mut refusal = Decision::from_hits(&exchange.label, &hits);
                self.put_into_words(exchange, &hits[0], &mut refusal, now);
                self.end_turn(exchange, true, now);
                return refusal;
            }
            if hangs_on_body {
                exchange.phase = Phase::Watching(Vec::new());
            } else {
                self.end_turn(exchange, response.is_abort(), now);
            }
            return Decision::private();
        }
        if is_result && exchange.judges_result() {
            if hangs_on_body {
                exchange.phase = Phase::Watching(Vec::new());
            } else if let Some(cookie) = self.count_result(exchange, is_empty, now) {
                let mut decision = Decision::private();
                decision.edits.push(Edit::Add("set-cookie", cookie));
                return decision;
            }
        } else if is_result && exchange.empty().is_none() {
            self.learn_from_result(exchange, is_not_found, now);
        }
        Decision::default()
    }

    /// Takes in a result of the origin's. Returns the cookie to set.
    fn count_result(&mut self, exchange: &mut Exchange, is_empty: bool, now: Time) -> Option<String> {
        self.learn_from_result(exchange, is_empty, now);
        if is_empty {
            self.reporting.telemetry.decision(&exchange.label, &exchange.empty()?.gate.name, Outcome::Empty);
            self.adaptive.count(&exchange.label, RouteMetric::EmptyResults, now);
        }
        self.charge_result(exchange, is_empty, now)
    }

    fn learn_from_result(&mut self, exchange: &Exchange, is_empty: bool, now: Time) {
        let Some(route) = &exchange.route else { return };
        let result =
            OriginResult { is_empty, succeeded: exchange.succeeded, forwarded_at: exchange.forwarded_at };
        self.misses.on_result(route, exchange.existence.as_deref(), result, &mut self.reporting, now);
    }

    fn end_turn(&mut self, exchange: &mut Exchange, missed: bool, now: Time) {
        if let Some(ticket) = exchange.ticket.take() {
            self.throttle.finish(exchange.stream, &ticket, missed, now);
        }
    }
}
