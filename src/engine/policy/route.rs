//! A route: which requests it covers, and its gates.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;

use super::challenge::{Challenge, ChallengeDocument};
use super::context::CompileContext;
use super::empty::{Empty, EmptyDocument, TagRule};
use super::gates::Gates;
use super::id::{IdCheck, IdDocument};
use super::index::Index;
use super::limit::LimitDocument;
use super::plan::{PlannedGate, RoutePlan};
use super::refusal::{RefusalBodies, RefusalDocument};
use super::remember::Remember;
use super::rule::RuleDocument;
use crate::base::{Checked, Mode, Name, Networks, PolicyLevel, Within, require};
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
    /// In place of the top-level page or JSON body.
    refusal: Option<RefusalDocument>,
    #[serde(default)]
    limits: Vec<LimitDocument>,
}

pub struct Route {
    pub name: Name,
    pub level: PolicyLevel,
    pub matcher: Option<Match>,
    pub mode: Mode,
    pub inherit: bool,
    pub id: Option<Arc<IdCheck>>,
    pub empty: Option<Arc<Empty>>,
    pub challenge: Option<Arc<Challenge>>,
    pub(crate) refusal: RefusalBodies,
    /// The gates that it declares itself. [`Policy::plan`](super::Policy::plan) has all that its requests meet.
    pub gates: Gates,
    /// Its plan. That is made at first use, as most routes of a large policy are idle in any one worker.
    pub(super) plan: OnceLock<RoutePlan>,
}

impl RouteDocument {
    pub fn compile(self, policy: CompileContext<'_>, level: PolicyLevel) -> Checked<Route> {
        let context =
            CompileContext { level, mode: policy.mode.max(self.mode.unwrap_or_default()), ..policy };
        let challenge = self.challenge.map(|challenge| challenge.compile(context, Some(&self.name.0)));
        let mut route = Route {
            challenge: challenge.transpose().within("challenge")?.map(Arc::new),
            refusal: self.refusal.unwrap_or_default().compile().within("refusal")?,
            matcher: self.matcher.map(MatchDocument::compile).transpose().within("match")?,
            level,
            mode: context.mode,
            inherit: self.inherit.unwrap_or(true),
            id: None,
            empty: None,
            gates: Gates::default(),
            plan: OnceLock::new(),
            name: self.name,
        };
        if let Some(empty) = self.empty {
            let context = CompileContext { route: Some(&route), ..context };
            route.empty = Some(Arc::new(empty.compile(context, &route.name).within("empty")?));
        }
        let can_sign = context.has_secrets || route.tag_rule().is_none();
        require(can_sign, "empty.tag", "a tag signs a cookie, so the policy needs `secrets`")?;

        let context = CompileContext { route: Some(&route), ..context };
        let id = self.id.map(|id| id.compile(context)).transpose().within("id")?.map(Arc::new);
        let lists = [self.allow, self.deny].map(Option::unwrap_or_default);
        let mut gates = Gates::compile(context, lists, self.rules, self.limits)?;
        if let Some(check) = &id {
            gates.add(PlannedGate::Id(check.clone()));
            for index in &check.indexes {
                gates.add(PlannedGate::Index(index.clone()));
            }
        }
        if let Some(empty) = &route.empty {
            gates.add(PlannedGate::Empty(empty.clone()));
        }
        if let Some(remember) = route.remember() {
            gates.add(PlannedGate::Remember(remember.clone()));
        }
        if let Some(tag_rule) = route.tag_rule() {
            gates.add(PlannedGate::Tag(Some(tag_rule.clone())));
        }
        Ok(Route { id, gates, ..route })
    }
}

impl Route {
    pub fn indexes(&self) -> &[Arc<Index>] {
        self.id.as_ref().map_or(&[], |id| &id.indexes)
    }

    pub fn remember(&self) -> Option<&Arc<Remember>> {
        self.empty.as_ref()?.remember.as_ref()
    }

    pub fn tag_rule(&self) -> Option<&Arc<TagRule>> {
        self.empty.as_ref()?.tag.as_ref()
    }

    /// `Some` if its `match` has this capture, holding whether every request fills it.
    pub(super) fn capture(&self, name: &str) -> Option<bool> {
        self.matcher.as_ref()?.capture(name)
    }
}
