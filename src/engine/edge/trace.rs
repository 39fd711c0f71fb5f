//! Why a request takes its route, and how it stands with each gate. It looks, and counts nothing.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::gate_run::{GateResults, GateRun};
use crate::base::{
    Action, Gate, Host, Key, Mode, Problem, Random, Request, RouteHint, Scope, Time, host_name, path,
};
use crate::features::ban::Bans;
use crate::id::{Format, IdRange};
use crate::meter::Meter;
use crate::policy::{Limit, OnMissing, Policy, Route, RouteChoice, Router, TagRule, by_own_match};
use crate::request::{Reader, Source};
use crate::state::Store;

pub struct Trace {
    pub choice: RouteChoice,
    /// As matching reads it.
    pub path: String,
    /// Every route of the policy, in order.
    pub routes: Vec<(Arc<str>, RouteFit)>,
    /// In the order in which the request meets them.
    pub stops: Vec<GateStep>,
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
    pub gate: Gate,
    pub kind: GateKind,
    pub standing: GateResult,
    pub readings: Vec<ValueRead>,
}

#[derive(Clone, Copy)]
pub enum GateKind {
    List,
    Path,
    Rule,
    Ban,
    Tag,
    Id,
    Index,
    Memory,
    Limit,
}

pub enum GateResult {
    Clear,
    Caught { outcome: &'static str, problem: Problem },
    Counted { cost: u32, meter: Meter },
    Skipped(&'static str),
    NotReached,
    Off,
}

/// A value that a gate reads, and the field of the policy that names it.
pub struct ValueRead {
    pub role: &'static str,
    pub source: String,
    pub values: Result<Vec<Vec<u8>>, Problem>,
    pub issues: Vec<DecodedId>,
}

/// What one format finds in an ID.
pub struct DecodedId {
    pub period_ms: Range<i128>,
    pub fields: Vec<(Arc<str>, u64)>,
}

/// Follows the gates in the order of [`GateRun`], whose findings it reports.
struct Walk<'a> {
    reader: &'a Reader<'a>,
    screening: &'a GateResults,
    now: Time,
    /// The strictest mode in which a gate has allowed or refused.
    settled: Mode,
    stops: Vec<GateStep>,
}

impl Trace {
    /// For a client with no tags.
    pub fn new(policy: &Policy, host: Rc<dyn Host>, request: &Request<'_>, now: Time) -> Self {
        let reader = Router::default().route(policy, request, None);
        let choice = reader.choice.clone();
        let mut bans = Bans::new(&Store::new(host, Key::default()), &policy.namespace);
        let screening = GateRun::new(&reader, &mut bans, now).run(&[], &mut Random::new(b""));
        let walk =
            Walk { reader: &reader, screening: &screening, now, settled: Mode::Off, stops: Vec::new() };
        let stops = walk.run();
        let routes =
            policy.routes.iter().map(|it| (it.name.0.clone(), fit(policy, it, &choice, request))).collect();
        let path = match choice.route.as_ref().and_then(|route| route.matcher.as_ref()) {
            Some(matcher) if matcher.strict => path::PathReading::as_nginx(request.target()).text(),
            _ => path::PathReading::most_divided(request.target()).text(),
        };
        Self { choice, path, routes, stops }
    }
}

fn fit(policy: &Policy, route: &Arc<Route>, choice: &RouteChoice, request: &Request<'_>) -> RouteFit {
    if choice.route.as_ref().is_some_and(|chosen| Arc::ptr_eq(chosen, route)) {
        return if matches!(request.route, RouteHint::None) { RouteFit::First } else { RouteFit::Named };
    }
    let Some(matcher) = &route.matcher else { return RouteFit::OnlyByName };
    let host = host_name(request.authority());
    if !matcher.takes_method(request.method()) {
        RouteFit::OtherMethod
    } else if !matcher.takes_host(|| &host) {
        RouteFit::OtherHost
    } else if by_own_match(route, &Reader::new(policy, request)).route.is_some() {
        RouteFit::Later
    } else {
        RouteFit::OtherPath
    }
}

impl Walk<'_> {
    fn run(mut self) -> Vec<GateStep> {
        let (policy, route) = (self.reader.policy, self.reader.choice.route.as_deref());
        let choice = &self.reader.choice;
        let levels = || choice.levels(policy);
        let mut lists =
            Vec::from_iter([&policy.gates].into_iter().chain(choice.own()).flat_map(|gates| &gates.lists));
        lists.sort_by_key(|(gate, _)| gate.action != Action::Allow);
        lists
            .into_iter()
            .for_each(|(gate, _)| self.meet(gate, GateKind::List, GateResult::Clear, Vec::new()));
        // Trouble with the path comes right after the lists, if at all.
        let first_unlisted =
            self.screening.hits.iter().find(|it| !self.stops.iter().any(|stop| is(&stop.gate, &it.gate)));
        if let Some(hit) = first_unlisted.filter(|it| {
            (choice.trouble.is_some() || choice.is_too_long_in_shadow) && &*it.gate.name == "path"
        }) {
            self.meet(&hit.gate, GateKind::Path, GateResult::Clear, Vec::new());
        }
        for rule in levels().flat_map(|gates| &gates.rules) {
            let standing = match rule.when.holds(&rule.gate, self.reader, self.now) {
                Ok(true) => GateResult::Skipped("its challenge is excused"),
                _ => GateResult::Clear,
            };
            self.meet(&rule.gate, GateKind::Rule, standing, self.read("when", rule.when.sources()));
        }
        let bans = policy.site_bans.iter().chain(levels().flat_map(|gates| gates.bans(Scope::Route)));
        for ban in bans.filter(|ban| ban.reaches(route)) {
            self.meet(&ban.gate, GateKind::Ban, GateResult::Clear, self.read("key", &ban.key));
        }
        if let Some(tag_rule) = route.and_then(Route::tag_rule) {
            self.meet(&tag_rule.gate, GateKind::Tag, GateResult::Clear, Vec::new());
        }
        // A tag that was earned on another route applies here too, and they are all called `tag`.
        let is_elsewhere = |tag_rule: &&Arc<TagRule>| {
            tag_rule.scope == Scope::Site
                && tag_rule.gate.mode != Mode::Off
                && route.is_none_or(|route| route.mode != Mode::Off && route.tag_rule().is_none())
        };
        if let Some(tag_rule) = policy.routes.iter().filter_map(|route| route.tag_rule()).find(is_elsewhere) {
            self.meet(&tag_rule.gate, GateKind::Tag, GateResult::Clear, Vec::new());
        }
        if let Some(check) = route.and_then(|route| route.id.as_ref()) {
            let mut readings = self.read("from", [&check.from]);
            for ValueRead { values, issues, .. } in &mut readings {
                issues.extend(values.iter().flatten().flat_map(|id| decode(&check.range, id)));
            }
            self.meet(&check.gate, GateKind::Id, GateResult::Clear, readings);
        }
        for index in route.map_or(&[][..], Route::indexes) {
            self.meet(
                &index.gate,
                GateKind::Index,
                GateResult::Skipped("only Redis knows whether the ID exists"),
                Vec::new(),
            );
        }
        if let Some(remember) = route.and_then(Route::remember) {
            let standing = GateResult::Skipped("it answers only what has just been missed");
            self.meet(&remember.gate, GateKind::Memory, standing, self.read("vary", &remember.vary));
        }
        levels().flat_map(|gates| &gates.limits).for_each(|limit| self.limit(limit));
        self.stops
    }

