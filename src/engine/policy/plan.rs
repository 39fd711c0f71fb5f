//! Which gates a request meets, and in what order. The filter, `explain`, `replay`, `inspect` and the console all
//! read it here.

use std::sync::Arc;

use super::Policy;
use super::ban::BanRule;
use super::empty::{Empty, TagRule};
use super::gates::AddressList;
use super::id::IdCheck;
use super::index::Index;
use super::limit::Limit;
use super::remember::Remember;
use super::route::Route;
use super::rule::Rule;
use crate::base::{Action, Gate, Mode, Scope};
use crate::request::{Condition, Source};

/// The gates of one route, with inheritance and site-wide penalties settled.
#[derive(Clone, Default)]
pub struct RoutePlan {
    gates: Vec<PlannedGate>,
}

#[derive(Clone)]
pub enum PlannedGate {
    List(Arc<AddressList>),
    /// Refuses a request whose route cannot be told.
    Routing,
    Rule(Arc<Rule>),
    OperatorsBan,
    Ban(Arc<BanRule>),
    /// Applies all of a client's tags, wherever they were earned. The rule is the one to show for them: the route's
    /// own, or else the first that is site-wide.
    Tag(Option<Arc<TagRule>>),
    Id(Arc<IdCheck>),
    Index(Arc<Index>),
    Remember(Arc<Remember>),
    Limit(Arc<Limit>),
    /// Judges the origin's answer, and so stops no request.
    Empty(Arc<Empty>),
}

/// The order of the gates: the cheapest come first, and counting comes last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    AllowLists,
    DenyLists,
    Routing,
    Exemptions,
    Rules,
    OperatorsBan,
    Bans,
    Tags,
    Id,
    Indexes,
    Remember,
    Limits,
    Response,
}

impl RoutePlan {
    /// The plan of a request to the `main` route that may also lead in `other_ways`. `None` is no route.
    pub(super) fn new(policy: &Policy, main: Option<&Route>, other_ways: &[Option<&Route>]) -> Self {
        let mut gates =
            vec![PlannedGate::Routing, PlannedGate::OperatorsBan, PlannedGate::Tag(policy.tag_on(main))];
        for ban_rule in &policy.site_bans {
            if ban_rule.reaches(main) {
                gates.push(PlannedGate::Ban(ban_rule.clone()));
            }
        }

        let inherits = [main].iter().chain(other_ways).any(|way| way.is_none_or(|route| route.inherit));
        let mut declared = Vec::new();
        for gate in policy.gates.iter() {
            // No route can decline the top level's lists.
            if inherits || matches!(gate, PlannedGate::List(_)) {
                declared.push(gate);
            }
        }
        if let Some(route) = main {
            declared.extend(route.gates.iter());
        }
        for route in other_ways.iter().flatten() {
            declared.extend(route.gates.iter().filter(|gate| !gate.needs_main_route()));
        }
        gates.extend(declared.into_iter().filter(|gate| !gate.is_site_wide()).cloned());

        gates.sort_by_key(PlannedGate::stage);
        Self { gates }
    }

    /// Those of its gates that can shut a client out of every route, with no need to know which it asks for.
    pub(super) fn before_routing(&self) -> Self {
        let mut plan = self.clone();
        plan.gates.retain(|gate| match gate {
            PlannedGate::List(_) | PlannedGate::OperatorsBan => true,
            PlannedGate::Ban(rule) => {
                rule.scope == Scope::Site && rule.key.iter().all(Source::proves_the_client)
            }
            _ => false,
        });
        plan
    }

    pub fn gates(&self) -> &[PlannedGate] {
        &self.gates
    }

    pub fn reads_body(&self) -> bool {
        self.gates.iter().any(PlannedGate::reads_body)
    }
}

impl PlannedGate {
    /// `None` for one that the policy does not declare, which has a name only when it catches a request.
    pub fn gate(&self) -> Option<&Gate> {
        match self {
            Self::Routing | Self::OperatorsBan | Self::Tag(None) => None,
            Self::List(list) => Some(&list.gate),
            Self::Rule(rule) => Some(&rule.gate),
            Self::Ban(ban_rule) => Some(&ban_rule.gate),
            Self::Tag(Some(tag_rule)) => Some(&tag_rule.gate),
            Self::Id(check) => Some(&check.gate),
            Self::Index(index) => Some(&index.gate),
            Self::Remember(remember) => Some(&remember.gate),
            Self::Limit(limit) => Some(&limit.gate),
            Self::Empty(empty) => Some(&empty.gate),
        }
    }

    /// What `explain` and the console call this kind of gate.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::List(_) => "list",
            Self::Routing => "path",
            Self::Rule(_) => "rule",
            Self::OperatorsBan | Self::Ban(_) => "ban",
            Self::Tag(_) => "tag",
            Self::Id(_) => "id",
            Self::Index(_) => "index",
            Self::Remember(_) => "remember",
            Self::Limit(_) => "limit",
            Self::Empty(_) => "empty",
        }
    }

    /// The values that it reads, by the field of the policy that names them.
    pub fn sources(&self) -> Vec<(&'static str, Vec<&Source>)> {
        match self {
            Self::Rule(rule) => vec![("when", rule.when.sources())],
            Self::Ban(ban_rule) => vec![("key", ban_rule.key.iter().collect())],
            Self::Id(check) => vec![("from", vec![&check.from])],
            Self::Remember(remember) => vec![("vary", remember.vary.iter().collect())],
            Self::Limit(limit) => vec![
                ("key", limit.key.iter().collect()),
                ("distinct", limit.distinct.iter().collect()),
                ("cost", limit.cost.source().into_iter().collect()),
                ("when", limit.when.iter().flat_map(Condition::sources).collect()),
            ],
            _ => Vec::new(),
        }
    }

    pub fn reads_body(&self) -> bool {
        match self {
            Self::Rule(rule) => rule.reads_body,
            Self::Ban(ban_rule) => ban_rule.reads_body,
            Self::Id(check) => check.gate.mode != Mode::Off && check.from.reads_body(),
            Self::Limit(limit) => limit.reads_body,
            _ => false,
        }
    }

    pub(super) fn stage(&self) -> Stage {
        match self {
            Self::List(list) if list.gate.action == Action::Allow => Stage::AllowLists,
            Self::List(_) => Stage::DenyLists,
            Self::Routing => Stage::Routing,
            Self::Rule(rule) if rule.gate.action == Action::Exempt => Stage::Exemptions,
            Self::Rule(_) => Stage::Rules,
            Self::OperatorsBan => Stage::OperatorsBan,
            Self::Ban(_) => Stage::Bans,
            Self::Tag(_) => Stage::Tags,
            Self::Id(_) => Stage::Id,
            Self::Index(_) => Stage::Indexes,
            Self::Remember(_) => Stage::Remember,
            Self::Limit(_) => Stage::Limits,
            Self::Empty(_) => Stage::Response,
        }
    }

    /// Whether a plan gets it from the whole policy, whichever level declares it.
    fn is_site_wide(&self) -> bool {
        match self {
            Self::Ban(ban_rule) => ban_rule.scope == Scope::Site,
            Self::Tag(_) => true,
            _ => false,
        }
    }

    /// Whether it is about the thing that a request asks for, which only one route can name.
    fn needs_main_route(&self) -> bool {
        matches!(self, Self::Id(_) | Self::Index(_) | Self::Remember(_) | Self::Empty(_))
    }
}
