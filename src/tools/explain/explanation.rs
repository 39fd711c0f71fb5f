//! What became of the request, in words, as `--json` prints it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use nilgate_engine::base::{Mode, Reason, Request};
use nilgate_engine::decision::{Decision, Edit, GateResult};
use nilgate_engine::edge::{GateStep, RouteFit, Trace, ValueRead};
use nilgate_engine::id::{DecodedId, IdRange};
use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::policy::PlannedGate;
use serde::Serialize;
use serde_json::Value;

use crate::offline::{counted, number, printable, span, time};

#[derive(Serialize)]
pub struct Explanation {
    pub request: String,
    pub ip: IpAddr,
    pub at: String,
    /// `passed`, `refused` or `dropped`.
    pub outcome: &'static str,
    pub status: Option<u16>,
    pub reason: Option<&'static str>,
    /// The refusal's headers, or else those that the origin gets in addition.
    pub headers: BTreeMap<&'static str, String>,
    pub body: Option<Value>,
    pub route: Option<String>,
    pub path: String,
    pub captures: BTreeMap<String, String>,
    pub routes: Vec<RouteRow>,
    pub gates: Vec<GateRow>,
}

#[derive(Serialize)]
pub struct RouteRow {
    pub name: String,
    pub fits: bool,
    pub why: &'static str,
    #[serde(rename = "match")]
    pub matcher: Value,
}

#[derive(Serialize)]
pub struct GateRow {
    pub gate: String,
    pub kind: &'static str,
    pub shadow: bool,
    pub result: &'static str,
    pub reason: Option<&'static str>,
    pub detail: String,
    pub values: Vec<ValueRow>,
    /// The times that an ID check lets by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
}

#[derive(Serialize)]
pub struct ValueRow {
    pub role: &'static str,
    pub source: String,
    /// One, but for repeated cookies; none if it is missing or cannot be read.
    pub values: Vec<String>,
    pub problem: Option<String>,
    /// For an ID, by each format that reads it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decoded: Vec<Decoded>,
}

#[derive(Serialize)]
pub struct Decoded {
    pub time: String,
    /// One step of the ID's clock.
    pub unit: String,
    pub age: String,
    pub fields: BTreeMap<String, u64>,
}

impl Explanation {
    pub fn new(
        request: &Request<'_>,
        now_ms: u64,
        trace: &Trace,
        policy: &Value,
        decision: Decision,
    ) -> Self {
        let routes = trace.routes.iter().enumerate().map(|(index, (name, fit))| RouteRow {
            name: name.to_string(),
            fits: matches!(fit, RouteFit::Named | RouteFit::First | RouteFit::Later),
            why: why(*fit),
            matcher: policy["routes"][index]["match"].clone(),
        });
        let added = decision.edits.into_iter().filter_map(|edit| match edit {
            Edit::Set(name, value) | Edit::Add(name, value) => Some((name, value)),
            Edit::Remove(_) => None,
        });
        let reply = decision.reply.as_ref();
        let replied = reply.iter().flat_map(|it| &it.headers).map(|(name, value)| (*name, value.to_string()));
        let captures = trace.choice.captures.iter();
        Self {
            request: printable(&[request.method(), b" ", request.authority(), request.target()].concat()),
            ip: request.peer.address,
            at: time(now_ms.into()),
            outcome: reply.map_or(if decision.drops { "dropped" } else { "passed" }, |_| "refused"),
            status: reply.map(|reply| reply.status),
            reason: reply.map(|reply| reply.reason),
            headers: added.chain(replied).collect(),
            body: reply.and_then(|reply| serde_json::from_slice(&reply.body).ok()),
            route: trace.choice.route.as_ref().map(|route| route.name.to_string()),
            path: printable(trace.path.as_bytes()),
            captures: captures.map(|(name, value)| (name.to_string(), printable(value.as_bytes()))).collect(),
            routes: routes.collect(),
            gates: trace.steps.iter().map(|step| GateRow::new(step, now_ms)).collect(),
        }
    }
}

fn why(fit: RouteFit) -> &'static str {
    match fit {
        RouteFit::Named => "chosen: Envoy's route metadata names it",
        RouteFit::First => "chosen: the first that fits",
        RouteFit::Later => "fits, but another comes first",
        RouteFit::OnlyByName => "has no `match`; try --route",
        RouteFit::OtherMethod => "not this method",
        RouteFit::OtherHost => "not this host",
        RouteFit::OtherPath => "not this path",
    }
}

