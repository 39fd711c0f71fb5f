//! Takes a request through its gates, cheapest first, as far as can be done without counting.

use std::sync::Arc;

use crate::ban::{MAX_SUBJECTS, Suspect, Warden};
use crate::challenge::Prompt;
use crate::claim::{Claim, Parts};
use crate::http::Body;
use crate::key::Random;
use crate::policy::{Action, Banning, Gate, Gates, IdCheck, Limit, Mode, OnMissing, Route, Rule, Scope};
use crate::reason::{Problem, Reason};
use crate::routing::{MAX_PATH_BYTES, Trouble};
use crate::ruling::Finding;
use crate::source::Reader;
use crate::tag::Tag;

#[derive(Default)]
pub struct Screening {
    pub findings: Vec<Finding>,
    /// Empty if a finding settles the request.
    pub claims: Vec<Claim>,
    /// The same, with the request's pass in place of the limits that challenge. Empty if it has none to offer.
    pub claims_with_pass: Vec<Claim>,
    /// The limits whose keys the request lacks, with what was done instead.
    pub missing: Vec<(Arc<str>, &'static str)>,
    pub suspects: Vec<Suspect>,
    /// The one ID that passed its check, where an index or `remember` will need it.
    pub id: Option<Arc<str>>,
    /// Set once the request meets a gate that may challenge it.
    pub prompt: Option<Box<Prompt>>,
}

pub struct Screen<'a> {
    reader: &'a Reader<'a>,
    warden: &'a mut Warden,
    now_ms: u64,
    /// Known once there is a prompt.
    pass: Pass,
    /// A shadow gate has allowed or refused, so the later ones would not have been met.
    shadow_settled: bool,
    found: Screening,
}

enum Pass {
    Lacking,
    /// What using it would cost.
    Held(Vec<Claim>),
    /// It has been charged, or the request is for the site's own check.
    Excused,
}

enum Stop {
    Settled,
    NeedsBody,
}

type Flow<T = ()> = Result<T, Stop>;

impl<'a> Screen<'a> {
    pub fn new(reader: &'a Reader<'a>, warden: &'a mut Warden, now_ms: u64) -> Self {
        Self {
            reader,
            warden,
            now_ms,
            pass: Pass::Lacking,
            shadow_settled: false,
            found: Screening::default(),
        }
    }

    /// `None` if a gate needs a body that is still to come.
    pub fn run(mut self, tags: &[Tag], random: &mut Random) -> Option<Screening> {
        match self.gates(tags, random) {
            Ok(()) => {
                if let Pass::Held(mut claims) = self.pass {
                    claims.extend(self.found.claims.iter().filter(|it| !it.limit.gate.challenges()).cloned());
                    Claim::arrange(&mut claims);
                    self.found.claims_with_pass = claims;
                }
                Claim::arrange(&mut self.found.claims);
            }
            Err(Stop::Settled) => self.found.claims.clear(),
            Err(Stop::NeedsBody) => return None,
        }
        Some(self.found)
    }

    fn gates(&mut self, tags: &[Tag], random: &mut Random) -> Flow {
        let (policy, route) = (self.reader.policy, self.reader.choice.route.as_deref());
        let own = route.map(|route| &route.gates);
        let inherited = policy.inherited_by(route);
        self.lists(&[Some(&policy.gates), own])?;
        self.routing()?;
        for rule in inherited.into_iter().chain(own).flat_map(|gates| &gates.rules) {
            self.rule(rule)?;
        }
        self.operators_ban()?;
        let local_bans = inherited.into_iter().chain(own).flat_map(|gates| gates.bans(Scope::Route));
        for banning in policy.site_bans.iter().chain(local_bans) {
            self.ban(banning)?;
        }
        self.tags(tags, route)?;
        if let Some(route @ Route { id: Some(check), .. }) = route {
            self.id(check, !check.indexes.is_empty() || route.remember().is_some())?;
        }
        let own = own.filter(|_| !self.reader.request.is_preflight());
        for (position, limit) in (0..).zip(inherited.into_iter().chain(own).flat_map(|gates| &gates.limits)) {
            self.limit(limit, position, random)?;
        }
        Ok(())
    }

