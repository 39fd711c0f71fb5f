//! What the gates found, and what that means for a request or its response.

use std::borrow::Cow;

use serde::Serialize;

use crate::meter::{Algorithm, Meter};
use crate::policy::{Action, Gate, Mode};
use crate::reason::{Problem, Reason};
use crate::status::{RESOURCE_EXHAUSTED, title_and_grpc_status};

/// Caches that obey these ignore Cache-Control.
const CDN_HEADERS: [&str; 4] =
    ["cdn-cache-control", "cloudflare-cdn-cache-control", "surrogate-control", "x-accel-expires"];

/// When to try again after a cache miss under a rule, which does not end at any known time.
const CACHE_RETRY_MS: u64 = 30_000;

/// A gate that caught a request.
pub struct Finding {
    pub gate: Gate,
    pub problem: Problem,
    /// When trying again makes sense.
    pub wait_ms: Option<u64>,
    pub meter: Option<Meter>,
    /// For a warning, what is left of the limit.
    pub left: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    /// Answers the client with this; otherwise the message goes on, with `edits`.
    pub reply: Option<Reply>,
    /// Closes the stream with no answer.
    pub drops: bool,
    pub edits: Vec<Edit>,
    /// For the access log.
    pub note: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Edit {
    Set(&'static str, String),
    Add(&'static str, String),
    Remove(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub grpc_status: u8,
    pub reason: &'static str,
    pub headers: Vec<(&'static str, Cow<'static, str>)>,
    pub body: Vec<u8>,
}

/// RFC 9457.
#[derive(Serialize)]
struct ProblemDetails<'a> {
    title: &'static str,
    status: u16,
    detail: &'a str,
    reason: &'static str,
    gate: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl Finding {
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

    fn seconds(&self) -> Option<u64> {
        self.wait_ms.map(|wait_ms| wait_ms.div_ceil(1000).max(1))
    }
}

impl Ruling {
    /// The finding that answers for a request: the harshest that stops it, and of those the longest.
    pub fn refusal(findings: &[Finding]) -> Option<&Finding> {
        let rank =
            |it: &&Finding| (it.gate.action == Action::Drop, it.gate.action == Action::Refuse, it.wait_ms);
        findings.iter().rev().filter(|it| it.stops()).max_by_key(rank)
    }

    pub fn from_findings(route: &str, findings: &[Finding]) -> Self {
        if let Some(refusal) = Self::refusal(findings) {
            let drops = refusal.gate.action == Action::Drop;
            let reply = (!drops).then(|| Reply::new(refusal, findings));
            return Self { reply, drops, edits: Vec::new(), note: Some(refusal.note(route)) };
        }
        let mut edits = Vec::new();
        if findings.iter().any(Finding::sends_to_cache) {
            edits.push(Edit::Set("x-nilgate-cache-only", "1".to_owned()));
        }
        let flags: Vec<_> =
            findings.iter().filter(|it| it.enforces(Action::Flag)).map(|it| &*it.gate.name).collect();
        if !flags.is_empty() {
            edits.push(Edit::Set("x-nilgate-flag", flags.join(", ")));
        }
        let notable = findings.iter().filter(|finding| finding.gate.action != Action::Allow);
        let note = notable.min_by_key(|it| (!it.gate.action.stops(), it.gate.mode)).map(|it| it.note(route));
        Self { edits, note, ..Self::default() }
    }

    /// Tells the client, in the origin's response, of the limits that it is near.
    pub fn warn(&mut self, findings: &[Finding]) {
        let headers = quota_headers(findings.iter().filter(|finding| finding.warns()));
        self.edits.extend(headers.map(|(name, value)| Edit::Add(name, value)));
    }

    /// Keeps a response out of shared caches.
    pub fn private() -> Self {
        let mut edits = Vec::from(CDN_HEADERS.map(Edit::Remove));
        edits.push(Edit::Set("cache-control", "private, no-store".to_owned()));
        Self { edits, ..Self::default() }
    }
}

impl Reply {
    fn new(refusal: &Finding, findings: &[Finding]) -> Self {
        let longest = findings.iter().filter(|it| it.stops()).filter_map(Finding::seconds).max();
        let longest = refusal.wait_ms.and(longest);
        let (gate, problem, retry_after) = (&refusal.gate, &refusal.problem, longest);
        let (reason, usual_status) = problem.reason.code_and_status();
        let status = gate.status.map_or(usual_status, |status| status.0);
        let mut headers = Vec::with_capacity(6);
        headers.push(("content-type", "application/problem+json".into()));
        headers.push(("cache-control", "no-store".into()));
        headers.push(("x-nilgate-reason", reason.into()));
        headers
            .extend(retry_after.map(|it| ("retry-after", itoa::Buffer::new().format(it).to_owned().into())));
        let quotas = quota_headers(findings.iter().filter(|finding| finding.stops()));
        headers.extend(quotas.map(|(name, value)| (name, value.into())));
        let (title, grpc_status) = title_and_grpc_status(status);
        let grpc_status = if problem.reason == Reason::Limit { RESOURCE_EXHAUSTED } else { grpc_status };
        let detail = refusal.detail();
        let details = ProblemDetails { title, status, detail, reason, gate: &gate.name, retry_after };
        let mut body = Vec::with_capacity(256);
        let _ = serde_json::to_writer(&mut body, &details);
        body.push(b'\n');
        Self { status, grpc_status, reason, headers, body }
    }
}

fn quota_headers<'a>(
    findings: impl Iterator<Item = &'a Finding>,
) -> impl Iterator<Item = (&'static str, String)> {
    let joined = findings.filter_map(quota).reduce(|(a, b), (c, d)| (a + ", " + &c, b + ", " + &d));
    joined.into_iter().flat_map(|(policy, state)| [("ratelimit-policy", policy), ("ratelimit", state)])
}

/// A limit's items in RateLimit-Policy and RateLimit.
fn quota(finding: &Finding) -> Option<(String, String)> {
    let (name, meter) = (&*finding.gate.name, finding.meter?);
    let [mut limit, mut window, mut wait] = [itoa::Buffer::new(); 3];
    let [unit, window] = match meter.algorithm {
        Algorithm::Concurrency => [";qu=", "\"concurrent-requests\""],
        _ => [";w=", window.format(meter.window_ms.div_ceil(1000))],
    };
    let policy = ["\"", name, "\";q=", limit.format(meter.limit), unit, window].concat();
    let [state, number] = match finding.left {
        Some(left) => ["\";r=", wait.format(left)],
        None => ["\";r=0;t=", wait.format(finding.seconds()?)],
    };
    Some((policy, ["\"", name, state, number].concat()))
}
