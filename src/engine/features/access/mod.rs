//! The gates that judge a request by itself, with no history: `allow` and `deny` lists, rules, and routing.

use crate::base::{Action, Gate, GateSlot, Mode, OverBudget, PolicyLevel, Problem, Reason, Request, Time};
use crate::decision::GateHit;
use crate::policy::{AddressList, MAX_PATH_BYTES, RoutedRequest, RoutingProblem, Rule};
use crate::request::Reader;

pub fn check_list(list: &AddressList, request: &Request<'_>) -> Option<GateHit> {
    if !list.networks.contains(request.peer.address) {
        return None;
    }
    Some(GateHit::new(&list.gate, Problem::new(Reason::Listed, "This address is blocked.")))
}

pub fn check_rule(rule: &Rule, reader: &Reader<'_>, now: Time) -> Option<GateHit> {
    match rule.when.holds(&rule.gate, reader, now) {
        Ok(false) => None,
        Ok(true) => {
            let detail = match rule.gate.action {
                Action::Challenge => "A rule challenges this request.",
                _ => "A rule refuses this request.",
            };
            Some(GateHit::new(&rule.gate, Problem::new(Reason::Rule, detail)))
        }
        Err(problem) => Some(GateHit::unreadable(&rule.gate, problem)),
    }
}

/// The hits for a request whose route could not be told: one in shadow, one enforced, or both.
pub fn check_routing(routed: &RoutedRequest<'_>) -> Vec<GateHit> {
    let policy = routed.policy;
    let hit = |name: &str, mode, problem| {
        GateHit::new(&Gate::new(PolicyLevel::Top, GateSlot::Routing, name, mode), problem)
    };
    let mut hits = Vec::new();
    if routed.choice.is_too_long_in_shadow {
        hits.push(hit("path", Mode::Shadow, Problem::from(OverBudget)));
    }
    let problem = match &routed.choice.trouble {
        None => return hits,
        Some(RoutingProblem::BadMetadata(_)) => {
            if policy.refuses_bad_routes {
                hits.push(hit(
                    "route",
                    policy.mode,
                    Problem::new(Reason::BadRoute, "This route's settings are broken."),
                ));
            }
            return hits;
        }
        Some(RoutingProblem::AmbiguousPath) => Problem::new(
            Reason::AmbiguousPath,
            "The path hides a `.` or `..` segment behind an escaped separator.",
        ),
        Some(RoutingProblem::BetweenPools) => Problem::new(
            Reason::AmbiguousPath,
            "The host or the path is spelled so that it could belong to two services. Check its case and its escapes.",
        ),
        Some(RoutingProblem::PathTooLong) => {
            Problem::new(Reason::PathTooLong, format!("The path is longer than {MAX_PATH_BYTES} bytes."))
        }
        Some(RoutingProblem::TooLongToMatch) => Problem::from(OverBudget),
        Some(RoutingProblem::AmbiguousMethod) => Problem::ambiguous_method(),
    };
    // The request might belong to any route.
    let strictest = policy.routes.iter().map(|route| route.mode).min().unwrap_or(policy.mode);
    hits.push(hit("path", strictest, problem));
    hits
}
