//! The one loop that takes a request through the gates of its plan, as far as can be done without counting.

use std::sync::Arc;

use super::trace::Recorder;
use crate::base::{Action, Body, Gate, Mode, Outcome, Problem, Random, Reason, Time};
use crate::decision::{GateHit, GateResult};
use crate::features::access::{check_list, check_routing, check_rule};
use crate::features::ban::Bans;
use crate::features::challenge::{PassCheck, PassOffer, Prompt};
use crate::features::existence::{LookupSource, check_id};
use crate::features::tag::check_tags;
use crate::limit::{PendingCharge, limit_applies, preflight_charges, read_charges};
use crate::policy::{Limit, PlannedGate, RoutePlan, RoutedRequest};
use crate::protocol::Tag;
use crate::state::BanCandidate;

const AWAITS_BODY: GateResult = GateResult::Skipped("the body has not been read");
const EXEMPT: GateResult = GateResult::Skipped("the client is exempt");
const EXCUSED: GateResult = GateResult::Skipped("its challenge is excused");

pub struct GateRun<'a, 'r> {
    routed: &'r RoutedRequest<'a>,
    tags: &'r [Tag],
    bans: &'r mut Bans,
    random: &'r mut Random,
    now: Time,
    pass: PassCheck,
    /// The strictest mode in which a gate has allowed or refused. No later gate of that mode is met, nor a laxer one.
    settled: Mode,
    /// The strictest mode in which a rule has exempted the request.
    exempt: Mode,
    /// The position of the next limit among the plan's.
    next_limit: u8,
    /// What the request's headers were charged, if they have gone ahead of its body.
    paid: &'r [PendingCharge],
    found: GateResults,
}

/// What the gates found, and what they leave to be counted and asked.
#[derive(Default)]
pub struct GateResults {
    pub hits: Vec<GateHit>,
    /// Empty if a hit settles the request, as is `lookups`.
    pub charges: Vec<PendingCharge>,
    pub lookups: Vec<LookupSource>,
    /// The limits whose keys the request lacks, with what was done instead.
    pub missing: Vec<(Arc<Limit>, Outcome)>,
    pub ban_candidates: Vec<BanCandidate>,
    /// The one ID that passed its check, where an index or `remember` will need it.
    pub id: Option<Arc<str>>,
    /// Set if the request met a gate that may challenge it.
    pub prompt: Option<Box<Prompt>>,
    pub pass_offer: PassOffer,
    /// The request cannot pass until its body has come. The rest is what the other gates found.
    pub needs_body: bool,
    /// Its headers can be decided now, but its body must meet the gates again.
    pub body_follows: bool,
}

impl<'a, 'r> GateRun<'a, 'r> {
    pub fn new(
        routed: &'r RoutedRequest<'a>,
        tags: &'r [Tag],
        bans: &'r mut Bans,
        random: &'r mut Random,
        now: Time,
    ) -> Self {
        let hangs_on = |body| routed.choice.hangs_on_body && routed.request.body == body;
        let found = GateResults {
            needs_body: hangs_on(Body::Pending),
            body_follows: hangs_on(Body::BehindHeaders),
            ..GateResults::default()
        };
        Self {
            routed,
            tags,
            bans,
            random,
            now,
            pass: PassCheck::default(),
            settled: Mode::Off,
            exempt: Mode::Off,
            next_limit: 0,
            paid: &[],
            found,
        }
    }

    #[must_use]
    pub fn after(self, paid: &'r [PendingCharge]) -> Self {
        Self { paid, ..self }
    }

    /// A `recorder` gets the result of every gate, even of those that are not reached.
    pub fn run(mut self, plan: &RoutePlan, mut recorder: Option<&mut Recorder>) -> GateResults {
        if let Some(recorder) = &mut recorder {
            recorder.begin(&self.routed.choice);
        }
        for planned in plan.gates() {
            let result = self.meet(planned);
            if let Some(recorder) = &mut recorder {
                recorder.record(planned, result);
            } else if self.settled == Mode::Enforce {
                break;
            }
        }
        self.finish()
    }

    fn meet(&mut self, planned: &PlannedGate) -> GateResult {
        if let PlannedGate::Limit(_) = planned {
            self.next_limit += 1;
        }
        if let Some(result) = self.pass_over(planned) {
            return result;
        }
        let routed = self.routed;
        let now = self.now;
        match planned {
            PlannedGate::List(list) => self.catch(check_list(list, routed.request)),
            PlannedGate::Routing => self.catch(check_routing(routed)),
            PlannedGate::Rule(rule) => self.catch(check_rule(rule, &routed.reader, now)),
            PlannedGate::OperatorsBan => {
                let hit = self.bans.check_operators(routed, now);
                self.catch(hit)
            }
            PlannedGate::Ban(rule) => {
                let hit = self.bans.check(rule, &routed.reader, &mut self.found.ban_candidates, now);
                self.catch(hit)
            }
            PlannedGate::Tag(_) => self.catch(check_tags(self.tags, routed, now)),
            PlannedGate::Id(check) => match check_id(check, routed, now) {
                Ok(id) => {
                    self.found.id = id;
                    GateResult::Clear
                }
                Err(problem) => self.catch([GateHit::new(&check.gate, problem)]),
            },
            PlannedGate::Index(index) => self.look_up(LookupSource::Index(index.clone())),
            PlannedGate::Remember(remember) => self.look_up(LookupSource::Memory(remember.clone())),
            PlannedGate::Limit(limit) => match self.charge(planned, limit) {
                Ok(result) => result,
                Err(problem) => self.catch([GateHit::unreadable(&limit.gate, problem)]),
            },
            PlannedGate::Empty(_) => GateResult::Clear,
        }
    }

