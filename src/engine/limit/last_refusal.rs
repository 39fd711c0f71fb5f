//! What an Envoy knows of a key that is over its limit, and how far that knowledge can be trusted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::charge::PendingCharge;
use crate::base::Time;
use crate::meter::{Algorithm, Meter};
use crate::policy::{Limit, OnFailure, Policy};
use crate::protocol::{GRACE_MS, Verdict};

/// How long a refusal is repeated without asking, so that a flood costs an Envoy about one callout in this time.
const FRESH_MS: u64 = 1000;

/// The limiter's last refusal of a key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LastRefusal {
    /// The limit's size at the time. A reload that resizes it voids the refusal.
    size: (u32, u64, u32),
    cost: u32,
    pub at_ms: u64,
    pub until_ms: u64,
}

/// What this Envoy's table says of one charge.
#[derive(Default)]
pub struct LocalStanding {
    pub refusal: Option<LastRefusal>,
    /// The charge's wait by this Envoy's own count, which is a part of the count in Redis.
    pub counted_ms: u64,
    /// That count has refused the key since its last charge.
    pub is_pressing: bool,
}

/// Judges which refusals hold whatever Redis says, as a full Redis forgets keys.
pub struct RefusalTrust {
    /// The policy's limits that refund or reset a counter which other limits may share.
    lowering: Vec<Arc<Limit>>,
}

impl LastRefusal {
    /// What `verdict` says of the charge at `index`, if that will hold for the key's next request too.
    pub fn of(charge: &PendingCharge, index: usize, verdict: &Verdict, now: Time) -> Option<Self> {
        let meter = charge.meter();
        let wait_ms = verdict.wait_ms(index);
        // These refuse one item, not the key.
        let lasts = !meter.algorithm.lists_items();
        if wait_ms == 0 || !lasts || verdict.provisional {
            return None;
        }
        Some(Self {
            size: size(meter),
            cost: charge.take.cost,
            at_ms: now.ms(),
            until_ms: now.ms().saturating_add(wait_ms),
        })
    }

    /// The refusal, as if it had been given no later than `now`.
    pub fn rewound(self, now: Time) -> Self {
        let lead_ms = self.at_ms.saturating_sub(now.ms());
        Self { at_ms: self.at_ms - lead_ms, until_ms: self.until_ms.saturating_sub(lead_ms), ..self }
    }

    /// The least that `charge` must wait. A charge that is dearer than the refused one may have to wait longer.
    pub fn wait_ms(&self, charge: &PendingCharge, now: Time) -> u64 {
        let applies = self.size == size(charge.meter()) && charge.take.cost >= self.cost;
        if applies { self.until_ms.saturating_sub(now.ms()) } else { 0 }
    }

    /// Whether this says more than a refusal of `charge` would. A key has room for one refusal.
    pub fn outranks(&self, charge: &PendingCharge, now: Time) -> bool {
        if self.until_ms <= now.ms() {
            false
        } else if self.size == size(charge.meter()) {
            self.cost < charge.take.cost
        } else {
            !charge.can_refuse()
        }
    }
}

impl LocalStanding {
    /// The limiter's wait, if it has just refused the same charge. A refund on any Envoy would end it early.
    pub fn fresh_ms(&self, charge: &PendingCharge, now: Time) -> u64 {
        let is_fresh = self.refusal.is_some_and(|it| now.ms().abs_diff(it.at_ms) < FRESH_MS);
        if is_fresh && self.is_own_wait(charge, now) && !charge.meter().refundable {
            self.refused_ms(charge, now)
        } else {
            0
        }
    }

    /// The known wait of a charge that gets no verdict.
    pub fn fallback_ms(&self, charge: &PendingCharge, on_failure: OnFailure, now: Time) -> u64 {
        let refused_ms = self.refused_ms(charge, now);
        // Unless this Envoy is to count by itself, its count stands only for a key that it has refused.
        if on_failure == OnFailure::Local || self.is_pressing {
            refused_ms.max(self.counted_ms)
        } else {
            refused_ms
        }
    }

    /// False if the refusal that applies was of a cheaper request.
    pub fn is_own_wait(&self, charge: &PendingCharge, now: Time) -> bool {
        self.refusal.is_none_or(|it| it.cost == charge.take.cost || it.wait_ms(charge, now) == 0)
    }

    fn refused_ms(&self, charge: &PendingCharge, now: Time) -> u64 {
        self.refusal.map_or(0, |refusal| refusal.wait_ms(charge, now))
    }
}

impl RefusalTrust {
    pub fn new(policy: &Policy) -> Self {
        let limits = policy.routes.iter().flat_map(|route| route.gates.limits()).chain(policy.gates.limits());
        let is_shared = |limit: &Limit| limit.counter.name.starts_with('@');
        let lowering =
            limits.filter(|it| is_shared(it) && (it.meter().refundable || !it.reset_on.is_empty()));
        Self { lowering: lowering.cloned().collect() }
    }

    /// The wait that nothing on another Envoy can have shortened; 0 if there is none.
    pub fn certain_ms(&self, standing: &LocalStanding, charge: &PendingCharge, now: Time) -> u64 {
        let limit = &charge.limit;
        let others =
            || self.lowering.iter().filter(|it| it.table_id == limit.table_id && it.gate.id != limit.gate.id);
        if others().any(|other| !other.reset_on.is_empty()) {
            return 0;
        }
        let may_be_reset = !limit.reset_on.is_empty();
        let may_fall = may_be_reset || limit.meter().refundable || others().next().is_some();

        let mut refused_ms = standing.refused_ms(charge, now);
        if may_fall {
            // Where this Envoy's own charges fill the limit, no other Envoy has a request left to settle.
            refused_ms = refused_ms.min(standing.counted_ms);
        }
        // This Envoy is not told of other Envoys' resets, so its count may then be too high.
        if !may_be_reset && standing.counted_ms > skew_ms(charge.meter()) {
            return refused_ms.max(standing.counted_ms);
        }
        refused_ms
    }
}

/// How much longer a charge can count here than in Redis. It is noted when its verdict arrives, and by then the
/// window, or the part of the window that times are rounded to, may have changed.
fn skew_ms(meter: &Meter) -> u64 {
    let step_ms =
        if meter.algorithm == Algorithm::FixedWindow { meter.window_ms } else { meter.window_ms / 10 };
    step_ms + GRACE_MS
}

fn size(meter: &Meter) -> (u32, u64, u32) {
    (meter.limit, meter.window_ms, meter.burst)
}
