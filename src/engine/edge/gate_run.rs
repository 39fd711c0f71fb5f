//! Takes a request through its gates, cheapest first, as far as can be done without counting.

use std::sync::Arc;

use crate::base::path::PathReading;
use crate::base::{
    Action, Body, Gate, Mode, OverBudget, Problem, Random, Reason, RouteHint, Scope, Time, path,
};
use crate::decision::GateHit;
use crate::features::ban::{BanCandidate, Bans};
use crate::features::challenge::Prompt;
use crate::limit::{KeyReader, PendingCharge};
use crate::policy::{BanRule, Gates, IdCheck, Limit, MAX_PATH_BYTES, OnMissing, Route, RoutingProblem, Rule};
use crate::protocol::{MAX_SUBJECTS, Tag};
use crate::request::{Reader, Source, Value};

/// A plain path of this size costs next to nothing to route.
const SHORT_PATH_BYTES: usize = 128;

#[derive(Default)]
pub struct GateResults {
    pub hits: Vec<GateHit>,
    /// Empty if a finding settles the request.
    pub charges: Vec<PendingCharge>,
    /// The same, with the request's pass in place of the limits that challenge. Empty if it has none to offer.
    pub charges_with_pass: Vec<PendingCharge>,
    /// The limits whose keys the request lacks, with what was done instead.
    pub missing: Vec<(Arc<str>, &'static str)>,
    pub candidates: Vec<BanCandidate>,
    /// The one ID that passed its check, where an index or `remember` will need it.
    pub id: Option<Arc<str>>,
    /// Set once the request meets a gate that may challenge it.
    pub prompt: Option<Box<Prompt>>,
    /// The request cannot pass until its body has come. The rest is what the other gates found.
    pub needs_body: bool,
}

pub struct GateRun<'a, 'w> {
    reader: &'a Reader<'a>,
    bans: &'w mut Bans,
    now: Time,
    /// Known once there is a prompt.
    pass: Pass,
    /// A shadow gate has allowed or refused, so the later ones would not have been met.
    shadow_settled: bool,
    found: GateResults,
}

enum Pass {
    Lacking,
    /// What using it would cost.
    Held(Vec<PendingCharge>),
    /// It has been charged, or the request is for the site's own check.
    Excused,
}

/// The request meets no later gate.
struct Stop;

type Flow<T = ()> = Result<T, Stop>;

impl<'a, 'w> GateRun<'a, 'w> {
    pub fn new(reader: &'a Reader<'a>, bans: &'w mut Bans, now: Time) -> Self {
        Self { reader, bans, now, pass: Pass::Lacking, shadow_settled: false, found: GateResults::default() }
    }

    pub fn run(mut self, tags: &[Tag], random: &mut Random) -> GateResults {
        let choice = &self.reader.choice;
        self.found.needs_body = choice.hangs_on_body && self.reader.request.body == Body::Pending;
        match self.gates(tags, random) {
            Ok(()) => {
                if let Pass::Held(mut charges) = self.pass {
                    charges
                        .extend(self.found.charges.iter().filter(|it| !it.limit.gate.challenges()).cloned());
                    PendingCharge::arrange(&mut charges);
                    self.found.charges_with_pass = charges;
                }
                PendingCharge::arrange(&mut self.found.charges);
            }
            Err(Stop) => self.found.charges.clear(),
        }
        // What is refused whatever its body says is not read.
        self.found.needs_body &= !self.found.hits.iter().any(GateHit::stops);
        self.found
    }

    /// The refusal of a client that is shut out of every route, where finding its route would be dear.
    /// The request has no route yet.
    pub fn before_routing(mut self) -> Option<GateResults> {
        let (policy, request) = (self.reader.policy, self.reader.request);
        let target = request.target();
        let is_cheap =
            || path::without_query(target).len() <= SHORT_PATH_BYTES && PathReading::plain(target).is_some();
        if !policy.routes_by_regex || !matches!(request.route, RouteHint::None) || is_cheap() {
            return None;
        }
        let is_listed = self.lists(&[&policy.gates]).is_err();
        if !is_listed {
            let is_by_client = |ban: &&Arc<BanRule>| ban.key.iter().all(Source::proves_the_client);
            let mut bans = policy.site_bans.iter().filter(is_by_client);
            self.operators_ban().and_then(|()| bans.try_for_each(|ban| self.ban(ban))).err()?;
        }
        let is_refused = self.found.hits.iter().any(|it| it.stops() && !it.gate.challenges());
        let may_spare = |route: &Arc<Route>| {
            route.gates.lists_as_allowed(request.peer.address)
                || (!is_listed && (route.mode != Mode::Enforce || route.gates.has_allow_rule()))
        };
        if !is_refused || policy.routes.iter().any(may_spare) || (!is_listed && policy.gates.has_allow_rule())
        {
            return None;
        }
        Some(self.found)
    }

