//! A rule: an action for the requests that fit a condition.

use serde::Deserialize;

use super::context::CompileContext;
use crate::base::{Action, Checked, Gate, GateSlot, Mode, Name, Status, Within};
use crate::request::Condition;

/// Acts on the requests that fit a condition.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Rule"))]
#[serde(deny_unknown_fields, expecting = "a rule object")]
pub struct RuleDocument {
    pub name: Name,
    when: Condition,
    mode: Option<Mode>,
    action: Option<Action>,
    /// The status of a refusal; 403 by default.
    status: Option<Status>,
    message: Option<String>,
}

pub struct Rule {
    pub gate: Gate,
    pub when: Condition,
    pub reads_body: bool,
}

impl RuleDocument {
    pub fn compile(self, context: CompileContext<'_>, position: usize) -> Checked<Rule> {
        let Self { name, when, mode, action, status, message } = self;
        when.check(context).within("when")?;
        let gate = context.gate(GateSlot::Rule(position), name.0, mode);
        let gate = Gate { action: action.unwrap_or_default(), status, message, ..gate }.checked(context)?;
        Ok(Rule { reads_body: gate.mode != Mode::Off && when.reads_body(), gate, when })
    }
}
