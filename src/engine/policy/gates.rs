//! The gates that one level of the policy declares: the top level, or a route.

use std::net::IpAddr;
use std::sync::Arc;

use super::ban::BanRule;
use super::context::CompileContext;
use super::limit::{Limit, LimitDocument};
use super::plan::PlannedGate;
use super::rule::RuleDocument;
use crate::base::{Action, Checked, Gate, GateSlot, Name, Networks, Scope, Within, fault, require};

/// The most limits at one level. With four copies of a cookie each, the top level's and a route's limits and a pass
/// fit one question.
pub const MAX_LIMITS: usize = 16;
const MAX_RULES: usize = 256;

/// One level's gates, in the order in which a request meets them.
#[derive(Default)]
pub struct Gates(Vec<PlannedGate>);

/// An `allow` or a `deny`.
pub struct AddressList {
    pub gate: Gate,
    pub networks: Networks,
}

impl Gates {
    /// Compiles the lists, rules and limits, which the top level and a route have alike.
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

        let mut gates = Self::default();
        let lists = [
            (GateSlot::Allow, "allow", Action::Allow, allow),
            (GateSlot::Deny, "deny", Action::Refuse, deny),
        ];
        for (slot, name, action, networks) in lists {
            if !networks.is_empty() {
                let gate = Gate { action, ..context.gate(slot, name, None) };
                gates.add(PlannedGate::List(Arc::new(AddressList { gate, networks })));
            }
        }
        for (position, rule) in rules.into_iter().enumerate() {
            let rule = rule.compile(context, position).within(format_args!("rules[{position}]"))?;
            gates.add(PlannedGate::Rule(Arc::new(rule)));
        }
        for (position, limit) in limits.into_iter().enumerate() {
            let limit = limit.compile(context, position).within(format_args!("limits[{position}]"))?;
            if let Some(ban_rule) = &limit.ban {
                gates.add(PlannedGate::Ban(ban_rule.clone()));
            }
            gates.add(PlannedGate::Limit(Arc::new(limit)));
        }
        Ok(gates)
    }

    /// Puts `gate` last among those of its stage.
    pub(super) fn add(&mut self, gate: PlannedGate) {
        let position = self.0.partition_point(|other| other.stage() <= gate.stage());
        self.0.insert(position, gate);
    }

    pub fn iter(&self) -> impl Iterator<Item = &PlannedGate> {
        self.0.iter()
    }

    pub fn limits(&self) -> impl Iterator<Item = &Arc<Limit>> {
        self.iter().filter_map(|gate| match gate {
            PlannedGate::Limit(limit) => Some(limit),
            _ => None,
        })
    }

    pub fn site_bans(&self) -> impl Iterator<Item = &Arc<BanRule>> {
        self.iter().filter_map(|gate| match gate {
            PlannedGate::Ban(ban_rule) if ban_rule.scope == Scope::Site => Some(ban_rule),
            _ => None,
        })
    }

    pub fn reads_body(&self) -> bool {
        self.iter().any(PlannedGate::reads_body)
    }

    pub fn has_sparing_rule(&self) -> bool {
        self.iter().any(|gate| matches!(gate, PlannedGate::Rule(rule) if rule.gate.spares()))
    }

    pub fn lists_as_allowed(&self, address: IpAddr) -> bool {
        // An allow list comes first, so a route's other gates cost a client that is shut out nothing.
        match self.iter().next() {
            Some(PlannedGate::List(list)) => list.gate.allows() && list.networks.contains(address),
            _ => false,
        }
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