    fn limit(&mut self, limit: &Arc<Limit>) {
        let lacks_key = self.screening.missing.iter().any(|(name, _)| Arc::ptr_eq(name, &limit.gate.name));
        let applies = limit
            .when
            .as_ref()
            .is_none_or(|when| when.holds(&limit.gate, self.reader, self.now) != Ok(false));
        let standing = match self.screening.charges.iter().find(|charge| Arc::ptr_eq(&charge.limit, limit)) {
            Some(charge) if charge.is_look => GateResult::Skipped(
                "a CORS preflight spends nothing, and is refused only if this key is over the limit",
            ),
            Some(charge) => GateResult::Counted { cost: charge.take.cost, meter: *charge.meter() },
            None if !limit.is_top_level && self.reader.request.is_preflight() => {
                GateResult::Skipped("a CORS preflight skips its route's limits")
            }
            None if !applies => GateResult::Skipped("`when` does not hold"),
            None if lacks_key && limit.on_missing == OnMissing::Skip => {
                GateResult::Skipped("a value is missing")
            }
            None => GateResult::Skipped("another gate settles the request, so nothing is counted"),
        };
        let mut readings = self.read("key", &limit.key);
        if lacks_key && limit.on_missing == OnMissing::Ip {
            readings.extend(self.read("on_missing", [&Source::address()]));
        }
        readings.extend(self.read("distinct", &limit.distinct));
        readings.extend(self.read("cost", limit.cost.source()));
        readings.extend(self.read("when", limit.when.iter().flat_map(|when| when.sources())));
        self.meet(&limit.gate, GateKind::Limit, standing, readings);
    }

    /// `otherwise` is how the request stands with a gate that it reaches, and that does not catch it.
    fn meet(&mut self, gate: &Gate, kind: GateKind, otherwise: GateResult, readings: Vec<ValueRead>) {
        let standing = match self.screening.hits.iter().find(|hit| is(gate, &hit.gate)) {
            Some(hit) => {
                if hit.gate.action.settles() {
                    self.settled = self.settled.min(gate.mode);
                }
                GateResult::Caught { outcome: hit.outcome(), problem: hit.problem.clone() }
            }
            None if gate.mode == Mode::Off => GateResult::Off,
            None if gate.mode >= self.settled => GateResult::NotReached,
            None => otherwise,
        };
        self.stops.push(GateStep { gate: gate.clone(), kind, standing, readings });
    }

    fn read<'s>(&self, role: &'static str, sources: impl IntoIterator<Item = &'s Source>) -> Vec<ValueRead> {
        let reading = |source: &Source| {
            let values =
                self.reader.agreed(source).map(|all| all.into_iter().map(|it| it.bytes.into()).collect());
            ValueRead { role, source: source.to_string(), values, issues: Vec::new() }
        };
        sources.into_iter().map(reading).collect()
    }
}

/// Two gates can have one name, but each has its own copy of it.
fn is(gate: &Gate, other: &Gate) -> bool {
    Arc::ptr_eq(&gate.name, &other.name)
}

fn decode(range: &IdRange, id: &[u8]) -> Vec<DecodedId> {
    let number = str::from_utf8(id).ok().and_then(|text| text.parse::<u64>().ok());
    let issue = |format: &Format| {
        let number = number.filter(|_| matches!(format, Format::Decimal(_)));
        let fields =
            range.fields.iter().filter_map(|field| Some((field.name.clone(), field.bits.read(number?))));
        Some(DecodedId { period_ms: format.period_ms(id)?, fields: fields.collect() })
    };
    let is_legacy = number.is_some_and(|number| number < range.legacy_below);
    range.formats.iter().filter(|_| !is_legacy).filter_map(issue).collect()
}
