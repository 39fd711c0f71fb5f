//! A route: which requests it covers, and its gates.

use std::sync::Arc;

use serde::Deserialize;

use super::challenge::{Challenge, ChallengeDocument};
use super::empty::{Empty, EmptyDocument, Tagging};
use super::error::{Checked, Within, require};
use super::gate::{Mode, RuleDocument, Setting};
use super::gates::Gates;
use super::id::{IdCheck, IdDocument};
use super::index::Index;
use super::limit::LimitDocument;
use super::remember::Remember;
use super::values::Name;
use crate::address::Networks;
use crate::matcher::{Match, MatchDocument};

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
    pub fn compile(self, policy: Setting<'_>) -> Checked<Route> {
        let setting = Setting { mode: policy.mode.max(self.mode.unwrap_or_default()), ..policy };
        let challenge =
            self.challenge.map(|it| it.compile(setting.namespace, Some(&self.name.0)).map(Arc::new));
        let mut route = Route {
            challenge: challenge.transpose().within("challenge")?,
            matcher: self.matcher.map(MatchDocument::compile).transpose().within("match")?,
            mode: setting.mode,
            inherit: self.inherit.unwrap_or(true),
            id: None,
            empty: None,
            gates: Gates::default(),
            name: self.name,
        };
        let empty = self.empty.map(|it| it.compile(Setting { route: Some(&route), ..setting }, &route.name));
        route.empty = empty.transpose().within("empty")?;
        let signs = route.tagging().is_some();
        require(
            setting.has_secrets || !signs,
            "empty.tag",
            "a tag signs a cookie, so the policy needs `secrets`",
        )?;

        let setting = Setting { route: Some(&route), ..setting };
        let id = self.id.map(|id| id.compile(setting)).transpose().within("id")?;
        let lists = [self.allow, self.deny].map(Option::unwrap_or_default);
        route.gates = Gates::compile(setting, lists, self.rules, self.limits)?;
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

    pub fn tagging(&self) -> Option<&Arc<Tagging>> {
        self.empty.as_ref()?.tag.as_ref()
    }
}
