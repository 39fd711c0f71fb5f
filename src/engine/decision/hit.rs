//! A gate that caught a request, and why.

use crate::base::{Action, Gate, Mode, Problem, Reason};
use crate::meter::{Algorithm, Meter};

/// When to try again after a cache miss under a rule, which does not end at any known time.
const CACHE_RETRY_MS: u64 = 30_000;

/// A gate that caught a request.
pub struct GateHit {
    pub gate: Gate,
    pub problem: Problem,
    /// When trying again makes sense.
    pub wait_ms: Option<u64>,
    pub meter: Option<Meter>,
    /// For a warning, what is left of the limit.
    pub left: Option<u32>,
}

impl GateHit {
    pub fn new(gate: &Gate, problem: Problem) -> Self {
        Self { gate: gate.clone(), problem, wait_ms: None, meter: None, left: None }
    }

    /// A request that `gate` could not read is refused, whatever the gate does with those that it can.
    pub fn unreadable(gate: &Gate, problem: Problem) -> Self {
        Self::new(&Gate { name: gate.name.clone(), mode: gate.mode, ..Gate::default() }, problem)
    }

    pub fn over_limit(gate: &Gate, meter: &Meter, wait_ms: u64) -> Self {
        // A slot comes back when a request ends, which is nearly always before its lease does.
        let wait_ms = if meter.algorithm == Algorithm::Concurrency { 1000 } else { wait_ms };
        let problem = Problem::new(Reason::Limit, "Too many requests.");
        Self { meter: Some(*meter), ..Self::new(gate, problem).lasting(wait_ms) }
    }

    pub fn warning(gate: &Gate, meter: &Meter, left: u32) -> Self {
        let gate = Gate { name: gate.name.clone(), mode: gate.mode, action: Action::Flag, ..Gate::default() };
        Self { meter: Some(*meter), left: Some(left), ..Self::new(&gate, Problem::new(Reason::Limit, "")) }
    }

    /// The refusal of a miss, where this finding sent the request to the cache. A 404 would be kept by a CDN or a
    /// crawler, though the thing may exist.
    pub fn cache_miss(&self) -> Self {
        let detail = "Only cached content is available to you for now, after too many requests.";
        let refusal = Self::unreadable(&self.gate, Problem::new(Reason::CacheOnlyMiss, detail));
        refusal.lasting(self.wait_ms.unwrap_or(CACHE_RETRY_MS))
    }

    #[must_use]
    pub fn lasting(self, wait_ms: u64) -> Self {
        Self { wait_ms: Some(wait_ms), ..self }
    }

    pub fn enforces(&self, action: Action) -> bool {
        self.gate.mode == Mode::Enforce && self.gate.action == action
    }

    pub fn sends_to_cache(&self) -> bool {
        self.enforces(Action::CacheOnly)
    }

    /// The sentence for the client.
    pub fn detail(&self) -> &str {
        self.gate.message.as_deref().unwrap_or(&self.problem.detail)
    }

    pub fn stops(&self) -> bool {
        self.gate.mode == Mode::Enforce && self.gate.action.stops()
    }

    pub fn warns(&self) -> bool {
        self.gate.mode == Mode::Enforce && self.left.is_some()
    }

    /// Its label in metrics and logs.
    pub fn outcome(&self) -> &'static str {
        let [enforced, shadow] = match self.gate.action {
            _ if self.left.is_some() => ["warned", "shadow_warned"],
            Action::Challenge => ["challenged", "shadow_challenged"],
            Action::Drop => ["dropped", "shadow_dropped"],
            Action::Refuse => ["refused", "shadow_refused"],
            Action::CacheOnly => ["cache_only", "shadow_cache_only"],
            Action::Flag => ["flagged", "shadow_flagged"],
            Action::Allow => ["allowed", "shadow_allowed"],
        };
        if self.gate.mode == Mode::Enforce { enforced } else { shadow }
    }

    pub fn note(&self, route: &str) -> String {
        let (gate, reason) = (&*self.gate.name, self.problem.reason.code_and_status().0);
        ["route=", route, " gate=", gate, " outcome=", self.outcome(), " reason=", reason].concat()
    }

    pub(super) fn seconds(&self) -> Option<u64> {
        self.wait_ms.map(|wait_ms| wait_ms.div_ceil(1000).max(1))
    }
}
