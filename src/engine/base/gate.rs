//! What every gate has: a name, a mode, and what happens to a request that it catches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json::Status;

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
}

impl Action {
    /// Whether the origin does not get the request.
    pub fn stops(self) -> bool {
        matches!(self, Self::Refuse | Self::Challenge | Self::Drop)
    }

    /// Whether the request meets no later gate.
    pub fn settles(self) -> bool {
        self == Self::Allow || self.stops()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gate {
    pub name: Arc<str>,
    /// The least strict of its own, its route's and the policy's.
    pub mode: Mode,
    pub action: Action,
    pub status: Option<Status>,
    pub message: Option<String>,
}

impl Gate {
    pub fn challenges(&self) -> bool {
        (self.action, self.mode) == (Action::Challenge, Mode::Enforce)
    }

    pub fn allows(&self) -> bool {
        (self.action, self.mode) == (Action::Allow, Mode::Enforce)
    }

    /// One of the gates that have no name in the policy.
    pub fn built_in(name: &str, mode: Mode) -> Self {
        Self { name: name.into(), mode, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Site,
    Route,
}