    fn gates(&mut self, tags: &[Tag], random: &mut Random) -> Flow {
        let (policy, choice) = (self.reader.policy, &self.reader.choice);
        let route = choice.route.as_deref();
        let lists = [&policy.gates].into_iter().chain(choice.own());
        self.lists(&Vec::from_iter(lists.filter(|gates| !gates.lists.is_empty())))?;
        self.routing()?;
        for rule in choice.levels(policy).flat_map(|gates| &gates.rules) {
            self.rule(rule)?;
        }
        self.operators_ban()?;
        let local_bans = choice.levels(policy).flat_map(|gates| gates.bans(Scope::Route));
        for ban_rule in policy.site_bans.iter().chain(local_bans) {
            self.ban(ban_rule)?;
        }
        self.tags(tags, route)?;
        if let Some(route @ Route { id: Some(check), .. }) = route {
            self.id(check, !check.indexes.is_empty() || route.remember().is_some())?;
        }
        for (position, limit) in (0..).zip(choice.levels(policy).flat_map(|gates| &gates.limits)) {
            if self.reader.request.is_preflight() && !limit.is_top_level {
                self.limit_on_preflight(limit, position, random)?;
            } else {
                self.limit(limit, position, random)?;
            }
        }
        Ok(())
    }

    fn lists(&mut self, levels: &[&Gates]) -> Flow {
        for action in [Action::Allow, Action::Refuse] {
            for (gate, networks) in levels.iter().flat_map(|gates| &gates.lists) {
                let listed = gate.action == action && networks.contains(self.reader.request.peer.address);
                if listed && self.meets(gate, false)? {
                    self.catch(GateHit::new(gate, Problem::new(Reason::Listed, "This address is blocked.")))?;
                }
            }
        }
        Ok(())
    }

    fn routing(&mut self) -> Flow {
        let policy = self.reader.policy;
        let path_gate = || {
            Gate::built_in("path", policy.routes.iter().map(|route| route.mode).min().unwrap_or(policy.mode))
        };
        if self.reader.choice.is_too_long_in_shadow && !self.shadow_settled {
            self.catch(GateHit::new(&Gate::built_in("path", Mode::Shadow), Problem::from(OverBudget)))?;
        }
        let (gate, problem) = match &self.reader.choice.trouble {
            Some(RoutingProblem::AmbiguousPath) => {
                let detail = "The path hides a `.` or `..` segment behind an escaped separator.";
                (path_gate(), Problem::new(Reason::AmbiguousPath, detail))
            }
            Some(RoutingProblem::PathTooLong) => {
                let detail = format!("The path is longer than {MAX_PATH_BYTES} bytes.");
                (path_gate(), Problem::new(Reason::PathTooLong, detail))
            }
            Some(RoutingProblem::TooLongToMatch) => (path_gate(), Problem::from(OverBudget)),
            Some(RoutingProblem::AmbiguousMethod) => (path_gate(), Problem::ambiguous_method()),
            Some(RoutingProblem::BadMetadata(_)) if policy.refuses_bad_routes => {
                let problem = Problem::new(Reason::BadRoute, "This route's settings are broken.");
                (Gate::built_in("route", policy.mode), problem)
            }
            _ => return Ok(()),
        };
        if self.meets(&gate, false)? { self.catch(GateHit::new(&gate, problem)) } else { Ok(()) }
    }

    fn rule(&mut self, rule: &Rule) -> Flow {
        if !self.meets(&rule.gate, rule.reads_body)? {
            return Ok(());
        }
        match rule.when.holds(&rule.gate, self.reader, self.now) {
            Ok(false) => Ok(()),
            Ok(true) => {
                let detail = match rule.gate.action {
                    Action::Challenge => "A rule challenges this request.",
                    _ => "A rule refuses this request.",
                };
                self.catch(GateHit::new(&rule.gate, Problem::new(Reason::Rule, detail)))
            }
            Err(problem) => self.catch(GateHit::unreadable(&rule.gate, problem)),
        }
    }

