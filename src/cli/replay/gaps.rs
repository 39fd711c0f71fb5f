//! The gates that a log cannot feed. Left on, one that misses a value would seem to refuse everybody.

use nilgate_engine::base::{Action, Gate, Mode};
use nilgate_engine::meter::Algorithm;
use nilgate_engine::policy::{Count, Empty, Gates, Limit, OnMissing, Route};
use nilgate_engine::request::Source;
use serde::Serialize;
use serde_json::Value;

use self::Effect::{LeftOut, Rough};
use super::log::{Fact, Facts};
use crate::cli::policy_file::PolicyFile;

/// Under this, a second more or less changes what a window holds by over a tenth.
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
    /// It runs, on less than the filter would know.
    Rough,
}

impl Gap {
    /// Whether no request reaches the route, so that none of its gates is tried.
    pub fn is_whole_route(&self) -> bool {
        self.effect == LeftOut && self.gate == MATCH
    }
}

/// A gate's faults of one effect are reported together.
type Faults = Vec<(Effect, String)>;

struct Survey<'a> {
    facts: &'a Facts,
    gaps: Vec<Gap>,
    /// JSON pointers to what must be switched off.
    unfed: Vec<String>,
}

/// The policy with those gates off.
pub fn fit(file: PolicyFile, facts: &Facts) -> anyhow::Result<(PolicyFile, Vec<Gap>)> {
    let mut survey = Survey { facts, gaps: Vec::new(), unfed: Vec::new() };
    let mut edited = file.document()?;
    survey.gates(None, "", &file.policy.gates);
    for (index, route) in file.policy.routes.iter().enumerate() {
        survey.route(route, &format!("/routes/{index}"), &edited["routes"][index]["match"]);
    }
    for pointer in &survey.unfed {
        if let Some(Value::Object(gate)) = edited.pointer_mut(pointer) {
            gate.insert("mode".into(), "off".into());
        }
    }
    let file = file.edit(|fields| *fields = edited.as_object().cloned().unwrap_or_default())?;
    Ok((file, survey.gaps))
}

