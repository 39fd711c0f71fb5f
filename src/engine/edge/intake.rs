//! A request's way in: its route, its gates, and whether it must wait for its body.

use super::exchange::Exchange;
use super::gate_run::{GateResults, GateRun};
use super::{Edge, Step};
use crate::base::{Action, Body, Mode, Request, RouteHint, Signal, StreamId, Time};
use crate::decision::Decision;
use crate::features::challenge::{PassHolder, way_back};
use crate::features::existence::{ExistenceCheck, WriteRequest};
use crate::features::tag::KnownClient;
use crate::policy::{RouteChoice, RoutingProblem};
use crate::protocol::Verdict;
use crate::request::Reader;
use crate::state::Telemetry;

/// All that is read from a request.
struct Screened {
    choice: RouteChoice,
    screening: GateResults,
    client: KnownClient,
    search: Option<Box<ExistenceCheck>>,
    write: Option<Box<WriteRequest>>,
    holders: Vec<PassHolder>,
}

impl Edge {
    /// Whether the request's body matters to its route or its gates.
    pub fn reads_body(&mut self, request: &Request<'_>) -> bool {
        let choice = self.router.route(&self.policy, request, None).choice;
        log_bad_metadata(&choice, &self.telemetry);
        choice.hangs_on_body || choice.levels(&self.policy).any(|gates| gates.reads_body)
    }

    pub fn on_request(&mut self, stream: StreamId, request: &Request<'_>, now: Time) -> Step {
        let earlier = self.bodies.finish(stream);
        self.decide(stream, request, earlier, now)
    }

    /// As [`Self::on_request`], with the route from another edge's [`Self::hand_over`].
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
        self.decide(stream, request, earlier, now)
    }

    fn decide(
        &mut self,
        stream: StreamId,
        request: &Request<'_>,
        earlier: Option<RouteChoice>,
        now: Time,
    ) -> Step {
        if self.policy.mode == Mode::Off {
            return Step::Rule(Decision::default());
        }
        if let Some(decision) = way_back(&self.policy, request, &mut self.random) {
            return Step::Rule(decision);
        }
        let screened = self.screen(request, earlier, now);
        let screening = &screened.screening;
        if !screening.needs_body {
            return self.begin(stream, request, screened, None, now);
        }
        // A client that is over a limit is not read, unless it has a pass that may let it by.
        if screening.charges_with_pass.is_empty()
            && let Some(refusal) = self.known_refusal(&screening.charges, now)
        {
            return self.begin(stream, request, screened, Some(refusal), now);
        }
        if self.bodies.hold(stream, request, screened.choice.clone(), now) {
            return Step::ReadBody;
        }
        let crowded_out = Request { headers: request.headers.clone(), body: Body::CrowdedOut, ..*request };
        let screened = self.screen(&crowded_out, Some(screened.choice), now);
        self.begin(stream, &crowded_out, screened, None, now)
    }

    /// `earlier` is the route that the request had before its body came.
    fn screen(&mut self, request: &Request<'_>, earlier: Option<RouteChoice>, now: Time) -> Screened {
        let unrouted = Reader::new(&self.policy, request);
        let shut_out = GateRun::new(&unrouted, &mut self.bans, now).before_routing();
        let reader = match shut_out {
            Some(_) => Reader::new(&self.policy, request),
            None => self.router.route(&self.policy, request, earlier),
        };
        log_bad_metadata(&reader.choice, &self.telemetry);
        let client = self.tagger.recognize(&reader, &self.bans, now);
        let mut screening = match shut_out {
            Some(screening) => screening,
            None => GateRun::new(&reader, &mut self.bans, now).run(&client.tags, &mut self.random),
        };
        let label = reader.choice.route.as_ref().map_or(&self.none, |route| &route.name.0);
        for charge in screening.charges.iter_mut().chain(&mut screening.charges_with_pass) {
            self.adaptive.resize(charge, label, &self.telemetry, now);
        }
        let mut search = None;
        let mut write = None;
        if !screening.needs_body {
            if let Some(route) = &reader.choice.route {
                self.memory.add_route(route);
            }
            if self.memory.is_used() || !self.policy.indexes.is_empty() {
                write = WriteRequest::of(&reader, screening.id.as_ref());
            }
            search = ExistenceCheck::begin(&reader, screening.id.take(), &screening.hits, &self.memory, now);
        }
        let holders =
            self.policy.granted.iter().map(|challenge| PassHolder::new(challenge, &reader)).collect();
        Screened { choice: reader.choice.clone(), screening, client, search, write, holders }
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
        let Screened { choice, mut screening, client, search, write, holders } = screened;
        self.note_faults(request, &choice, now);
        let label = choice.route.as_ref().map_or(&self.none, |route| &route.name.0).clone();
        for (gate, instead) in &screening.missing {
            self.telemetry.decision(&label, gate, instead);
        }
        let allowed_in =
            |mode| screening.hits.iter().any(|it| (it.gate.action, it.gate.mode) == (Action::Allow, mode));
        let visit =
            client.visit.filter(|visit| !allowed_in(Mode::Enforce) && !allowed_in(visit.tag_rule.gate.mode));
        let mut charges = std::mem::take(&mut screening.charges);
        let mut exchange =
            Exchange::new(choice.route, label, request.peer.address, screening, visit, holders);
        exchange.write = write;
        exchange.is_grpc = request.is_grpc();
        exchange.search = search;
        if charges.iter().chain(&exchange.charges_with_pass).any(|charge| charge.may_reset) {
            exchange.target = request.target().to_vec();
        }
        self.issue_ticket(&mut exchange, client.own, client.tagged_address, now);
        if exchange.is_refused() {
            charges.clear();
            exchange.search = None;
        }
        self.admit(stream, exchange, charges, refusal, now).map_or(Step::Wait, Step::Rule)
    }

    fn note_faults(&mut self, request: &Request<'_>, choice: &RouteChoice, now: Time) {
        self.telemetry.sample(request.peer, now);
        if matches!(choice.trouble, Some(RoutingProblem::BadMetadata(_))) {
            self.telemetry.event("bad_route");
        }
        if request.body == Body::CrowdedOut {
            self.telemetry.event("body_crowded_out");
        }
        if request.body == Body::Withheld {
            let line = "the gates that read `json:` or `form:` are skipped, because Envoy does not hand over \
                        request bodies. Add the second filter entry, `nilgate-body`, with \
                        `allow_on_headers_stop_iteration: true`, as `nilgate envoy --snippet` prints it.";
            self.complain("body_withheld", line, now);
        }
    }
}

fn log_bad_metadata(choice: &RouteChoice, telemetry: &Telemetry) {
    if let Some(RoutingProblem::BadMetadata(Some(cause))) = &choice.trouble {
        telemetry.signal(Signal::Log(&format!("an Envoy route's `nilgate` metadata is bad: {cause}")));
    }
}