    /// The result of a gate that the request does not meet now.
    fn pass_over(&mut self, planned: &PlannedGate) -> Option<GateResult> {
        let reads_body = match planned {
            // Each tag has the mode of the rule that it was earned under.
            PlannedGate::Tag(_) if !self.tags.is_empty() => return None,
            // Its key and its cost are read only if its `when` holds.
            PlannedGate::Limit(limit) => limit.when_reads_body,
            _ => planned.reads_body(),
        };
        let gate = planned.gate()?;
        if gate.mode == Mode::Off {
            Some(GateResult::Off)
        } else if gate.mode >= self.settled {
            Some(GateResult::NotReached)
        } else if self.is_lifted(gate) {
            Some(EXEMPT)
        } else if reads_body && !self.has_body(planned, gate) {
            Some(AWAITS_BODY)
        } else {
            None
        }
    }

    fn is_lifted(&self, gate: &Gate) -> bool {
        gate.mode >= self.exempt && gate.can_be_lifted()
    }

    /// Whether `gate` can read the body now. If the body is still to come, the request is made to wait for it.
    fn has_body(&mut self, planned: &PlannedGate, gate: &Gate) -> bool {
        let request = self.routed.request;
        match request.body {
            // A stream or an upload of unknown length would feel the wait, and shadow must change nothing.
            Body::Pending | Body::BehindHeaders
                if gate.mode == Mode::Shadow && request.headers.get("content-length").is_none() =>
            {
                return false;
            }
            Body::Pending => self.found.needs_body = true,
            Body::BehindHeaders => {
                self.found.body_follows = true;
                // An origin may act on a read, or on the query, as soon as it has the headers. So those meet the gate
                // now, and nothing that the body may yet allow is waived.
                let mut sources = planned.sources().into_iter().flat_map(|(_, sources)| sources);
                return request.is_read() || sources.any(|source| self.routed.reader.is_in_query(source));
            }
            _ => return true,
        }
        // Until the body has come, nobody knows whether the later gates apply.
        if gate.spares() {
            self.settled = Mode::Enforce;
        }
        false
    }

    /// Keeps those of a gate's `hits` that are reached, and that no pass excuses.
    fn catch(&mut self, hits: impl IntoIterator<Item = GateHit>) -> GateResult {
        let mut result = GateResult::Clear;
        for hit in hits {
            if hit.gate.mode >= self.settled {
                continue;
            }
            if self.is_lifted(&hit.gate) {
                result = EXEMPT;
                continue;
            }
            if hit.gate.action == Action::Exempt {
                self.exempt = self.exempt.min(hit.gate.mode);
            }
            if hit.gate.challenges() && self.pass.excuse(self.routed, &mut self.found.charges, self.now) {
                result = EXCUSED;
                continue;
            }
            if hit.gate.action.settles() {
                self.settled = hit.gate.mode;
            }
            self.found.hits.push(hit);
            result = GateResult::Caught;
        }
        result
    }

    fn look_up(&mut self, source: LookupSource) -> GateResult {
        self.found.lookups.push(source);
        GateResult::LookedUp
    }

    fn charge(&mut self, planned: &PlannedGate, limit: &Arc<Limit>) -> Result<GateResult, Problem> {
        let position = self.next_limit - 1;
        if self.routed.request.is_preflight() && !limit.gate.is_top_level() {
            let charges = preflight_charges(limit, self.routed, position, self.random, self.now)?;
            if charges.is_empty() {
                return Ok(GateResult::Skipped("a CORS preflight skips its route's limits"));
            }
            self.found.charges.extend(charges);
            return Ok(GateResult::Peeked);
        }
        if !limit_applies(limit, self.routed, self.now)? {
            return Ok(GateResult::Skipped("`when` does not hold"));
        }
        if limit.gate.challenges() && self.pass.is_excused(self.routed, self.now) {
            return Ok(EXCUSED);
        }
        if limit.reads_body && !self.has_body(planned, &limit.gate) {
            return Ok(AWAITS_BODY);
        }
        let read = read_charges(limit, self.routed, position, self.random);
        let lacks_value = match &read {
            Ok(read) => read.missing.is_some() && !self.routed.request.is_read(),
            Err(problem) => problem.reason == Reason::ValueMissing,
        };
        if lacks_value && limit.reads_body && self.routed.request.body == Body::BehindHeaders {
            return Ok(AWAITS_BODY);
        }
        let read = read?;
        if let Some(instead) = read.missing {
            self.found.missing.push((limit.clone(), instead));
        }
        if read.charges.is_empty() {
            return Ok(GateResult::Skipped("a value is missing"));
        }
        self.found.charges.extend(read.charges);
        Ok(GateResult::Counted)
    }

    fn finish(self) -> GateResults {
        let mut found = self.found;
        // A request that a gate has settled spends nothing, even of the limits before that gate.
        found.charges.retain(|charge| charge.limit.gate.mode < self.settled);
        if !self.paid.is_empty() {
            found.charges = found.charges.into_iter().filter_map(|charge| charge.less(self.paid)).collect();
        }
        found.lookups.retain(|source| source.gate().mode < self.settled);
        if self.settled != Mode::Enforce {
            found.pass_offer = self.pass.offer(&found.charges);
        }
        PendingCharge::arrange(&mut found.charges);
        found.prompt = self.pass.into_prompt();
        // What is refused whatever its body says is not read.
        if found.hits.iter().any(GateHit::stops) {
            found.needs_body = false;
            found.body_follows = false;
        }
        found
    }
}
