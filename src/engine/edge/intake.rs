//! A request's way in: its route, its gates, and whether it must wait for its body.

use std::sync::Arc;

use super::bodies::Head;
use super::exchange::{Exchange, Phase};
use super::gate_run::{GateResults, GateRun};
use super::parts::{HeadersPart, Part};
use super::trace::{Recorder, Trace};
use super::{Edge, Step};
use crate::base::path::PathReading;
use crate::base::{Body, GateSlot, Mode, NO_NAME, Request, RouteHint, Signal, StreamId, Time, path};
use crate::decision::{Audience, Decision, GateHit};
use crate::features::challenge::{PassHolder, PassOffer, way_back};
use crate::features::existence::{ExistenceCheck, WriteRequest};
use crate::features::tag::KnownClient;
use crate::limit::PendingCharge;
use crate::policy::{OnFailure, Route, RouteChoice, RoutedRequest, RoutingProblem};
use crate::protocol::Verdict;
use crate::state::Telemetry;

/// A plain path of this size costs next to nothing to route.
const SHORT_PATH_BYTES: usize = 128;

/// All that is read from a request.
struct Screened {
    choice: RouteChoice,
    results: GateResults,
    client: KnownClient,
    existence: Option<Box<ExistenceCheck>>,
    write: Option<Box<WriteRequest>>,
    pass_holders: Vec<PassHolder>,
    /// The exchange of its headers, if they went ahead.
    headers: Option<Box<Exchange>>,
}

impl Edge {
    /// Whether the request's body matters to its route or its gates.
    pub fn reads_body(&mut self, request: &Request<'_>) -> bool {
        let mut routed = RoutedRequest::new(&self.policy, request);
        self.router.route(&mut routed, None);
        log_bad_metadata(&routed.choice, &self.reporting.telemetry);
        routed.choice.hangs_on_body || routed.plan().reads_body()
    }

    pub fn on_request(&mut self, stream: StreamId, request: &Request<'_>, now: Time) -> Step {
        let earlier = self.bodies.finish(stream);
        self.receive(stream, request, earlier, now)
    }

    /// As [`Self::on_request`], with the route from another edge's [`Self::forget_body`].
    pub fn take_over(
        &mut self,
        stream: StreamId,
        request: &Request<'_>,
        choice: RouteChoice,
        now: Time,
    ) -> Step {
        // A route in Envoy's metadata may share its name with one of the policy's.
        let earlier =
            if matches!(request.route, RouteHint::None) { choice.within(&self.policy) } else { None };
        self.receive(stream, request, earlier, now)
    }

    /// As [`Self::on_request`], and says how the request stood with each gate.
    pub fn explain(&mut self, stream: StreamId, request: &Request<'_>, now: Time) -> (Step, Trace) {
        self.recorder = Some(Recorder::default());
        if self.policy.mode == Mode::Off {
            // The filter then does not even look for the route, but each of its gates is worth showing as off.
            self.screen(request, None, None, now);
        }
        let step = self.on_request(stream, request, now);
        let recorder = self.recorder.take().unwrap_or_default();
        (step, recorder.into_trace(&self.policy, request))
    }

    /// `earlier` is the route that the request had before its body came.
    fn receive(
        &mut self,
        stream: StreamId,
        request: &Request<'_>,
        earlier: Option<RouteChoice>,
        now: Time,
    ) -> Step {
        if self.policy.mode == Mode::Off {
            return Step::Decided(Decision::default());
        }
        if let Some(decision) = way_back(&self.policy, request, &mut self.random) {
            return Step::Decided(decision);
        }
        // Only a request whose body is read can have been here before.
        let headers = if earlier.is_some() && self.body_follows(stream) { self.take(stream) } else { None };
        let screened = self.screen(request, earlier, headers, now);
        if !screened.results.needs_body {
            return self.begin(stream, request, screened, None, now);
        }
        // A client that is over a limit is not read, unless it has a pass that may let it by.
        if matches!(screened.results.pass_offer, PassOffer::None)
            && let Some(refusal) = self.refusal_before_body(&screened.results.charges, now)
        {
            return self.begin(stream, request, screened, Some(refusal), now);
        }
        if self.bodies.hold(stream, Head::of(request, screened.choice.clone()), now) {
            return Step::ReadBody;
        }
        let crowded_out = Request { headers: request.headers.clone(), body: Body::CrowdedOut, ..*request };
        let screened = self.screen(&crowded_out, Some(screened.choice), None, now);
        self.begin(stream, &crowded_out, screened, None, now)
    }