impl GateRow {
    fn new(step: &GateStep, now_ms: u64) -> Self {
        let range = match &step.planned {
            PlannedGate::Id(check) => Some(&check.range),
            _ => None,
        };
        let result = match (&step.hit, step.result) {
            (Some(hit), _) => hit.outcome().label(),
            (None, GateResult::Clear | GateResult::Caught | GateResult::Counted) => "passed",
            (None, GateResult::Skipped(_) | GateResult::Peeked | GateResult::LookedUp) => "skipped",
            (None, GateResult::NotReached) => "not_reached",
            (None, GateResult::Off) => "off",
        };
        let reason = match (&step.hit, step.result) {
            (Some(hit), GateResult::Caught) => Some(hit.problem.reason.code()),
            _ => None,
        };
        Self {
            gate: step.gate.name.to_string(),
            kind: step.planned.kind(),
            shadow: step.gate.mode == Mode::Shadow,
            result,
            reason,
            detail: detail(step),
            values: step.values.iter().map(|reading| ValueRow::new(reading, range, now_ms)).collect(),
            allowed: range.map(|range| allowed(range, now_ms)),
        }
    }
}

fn detail(step: &GateStep) -> String {
    if let (GateResult::Counted, Some((cost, meter))) = (step.result, step.charge) {
        return format!("takes {} of {}", number(cost.into()), size(&meter));
    }
    if let Some(hit) = &step.hit {
        // The client's sentence for the first two would be wrong for an action that lets it by.
        return match hit.problem.reason {
            Reason::Rule => "`when` holds".into(),
            Reason::Listed => "the address is listed".into(),
            reason => format!("{}: {}", reason.code(), hit.problem.detail),
        };
    }
    let text = match (step.result, &step.planned) {
        (GateResult::Clear, PlannedGate::Ban(_) | PlannedGate::Tag(_)) => "unless this client has earned one",
        (GateResult::Clear, PlannedGate::Rule(_)) => "`when` does not hold",
        (GateResult::Clear, PlannedGate::List(_)) => "the address is not listed",
        (GateResult::LookedUp, PlannedGate::Index(_)) => "only Redis knows whether the ID exists",
        (GateResult::LookedUp, _) => "it answers only what has just been missed",
        (GateResult::Peeked, _) => {
            "a CORS preflight spends nothing, and is refused only if this key is over the limit"
        }
        (GateResult::Skipped(cause), _) => cause,
        _ => "",
    };
    text.into()
}

impl ValueRow {
    /// With a `range`, the value is an ID.
    fn new(reading: &ValueRead, range: Option<&IdRange>, now_ms: u64) -> Self {
        let mut decoded = Vec::new();
        if let (Some(range), Ok(ids)) = (range, &reading.values) {
            decoded.extend(ids.iter().flat_map(|id| range.decode(id)));
        }
        let decode = |DecodedId { period_ms, fields }: &DecodedId| Decoded {
            time: time(period_ms.start),
            unit: span((period_ms.end - period_ms.start) as u64),
            age: age(i128::from(now_ms) - period_ms.start),
            fields: fields.iter().map(|(name, value)| (name.to_string(), *value)).collect(),
        };
        Self {
            role: reading.role,
            source: printable(reading.source.as_bytes()),
            values: reading.values.iter().flatten().map(|value| printable(value)).collect(),
            problem: reading.values.as_ref().err().map(|problem| problem.detail.to_string()),
            decoded: decoded.iter().map(decode).collect(),
        }
    }
}

fn allowed(range: &IdRange, now_ms: u64) -> String {
    if !range.holds_time() {
        return "any ID in its format".into();
    }
    let latest = time(i128::from(now_ms) + i128::from(range.max_future_ms));
    let times = match range.max_age_ms {
        Some(age_ms) => format!("{} to {latest}", time((i128::from(now_ms) - i128::from(age_ms)).max(0))),
        None => format!("up to {latest}"),
    };
    match range.legacy_below {
        0 => times,
        bound => format!("{times}, and any ID below {bound}"),
    }
}

fn size(meter: &Meter) -> String {
    let limit = number(meter.limit.into());
    let window = span(meter.window_ms);
    let burst = number(meter.burst.into());
    match meter.algorithm {
        Algorithm::Concurrency => format!("{limit} at once"),
        Algorithm::Distinct => format!("{limit} different values in {window}"),
        Algorithm::TokenBucket => format!("a bucket of {burst}, refilled by {limit} in {window}"),
        Algorithm::LeakyBucket => format!("{limit} in {window}, with a queue of {burst}"),
        _ => format!("{limit} in {window}"),
    }
}

fn age(ms: i128) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| ms.abs() >= 2 * size).unwrap_or((1000, "second"));
    let count = counted((ms.abs() / size).try_into().unwrap_or(u64::MAX), unit);
    if ms < 0 { format!("{count} ahead") } else { format!("{count} ago") }
}
