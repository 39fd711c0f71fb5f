//! A limit's `ban`: who is shut out after repeated refusals, where, and for how long.

use std::sync::Arc;

use serde::Deserialize;

use super::context::CompileContext;
use super::limit::{Limit, MAX_KEY_PARTS, OnMissing};
use super::route::Route;
use crate::base::{
    Action, Checked, Gate, GateSlot, Key, KeyHasher, List, Mode, NO_NAME, Scope, Span, Status, Within,
    between, require,
};
use crate::meter::MAX_LIMIT;
use crate::request::Source;

/// The longest ban. It is remembered for as long again, and both must fit a feed entry's life.
pub const LONGEST_BAN: Span = Span::seconds(180 * 86_400);

/// Shuts out a client that the limit keeps refusing.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Ban"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct BanDocument {
    /// Refusals.
    after: u32,
    within: Span,
    /// The first ban's length. Each repeat doubles it.
    #[serde(rename = "for")]
    lasts: Span,
    /// The longest ban, and how long one is remembered after its end; 1d by default.
    max: Option<Span>,
    /// The limit's by default, with `ip` added where a client could name a stranger's.
    key: Option<List<Source>>,
    /// `route` by default.
    scope: Option<Scope>,
    mode: Option<Mode>,
    action: Option<Action>,
    /// The status of a refusal; 403 by default.
    status: Option<Status>,
    message: Option<String>,
}

pub struct BanRule {
    pub gate: Gate,
    /// [`NO_NAME`] at the top level.
    pub route: Arc<str>,
    /// Names its strikes in Redis. A shadow ban has its own.
    pub name: Arc<str>,
    /// Stands for namespace and `name` in the Envoy's own tables.
    pub table_id: Key,
    pub key: Vec<Source>,
    pub on_missing: OnMissing,
    pub after: u32,
    pub within_ms: u64,
    pub first_ms: u64,
    pub longest_ms: u64,
    pub scope: Scope,
    pub reads_body: bool,
}

impl BanDocument {
    pub fn compile(self, context: CompileContext<'_>, limit: &Limit, position: usize) -> Checked<BanRule> {
        between(self.after, 1, MAX_LIMIT, "after")?;
        let longest = self.max.unwrap_or(self.lasts.max(Span::seconds(86_400)));
        for (span, field) in [(self.within, "within"), (self.lasts, "for"), (longest, "max")] {
            span.up_to(LONGEST_BAN, field)?;
        }
        require(longest >= self.lasts, "max", "is shorter than `for`")?;

        let key: Vec<_> = match self.key {
            Some(key) => key.0.into_iter().map(Source::into_key_part).collect(),
            None if limit.key.iter().any(Source::proves_the_client) => limit.key.clone(),
            None => limit.key.iter().cloned().chain([Source::address()]).collect(),
        };
        require(!key.is_empty(), "key", "is empty, so everybody would be banned")?;
        require(key.len() <= MAX_KEY_PARTS + 1, "key", "has too many parts")?;
        key.iter().try_for_each(|part| part.check(context.route)).within("key")?;
        let scope = self.scope.unwrap_or(Scope::Route);
        let cause =
            "other routes could not read this key; give the ban a `key` with no body field or capture";
        require(scope == Scope::Route || !key.iter().any(Source::belongs_to_a_route), "scope", cause)?;

        let mode = limit.gate.mode.max(self.mode.unwrap_or_default());
        let action = self.action.unwrap_or_default();
        let route = context.route.map_or_else(|| NO_NAME.into(), |route| route.name.0.clone());
        let name =
            format!("{route}/{}~ban{}", limit.gate.name, if mode == Mode::Shadow { "~shadow" } else { "" });
        let gate =
            Gate::new(context.level, GateSlot::Ban(position), format!("{}-ban", limit.gate.name), mode);
        Ok(BanRule {
            gate: Gate { action, status: self.status, message: self.message, ..gate }
                .checked_as_penalty(context)?,
            route,
            table_id: KeyHasher::new(context.namespace.as_bytes()).part(b'b', name.as_bytes()).finish(),
            name: name.into(),
            on_missing: if limit.on_missing == OnMissing::Ip { OnMissing::Ip } else { OnMissing::Skip },
            after: self.after,
            within_ms: self.within.ms,
            first_ms: self.lasts.ms,
            longest_ms: longest.ms,
            scope,
            reads_body: mode != Mode::Off && key.iter().any(Source::reads_body),
            key,
        })
    }
}

impl BanRule {
    /// Whether it shuts out whoever names the account, its owner too.
    pub fn is_lockout(&self) -> bool {
        !self.key.iter().any(Source::proves_the_client)
    }

    /// Whether it applies on `route`. A route that is off, or in shadow, is so for other routes' bans too.
    pub fn reaches(&self, route: Option<&Route>) -> bool {
        self.scope == Scope::Route || route.is_none_or(|route| route.mode <= self.gate.mode)
    }

    pub fn length_ms(&self, repeats: u8) -> u64 {
        self.first_ms.saturating_mul(2u64.saturating_pow(repeats.into())).min(self.longest_ms)
    }
}
