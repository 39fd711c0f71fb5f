//! The gates that a request to one route meets, in their order.

use std::sync::Arc;

use nilgate_engine::base::{Action, Mode};
use nilgate_engine::meter::Meter;
use nilgate_engine::policy::{AdaptiveMethod, Limit, PlannedGate, Policy};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct GateSummary {
    pub name: Arc<str>,
    pub mode: Mode,
    pub action: Action,
    /// It stands at the top level of the policy, or reaches here from another route.
    pub inherited: bool,
    kind: &'static str,
    #[serde(flatten)]
    details: GateDetails,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum GateDetails {
    None {},
    Id { from: String },
    Index { index: Arc<str> },
    Remember { lasts_ms: u64 },
    Penalty { after: u32, within_ms: u64, lasts_ms: u64 },
    Limit { key: Vec<String>, meter: Meter, shared: bool, conditional: bool, adaptive: Option<Adapts> },
}

#[derive(Clone, Serialize)]
struct Adapts {
    by: &'static str,
    min: u32,
}

impl GateSummary {
    /// Whether it is a limit that one client can fill for all the others.
    pub fn is_shared(&self) -> bool {
        matches!(self.details, GateDetails::Limit { shared: true, .. })
    }

    /// Whether it refuses for what is asked, and not for who asks.
    pub fn judges_ids(&self) -> bool {
        matches!(
            self.details,
            GateDetails::Id { .. } | GateDetails::Index { .. } | GateDetails::Remember { .. }
        )
    }
}

/// A route's gates. A name that the policy lacks has those of a request that fits no route.
pub fn gates_on(policy: &Policy, route: &str) -> Vec<GateSummary> {
    let route = policy.route(route).map(|route| &**route);
    let mut summaries = Vec::new();
    for planned in policy.plan(route).gates() {
        let Some(gate) = planned.gate() else { continue };
        summaries.push(GateSummary {
            name: gate.name.clone(),
            mode: gate.mode,
            action: gate.action,
            inherited: route.is_none_or(|route| route.level != gate.id.level),
            kind: planned.kind(),
            details: details(planned),
        });
    }
    summaries
}

fn details(planned: &PlannedGate) -> GateDetails {
    match planned {
        PlannedGate::Ban(rule) => {
            GateDetails::Penalty { after: rule.after, within_ms: rule.within_ms, lasts_ms: rule.first_ms }
        }
        PlannedGate::Tag(Some(rule)) => {
            GateDetails::Penalty { after: rule.after, within_ms: rule.within_ms, lasts_ms: rule.lasts_ms }
        }
        PlannedGate::Id(check) => GateDetails::Id { from: check.from.to_string() },
        PlannedGate::Index(index) => GateDetails::Index { index: index.name.clone() },
        PlannedGate::Remember(remember) => GateDetails::Remember { lasts_ms: remember.lasts_ms },
        PlannedGate::Limit(limit) => describe(limit),
        _ => GateDetails::None {},
    }
}

fn describe(limit: &Limit) -> GateDetails {
    let adaptive = limit.adaptive.as_ref().map(|adaptive| {
        let by = match adaptive.method {
            AdaptiveMethod::Baseline { .. } => "baseline",
            AdaptiveMethod::Typical { .. } => "typical",
            AdaptiveMethod::Load(_) => "load",
        };
        Adapts { by, min: adaptive.min }
    });
    GateDetails::Limit {
        key: limit.key.iter().map(ToString::to_string).collect(),
        meter: *limit.meter(),
        shared: !limit.key.iter().any(|part| part.proves_the_client() || part.can_name_an_account()),
        conditional: limit.when.is_some(),
        adaptive,
    }
}
