//! The lists, rules and limits that the top level and each route have alike.

use std::net::IpAddr;
use std::sync::Arc;

use super::ban::BanRule;
use super::context::CompileContext;
use super::limit::{Limit, LimitDocument};
use super::rule::{Rule, RuleDocument};
use crate::base::{Action, Checked, Gate, Name, Networks, Scope, Within, fault, require};

/// With four copies of a cookie each, the top level's and a route's limits and a pass fit one question.
pub const MAX_LIMITS: usize = 16;
const MAX_RULES: usize = 256;

#[derive(Default)]
pub struct Gates {
    /// `allow`, then `deny`; an empty list is left out.
    pub lists: Vec<(Gate, Networks)>,
    pub rules: Vec<Rule>,
    pub limits: Vec<Arc<Limit>>,
    pub reads_body: bool,
}

impl Gates {
    pub fn compile(
        context: CompileContext<'_>,
        [allow, deny]: [Networks; 2],
        rules: Vec<RuleDocument>,
        limits: Vec<LimitDocument>,
    ) -> Checked<Self> {
        require(rules.len() <= MAX_RULES, "rules", format_args!("more than {MAX_RULES}"))?;
        require(limits.len() <= MAX_LIMITS, "limits", format_args!("more than {MAX_LIMITS}"))?;
        unique("rules", rules.iter().map(|rule| &rule.name))?;
        unique("limits", limits.iter().map(|limit| &limit.name))?;
        let lists = [("allow", Action::Allow, allow), ("deny", Action::Refuse, deny)]
            .into_iter()
            .filter(|(.., networks)| !networks.is_empty())
            .map(|(name, action, networks)| (Gate { action, ..Gate::built_in(name, context.mode) }, networks))
            .collect();
        let rules = each("rules", rules, |rule| rule.compile(context))?;
        let limits = each("limits", limits, |limit| limit.compile(context).map(Arc::new))?;
        let reads_body = rules.iter().any(|rule| rule.reads_body)
            || limits
                .iter()
                .any(|limit| limit.reads_body || limit.ban.as_ref().is_some_and(|ban| ban.reads_body));
        Ok(Self { lists, rules, limits, reads_body })
    }

    pub fn has_allow_rule(&self) -> bool {
        self.rules.iter().any(|rule| rule.gate.allows())
    }

    pub fn lists_as_allowed(&self, address: IpAddr) -> bool {
        self.lists.iter().any(|(gate, networks)| gate.allows() && networks.contains(address))
    }

    pub fn bans(&self, scope: Scope) -> impl Iterator<Item = &Arc<BanRule>> {
        self.limits.iter().filter_map(move |limit| limit.ban.as_ref().filter(|ban| ban.scope == scope))
    }
}

/// Compiles the items of the list `field`, with their places in any error.
pub fn each<D, T>(field: &str, items: Vec<D>, compile: impl Fn(D) -> Checked<T>) -> Checked<Vec<T>> {
    items
        .into_iter()
        .enumerate()
        .map(|(index, item)| compile(item).within(format_args!("{field}[{index}]")))
        .collect()
}

pub fn unique<'a>(field: &str, names: impl Iterator<Item = &'a Name>) -> Checked {
    let mut seen = std::collections::BTreeSet::new();
    match names.enumerate().find(|(_, name)| !seen.insert(&name.0)) {
        Some((index, name)) => {
            Err(fault(&format!("{field}[{index}].name"), format_args!("`{}` is used twice", name.0)))
        }
        None => Ok(()),
    }
}
