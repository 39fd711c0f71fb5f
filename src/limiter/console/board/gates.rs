//! The gates that a request to one route meets, in their order.

use std::sync::Arc;

use serde::Serialize;

use nilgate_engine::base::{Action, Gate, Mode};
use nilgate_engine::meter::Meter;
use nilgate_engine::policy::{AdaptiveMethod, Gates, Limit, Policy, Route};

#[derive(Clone, Serialize)]
pub struct GateSummary {
    pub name: Arc<str>,
    pub mode: Mode,
    pub action: Action,
    /// It stands at the top level of the policy.
    pub inherited: bool,
    #[serde(flatten)]
    kind: GateDetails,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum GateDetails {
    List,
    Rule,
    Id { from: String },
    Index { index: Arc<str> },
    Remember { lasts_ms: u64 },
    Empty,
    Tag { after: u32, within_ms: u64, lasts_ms: u64 },
    Ban { after: u32, within_ms: u64, lasts_ms: u64 },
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
        matches!(self.kind, GateDetails::Limit { shared: true, .. })
    }

    /// Whether it refuses for what is asked, and not for who asks.
    pub fn judges_ids(&self) -> bool {
        matches!(self.kind, GateDetails::Id { .. } | GateDetails::Index { .. } | GateDetails::Remember { .. })
    }

    fn new(gate: &Gate, inherited: bool, kind: GateDetails) -> Self {
        Self { name: gate.name.clone(), mode: gate.mode, action: gate.action, inherited, kind }
    }
}

/// A name that the policy lacks has the top level's gates.
pub fn gates_on(policy: &Policy, route: &str) -> Vec<GateSummary> {
    let route = policy.route(route).map(|route| &**route);
    let (top, own) = ((&policy.gates, true), route.map(|route| (&route.gates, false)));
    let inherited = policy.inherited_by(route).map(|gates| (gates, true));
    let levels = || inherited.into_iter().chain(own);
    let mut all = Vec::new();
    for (Gates { lists, .. }, is_top) in [top].into_iter().chain(own) {
        all.extend(lists.iter().map(|(gate, _)| GateSummary::new(gate, is_top, GateDetails::List)));
    }
    for (Gates { rules, .. }, is_top) in levels() {
        all.extend(rules.iter().map(|rule| GateSummary::new(&rule.gate, is_top, GateDetails::Rule)));
    }
    all.extend(route.into_iter().flat_map(existence));
    for (Gates { limits, .. }, is_top) in levels() {
        for limit in limits {
            all.push(GateSummary::new(&limit.gate, is_top, describe(limit)));
            all.extend(limit.ban.iter().map(|ban| {
                let kind =
                    GateDetails::Ban { after: ban.after, within_ms: ban.within_ms, lasts_ms: ban.first_ms };
                GateSummary::new(&ban.gate, is_top, kind)
            }));
        }
    }
    all
}

/// The gates against requests for things that do not exist.
fn existence(route: &Route) -> impl Iterator<Item = GateSummary> {
    let id = route.id.iter().map(|id| (&id.gate, GateDetails::Id { from: id.from.to_string() }));
    let indexes = route.indexes().iter().map(|it| (&it.gate, GateDetails::Index { index: it.name.clone() }));
    let remember = route.remember().map(|it| (&it.gate, GateDetails::Remember { lasts_ms: it.lasts_ms }));
    let empty = route.empty.iter().map(|it| (&it.gate, GateDetails::Empty));
    let tag = route.tag_rule().map(|it| {
        (&it.gate, GateDetails::Tag { after: it.after, within_ms: it.within_ms, lasts_ms: it.lasts_ms })
    });
    let all = id.chain(indexes).chain(remember).chain(empty).chain(tag);
    all.map(|(gate, kind)| GateSummary::new(gate, false, kind))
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
