//! What a client's tags mean for a request, under the policy of the moment.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::base::{Gate, GateSlot, Mode, PolicyLevel, Problem, Reason, Scope, Time};
use crate::decision::GateHit;
use crate::policy::{Policy, Route, RoutedRequest, TagRule};
use crate::protocol::Tag;

/// The hits for a client with these `tags`. Of those that would do the same, only the one that lasts longest counts.
pub fn check_tags(tags: &[Tag], routed: &RoutedRequest<'_>, now: Time) -> Vec<GateHit> {
    let mut hits = Vec::new();
    for tag in tags {
        if let Some(gate) = tag.gate(routed.policy, routed.route(), now) {
            let problem = Problem::new(Reason::Tagged, "Too many requests for things that do not exist.");
            hits.push(GateHit::new(&gate, problem).lasting(tag.until_ms - now.ms()));
        }
    }
    hits.sort_by_key(|hit| (hit.gate.mode, hit.gate.action as u8, Reverse(hit.wait_ms)));
    hits.dedup_by_key(|hit| (hit.gate.mode, hit.gate.action));
    hits
}

impl Tag {
    pub fn new(rule: &TagRule, everyone: bool, now: Time) -> Self {
        let is_in_metadata = rule.gate.id.level == PolicyLevel::Metadata;
        Self {
            route: rule.route.clone(),
            until_ms: now.ms() + rule.lasts_ms,
            shadow: rule.gate.mode == Mode::Shadow,
            everyone,
            terms: if is_in_metadata { Some((rule.scope, rule.gate.action)) } else { None },
        }
    }

    /// The gate that it puts before a request on `route`, if any. The policy decides that, and not the tag, so
    /// switching a tag off frees every client at once.
    pub fn gate<'a>(&self, policy: &'a Policy, route: Option<&'a Route>, now: Time) -> Option<Cow<'a, Gate>> {
        let own_route = route.filter(|route| route.name.0 == self.route);
        let (scope, gate) = match (own_route, self.terms) {
            (None, Some((scope, action))) => {
                let mode = policy.mode.max(if self.shadow { Mode::Shadow } else { Mode::Enforce });
                let gate = Gate { action, ..Gate::new(PolicyLevel::Metadata, GateSlot::Tag, "tag", mode) };
                (scope, Cow::Owned(gate))
            }
            _ => {
                let rule =
                    own_route.or_else(|| policy.route(&self.route).map(|route| &**route))?.tag_rule()?;
                (rule.scope, Cow::Borrowed(&rule.gate))
            }
        };
        let is_off = route.is_some_and(|route| route.mode == Mode::Off);
        let reaches = !is_off && (scope == Scope::Site || own_route.is_some());
        let counts = if self.shadow { gate.mode == Mode::Shadow } else { gate.mode != Mode::Off };
        if reaches && counts && self.until_ms > now.ms() { Some(gate) } else { None }
    }

    /// Whether one of the two makes the other needless, but for their times.
    pub fn is_like(&self, other: &Self) -> bool {
        self.route == other.route && self.shadow == other.shadow && self.everyone == other.everyone
    }
}
