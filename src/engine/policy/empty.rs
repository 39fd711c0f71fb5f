//! What an empty result is on a route, and the tag for clients that keep getting them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::answers::HeaderTest;
use super::context::CompileContext;
use super::remember::{Remember, RememberDocument};
use crate::base::{
    Action, Checked, Gate, GateSlot, Key, KeyHasher, List, Mode, Name, Response, Scope, Span, Status, Within,
    between, require,
};
use crate::meter::MAX_LIMIT;

const LONGEST_TAG: Span = Span::seconds(30 * 86_400);

/// An origin response is empty if it fits any of `status`, `header` and `json`; with none, if it is a 404.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Empty"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct EmptyDocument {
    status: Option<List<Status>>,
    header: Option<HeaderTest>,
    /// A small JSON body. The response may have more fields than are given here.
    json: Option<Value>,
    tag: Option<TagDocument>,
    remember: Option<RememberDocument>,
    mode: Option<Mode>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Tag"))]
#[serde(deny_unknown_fields, expecting = "an object")]
struct TagDocument {
    /// Empty results in a row; 3 by default.
    after: Option<u32>,
    /// 5m by default.
    within: Option<Span>,
    /// How long the tag lasts; 10m by default.
    #[serde(rename = "for")]
    lasts: Option<Span>,
    scope: Option<Scope>,
    /// `cache_only` by default.
    action: Option<Action>,
    /// Counts a repeated resource once.
    #[serde(default)]
    distinct: bool,
    /// Empty results from one address, in a row or not, that tag all its clients; 100 by default.
    per_address: Option<u32>,
    mode: Option<Mode>,
    /// The status of a refusal; 403 by default.
    status: Option<Status>,
    message: Option<String>,
}

pub struct Empty {
    pub gate: Gate,
    pub status: Vec<Status>,
    pub header: Option<HeaderTest>,
    pub json: Option<Value>,
    pub tag: Option<Arc<TagRule>>,
    pub remember: Option<Arc<Remember>>,
}

pub struct TagRule {
    pub gate: Gate,
    pub route: Arc<str>,
    /// Names this route's streaks in Redis. A shadow tag has its own.
    pub streak: Arc<str>,
    /// Stands for namespace and `streak` in the Envoy's own tables.
    pub table_id: Key,
    pub after: u32,
    pub within_ms: u64,
    pub lasts_ms: u64,
    pub scope: Scope,
    pub distinct: bool,
    pub per_address: u32,
}

impl EmptyDocument {
    pub fn compile(self, context: CompileContext<'_>, route: &Name) -> Checked<Empty> {
        let context = CompileContext { mode: context.mode.max(self.mode.unwrap_or_default()), ..context };
        let status = match self.status {
            None if self.header.is_none() && self.json.is_none() => vec![Status(404)],
            given => given.unwrap_or_default().0,
        };
        require(
            status.iter().all(|status| status.0 < 500),
            "status",
            "a 5xx is a failure, never an empty result",
        )?;
        let describes_one = !status.is_empty() || self.header.is_some() || self.json.is_some();
        require(describes_one, "status", "lists no status, so no result would be empty")?;
        Ok(Empty {
            gate: context.gate(GateSlot::Empty, "empty", None),
            remember: self
                .remember
                .map(|it| it.compile(context, &status).map(Arc::new))
                .transpose()
                .within("remember")?,
            status,
            header: self.header,
            json: self.json,
            tag: self.tag.map(|tag| tag.compile(context, route).map(Arc::new)).transpose().within("tag")?,
        })
    }
}

impl Empty {
    /// A longer body is never an empty result.
    pub const MAX_BODY_BYTES: usize = 4096;

    pub fn fits_headers(&self, response: &Response<'_>) -> bool {
        let has_header = |header: &HeaderTest| header.fits(response);
        self.status.contains(&Status(response.status())) || self.header.as_ref().is_some_and(has_header)
    }

    pub fn could_fit_body(&self, response: &Response<'_>) -> bool {
        let length = response.headers.number("content-length");
        let small = length.is_none_or(|length| length <= Self::MAX_BODY_BYTES as u64);
        self.json.is_some() && response.has_body && small && !response.headers.is_compressed()
    }

    pub fn fits_body(&self, body: &[u8]) -> bool {
        let Some(pattern) = &self.json else { return false };
        serde_json::from_slice(body).is_ok_and(|found| has_fields(&found, pattern))
    }
}

/// Whether `found` has all that `pattern` has. An empty object stands for itself, or it would fit every object.
fn has_fields(found: &Value, pattern: &Value) -> bool {
    match pattern.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => {
            fields.iter().all(|(name, it)| found.get(name).is_some_and(|found| has_fields(found, it)))
        }
        None => found == pattern,
    }
}

impl TagDocument {
    fn compile(self, context: CompileContext<'_>, route: &Name) -> Checked<TagRule> {
        let after = between(self.after.unwrap_or(3), 1, MAX_STREAK, "after")?;
        let per_address = between(self.per_address.unwrap_or(100), 1, MAX_LIMIT, "per_address")?;
        let within = self.within.unwrap_or(Span::seconds(300));
        let lasts = self.lasts.unwrap_or(Span::seconds(600));
        within.up_to(LONGEST_TAG, "within")?;
        lasts.up_to(LONGEST_TAG, "for")?;
        let mode = context.mode.max(self.mode.unwrap_or_default());
        let streak = format!("{}{}", route.0, if mode == Mode::Shadow { "~shadow" } else { "" });
        let action = self.action.unwrap_or(Action::CacheOnly);
        Ok(TagRule {
            gate: Gate {
                action,
                status: self.status,
                message: self.message,
                ..context.gate(GateSlot::Tag, "tag", self.mode)
            }
            .checked_as_penalty(context)?,
            route: route.0.clone(),
            table_id: KeyHasher::new(context.namespace.as_bytes()).part(b's', streak.as_bytes()).finish(),
            streak: streak.into(),
            after,
            within_ms: within.ms,
            lasts_ms: lasts.ms,
            scope: self.scope.unwrap_or(Scope::Site),
            distinct: self.distinct,
            per_address,
        })
    }
}

/// The longest streak that a policy may ask for.
pub const MAX_STREAK: u32 = 1000;
