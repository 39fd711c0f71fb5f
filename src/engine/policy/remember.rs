//! How long a route's misses are remembered, and for whom.

use serde::Deserialize;

use super::context::CompileContext;
use super::gates::each;
use crate::base::{Checked, Gate, GateSlot, List, Mode, Name, Span, Status, Within, between, fault, require};
use crate::request::Source;

const LONGEST: Span = Span { ms: MAX_REMEMBER_MS };
const MAX_SOURCES: usize = 16;

/// Answers a repeated GET for a missing thing without the origin.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Remember"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct RememberDocument {
    /// In Redis; 30s by default.
    #[serde(rename = "for")]
    lasts: Option<Span>,
    /// In each Envoy, for when no limiter answers; 5s by default.
    local: Option<Span>,
    /// Moves `for` with the empty-result rate and the database's load.
    adaptive: Option<ControlDocument>,
    /// What else the origin's answer depends on.
    vary: Option<List<Source>>,
    /// What tells users apart, besides Authorization; any cookie but nilgate's by default.
    credentials: Option<List<Source>>,
    /// Headers and parameters of the site's own that never change the answer, as "header:N" or "query:N".
    ignore: Option<List<String>>,
    mode: Option<Mode>,
    /// The status of the answer; by default the first of `empty.status` from 400 on, or 404.
    status: Option<Status>,
    message: Option<String>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "RememberAdaptive"))]
#[serde(deny_unknown_fields, expecting = "an object")]
struct ControlDocument {
    /// 5s by default.
    min: Option<Span>,
    /// 300s by default.
    max: Option<Span>,
    /// The share of the origin's answers that may be empty; 0.02 by default.
    empty: Option<f64>,
    /// The load that the origin may report; 60 by default.
    load: Option<f64>,
    /// The response header that reports it; "x-nilgate-load" by default.
    header: Option<Name>,
}

pub struct Remember {
    pub gate: Gate,
    pub lasts_ms: u64,
    pub local_ms: u64,
    pub control: Option<TtlControl>,
    pub vary: Vec<Source>,
    /// `None` for any cookie but ours.
    pub credentials: Option<Vec<Source>>,
    /// In lower case.
    pub ignored_headers: Vec<Box<[u8]>>,
    pub ignored_parameters: Vec<Box<[u8]>>,
}

pub struct TtlControl {
    pub min_ms: u64,
    pub max_ms: u64,
    pub empty: f64,
    pub load: f64,
    pub header: String,
}

impl RememberDocument {
    pub fn compile(self, context: CompileContext<'_>, empty: &[Status]) -> Checked<Remember> {
        let lasts = self.lasts.unwrap_or(Span::seconds(30));
        let local = self.local.unwrap_or(Span::seconds(5));
        lasts.up_to(LONGEST, "for")?;
        require(local <= Span::seconds(60), "local", "must be at most 60s")?;
        let ignore = self.ignore.unwrap_or_default();
        require(ignore.len() <= MAX_SOURCES, "ignore", format_args!("more than {MAX_SOURCES}"))?;
        let mut ignored_headers = Vec::new();
        let mut ignored_parameters = Vec::new();
        for (index, source) in ignore.iter().enumerate() {
            let source = source.to_ascii_lowercase();
            match source.split_once(':').map(|(kind, name)| (kind.trim(), name.trim().as_bytes())) {
                Some(("header", name @ [_, ..])) => ignored_headers.push(name.into()),
                Some(("query", name @ [_, ..])) => ignored_parameters.push(name.into()),
                _ => {
                    return Err(fault(
                        &format!("ignore[{index}]"),
                        "write \"header:NAME\" or \"query:NAME\"",
                    ));
                }
            }
        }
        let sources = |field: &str, list: List<Source>| {
            require(list.len() <= MAX_SOURCES, field, format_args!("more than {MAX_SOURCES}"))?;
            each(field, list.0, |source| {
                require(!source.reads_body(), "", "only a GET is remembered, and it has no body")?;
                source.check(context.route).map(|()| source.into_key_part())
            })
        };
        let gate = context.gate(GateSlot::Remember, "remember", self.mode);
        let status = self.status.or_else(|| empty.iter().copied().find(|status| status.0 >= 400));
        Ok(Remember {
            gate: Gate { status, message: self.message, ..gate }.checked(context)?,
            lasts_ms: lasts.ms,
            local_ms: local.ms,
            control: self.adaptive.map(ControlDocument::compile).transpose().within("adaptive")?,
            vary: sources("vary", self.vary.unwrap_or_default())?,
            credentials: self.credentials.map(|list| sources("credentials", list)).transpose()?,
            ignored_headers,
            ignored_parameters,
        })
    }
}

impl Remember {
    /// The longest that a miss can be remembered.
    pub fn longest_ms(&self) -> u64 {
        self.lasts_ms.max(self.control.as_ref().map_or(0, |control| control.max_ms))
    }
}

impl ControlDocument {
    fn compile(self) -> Checked<TtlControl> {
        let min = self.min.unwrap_or(Span::seconds(5));
        let max = self.max.unwrap_or(Span::seconds(300));
        min.up_to(LONGEST, "min")?;
        max.up_to(LONGEST, "max")?;
        require(min <= max, "min", "must not be above `max`")?;
        Ok(TtlControl {
            min_ms: min.ms,
            max_ms: max.ms,
            empty: between(self.empty.unwrap_or(0.02), 0.0001, 1.0, "empty")?,
            load: between(self.load.unwrap_or(60.0), 0.0001, 1e9, "load")?,
            header: self.header.map_or_else(|| "x-nilgate-load".into(), |name| name.to_ascii_lowercase()),
        })
    }
}

/// The longest that a miss is remembered.
pub const MAX_REMEMBER_MS: u64 = 3_600_000;
