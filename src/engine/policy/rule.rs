//! A rule: an action for the requests that fit a condition.

use serde::Deserialize;

use super::context::CompileContext;
use crate::base::{Action, Checked, Gate, Mode, Name, Status, Within};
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
    pub fn compile(self, context: CompileContext<'_>) -> Checked<Rule> {
        let Self { name, when, mode, action, status, message } = self;
        when.sources().into_iter().try_for_each(|source| source.check(context.route)).within("when")?;
        let mode = context.mode.max(mode.unwrap_or_default());
        let gate = Gate { name: name.0, mode, action: action.unwrap_or_default(), status, message }
            .checked(context)?;
        Ok(Rule { gate, reads_body: mode != Mode::Off && when.reads_body(), when })
    }
}
