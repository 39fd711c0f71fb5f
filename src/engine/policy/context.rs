//! Where in the policy a gate is being compiled.

use super::index::Indexes;
use super::route::Route;
use crate::base::{Action, Checked, Gate, Mode, require};

const MAX_MESSAGE_BYTES: usize = 1024;

/// Where a gate stands in the policy.
#[derive(Clone, Copy)]
pub struct CompileContext<'a> {
    pub namespace: &'a str,
    pub mode: Mode,
    pub has_secrets: bool,
    pub indexes: &'a Indexes,
    /// `None` at the top level. Its own rules and limits are not in it yet.
    pub route: Option<&'a Route>,
}

impl Gate {
    pub fn checked(self, context: CompileContext<'_>) -> Checked<Self> {
        let can_sign = self.action != Action::Challenge || context.has_secrets;
        require(can_sign, "action", "a challenge signs its passes, so the policy needs `secrets`")?;
        require(
            self.status.is_none_or(|status| status.0 >= 400),
            "status",
            "a refusal's status is 400 or more",
        )?;
        let short = self.message.as_ref().is_none_or(|message| message.len() <= MAX_MESSAGE_BYTES);
        require(short, "message", format_args!("longer than {MAX_MESSAGE_BYTES} bytes"))?;
        Ok(self)
    }

    pub fn checked_as_penalty(self, context: CompileContext<'_>) -> Checked<Self> {
        require(self.action != Action::Allow, "action", "only a rule can `allow`")?;
        self.checked(context)
    }
}