    fn screen(
        &mut self,
        request: &Request<'_>,
        earlier: Option<RouteChoice>,
        headers: Option<Box<Exchange>>,
        now: Time,
    ) -> Screened {
        let mut routed = RoutedRequest::new(&self.policy, request);
        let mut shut_out = None;
        if is_dear_to_route(&routed) {
            let run = GateRun::new(&routed, &[], &mut self.bans, &mut self.random, now);
            let results = run.run(self.policy.plan_before_routing(), self.recorder.as_mut());
            if holds_on_every_route(&results.hits, &routed) {
                shut_out = Some(results);
            }
        }
        if shut_out.is_none() {
            self.router.route(&mut routed, earlier);
            log_bad_metadata(&routed.choice, &self.reporting.telemetry);
        }
        let client = self.tagger.recognize(&routed, |address| self.bans.is_pardoned(address, now), now);
        let mut results = shut_out.unwrap_or_else(|| {
            let run = GateRun::new(&routed, &client.tags, &mut self.bans, &mut self.random, now);
            run.after(headers.as_deref().map_or(&[], Exchange::paid))
                .run(&routed.plan(), self.recorder.as_mut())
        });

        let label = routed.route().map_or(NO_NAME, |route| &route.name);
        for charge in results.charges.iter_mut().chain(results.pass_offer.charges()) {
            self.adaptive.resize(charge, label, &mut self.reporting, now);
            if let Some(meter) = charge.limit.meter_at(now) {
                charge.set_meter(meter);
            }
            self.overrides.resize(charge, now);
        }
        let mut existence = None;
        let mut write = None;
        if !results.needs_body {
            if let Some(route) = routed.route() {
                self.misses.add_route(route);
            }
            if self.misses.is_used() || !self.policy.indexes.is_empty() {
                write = WriteRequest::of(&routed, results.id.as_ref());
            }
            let lookups = std::mem::take(&mut results.lookups);
            existence = ExistenceCheck::begin(&routed, results.id.take(), lookups, &self.misses, now);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.record_questions(&results, existence.as_deref());
        }
        let pass_holders =
            self.policy.granted.iter().map(|challenge| PassHolder::new(challenge, &routed)).collect();
        Screened { choice: routed.choice, results, client, existence, write, pass_holders, headers }
    }