    fn operators_ban(&mut self) -> Flow {
        let reader = self.reader;
        let Some(left_ms) = self.bans.operators_ban_ms(|| reader.address_key(), self.now) else {
            return Ok(());
        };
        let gate = Gate::built_in("ban", reader.choice.mode(reader.policy));
        let detail = "This site has blocked your address for now.";
        if self.meets(&gate, false)? { self.banned(&gate, detail, left_ms) } else { Ok(()) }
    }

    fn ban(&mut self, ban_rule: &Arc<BanRule>) -> Flow {
        let is_reached = ban_rule.reaches(self.reader.choice.route.as_deref());
        if !is_reached || !self.meets(&ban_rule.gate, ban_rule.reads_body)? {
            return Ok(());
        }
        let (reader, mut subjects) = (self.reader, Vec::new());
        let mut parts = KeyReader { reader, on_missing: ban_rule.on_missing, missing: false };
        // A key that cannot be read is the limit's to refuse.
        let keys = parts.keys(&ban_rule.key, |value| subjects.push(value.subject(reader.policy.hasher)));
        subjects.truncate(MAX_SUBJECTS);
        for key in keys.unwrap_or_default() {
            let entry = key.finish().within(ban_rule.table_id);
            let ban = self.bans.ban(entry, self.now);
            if ban.until_ms > self.now.ms() {
                let detail = match ban_rule.is_lockout() {
                    true => "This account is locked for now.",
                    false => "You are blocked for now, after too many requests.",
                };
                return self.banned(&ban_rule.gate, detail, ban.until_ms - self.now.ms());
            }
            let (ban_rule, subjects) = (ban_rule.clone(), subjects.clone());
            self.found.candidates.push(BanCandidate { ban_rule, entry, subjects, since_ms: ban.at_ms });
        }
        Ok(())
    }

    fn banned(&mut self, gate: &Gate, detail: &'static str, left_ms: u64) -> Flow {
        self.catch(GateHit::new(gate, Problem::new(Reason::Banned, detail)).lasting(left_ms))
    }

    fn look_for_pass(&mut self) {
        if self.found.prompt.is_some() {
            return;
        }
        let (reader, policy) = (self.reader, self.reader.policy);
        let prompt = Prompt::new(policy.challenge_on(reader.choice.route.as_deref()), reader);
        if policy.granted.iter().any(|it| it.is_own_page(reader.request.target())) {
            self.pass = Pass::Excused;
        } else if let Some(charges) = prompt.holder.charges(reader, self.now) {
            self.pass = Pass::Held(charges.into());
        }
        self.found.prompt = Some(Box::new(prompt));
    }

    /// Whether a gate that has caught the request lets it by. Its pass is then charged, once.
    fn excuses(&mut self, gate: &Gate) -> bool {
        if !gate.challenges() {
            return false;
        }
        self.look_for_pass();
        if let Pass::Held(charges) = &mut self.pass {
            self.found.charges.append(charges);
            self.pass = Pass::Excused;
        }
        matches!(self.pass, Pass::Excused)
    }

    /// Of the tags that would do the same, only the one that lasts longest counts.
    fn tags(&mut self, tags: &[Tag], route: Option<&Route>) -> Flow {
        let in_force = |tag: &'_ Tag| Some((tag.gate(self.reader.policy, route, self.now)?, tag.until_ms));
        let mut gates: Vec<_> = tags.iter().filter_map(in_force).collect();
        gates.sort_by_key(|(gate, until_ms)| (gate.mode, gate.action as u8, std::cmp::Reverse(*until_ms)));
        gates.dedup_by_key(|(gate, _)| (gate.mode, gate.action));
        for (gate, until_ms) in gates {
            if self.meets(&gate, false)? {
                let problem = Problem::new(Reason::Tagged, "Too many requests for things that do not exist.");
                self.catch(GateHit::new(&gate, problem).lasting(until_ms - self.now.ms()))?;
            }
        }
        Ok(())
    }

    fn id(&mut self, check: &IdCheck, is_needed: bool) -> Flow {
        if !self.meets(&check.gate, check.from.reads_body())? {
            return Ok(());
        }
        let checked = self.reader.names(&check.from).and_then(|ids| {
            // A browser sends neither the headers nor the body of the real request in a preflight.
            if ids.is_empty() && check.required && !self.reader.request.is_preflight() {
                return Err(Problem::missing(&check.from));
            }
            ids.iter().try_for_each(|id| check.range.check(&id.bytes, self.now.ms()))?;
            if let ([id], true) = (ids.as_slice(), is_needed) {
                self.found.id = Some(id.text().into());
            }
            Ok(())
        });
        checked.or_else(|problem| self.catch(GateHit::new(&check.gate, problem)))
    }