    fn lists(&mut self, levels: &[Option<&Gates>]) -> Flow {
        for action in [Action::Allow, Action::Refuse] {
            for (gate, networks) in levels.iter().flatten().flat_map(|gates| &gates.lists) {
                let listed = gate.action == action && networks.contains(self.reader.request.peer.address);
                if listed && self.meets(gate, false)? {
                    self.catch(Finding::new(gate, Problem::new(Reason::Listed, "This address is blocked.")))?;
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
        let (gate, problem) = match &self.reader.choice.trouble {
            Some(Trouble::AmbiguousPath) => {
                let detail = "The path hides a `.` or `..` segment behind an escaped separator.";
                (path_gate(), Problem::new(Reason::AmbiguousPath, detail))
            }
            Some(Trouble::PathTooLong) => {
                let detail = format!("The path is longer than {MAX_PATH_BYTES} bytes.");
                (path_gate(), Problem::new(Reason::PathTooLong, detail))
            }
            Some(Trouble::BadMetadata(_)) if policy.refuses_bad_routes => {
                let problem = Problem::new(Reason::BadRoute, "This route's settings are broken.");
                (Gate::built_in("route", policy.mode), problem)
            }
            _ => return Ok(()),
        };
        if self.meets(&gate, false)? { self.catch(Finding::new(&gate, problem)) } else { Ok(()) }
    }

    fn rule(&mut self, rule: &Rule) -> Flow {
        if !self.meets(&rule.gate, rule.reads_body)? {
            return Ok(());
        }
        match rule.when.holds(self.reader, self.now_ms) {
            Ok(false) => Ok(()),
            Ok(true) => {
                let detail = match rule.gate.action {
                    Action::Challenge => "A rule challenges this request.",
                    _ => "A rule refuses this request.",
                };
                self.catch(Finding::new(&rule.gate, Problem::new(Reason::Rule, detail)))
            }
            Err(problem) => self.catch(Finding::unreadable(&rule.gate, problem)),
        }
    }

    fn operators_ban(&mut self) -> Flow {
        let reader = self.reader;
        let Some(left_ms) = self.warden.operators_ban_ms(|| reader.address_key(), self.now_ms) else {
            return Ok(());
        };
        let mode = reader.choice.route.as_ref().map_or(reader.policy.mode, |route| route.mode);
        let gate = Gate::built_in("ban", mode);
        let detail = "This site has blocked your address for now.";
        if self.meets(&gate, false)? { self.banned(&gate, detail, left_ms) } else { Ok(()) }
    }

    fn ban(&mut self, banning: &Arc<Banning>) -> Flow {
        // A route that is off, or in shadow, is so for other routes' bans too.
        let route_mode = self.reader.choice.route.as_ref().map_or(Mode::Enforce, |route| route.mode);
        let is_reached = banning.scope == Scope::Route || route_mode <= banning.gate.mode;
        if !is_reached || !self.meets(&banning.gate, banning.reads_body)? {
            return Ok(());
        }
        let (reader, mut subjects) = (self.reader, Vec::new());
        let mut parts = Parts { reader, on_missing: banning.on_missing, missing: false };
        // A key that cannot be read is the limit's to refuse.
        let keys = parts.keys(&banning.key, |value| subjects.push(value.subject(reader.policy.hasher)));
        subjects.truncate(MAX_SUBJECTS);
        for key in keys.unwrap_or_default() {
            let entry = key.finish().within(banning.table_id);
            let ban = self.warden.ban(entry, self.now_ms);
            if ban.until_ms > self.now_ms {
                let detail = match banning.is_lockout() {
                    true => "This account is locked for now.",
                    false => "You are blocked for now, after too many requests.",
                };
                return self.banned(&banning.gate, detail, ban.until_ms - self.now_ms);
            }
            let (banning, subjects) = (banning.clone(), subjects.clone());
            self.found.suspects.push(Suspect { banning, entry, subjects, since_ms: ban.at_ms });
        }
        Ok(())
    }

    fn banned(&mut self, gate: &Gate, detail: &'static str, left_ms: u64) -> Flow {
        self.catch(Finding::new(gate, Problem::new(Reason::Banned, detail)).lasting(left_ms))
    }

    fn look_for_pass(&mut self) {
        if self.found.prompt.is_some() {
            return;
        }
        let (reader, policy) = (self.reader, self.reader.policy);
        let prompt = Prompt::new(policy.challenge_on(reader.choice.route.as_deref()), reader);
        if policy.granted.iter().any(|it| it.is_own_page(reader.request.target())) {
            self.pass = Pass::Excused;
        } else if let Some(claims) = prompt.holder.claims(reader, self.now_ms) {
            self.pass = Pass::Held(claims.into());
        }
        self.found.prompt = Some(Box::new(prompt));
    }

    /// Whether a gate that has caught the request lets it by. Its pass is then charged, once.
    fn excuses(&mut self, gate: &Gate) -> bool {
        if !gate.challenges() {
            return false;
        }
        self.look_for_pass();
        if let Pass::Held(claims) = &mut self.pass {
            self.found.claims.append(claims);
            self.pass = Pass::Excused;
        }
        matches!(self.pass, Pass::Excused)
    }

    /// Of the tags that would do the same, only the one that lasts longest counts.
    fn tags(&mut self, tags: &[Tag], route: Option<&Route>) -> Flow {
        let in_force = |tag: &'_ Tag| Some((tag.gate(self.reader.policy, route, self.now_ms)?, tag.until_ms));
        let mut gates: Vec<_> = tags.iter().filter_map(in_force).collect();
        gates.sort_by_key(|(gate, until_ms)| (gate.mode, gate.action as u8, std::cmp::Reverse(*until_ms)));
        gates.dedup_by_key(|(gate, _)| (gate.mode, gate.action));
        for (gate, until_ms) in gates {
            if self.meets(&gate, false)? {
                let problem = Problem::new(Reason::Tagged, "Too many requests for things that do not exist.");
                self.catch(Finding::new(&gate, problem).lasting(until_ms - self.now_ms))?;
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
            ids.iter().try_for_each(|id| check.range.check(&id.bytes, self.now_ms))?;
            if let ([id], true) = (ids.as_slice(), is_needed) {
                self.found.id = Some(id.text().into());
            }
            Ok(())
        });
        checked.or_else(|problem| self.catch(Finding::new(&check.gate, problem)))
    }

    fn limit(&mut self, limit: &Arc<Limit>, position: u8, random: &mut Random) -> Flow {
        if !self.meets(&limit.gate, false)? {
            return Ok(());
        }
        let applies = match &limit.when {
            Some(when) if self.meets(&limit.gate, limit.when_reads_body)? => {
                when.holds(self.reader, self.now_ms)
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
                Claim::read(limit, self.reader, position, random)
            }
            Ok(_) => return Ok(()),
            Err(problem) => Err(problem),
        };
        match claimed {
            Ok(mut claimed) => {
                let instead =
                    if limit.on_missing == OnMissing::Ip { "missing_by_ip" } else { "missing_skipped" };
                self.found.missing.extend(claimed.missing.then(|| (limit.gate.name.clone(), instead)));
                self.found.claims.append(&mut claimed.claims);
                Ok(())
            }
            Err(problem) => self.catch(Finding::unreadable(&limit.gate, problem)),
        }
    }

    fn meets(&self, gate: &Gate, reads_body: bool) -> Flow<bool> {
        let active = gate.mode == Mode::Enforce || (gate.mode == Mode::Shadow && !self.shadow_settled);
        let has_length = || self.reader.request.headers.get("content-length").is_some();
        match self.reader.request.body {
            // A stream or an upload of unknown length would feel the wait, and shadow must change nothing.
            Body::Pending if reads_body && gate.mode == Mode::Shadow && !has_length() => Ok(false),
            Body::Pending if active && reads_body => Err(Stop::NeedsBody),
            Body::Withheld => Ok(active && !reads_body),
            _ => Ok(active),
        }
    }

    fn catch(&mut self, finding: Finding) -> Flow {
        if self.excuses(&finding.gate) {
            return Ok(());
        }
        let (mode, action) = (finding.gate.mode, finding.gate.action);
        let settles = action.settles();
        self.found.findings.push(finding);
        if settles && mode == Mode::Shadow {
            self.shadow_settled = true;
            self.found.claims.retain(|claim| claim.limit.gate.mode == Mode::Enforce);
        }
        if settles && mode == Mode::Enforce { Err(Stop::Settled) } else { Ok(()) }
    }
}
