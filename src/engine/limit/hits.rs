//! The limits that a verdict finds exceeded, or nearly so.

use super::charge::PendingCharge;
use crate::base::{GateId, Time};
use crate::decision::GateHit;
use crate::protocol::Verdict;

#[derive(Default)]
pub struct LimitHits {
    pub hits: Vec<GateHit>,
    /// The exceeded charges that a penalty may follow, or that an adaptive limit learns from.
    pub exceeded: Vec<ExceededCharge>,
}

/// A charge that did not fit, beyond doubt.
pub struct ExceededCharge {
    pub charge: PendingCharge,
    /// The gate whose hit answers for it: its limit's, or that of a pass which was offered in its place.
    pub gate: GateId,
}

impl LimitHits {
    pub fn new(charges: &[PendingCharge], verdict: &Verdict) -> Self {
        let mut found = Self::default();
        let mut first = 0;
        for copies in charges.chunk_by(|one, other| one.limit.gate.id == other.limit.gate.id) {
            let indexes = first..first + copies.len();
            first = indexes.end;
            let worst = indexes.clone().max_by_key(|index| verdict.wait_ms(*index)).unwrap_or_default();
            let charge = &charges[worst];
            let limit = &charge.limit;
            let wait_ms = verdict.wait_ms(worst);
            if wait_ms > 0 {
                let has_sequel =
                    limit.ban.is_some() || limit.drop_after.is_some() || limit.adaptive.is_some();
                if has_sequel && !verdict.provisional {
                    found.exceeded.push(ExceededCharge { charge: charge.clone(), gate: limit.gate.id });
                }
                found.hits.push(GateHit::over_limit(&limit.gate, charge.meter(), wait_ms));
            } else if let Some(left) = indexes.filter_map(|index| *verdict.left.get(index)?).min()
                && left < charge.warns_below()
                && PendingCharge::admitted(charges, verdict)
            {
                found.hits.push(GateHit::warning(&limit.gate, charge.meter(), left));
            }
        }
        found
    }
}

/// What an admitted request has left of each limit with `headers`, and when that is whole again.
pub fn quotas(charges: &[PendingCharge], verdict: &Verdict, now: Time) -> Vec<GateHit> {
    let mut quotas: Vec<GateHit> = Vec::new();
    for (index, charge) in charges.iter().enumerate().filter(|(_, charge)| charge.limit.has_headers) {
        let meter = charge.meter();
        let left = match verdict.wait_ms(index) {
            0 => verdict.left.get(index).copied().flatten().unwrap_or(meter.capacity()),
            _ => 0,
        };
        let quota = GateHit::warning(&charge.limit.gate, meter, left).lasting(meter.reset_ms(left, now.ms()));
        // A request with several keys is told of the fullest.
        match quotas.iter_mut().find(|known| known.gate.id == quota.gate.id) {
            Some(known) if known.left > quota.left => *known = quota,
            Some(_) => {}
            None => quotas.push(quota),
        }
    }
    quotas
}
