//! A route: which requests it covers, and its gates.

use std::sync::Arc;

use serde::Deserialize;

use super::challenge::{Challenge, ChallengeDocument};
use super::context::CompileContext;
use super::empty::{Empty, EmptyDocument, TagRule};
use super::gates::Gates;
use super::id::{IdCheck, IdDocument};
use super::index::Index;
use super::limit::LimitDocument;
use super::remember::Remember;
use super::rule::RuleDocument;
use crate::base::{Checked, Mode, Name, Networks, Within, require};
use crate::request::{Match, MatchDocument};

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Route"))]
#[serde(deny_unknown_fields, expecting = "a route object")]
pub struct RouteDocument {
    pub name: Name,
    /// Without it, only an Envoy route's metadata can choose this route.
    #[serde(rename = "match")]
    matcher: Option<MatchDocument>,
    mode: Option<Mode>,
    /// `false` leaves out the top-level `limits` and `rules`.
    inherit: Option<bool>,
    allow: Option<Networks>,
    deny: Option<Networks>,
    #[serde(default)]
    rules: Vec<RuleDocument>,
    id: Option<IdDocument>,
    empty: Option<EmptyDocument>,
    /// In place of the top-level one. Its passes are good on this route alone, and no others are.
    challenge: Option<ChallengeDocument>,
    #[serde(default)]
    limits: Vec<LimitDocument>,
}

pub struct Route {
    pub name: Name,
    pub matcher: Option<Match>,
    pub mode: Mode,
    pub inherit: bool,
    pub id: Option<IdCheck>,
    pub empty: Option<Empty>,
    pub challenge: Option<Arc<Challenge>>,
    pub gates: Gates,
}

impl RouteDocument {
    pub fn compile(self, policy: CompileContext<'_>) -> Checked<Route> {
        let context = CompileContext { mode: policy.mode.max(self.mode.unwrap_or_default()), ..policy };
        let challenge =
            self.challenge.map(|it| it.compile(context.namespace, Some(&self.name.0)).map(Arc::new));
        let mut route = Route {
            challenge: challenge.transpose().within("challenge")?,
            matcher: self.matcher.map(MatchDocument::compile).transpose().within("match")?,
            mode: context.mode,
            inherit: self.inherit.unwrap_or(true),
            id: None,
            empty: None,
            gates: Gates::default(),
            name: self.name,
        };
        let empty =
            self.empty.map(|it| it.compile(CompileContext { route: Some(&route), ..context }, &route.name));
        route.empty = empty.transpose().within("empty")?;
        let signs = route.tag_rule().is_some();
        require(
            context.has_secrets || !signs,
            "empty.tag",
            "a tag signs a cookie, so the policy needs `secrets`",
        )?;

        let context = CompileContext { route: Some(&route), ..context };
        let id = self.id.map(|id| id.compile(context)).transpose().within("id")?;
        let lists = [self.allow, self.deny].map(Option::unwrap_or_default);
        route.gates = Gates::compile(context, lists, self.rules, self.limits)?;
        route.gates.reads_body |=
            id.as_ref().is_some_and(|id| id.gate.mode != Mode::Off && id.from.reads_body());
        route.id = id;
        Ok(route)
    }
}

impl Route {
    pub fn indexes(&self) -> &[Index] {
        self.id.as_ref().map_or(&[], |id| &id.indexes)
    }

    pub fn remember(&self) -> Option<&Remember> {
        self.empty.as_ref()?.remember.as_ref()
    }

    pub fn tag_rule(&self) -> Option<&Arc<TagRule>> {
        self.empty.as_ref()?.tag.as_ref()
    }
}
