//! What one request asks of one limit.

use std::sync::Arc;

use crate::address::Grouping;
use crate::key::{Key, KeyHasher, Random};
use crate::meter::{Meter, Take};
use crate::policy::{Action, Count, Limit, Mode, OnMissing};
use crate::protocol::Verdict;
use crate::reason::{Problem, Reason};
use crate::source::{MAX_COOKIE_COPIES, Reader, Source, Value};

const REFUSING_GROUP: u8 = 0;
const SHADOW_GROUP: u8 = 1;

/// A [`crate::protocol::Charge`], with its limit.
#[derive(Clone)]
pub struct Claim {
    pub limit: Arc<Limit>,
    pub key: Key,
    pub take: Take,
    pub group: u8,
    pub peek: bool,
}

/// A request's claims on one limit: one, but for repeated cookies.
#[derive(Default)]
pub struct Claimed {
    pub claims: Vec<Claim>,
    /// Some part of the key was missing.
    pub missing: bool,
}

impl Claim {
    /// `position` is the limit's among those that the request meets.
    pub fn read(
        limit: &Arc<Limit>,
        reader: &Reader<'_>,
        position: u8,
        random: &mut Random,
    ) -> Result<Claimed, Problem> {
        let mut missing = false;
        let mut values = |source: &Source| -> Result<Vec<Value<'_>>, Problem> {
            let values = reader.names(source)?;
            missing |= values.is_empty();
            match limit.on_missing {
                OnMissing::Reject if values.is_empty() => Err(Problem::missing(source)),
                OnMissing::Ip if values.is_empty() => Ok(vec![reader.address(Grouping::CLIENT)]),
                _ => Ok(values),
            }
        };
        let extend = |hasher: KeyHasher, value: &Value<'_>| hasher.part(value.kind, &value.bytes);
        let mut keys = vec![reader.policy.hasher];
        for part in &limit.key {
            let values = values(part)?;
            if let [value] = values.as_slice() {
                keys.iter_mut().for_each(|key| *key = extend(*key, value));
                continue;
            }
            keys = keys.iter().flat_map(|key| values.iter().map(|value| extend(*key, value))).collect();
            if keys.len() > MAX_COOKIE_COPIES {
                return Err(Problem::conflict(part));
            }
        }
        let member = match &limit.distinct {
            Some(source) => match values(source)?.as_slice() {
                [] => return Ok(Claimed { claims: Vec::new(), missing }),
                [member] => Some(member.clone()),
                _ => return Err(Problem::conflict(source)),
            },
            None => None,
        };
        let cost = if keys.is_empty() { 1 } else { affordable_cost(limit, reader)? };
        let group = match (limit.gate.action, limit.gate.mode) {
            (Action::Refuse, Mode::Enforce) => REFUSING_GROUP,
            (Action::Refuse, _) => SHADOW_GROUP,
            _ => SHADOW_GROUP + 1 + position,
        };
        let slot = if limit.holds_slots() { random.key().short() } else { 0 };
        let claim = |key: KeyHasher| {
            let item = member.as_ref().map_or(slot, |member| extend(key, member).finish().short());
            let peek = matches!(limit.count, Count::EmptyResults);
            Self { limit: limit.clone(), key: key.finish(), take: Take { cost, item }, group, peek }
        };
        Ok(Claimed { claims: keys.into_iter().map(claim).collect(), missing })
    }

    /// Puts the refusing group first, and lets a request pay only once where limits share a counter.
    pub fn arrange(claims: &mut [Self]) {
        claims.sort_by_key(|claim| claim.group);
        for later in 1..claims.len() {
            let (earlier, [claim, ..]) = claims.split_at_mut(later) else { continue };
            if let Some(payer) = earlier.iter_mut().find(|it| !it.peek && it.table_key() == claim.table_key())
            {
                payer.take.cost = payer.take.cost.max(claim.take.cost);
                claim.peek = true;
            }
        }
    }

    pub fn admitted(claims: &[Self], verdict: &Verdict) -> bool {
        fits(claims, verdict, REFUSING_GROUP)
    }

    /// Whether `verdict` on `claims`, of which this is one, charges it.
    pub fn is_spent(&self, claims: &[Self], verdict: &Verdict) -> bool {
        !self.peek && Self::admitted(claims, verdict) && fits(claims, verdict, self.group)
    }

    pub fn can_refuse(&self) -> bool {
        self.group == REFUSING_GROUP
    }

    pub fn meter(&self) -> &Meter {
        self.limit.meter()
    }

    pub fn table_key(&self) -> Key {
        self.key.within(self.limit.table_id)
    }
}

fn fits(claims: &[Claim], verdict: &Verdict, group: u8) -> bool {
    claims.iter().zip(&verdict.waits_ms).all(|(claim, wait_ms)| claim.group != group || *wait_ms == 0)
}

/// A limit that only flags has no reason to refuse a dear request: it never fits, so it is flagged.
fn affordable_cost(limit: &Limit, reader: &Reader<'_>) -> Result<u32, Problem> {
    let (cost, most) = (limit.cost.of(reader)?, limit.meter().capacity());
    if cost > most && limit.gate.action == Action::Refuse {
        let detail = format!("The request costs {cost}, and the limit can never admit more than {most}.");
        return Err(Problem::new(Reason::CostTooHigh, detail));
    }
    Ok(cost.min(most + 1))
}
