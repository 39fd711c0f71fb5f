//! Where in the policy a gate is being compiled, and the checks that rest on that.

use std::sync::Arc;

use super::index::Indexes;
use super::lists::ListSources;
use super::route::Route;
use crate::base::{Action, Checked, Gate, GateSlot, Mode, PolicyLevel, require};
use crate::request::{Source, SourceKind};

const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct CompileContext<'a> {
    pub namespace: &'a str,
    pub level: PolicyLevel,
    pub mode: Mode,
    pub has_secrets: bool,
    pub indexes: &'a Indexes,
    pub lists: &'a ListSources,
    /// `None` at the top level. Its own gates are not in it yet.
    pub route: Option<&'a Route>,
}

impl CompileContext<'_> {
    /// A gate at this level, no stricter than its `own_mode`.
    pub fn gate(&self, slot: GateSlot, name: impl Into<Arc<str>>, own_mode: Option<Mode>) -> Gate {
        Gate::new(self.level, slot, name, self.mode.max(own_mode.unwrap_or_default()))
    }
}

impl Gate {
    pub(super) fn checked(self, context: CompileContext<'_>) -> Checked<Self> {
        let can_sign = self.action != Action::Challenge || context.has_secrets;
        require(can_sign, "action", "a challenge signs its passes, so the policy needs `secrets`")?;
        require(
            self.status.is_none_or(|status| status.0 >= 400),
            "status",
            "a refusal's status is 400 or more",
        )?;
        let is_short = self.message.as_ref().is_none_or(|message| message.len() <= MAX_MESSAGE_BYTES);
        require(is_short, "message", format_args!("longer than {MAX_MESSAGE_BYTES} bytes"))?;
        Ok(self)
    }

    pub(super) fn checked_as_penalty(self, context: CompileContext<'_>) -> Checked<Self> {
        require(!self.action.spares(), "action", "only a rule can `allow` or `exempt`")?;
        self.checked(context)
    }
}

impl Source {
    /// Fails if it can never be read on `route`.
    pub fn check(&self, route: Option<&Route>) -> Checked {
        for kind in self.kinds() {
            if let SourceKind::Capture(name) = kind
                && let Some(route) = route
            {
                let cause = format_args!("the route's `match` has no `{{{name}}}`");
                require(route.capture(name).is_some(), "", cause)?;
            }
        }
        Ok(())
    }

    /// Whether a request to `route` may have no value for it.
    pub fn can_be_missing(&self, route: Option<&Route>) -> bool {
        self.kinds().all(|kind| match kind {
            SourceKind::Ip { .. }
            | SourceKind::Route
            | SourceKind::Host
            | SourceKind::Method
            | SourceKind::Path { .. }
            | SourceKind::Text(_)
            | SourceKind::Suspicion => false,
            SourceKind::Capture(name) => route.and_then(|route| route.capture(name)) != Some(true),
            _ => true,
        })
    }
}
