//! The limits that a verdict finds exceeded, or nearly so.

use super::charge::PendingCharge;
use crate::base::GateId;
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
                && PendingCharge::admitted(charges, verdict)
            {
                found.hits.push(GateHit::warning(&limit.gate, charge.meter(), left));
            }
        }
        found
    }
}
