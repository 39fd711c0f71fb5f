//! Gives a pass to a client that the origin says has met the site's own challenge.

use std::sync::Arc;

use super::holder::{GRANT_HEADER, PassHolder};
use crate::base::{Mode, Outcome, Random, Response, Time};
use crate::decision::{Decision, Edit};
use crate::policy::Policy;
use crate::state::Telemetry;

/// The edits that swap the origin's header for the cookie. `holders` has one for each challenge with a `url`.
pub fn grant_pass(
    policy: &Policy,
    holders: &[PassHolder],
    route: &Arc<str>,
    response: &Response<'_>,
    random: &mut Random,
    telemetry: &mut Telemetry,
    now: Time,
) -> Vec<Edit> {
    let Some(named) = response.headers.get(GRANT_HEADER) else { return Vec::new() };
    let mut edits = vec![Edit::Remove(GRANT_HEADER)];
    let is_named =
        |holder: &&PassHolder| holder.challenge.route.as_ref().is_none_or(|route| route.as_bytes() == named);
    let Some(holder) = holders.iter().find(is_named) else {
        let line = "the origin's `x-nilgate-pass` names no route whose `challenge` has a `url`, so it grants nothing";
        telemetry.complain("bad_grant", line, now);
        return edits;
    };
    if policy.mode == Mode::Enforce
        && let Some(cookie) = holder.grant(&policy.signer, random.key(), now)
    {
        telemetry.route_decision(route, Outcome::PassGranted);
        edits.extend(Decision::private().edits);
        edits.push(Edit::Add("set-cookie", cookie));
    }
    edits
}
