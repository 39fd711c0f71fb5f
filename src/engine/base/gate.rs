//! What every gate has: a name, a mode, and what happens to a request that it catches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json::Status;

/// Stands for no route, or no gate, in metrics and logs.
pub const NO_NAME: &str = "-";

/// Ordered so that the least strict is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Counts and logs what enforcing would do, and changes nothing.
    Shadow,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Refuse,
    /// Passes with `x-nilgate-cache-only: 1`.
    CacheOnly,
    /// Passes with `x-nilgate-flag` naming the gate.
    Flag,
    /// Passes, and meets no later gate. Only for rules.
    Allow,
    /// Is refused until the client earns a pass.
    Challenge,
    /// Is closed with no response.
    Drop,
    /// Meets no limit, tag, ban or challenge, and all other gates. Only for rules.
    Exempt,
}

impl Action {
    /// Whether the origin does not get the request.
    pub fn stops(self) -> bool {
        matches!(self, Self::Refuse | Self::Challenge | Self::Drop)
    }

    /// Whether it lets a request past other gates.
    pub fn spares(self) -> bool {
        matches!(self, Self::Allow | Self::Exempt)
    }

    /// Whether the request meets no later gate.
    pub fn settles(self) -> bool {
        self == Self::Allow || self.stops()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Site,
    Route,
}

/// One check that a request meets.
#[derive(Clone, Debug)]
pub struct Gate {
    pub id: GateId,
    pub name: Arc<str>,
    /// The least strict of its own, its route's and the policy's.
    pub mode: Mode,
    pub action: Action,
    pub status: Option<Status>,
    pub message: Option<String>,
}

/// Where a gate stands in the policy. Two gates that a request meets may share a name, but never an ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId {
    pub level: PolicyLevel,
    pub slot: GateSlot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyLevel {
    Top,
    /// By its position in `routes`.
    Route(usize),
    /// A route that an Envoy route's metadata holds.
    Metadata,
}

/// A gate's place within its level. A number is a position in `rules` or `limits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateSlot {
    Allow,
    Deny,
    Routing,
    Rule(usize),
    OperatorsBan,
    Ban(usize),
    Tag,
    Id,
    Index,
    ShadowIndex,
    Remember,
    Limit(usize),
    Empty,
    /// Counts the requests of one pass.
    Pass,
    /// Counts the passes of one address.
    Passes,
}

impl Gate {
    /// A gate that refuses, with the usual status and message.
    pub fn new(level: PolicyLevel, slot: GateSlot, name: impl Into<Arc<str>>, mode: Mode) -> Self {
        let id = GateId { level, slot };
        Self { id, name: name.into(), mode, action: Action::Refuse, status: None, message: None }
    }

    /// The same gate, without its own action, status and message.
    #[must_use]
    pub fn plain(&self) -> Self {
        Self::new(self.id.level, self.id.slot, self.name.clone(), self.mode)
    }

    pub fn is_top_level(&self) -> bool {
        self.id.level == PolicyLevel::Top
    }

    pub fn enforces(&self, action: Action) -> bool {
        self.mode == Mode::Enforce && self.action == action
    }

    pub fn challenges(&self) -> bool {
        self.enforces(Action::Challenge)
    }

    pub fn allows(&self) -> bool {
        self.enforces(Action::Allow)
    }

    pub fn spares(&self) -> bool {
        self.mode == Mode::Enforce && self.action.spares()
    }

    /// Whether an `exempt` rule lifts it.
    pub fn can_be_lifted(&self) -> bool {
        match self.id.slot {
            GateSlot::OperatorsBan | GateSlot::Ban(_) | GateSlot::Tag | GateSlot::Limit(_) => true,
            GateSlot::Rule(_) => self.action == Action::Challenge,
            _ => false,
        }
    }

    pub fn counts_passes(&self) -> bool {
        matches!(self.id.slot, GateSlot::Pass | GateSlot::Passes)
    }
}

impl GateId {
    /// The gate's place in the document, such as `routes[1].limits[0]`. `None` if it has no object there.
    pub fn path(self) -> Option<String> {
        let within_level = match self.slot {
            GateSlot::Rule(position) => format!("rules[{position}]"),
            GateSlot::Limit(position) => format!("limits[{position}]"),
            GateSlot::Ban(position) => format!("limits[{position}].ban"),
            GateSlot::Id => "id".to_owned(),
            GateSlot::Empty => "empty".to_owned(),
            GateSlot::Remember => "empty.remember".to_owned(),
            GateSlot::Tag => "empty.tag".to_owned(),
            _ => return None,
        };
        match self.level {
            PolicyLevel::Top => Some(within_level),
            PolicyLevel::Route(position) => Some(format!("routes[{position}].{within_level}")),
            PolicyLevel::Metadata => None,
        }
    }
}
