//! A tag on a client, and what it means under the policy of the moment.

use std::borrow::Cow;
use std::sync::Arc;

use crate::base::{Gate, Mode, Scope, Time};
use crate::policy::{Policy, Route, TagRule};
use crate::protocol::Tag;

impl Tag {
    pub fn new(policy: &Policy, tag_rule: &Arc<TagRule>, everyone: bool, now: Time) -> Self {
        let listed = policy.route(&tag_rule.route).and_then(|route| route.tag_rule());
        let in_policy = listed.is_some_and(|listed| Arc::ptr_eq(listed, tag_rule));
        Self {
            route: tag_rule.route.clone(),
            until_ms: now.ms() + tag_rule.lasts_ms,
            shadow: tag_rule.gate.mode == Mode::Shadow,
            everyone,
            terms: (!in_policy).then_some((tag_rule.scope, tag_rule.gate.action)),
        }
    }

    /// The gate that it puts before a request on `route`, if any.
    /// The policy has the last word, so switching a tag off frees every client at once.
    pub fn gate<'a>(&self, policy: &'a Policy, route: Option<&'a Route>, now: Time) -> Option<Cow<'a, Gate>> {
        let own_route = route.filter(|route| route.name.0 == self.route);
        let (scope, gate) = match (own_route, self.terms) {
            (None, Some((scope, action))) => {
                let mode = policy.mode.max(if self.shadow { Mode::Shadow } else { Mode::Enforce });
                (scope, Cow::Owned(Gate { action, ..Gate::built_in("tag", mode) }))
            }
            _ => {
                let tag_rule =
                    own_route.or_else(|| policy.route(&self.route).map(|route| &**route))?.tag_rule()?;
                (tag_rule.scope, Cow::Borrowed(&tag_rule.gate))
            }
        };
        let is_off = route.is_some_and(|route| route.mode == Mode::Off);
        let reaches = !is_off && (scope == Scope::Site || own_route.is_some());
        let counts = if self.shadow { gate.mode == Mode::Shadow } else { gate.mode != Mode::Off };
        (reaches && counts && self.until_ms > now.ms()).then_some(gate)
    }

    /// Whether one of the two makes the other needless, but for their times.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.route, self.shadow, self.everyone) == (&other.route, other.shadow, other.everyone)
    }
}