impl Survey<'_> {
    fn route(&mut self, route: &Route, pointer: &str, matcher: &Value) {
        let mut faults = Faults::new();
        if route.matcher.is_none() {
            faults.push((LeftOut, "only Envoy's route metadata leads to it".into()));
        }
        if !matcher["hosts"].is_null() || !matcher["host_regex"].is_null() {
            faults.extend(self.lack(Fact::Host, LeftOut, "the log has no host; give --host"));
        }
        if !matcher["methods"].is_null() {
            faults.extend(self.lack(Fact::Method, Rough, "the log has no method, so each is taken for GET"));
        }
        // No request reaches such a route, so it needs no switching off.
        if self.note(Some(route), &Gate::built_in(MATCH, route.mode), faults) {
            return;
        }
        self.gates(Some(route), pointer, &route.gates);
        if let Some(check) = &route.id {
            let faults = self.sources([&check.from], LeftOut);
            self.gate(Some(route), &check.gate, format!("{pointer}/id"), faults);
        }
        for index in route.indexes() {
            self.note(
                Some(route),
                &index.gate,
                vec![(LeftOut, "the index is in Redis, so every ID passes".into())],
            );
        }
        if let Some(empty) = &route.empty {
            if let Some(remember) = &empty.remember {
                let mut faults = self.empty(empty);
                faults.extend(self.sources(&remember.vary, LeftOut));
                faults.push((Rough, "a log shows few credentials, and a miss lasts only for `local`".into()));
                self.gate(Some(route), &remember.gate, format!("{pointer}/empty/remember"), faults);
            }
            self.gate(Some(route), &empty.gate, format!("{pointer}/empty"), self.empty(empty));
            if let Some(tag_rule) = &empty.tag {
                let faults = self.empty(empty).into_iter().filter(|(effect, _)| *effect == LeftOut).collect();
                self.gate(Some(route), &tag_rule.gate, format!("{pointer}/empty/tag"), faults);
            }
        }
    }

    fn gates(&mut self, route: Option<&Route>, pointer: &str, gates: &Gates) {
        for (index, rule) in gates.rules.iter().enumerate() {
            let faults = self.sources(rule.when.sources(), LeftOut);
            self.gate(route, &rule.gate, format!("{pointer}/rules/{index}"), faults);
        }
        for (index, limit) in gates.limits.iter().enumerate() {
            let pointer = format!("{pointer}/limits/{index}");
            let is_left_out = self.gate(route, &limit.gate, pointer.clone(), self.limit(limit, route));
            if let Some(ban) = limit.ban.as_ref().filter(|_| !is_left_out) {
                self.gate(route, &ban.gate, pointer + "/ban", self.key(&ban.key, ban.on_missing));
            }
        }
    }

    fn limit(&self, limit: &Limit, route: Option<&Route>) -> Faults {
        let (meter, mut faults) = (limit.meter(), self.key(&limit.key, limit.on_missing));
        faults.extend(self.sources(limit.sources().skip(limit.key.len()), LeftOut));
        if !matches!(limit.count, Count::Requests) || !limit.reset_on.is_empty() {
            faults.extend(self.lack(Fact::Status, LeftOut, "the log has no status"));
        }
        if let (Count::EmptyResults, Some(empty)) = (&limit.count, route.and_then(|it| it.empty.as_ref())) {
            faults.extend(self.empty(empty));
        }
        if limit.holds_slots() {
            faults.extend(self.lack(Fact::Duration, LeftOut, "the log has no durations"));
            faults.extend(self.lack(Fact::ExactTime, LeftOut, "the log's times are whole seconds"));
        } else if meter.window_ms < SHORT_WINDOW_MS || meter.algorithm == Algorithm::LeakyBucket {
            let cause = "the log's times are whole seconds, so each second's requests come at once";
            faults.extend(self.lack(Fact::ExactTime, Rough, cause));
        }
        if limit.follows_load() {
            faults.push((Rough, "the origin's load is as logged, whatever is refused".into()));
        }
        faults
    }

    fn empty(&self, empty: &Empty) -> Faults {
        let mut faults = Faults::from_iter(self.lack(Fact::Status, LeftOut, "the log has no status"));
        if empty.header.is_some() || empty.json.is_some() {
            let effect = if empty.status.is_empty() { LeftOut } else { Rough };
            faults.push((effect, "the log has no response headers or bodies".into()));
        }
        faults
    }

    fn key(&self, parts: &[Source], on_missing: OnMissing) -> Faults {
        self.sources(parts, if on_missing == OnMissing::Ip { Rough } else { LeftOut })
    }

    /// `effect` is that of a source with no choice that the log has.
    fn sources<'s>(&self, sources: impl IntoIterator<Item = &'s Source>, effect: Effect) -> Faults {
        let fault = |source: &Source| {
            let text = source.to_string();
            let (had, lacked): (Vec<_>, Vec<_>) =
                text.split(" or ").partition(|choice| choice.split(" + ").all(|part| self.feeds(part)));
            let (effect, instead) = match (had.first(), effect) {
                (Some(other), _) => (Rough, format!(", so {other} stands in")),
                (None, Rough) => (Rough, ", so ip stands in".into()),
                (None, LeftOut) => (LeftOut, String::new()),
            };
            (!lacked.is_empty()).then(|| (effect, format!("the log has no {}{instead}", lacked.join(" or "))))
        };
        sources.into_iter().filter_map(fault).collect()
    }

    fn feeds(&self, source: &str) -> bool {
        let (kind, name) = source.split_once(':').unwrap_or((source, ""));
        let has = |fact| self.facts.contains(&fact);
        let has_header = |name: &str| has(Fact::Header(name.to_ascii_lowercase()));
        match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
            ("ip" | "route" | "path", _) => true,
            _ if source.starts_with('"') => true,
            ("header", ":path") => has(Fact::Query),
            ("method", _) => has(Fact::Method),
            ("query", _) => has(Fact::Query),
            ("host", _) => has(Fact::Host),
            ("header", name) if name.eq_ignore_ascii_case("host") => has(Fact::Host),
            ("header", name) => has_header(name),
            ("cookie", name) => has_header("cookie") || has(Fact::Cookie(name.into())),
            ("suspicion", _) => SUSPICION_HEADERS.into_iter().all(has_header),
            _ => false,
        }
    }

    fn lack(&self, fact: Fact, effect: Effect, cause: &str) -> Option<(Effect, String)> {
        (!self.facts.contains(&fact)).then(|| (effect, cause.into()))
    }

    /// Returns whether it is left out.
    fn gate(&mut self, route: Option<&Route>, gate: &Gate, pointer: String, mut faults: Faults) -> bool {
        if gate.action == Action::Challenge {
            faults.push((Rough, "no client in a log solves a challenge".into()));
        }
        let is_left_out = self.note(route, gate, faults);
        self.unfed.extend(is_left_out.then_some(pointer));
        is_left_out
    }

    fn note(&mut self, route: Option<&Route>, gate: &Gate, mut faults: Faults) -> bool {
        faults.sort();
        faults.dedup();
        let Some(&(effect, _)) = faults.first().filter(|_| gate.mode != Mode::Off) else { return false };
        let causes: Vec<_> = faults.into_iter().filter(|it| it.0 == effect).map(|(_, cause)| cause).collect();
        let (route, gate) = (route.map_or("-", |route| &route.name).into(), gate.name.to_string());
        self.gaps.push(Gap { route, gate, effect, cause: causes.join("; ") });
        effect == LeftOut
    }
}
