//! The answer that nilgate gives in place of the origin.

use std::borrow::Cow;

use serde::Serialize;

use super::hit::GateHit;
use super::status::{RESOURCE_EXHAUSTED, title_and_grpc_status};
use crate::base::Reason;
use crate::meter::Algorithm;

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    pub grpc_status: u8,
    pub reason: &'static str,
    pub headers: Vec<(&'static str, Cow<'static, str>)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub(super) fn new(refusal: &GateHit, hits: &[GateHit]) -> Self {
        let gate = &refusal.gate;
        let problem = &refusal.problem;
        let reason = problem.reason.code();
        let status = gate.status.map_or(problem.reason.status(), |status| status.0);
        let retry_after = match refusal.wait_ms {
            Some(_) => hits.iter().filter(|hit| hit.stops()).filter_map(GateHit::seconds).max(),
            None => None,
        };
        let mut headers = Vec::with_capacity(6);
        headers.push(("content-type", "application/problem+json".into()));
        headers.push(("cache-control", "no-store".into()));
        headers.push(("x-nilgate-reason", reason.into()));
        if let Some(seconds) = retry_after {
            headers.push(("retry-after", itoa::Buffer::new().format(seconds).to_owned().into()));
        }
        let quotas = quota_headers(hits.iter().filter(|hit| hit.stops()));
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

    pub(super) fn set_body(&mut self, content_type: &'static str, body: String) {
        self.body = body.into_bytes();
        self.headers.retain(|(name, _)| *name != "content-type");
        self.headers.push(("content-type", content_type.into()));
    }

    /// The seconds in its Retry-After.
    pub(super) fn retry_after(&self) -> Option<u64> {
        self.headers.iter().find(|(name, _)| *name == "retry-after")?.1.parse().ok()
    }
}

/// The body of a refusal, as RFC 9457 lays it out.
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

/// The headers RateLimit-Policy and RateLimit, or none if no hit is a limit's.
pub fn quota_headers<'a>(
    hits: impl Iterator<Item = &'a GateHit>,
) -> impl Iterator<Item = (&'static str, String)> {
    let joined = hits.filter_map(quota).reduce(|(a, b), (c, d)| (a + ", " + &c, b + ", " + &d));
    joined.into_iter().flat_map(|(policy, state)| [("ratelimit-policy", policy), ("ratelimit", state)])
}

/// A limit's items in RateLimit-Policy and RateLimit.
fn quota(hit: &GateHit) -> Option<(String, String)> {
    let name = &*hit.gate.name;
    let meter = hit.meter?;
    let [mut limit, mut window, mut number] = [itoa::Buffer::new(); 3];
    let (parameter, value) = match meter.algorithm {
        Algorithm::Concurrency => (";qu=", "\"concurrent-requests\""),
        _ => (";w=", window.format(meter.window_ms.div_ceil(1000))),
    };
    let policy = ["\"", name, "\";q=", limit.format(meter.limit), parameter, value].concat();
    let mut state = ["\"", name, "\";r=", number.format(hit.left.unwrap_or(0))].concat();
    if let Some(seconds) = hit.seconds() {
        state.extend([";t=", number.format(seconds)]);
    }
    Some((policy, state))
}
