//! A gate that caught a request, and why.

use crate::base::{Action, Gate, Mode, Outcome, Problem, Reason};
use crate::meter::{Algorithm, Meter};

/// When to try again after a cache miss under a rule, which does not end at any known time.
const CACHE_RETRY_MS: u64 = 30_000;

/// A gate that caught a request.
#[derive(Clone)]
pub struct GateHit {
    pub gate: Gate,
    pub problem: Problem,
    /// How long the client should wait before it tries again.
    pub wait_ms: Option<u64>,
    pub meter: Option<Meter>,
    /// For a warning, what is left of the limit.
    pub left: Option<u32>,
}

impl GateHit {
    pub fn new(gate: &Gate, problem: Problem) -> Self {
        Self { gate: gate.clone(), problem, wait_ms: None, meter: None, left: None }
    }

    /// The hit for a request that `gate` could not read. It refuses, whatever the gate's action is.
    pub fn unreadable(gate: &Gate, problem: Problem) -> Self {
        Self::new(&gate.plain(), problem)
    }

    pub fn over_limit(gate: &Gate, meter: &Meter, wait_ms: u64) -> Self {
        // A slot comes back when a request ends, which is nearly always before its lease does.
        let wait_ms = if meter.algorithm == Algorithm::Concurrency { 1000 } else { wait_ms };
        let problem = Problem::new(Reason::Limit, "Too many requests.");
        Self { meter: Some(*meter), ..Self::new(gate, problem).lasting(wait_ms) }
    }

    pub fn warning(gate: &Gate, meter: &Meter, left: u32) -> Self {
        let gate = Gate { action: Action::Flag, ..gate.plain() };
        Self { meter: Some(*meter), left: Some(left), ..Self::new(&gate, Problem::new(Reason::Limit, "")) }
    }

    /// The refusal of a cache miss, for a request that this hit sent to the cache. It is no 404, because a CDN or a
    /// crawler would keep that, though the thing may exist.
    pub fn cache_miss(&self) -> Self {
        let detail = "Only cached content is available to you for now, after too many requests.";
        let refusal = Self::unreadable(&self.gate, Problem::new(Reason::CacheOnlyMiss, detail));
        refusal.lasting(self.wait_ms.unwrap_or(CACHE_RETRY_MS))
    }

    #[must_use]
    pub fn lasting(self, wait_ms: u64) -> Self {
        Self { wait_ms: Some(wait_ms), ..self }
    }

    pub fn sends_to_cache(&self) -> bool {
        self.gate.enforces(Action::CacheOnly)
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

    pub fn outcome(&self) -> Outcome {
        if self.left.is_some() {
            return Outcome::Warned.in_mode(self.gate.mode);
        }
        let enforced = match self.gate.action {
            Action::Challenge => Outcome::Challenged,
            Action::Drop => Outcome::Dropped,
            Action::Refuse => Outcome::Refused,
            Action::CacheOnly => Outcome::CacheOnly,
            Action::Flag => Outcome::Flagged,
            Action::Allow => Outcome::Allowed,
            Action::Exempt => Outcome::Exempt,
        };
        enforced.in_mode(self.gate.mode)
    }

    /// The line for the access log.
    pub fn note(&self, route: &str) -> String {
        let outcome = self.outcome().label();
        [
            "route=",
            route,
            " gate=",
            &self.gate.name,
            " outcome=",
            outcome,
            " reason=",
            self.problem.reason.code(),
        ]
        .concat()
    }

    pub(super) fn seconds(&self) -> Option<u64> {
        self.wait_ms.map(|wait_ms| wait_ms.div_ceil(1000).max(1))
    }
}
