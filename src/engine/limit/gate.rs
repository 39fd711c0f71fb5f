//! What a request asks of a limit: whether the limit applies, and what it is to charge.

use std::sync::Arc;

use super::charge::{PendingCharge, REFUSING_GROUP, SHADOW_GROUP};
use super::key::KeyReader;
use crate::base::{Action, Gate, Grouping, Mode, Outcome, Problem, Random, Reason, Time};
use crate::meter::Take;
use crate::policy::{Count, Limit, RoutedRequest};
use crate::request::{Reader, Source, Value};

/// A request's charges on one limit: one, but for repeated cookies and values with several readings.
#[derive(Default)]
pub struct LimitCharges {
    pub charges: Vec<PendingCharge>,
    /// Set if a part of the key was missing, holding what was done about that.
    pub missing: Option<Outcome>,
}

/// Whether the limit's `when`, if it has one, holds.
pub fn limit_applies(limit: &Limit, routed: &RoutedRequest<'_>, now: Time) -> Result<bool, Problem> {
    match &limit.when {
        Some(when) => when.holds(&limit.gate, &routed.reader, now),
        None => Ok(true),
    }
}

/// Reads what a request is to pay to `limit`. `position` is the limit's among those in the request's plan.
pub fn read_charges(
    limit: &Arc<Limit>,
    routed: &RoutedRequest<'_>,
    position: u8,
    random: &mut Random,
) -> Result<LimitCharges, Problem> {
    let reader = &routed.reader;
    let mut key_reader = KeyReader::new(reader, limit.on_missing);
    let mut may_reset = !limit.reset_on.is_empty()
        && routed.choice.is_exact(routed.request)
        && reader.method_override(true) == Ok(None);
    let keys = key_reader.keys(&limit.key, |value| may_reset &= !value.is_alias)?;
    let is_personal = limit.is_personal || key_reader.missing() == Some(Outcome::MissingByIp);
    let member = match &limit.distinct {
        Some(source) => match key_reader.values(source)?.as_slice() {
            [] => return Ok(LimitCharges { charges: Vec::new(), missing: key_reader.missing() }),
            [member] => Some(member.clone()),
            _ => return Err(Problem::conflict(source)),
        },
        None => None,
    };
    let cost = if keys.is_empty() { 1 } else { affordable_cost(limit, reader)? };
    let slot = if limit.holds_slots() { random.key().short() } else { 0 };
    let has_penalty = limit.ban.is_some() || limit.drop_after.is_some();
    let needs_share = has_penalty && !limit.key.iter().any(Source::proves_the_client);

    let mut charges = Vec::with_capacity(keys.len());
    for key in keys {
        let item = member.as_ref().map_or(slot, |member| member.extend(key).finish().short());
        charges.push(PendingCharge {
            group: group(&limit.gate, position),
            peek: matches!(limit.count, Count::EmptyResults),
            may_reset,
            is_personal,
            share: if needs_share {
                Some(reader.address(Grouping::CLIENT).extend(key).finish())
            } else {
                None
            },
            ..PendingCharge::enforced(limit, key.finish(), Take { cost, item })
        });
    }
    Ok(LimitCharges { charges, missing: key_reader.missing() })
}

/// What a CORS preflight asks of one of its route's limits. It spends nothing. But an origin might act on a value in
/// its URL, so it is refused where that value is over the limit.
pub fn preflight_charges(
    limit: &Arc<Limit>,
    routed: &RoutedRequest<'_>,
    position: u8,
    random: &mut Random,
    now: Time,
) -> Result<Vec<PendingCharge>, Problem> {
    // A preflight has no cookies, so it could show no pass for a challenge.
    let refuses = matches!(limit.gate.action, Action::Refuse | Action::Drop);
    let is_in_url = |source: &Source| match routed.reader.copies(source) {
        Ok(copies) => copies.iter().any(Value::is_parameter),
        Err(_) => true,
    };
    if !refuses
        || !limit.key.iter().chain(&limit.distinct).any(is_in_url)
        || limit_applies(limit, routed, now) == Ok(false)
    {
        return Ok(Vec::new());
    }
    match read_charges(limit, routed, position, random) {
        Ok(read) if read.missing.is_some() => Ok(Vec::new()),
        Ok(read) => Ok(read.charges.into_iter().map(PendingCharge::into_check_only).collect()),
        Err(problem) if problem.reason == Reason::ValueMissing => Ok(Vec::new()),
        Err(problem) => Err(problem),
    }
}

/// The charges that stand or fall together: all that can refuse, all that would, or those of one flagging limit.
fn group(gate: &Gate, position: u8) -> u8 {
    if !gate.action.stops() {
        SHADOW_GROUP + 1 + position
    } else if gate.mode == Mode::Enforce {
        REFUSING_GROUP
    } else {
        SHADOW_GROUP
    }
}

/// The request's cost. One that can never fit is a problem, unless the limit only flags: then it is flagged.
fn affordable_cost(limit: &Limit, reader: &Reader<'_>) -> Result<u32, Problem> {
    let cost = limit.cost.of(reader)?;
    let most = limit.meter().capacity();
    if cost > most && limit.gate.action.stops() {
        let detail = format!("The request costs {cost}, and the limit can never admit more than {most}.");
        return Err(Problem::new(Reason::CostTooHigh, detail));
    }
    Ok(cost.min(most + 1))
}
