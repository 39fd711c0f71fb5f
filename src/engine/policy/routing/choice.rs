//! The route that a request gets.

use std::sync::Arc;

use super::routed::RoutedRequest;
use crate::base::{Mode, Request, path};
use crate::policy::Policy;
use crate::policy::gates::{Gates, MAX_LIMITS};
use crate::policy::route::Route;
use crate::request::Captures;

#[derive(Clone, Default)]
pub struct RouteChoice {
    pub route: Option<Arc<Route>>,
    pub captures: Captures,
    pub trouble: Option<RoutingProblem>,
    /// Where else the request may lead, by a method override or a format suffix; `None` is no route. It meets
    /// those lists, rules and limits too, as the origin may take it either way.
    pub other_ways: Vec<Option<Arc<Route>>>,
    /// Some route in shadow would have refused it with 414.
    pub is_too_long_in_shadow: bool,
    /// A `_method` field in the body would change this choice.
    pub hangs_on_body: bool,
}

#[derive(Clone)]
pub enum RoutingProblem {
    /// A hidden dot segment makes the route depend on how the origin reads the path.
    AmbiguousPath,
    /// Envoy would send it to one upstream, and the routes take it for another's.
    BetweenPools,
    /// The request overrides its method, and cannot meet the gates of both.
    AmbiguousMethod,
    PathTooLong,
    /// Its readings, or the regular expressions, would take too much work.
    TooLongToMatch,
    /// The Envoy route's metadata is bad. This holds the cause, the first time that this metadata is seen.
    BadMetadata(Option<String>),
}

impl From<RoutingProblem> for RouteChoice {
    fn from(trouble: RoutingProblem) -> Self {
        Self { trouble: Some(trouble), ..Self::default() }
    }
}

impl RouteChoice {
    /// The choice for a request that may lead either way. `None` if it cannot meet the enforced gates of both.
    pub(super) fn of_both(routed: &RoutedRequest<'_>, first: &Self, second: &Self) -> Option<Self> {
        let policy = routed.policy;
        if second.trouble.is_some() {
            return Some(second.clone());
        }
        // The main route is the stricter one, and then the one that has more than rules and limits.
        let rank = |choice: &Self| (choice.mode(policy), choice.route.is_none(), !choice.has_own_checks());
        let (main, other) = if rank(second) < rank(first) { (second, first) } else { (first, second) };
        let mut both = main.clone();
        for way in other.ways() {
            if !both.ways().any(|known| known.as_ref().map(Arc::as_ptr) == way.as_ref().map(Arc::as_ptr)) {
                both.other_ways.push(way.clone());
            }
        }
        if both.other_ways.len() == main.other_ways.len() {
            return Some(both);
        }
        both.captures.extend(other.captures.iter().cloned());
        let loses_checks = other.has_own_checks()
            && other.route.as_ref().map(Arc::as_ptr) != main.route.as_ref().map(Arc::as_ptr);
        // An `allow` on one route would lift the other's gates.
        if !loses_checks
            && !both.can_allow(routed)
            && both.own().map(|gates| gates.limits().count()).sum::<usize>() <= MAX_LIMITS
        {
            Some(both)
        } else if other.mode(policy) != Mode::Enforce {
            Some(main.clone())
        } else {
            None
        }
    }

    /// Whether a route's own list or rule may let the request by.
    pub(super) fn can_allow(&self, routed: &RoutedRequest<'_>) -> bool {
        self.own()
            .any(|gates| gates.has_sparing_rule() || gates.lists_as_allowed(routed.request.peer.address))
    }

    /// The same routes in another copy of the policy. `None` if a reload has taken one away.
    pub fn within(mut self, policy: &Policy) -> Option<Self> {
        for route in self.route.iter_mut().chain(self.other_ways.iter_mut().flatten()) {
            *route = policy.route(&route.name)?.clone();
        }
        Some(self)
    }

    pub fn mode(&self, policy: &Policy) -> Mode {
        self.route.as_ref().map_or(policy.mode, |route| route.mode)
    }

    /// The gates that the request's routes declare.
    fn own(&self) -> impl Iterator<Item = &Gates> {
        self.ways().flatten().map(|route| &route.gates)
    }

    /// Whether the request asks for its route exactly as the policy spells it, so that the origin's answer is that
    /// route's. Another spelling may get a redirect, or a page, that looks like success.
    pub fn is_exact(&self, request: &Request<'_>) -> bool {
        let matcher = self.route.as_ref().and_then(|route| route.matcher.as_ref());
        self.other_ways.is_empty()
            && !request.is_preflight()
            && path::is_tidy(request.target())
            && matcher.is_none_or(|matcher| matcher.is_spelled_as(request.target()))
    }

    fn ways(&self) -> impl Iterator<Item = &Option<Arc<Route>>> {
        [&self.route].into_iter().chain(&self.other_ways)
    }

    /// Whether the route enforces something that only a request's main route can.
    fn has_own_checks(&self) -> bool {
        self.route.as_ref().is_some_and(|route| {
            let gates = [route.id.as_ref().map(|id| &id.gate), route.empty.as_ref().map(|empty| &empty.gate)];
            route.challenge.is_some() || gates.into_iter().flatten().any(|gate| gate.mode == Mode::Enforce)
        })
    }
}
