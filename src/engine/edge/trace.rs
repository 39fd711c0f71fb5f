//! The record of one request's way through the gate loop, for `explain`.

use std::sync::Arc;

use super::gate_run::GateResults;
use crate::base::path::PathReading;
use crate::base::{Gate, GateId, GateSlot, Outcome, Problem, Request, RouteHint, host_name};
use crate::decision::{GateHit, GateResult};
use crate::features::existence::ExistenceCheck;
use crate::limit::PendingCharge;
use crate::meter::Meter;
use crate::policy::{PlannedGate, Policy, Route, RouteChoice, RoutedRequest, by_own_match};
use crate::request::{Reader, Source};

pub struct Trace {
    pub choice: RouteChoice,
    /// The path, as matching reads it.
    pub path: String,
    /// Every route of the policy, in order.
    pub routes: Vec<(Arc<str>, RouteFit)>,
    /// The gates, in the order in which the request meets them.
    pub steps: Vec<GateStep>,
}

#[derive(Clone, Copy)]
pub enum RouteFit {
    Named,
    First,
    Later,
    OnlyByName,
    OtherMethod,
    OtherHost,
    OtherPath,
}

pub struct GateStep {
    pub planned: PlannedGate,
    pub gate: Gate,
    pub result: GateResult,
    /// Set if the gate caught the request, at once or when it was counted.
    pub hit: Option<GateHit>,
    /// What a limit was to take, and of what.
    pub charge: Option<(u32, Meter)>,
    pub values: Vec<ValueRead>,
}

/// A value that a gate reads.
pub struct ValueRead {
    /// The field of the policy that names it.
    pub role: &'static str,
    pub source: String,
    pub values: Result<Vec<Vec<u8>>, Problem>,
}

#[derive(Default)]
pub struct Recorder {
    choice: RouteChoice,
    results: Vec<(PlannedGate, GateResult)>,
    charges: Vec<PendingCharge>,
    looked_up: Vec<GateId>,
    counted_by_address: Vec<GateId>,
    hits: Vec<GateHit>,
}

impl Recorder {
    /// Starts afresh, as a request may be taken through two plans.
    pub(super) fn begin(&mut self, choice: &RouteChoice) {
        *self = Self { choice: choice.clone(), ..Self::default() };
    }

    pub(super) fn record(&mut self, planned: &PlannedGate, result: GateResult) {
        self.results.push((planned.clone(), result));
    }

    /// Notes what is really counted and asked, once all the gates have been met.
    pub(super) fn record_questions(&mut self, results: &GateResults, existence: Option<&ExistenceCheck>) {
        self.charges.clone_from(&results.charges);
        self.looked_up =
            existence.into_iter().flat_map(ExistenceCheck::unasked).map(|gate| gate.id).collect();
        let by_address = results.missing.iter().filter(|(_, instead)| *instead == Outcome::MissingByIp);
        self.counted_by_address = by_address.map(|(limit, _)| limit.gate.id).collect();
        self.record_hits(&results.hits);
    }

    pub(super) fn record_hits(&mut self, hits: &[GateHit]) {
        self.hits = hits.to_vec();
    }

    pub(super) fn into_trace(self, policy: &Policy, request: &Request<'_>) -> Trace {
        let mut routed = RoutedRequest::new(policy, request);
        routed.set_choice(self.choice.clone());
        let mut steps = Vec::new();
        for (planned, result) in &self.results {
            if matches!(planned, PlannedGate::Empty(_)) {
                continue;
            }
            let hits = Vec::from_iter(self.hits.iter().filter(|hit| is_hit_of(planned, hit)));
            for hit in &hits {
                steps.push(self.step(planned, &hit.gate, *result, Some(hit), &routed.reader));
            }
            if hits.is_empty()
                && let Some(gate) = planned.gate()
            {
                steps.push(self.step(planned, gate, *result, None, &routed.reader));
            }
        }
        let routes =
            policy.routes.iter().map(|route| (route.name.0.clone(), route_fit(route, &routed))).collect();
        let path = match routed.route().and_then(|route| route.matcher.as_ref()) {
            Some(matcher) if matcher.strict => PathReading::as_nginx(request.target()).text(),
            _ => PathReading::most_divided(request.target()).text(),
        };
        Trace { choice: self.choice, path, routes, steps }
    }

    fn step(
        &self,
        planned: &PlannedGate,
        gate: &Gate,
        result: GateResult,
        hit: Option<&GateHit>,
        reader: &Reader<'_>,
    ) -> GateStep {
        let charge = self.charges.iter().find(|charge| charge.limit.gate.id == gate.id);
        let result = match result {
            GateResult::Counted | GateResult::Peeked if charge.is_none() => {
                GateResult::Skipped("another gate settles the request, so nothing is counted")
            }
            GateResult::LookedUp if !self.looked_up.contains(&gate.id) => {
                GateResult::Skipped("it has nothing to look up for this request")
            }
            result => result,
        };
        let mut values = Vec::new();
        for (role, sources) in planned.sources() {
            values.extend(sources.into_iter().map(|source| read_value(role, source, reader)));
            if role == "key" && self.counted_by_address.contains(&gate.id) {
                values.push(read_value("on_missing", &Source::address(), reader));
            }
        }
        GateStep {
            planned: planned.clone(),
            gate: gate.clone(),
            result,
            hit: hit.cloned(),
            charge: charge.map(|charge| (charge.take.cost, *charge.meter())),
            values,
        }
    }
}

fn is_hit_of(planned: &PlannedGate, hit: &GateHit) -> bool {
    match planned {
        PlannedGate::Routing => hit.gate.id.slot == GateSlot::Routing,
        PlannedGate::OperatorsBan => hit.gate.id.slot == GateSlot::OperatorsBan,
        PlannedGate::Tag(_) => hit.gate.id.slot == GateSlot::Tag,
        _ => planned.gate().is_some_and(|gate| gate.id == hit.gate.id),
    }
}

fn read_value(role: &'static str, source: &Source, reader: &Reader<'_>) -> ValueRead {
    let values =
        reader.agreed(source).map(|values| values.into_iter().map(|value| value.bytes.into()).collect());
    ValueRead { role, source: source.to_string(), values }
}

fn route_fit(route: &Arc<Route>, routed: &RoutedRequest<'_>) -> RouteFit {
    let request = routed.request;
    if routed.route().is_some_and(|chosen| chosen.level == route.level) {
        return if matches!(request.route, RouteHint::None) { RouteFit::First } else { RouteFit::Named };
    }
    let Some(matcher) = &route.matcher else { return RouteFit::OnlyByName };
    let host = host_name(request.authority());
    if !matcher.takes_method(request.method()) {
        RouteFit::OtherMethod
    } else if !matcher.takes_host(|| &host) {
        RouteFit::OtherHost
    } else if by_own_match(route, &RoutedRequest::new(routed.policy, request)).route.is_some() {
        RouteFit::Later
    } else {
        RouteFit::OtherPath
    }
}
