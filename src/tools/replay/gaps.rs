//! Finds the gates that need values which a log lacks. If one stayed on, it would seem to refuse everybody.

use nilgate_engine::base::{Action, Gate, GateId, Mode, NO_NAME};
use nilgate_engine::meter::Algorithm;
use nilgate_engine::policy::{Count, Empty, Gates, Limit, OnMissing, PlannedGate, Route};
use nilgate_engine::request::{Alternative, Source, SourceKind};
use serde::Serialize;
use serde_json::Value;

use self::Effect::{LeftOut, Rough};
use super::log::{Fact, Facts};
use crate::policy_file::PolicyFile;

/// The shortest window that whole seconds suit. In a shorter one, a second changes the count by over a tenth.
const SHORT_WINDOW_MS: u64 = 10_000;
/// Stands for the gate's name where the gap is in a route's `match`.
const MATCH: &str = "match";
const SUSPICION_HEADERS: [&str; 4] = ["user-agent", "accept", "accept-language", "accept-encoding"];

#[derive(Clone, Serialize)]
pub struct Gap {
    pub route: String,
    pub gate: String,
    pub effect: Effect,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    LeftOut,
    /// The gate runs, but on less than the filter would know.
    Rough,
}

impl Gap {
    /// Whether no request reaches the route, so that none of its gates is tried.
    pub fn is_whole_route(&self) -> bool {
        self.effect == LeftOut && self.gate == MATCH
    }
}

/// What a gate lacks, each with its effect. Faults with the same effect are reported together.
type Faults = Vec<(Effect, String)>;

struct GapFinder<'a> {
    facts: &'a Facts,
    gaps: Vec<Gap>,
    /// The gates that must be switched off.
    unfed: Vec<GateId>,
}

/// Returns the policy with the gates that the log cannot feed switched off, and the gaps to report.
pub fn fit(file: PolicyFile, facts: &Facts) -> anyhow::Result<(PolicyFile, Vec<Gap>)> {
    let mut finder = GapFinder { facts, gaps: Vec::new(), unfed: Vec::new() };
    let mut edited = file.document()?;
    finder.gates(None, &file.policy.gates);
    for (index, route) in file.policy.routes.iter().enumerate() {
        // No request reaches a route that is left out, so its gates need no switching off.
        let faults = finder.route(route, &edited["routes"][index]["match"]);
        let is_left_out = finder.note(Some(route), MATCH, route.mode, faults);
        if !is_left_out {
            finder.gates(Some(route), &route.gates);
        }
    }
    for path in finder.unfed.iter().filter_map(|id| id.path()) {
        let pointer = format!("/{}", path.replace(['.', '['], "/").replace(']', ""));
        if let Some(Value::Object(gate)) = edited.pointer_mut(&pointer) {
            gate.insert("mode".into(), "off".into());
        }
    }
    let file = file.edit(|fields| *fields = edited.as_object().cloned().unwrap_or_default())?;
    Ok((file, finder.gaps))
}