    fn limit(&mut self, limit: &Arc<Limit>, position: u8, random: &mut Random) -> Flow {
        if !self.meets(&limit.gate, false)? {
            return Ok(());
        }
        let applies = match &limit.when {
            Some(when) if self.meets(&limit.gate, limit.when_reads_body)? => {
                when.holds(&limit.gate, self.reader, self.now)
            }
            when => Ok(when.is_none()),
        };
        if matches!(applies, Ok(true)) && limit.gate.challenges() {
            self.look_for_pass();
            if matches!(self.pass, Pass::Excused) {
                return Ok(());
            }
        }
        let claimed = match applies {
            Ok(true) if self.meets(&limit.gate, limit.reads_body)? => {
                PendingCharge::read(limit, self.reader, position, random)
            }
            Ok(_) => return Ok(()),
            Err(problem) => Err(problem),
        };
        match claimed {
            Ok(mut claimed) => {
                let instead =
                    if limit.on_missing == OnMissing::Ip { "missing_by_ip" } else { "missing_skipped" };
                self.found.missing.extend(claimed.missing.then(|| (limit.gate.name.clone(), instead)));
                self.found.charges.append(&mut claimed.charges);
                Ok(())
            }
            Err(problem) => self.catch(GateHit::unreadable(&limit.gate, problem)),
        }
    }

    /// A preflight spends nothing of its route's limits. But an origin might act on a value in its URL, so it is
    /// refused where that value is over a limit.
    fn limit_on_preflight(&mut self, limit: &Arc<Limit>, position: u8, random: &mut Random) -> Flow {
        // A preflight has no cookies, so it could show no pass.
        let refuses = matches!(limit.gate.action, Action::Refuse | Action::Drop);
        let is_in_url = |source: &Source| match self.reader.copies(source) {
            Ok(copies) => copies.iter().any(Value::is_parameter),
            Err(_) => true,
        };
        if !refuses
            || !limit.key.iter().chain(&limit.distinct).any(is_in_url)
            || !self.meets(&limit.gate, false)?
        {
            return Ok(());
        }
        if limit.when.as_ref().is_some_and(|when| when.holds(&limit.gate, self.reader, self.now) == Ok(false))
        {
            return Ok(());
        }
        match PendingCharge::read(limit, self.reader, position, random) {
            Ok(claimed) if claimed.missing => Ok(()),
            Ok(claimed) => {
                self.found.charges.extend(claimed.charges.into_iter().map(PendingCharge::into_look));
                Ok(())
            }
            Err(problem) if problem.reason == Reason::ValueMissing => Ok(()),
            Err(problem) => self.catch(GateHit::unreadable(&limit.gate, problem)),
        }
    }

    /// Whether the request meets `gate` now. One that needs a body which is still to come is put off.
    fn meets(&mut self, gate: &Gate, reads_body: bool) -> Flow<bool> {
        let is_active = gate.mode == Mode::Enforce || (gate.mode == Mode::Shadow && !self.shadow_settled);
        if !is_active || !reads_body {
            return Ok(is_active);
        }
        let request = self.reader.request;
        match request.body {
            // A stream or an upload of unknown length would feel the wait, and shadow must change nothing.
            Body::Pending if gate.mode == Mode::Shadow && request.headers.get("content-length").is_none() => {
                Ok(false)
            }
            Body::Pending => {
                self.found.needs_body = true;
                // Until the body has come, nobody knows whether the later gates apply.
                if gate.allows() { Err(Stop) } else { Ok(false) }
            }
            Body::Withheld => Ok(false),
            _ => Ok(true),
        }
    }

    fn catch(&mut self, hit: GateHit) -> Flow {
        if self.excuses(&hit.gate) {
            return Ok(());
        }
        let (mode, action) = (hit.gate.mode, hit.gate.action);
        let settles = action.settles();
        self.found.hits.push(hit);
        if settles && mode == Mode::Shadow {
            self.shadow_settled = true;
            self.found.charges.retain(|charge| charge.limit.gate.mode == Mode::Enforce);
        }
        if settles && mode == Mode::Enforce { Err(Stop) } else { Ok(()) }
    }
}