    /// Starts the request's exchange. With a `refusal`, nothing is counted or asked.
    fn begin(
        &mut self,
        stream: StreamId,
        request: &Request<'_>,
        screened: Screened,
        refusal: Option<Verdict>,
        now: Time,
    ) -> Step {
        let Screened { choice, mut results, client, existence, write, pass_holders, headers } = screened;
        self.note_faults(request, &choice, now);
        let label = self.reporting.telemetry.label(choice.route.as_deref());
        // Headers that go ahead leave this to the body, which finds the same and more.
        for (limit, instead) in results.missing.iter().filter(|_| !results.body_follows) {
            self.reporting.telemetry.decision(&label, &limit.gate.name, *instead);
        }
        let mut charges = results.charges;
        let may_reset = charges.iter().chain(&*results.pass_offer.charges()).any(|charge| charge.may_reset);
        let may_reset = may_reset || headers.as_ref().is_some_and(|headers| !headers.target.is_empty());
        let part = if results.body_follows {
            let head = Some(Head::of(request, choice.clone()));
            Part::Headers(Box::new(HeadersPart { paid: charges.clone(), head }))
        } else {
            Part::Whole
        };
        let mut exchange = Box::new(Exchange {
            stream,
            part,
            route: choice.route,
            address: request.peer.address,
            place: self.stats.as_mut().map(|stats| stats.place_of(request)).unwrap_or_default(),
            audience: Audience::of(request),
            target: if may_reset { request.target().to_vec() } else { Vec::new() },
            phase: Phase::Undecided,
            ticket: self.throttle.ticket(&results.hits, &client, &label, now),
            visit: client.visit.filter(|visit| !visit.is_allowed_by(&results.hits)),
            label,
            hits: results.hits,
            quotas: Vec::new(),
            exceeded: Vec::new(),
            ban_candidates: results.ban_candidates,
            prompt: results.prompt,
            pass_offer: results.pass_offer,
            pass_holders,
            existence,
            write,
            set_cookie: None,
            succeeded: false,
            forwarded_at: Time::default(),
            holds: Vec::new(),
            certain_refusal: None,
            has_waited: false,
            hold_ends_at: None,
            awaited_round: None,
            renew_at: None,
        });
        if let Some(headers) = headers {
            exchange.follow(headers);
        }
        if let Some(ticket) = &exchange.ticket
            && !exchange.is_refused()
            && self.throttle.is_spent(ticket, now)
        {
            exchange.hits.push(ticket.refusal.clone());
        }
        if exchange.is_refused() {
            charges.clear();
            exchange.existence = None;
        }
        self.admit(exchange, charges, refusal, now).map_or(Step::Wait, Step::Decided)
    }

    fn refusal_before_body(&self, charges: &[PendingCharge], now: Time) -> Option<Verdict> {
        match &self.limiter {
            Some(limiter) => limiter.refusal_before_body(&self.counts.standings(charges, now), now),
            None => self.counts.refusal_without_limiter(charges, OnFailure::Local, now),
        }
    }

    fn note_faults(&mut self, request: &Request<'_>, choice: &RouteChoice, now: Time) {
        let telemetry = &mut self.reporting.telemetry;
        telemetry.sample(request.peer, now);
        if matches!(choice.trouble, Some(RoutingProblem::BadMetadata(_))) {
            telemetry.event("bad_route");
        }
        if request.body == Body::CrowdedOut {
            telemetry.event("body_crowded_out");
        }
    }
}

/// Whether finding the request's route may take so much work that a client who is shut out must not cause it.
fn is_dear_to_route(routed: &RoutedRequest<'_>) -> bool {
    if !routed.policy.routes_by_regex || !matches!(routed.request.route, RouteHint::None) {
        return false;
    }
    let target = routed.request.target();
    path::without_query(target).len() > SHORT_PATH_BYTES || PathReading::plain(target).is_none()
}

/// Whether `hits`, found before routing, refuse the request whichever route it has.
fn holds_on_every_route(hits: &[GateHit], routed: &RoutedRequest<'_>) -> bool {
    let Some(refusal) = hits.iter().find(|hit| hit.stops() && !hit.gate.challenges()) else { return false };
    let policy = routed.policy;
    if policy.routes.iter().any(|route| route.gates.lists_as_allowed(routed.request.peer.address)) {
        return false;
    }
    // Rules come before bans, and a ban is only as strict as the route.
    let may_spare = |route: &Arc<Route>| route.mode != Mode::Enforce || route.gates.has_sparing_rule();
    refusal.gate.id.slot == GateSlot::Deny
        || !(policy.gates.has_sparing_rule() || policy.routes.iter().any(may_spare))
}

fn log_bad_metadata(choice: &RouteChoice, telemetry: &Telemetry) {
    if let Some(RoutingProblem::BadMetadata(Some(cause))) = &choice.trouble {
        telemetry.signal(Signal::Log(&format!("an Envoy route's `nilgate` metadata is bad: {cause}")));
    }
}