impl GapFinder<'_> {
    fn route(&self, route: &Route, matcher: &Value) -> Faults {
        let mut faults = Faults::new();
        if route.matcher.is_none() {
            faults.push((LeftOut, "only Envoy's route metadata leads to it".into()));
        }
        if !matcher["hosts"].is_null() || !matcher["host_regex"].is_null() {
            self.require(Fact::Host, LeftOut, "the log has no host; give --host", &mut faults);
        }
        if !matcher["methods"].is_null() {
            self.require(Fact::Method, Rough, "the log has no method, so each is taken for GET", &mut faults);
        }
        faults
    }

    fn gates(&mut self, route: Option<&Route>, gates: &Gates) {
        // The report lists rules and limits first.
        let mut in_order = Vec::from_iter(gates.iter());
        in_order.sort_by_key(|planned| !matches!(planned, PlannedGate::Rule(_) | PlannedGate::Limit(_)));
        for planned in in_order {
            let Some(gate) = planned.gate() else { continue };
            let Some(faults) = self.faults(planned, route) else { continue };
            let is_left_out = self.gate(route, gate, faults);
            if let PlannedGate::Limit(limit) = planned
                && let Some(ban) = &limit.ban
                && !is_left_out
            {
                self.gate(route, &ban.gate, self.key(&ban.key, ban.on_missing));
            }
        }
    }

    /// What the log lacks for `planned`. `None` for a ban, which is checked with its limit.
    fn faults(&self, planned: &PlannedGate, route: Option<&Route>) -> Option<Faults> {
        let mut of_empty =
            route.and_then(|route| route.empty.as_ref()).map(|empty| self.empty(empty)).unwrap_or_default();
        let of_sources =
            self.sources(planned.sources().into_iter().flat_map(|(_, sources)| sources), LeftOut);
        Some(match planned {
            PlannedGate::Ban(_) => return None,
            PlannedGate::Limit(limit) => self.limit(limit, route),
            PlannedGate::Index(_) => vec![(LeftOut, "the index is in Redis, so every ID passes".into())],
            PlannedGate::Remember(_) => {
                let rough = (Rough, "a log shows few credentials, and a miss lasts only for `local`".into());
                [of_empty, of_sources, vec![rough]].concat()
            }
            PlannedGate::Empty(_) => of_empty,
            PlannedGate::Tag(_) => {
                of_empty.retain(|(effect, _)| *effect == LeftOut);
                of_empty
            }
            _ => of_sources,
        })
    }

    fn limit(&self, limit: &Limit, route: Option<&Route>) -> Faults {
        let meter = limit.meter();
        let mut faults = self.key(&limit.key, limit.on_missing);
        faults.extend(self.sources(limit.sources().skip(limit.key.len()), LeftOut));
        if !matches!(limit.count, Count::Requests) || !limit.reset_on.is_empty() {
            self.require(Fact::Status, LeftOut, "the log has no status", &mut faults);
        }
        if matches!(limit.count, Count::EmptyResults)
            && let Some(empty) = route.and_then(|it| it.empty.as_ref())
        {
            faults.extend(self.empty(empty));
        }
        if limit.holds_slots() {
            self.require(Fact::Duration, LeftOut, "the log has no durations", &mut faults);
            self.require(Fact::ExactTime, LeftOut, "the log's times are whole seconds", &mut faults);
        } else if meter.window_ms < SHORT_WINDOW_MS || meter.algorithm == Algorithm::LeakyBucket {
            let cause = "the log's times are whole seconds, so each second's requests come at once";
            self.require(Fact::ExactTime, Rough, cause, &mut faults);
        }
        if limit.follows_load() {
            faults.push((Rough, "the origin's load is as logged, whatever is refused".into()));
        }
        faults
    }

    fn empty(&self, empty: &Empty) -> Faults {
        let mut faults = Faults::new();
        self.require(Fact::Status, LeftOut, "the log has no status", &mut faults);
        if empty.header.is_some() || empty.json.is_some() {
            let effect = if empty.status.is_empty() { LeftOut } else { Rough };
            faults.push((effect, "the log has no response headers or bodies".into()));
        }
        faults
    }

    fn key(&self, parts: &[Source], on_missing: OnMissing) -> Faults {
        self.sources(parts, if on_missing == OnMissing::Ip { Rough } else { LeftOut })
    }

    /// What the log lacks for `sources`. `effect` applies to a source when the log has none of its choices.
    fn sources<'s>(&self, sources: impl IntoIterator<Item = &'s Source>, effect: Effect) -> Faults {
        let is_fed =
            |alternative: &&Alternative| alternative.parts().iter().all(|part| self.feeds(&part.kind));
        let mut faults = Faults::new();
        for source in sources {
            let (had, lacked): (Vec<_>, Vec<_>) = source.alternatives().iter().partition(is_fed);
            if lacked.is_empty() {
                continue;
            }
            let (effect, instead) = match (had.first(), effect) {
                (Some(other), _) => (Rough, format!(", so {} stands in", other.text)),
                (None, Rough) => (Rough, ", so ip stands in".into()),
                (None, LeftOut) => (LeftOut, String::new()),
            };
            let lacked =
                Vec::from_iter(lacked.iter().map(|alternative| alternative.text.as_str())).join(" or ");
            faults.push((effect, format!("the log has no {lacked}{instead}")));
        }
        faults
    }

    fn feeds(&self, kind: &SourceKind) -> bool {
        let has = |fact| self.facts.contains(&fact);
        let has_header = |name: &str| has(Fact::Header(name.into()));
        match kind {
            SourceKind::Ip { .. } | SourceKind::Route | SourceKind::Text(_) => true,
            SourceKind::Path { .. } | SourceKind::Capture(_) | SourceKind::Segment(_) => true,
            SourceKind::Method => has(Fact::Method),
            SourceKind::Country => has(Fact::Country),
            SourceKind::Asn => has(Fact::Asn),
            SourceKind::Host => has(Fact::Host),
            SourceKind::Query(_) | SourceKind::QueryString => has(Fact::Query),
            SourceKind::Header(name) if name == ":path" => has(Fact::Query),
            SourceKind::Header(name) => has_header(name),
            SourceKind::Cookie { name, .. } => has_header("cookie") || has(Fact::Cookie(name.clone())),
            SourceKind::Suspicion => SUSPICION_HEADERS.into_iter().all(has_header),
            SourceKind::Json(_)
            | SourceKind::Form(_)
            | SourceKind::Claim(_)
            | SourceKind::Ja4
            | SourceKind::Joined(_) => false,
        }
    }

    /// Adds a fault if the log does not tell `fact`.
    fn require(&self, fact: Fact, effect: Effect, cause: &str, faults: &mut Faults) {
        if !self.facts.contains(&fact) {
            faults.push((effect, cause.into()));
        }
    }

    /// Reports a gate's faults, and returns whether it is left out.
    fn gate(&mut self, route: Option<&Route>, gate: &Gate, mut faults: Faults) -> bool {
        if gate.action == Action::Challenge {
            faults.push((Rough, "no client in a log solves a challenge".into()));
        }
        let is_left_out = self.note(route, &gate.name, gate.mode, faults);
        if is_left_out {
            self.unfed.push(gate.id);
        }
        is_left_out
    }

    /// Reports the worst of `faults`, and returns whether they leave the gate out.
    fn note(&mut self, route: Option<&Route>, gate: &str, mode: Mode, mut faults: Faults) -> bool {
        faults.sort();
        faults.dedup();
        let Some(&(effect, _)) = faults.first() else { return false };
        if mode == Mode::Off {
            return false;
        }
        faults.retain(|fault| fault.0 == effect);
        let causes = Vec::from_iter(faults.into_iter().map(|(_, cause)| cause));
        let route = route.map_or(NO_NAME, |route| &route.name).into();
        self.gaps.push(Gap { route, gate: gate.into(), effect, cause: causes.join("; ") });
        effect == LeftOut
    }
}
