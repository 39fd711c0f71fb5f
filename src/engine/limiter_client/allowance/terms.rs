//! Which of a policy's limits have a reserve, and how long their keys stay closed.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::base::{Key, KeyHasher, Mode};
use crate::limit::{OverrideStatus, PendingCharge};
use crate::meter::Meter;
use crate::policy::{Count, Limit, PlannedGate, Policy};
use crate::protocol::reserve_of;

/// A smaller limit guards something dear, and its reserve would be too small to divide.
const SMALLEST_LIMIT: u32 = 40;

pub struct Terms {
    /// By table ID.
    limits: FxHashMap<Key, ReservedLimit>,
    /// The same on every Envoy whose limits with a reserve are the same.
    pub digest: Key,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ReservedLimit {
    meter: Meter,
    can_refuse: bool,
    pub reserve: u32,
    /// How long a closing must still last for a charge to use the reserve: until that charge has left the window.
    pub cover_ms: u64,
    /// A closing is renewed this long before it stops covering.
    pub lead_ms: u64,
}

impl Terms {
    /// `None` if no limit has a reserve.
    pub fn new(policy: &Policy) -> Option<Self> {
        let settings = policy.active_limiter().filter(|settings| settings.has_allowances)?;
        let mut counters = BTreeMap::new();
        for (_, gate) in policy.declared_gates() {
            if let PlannedGate::Limit(limit) = gate
                && limit.gate.mode != Mode::Off
            {
                let reserved = ReservedLimit::new(limit, settings.timeout_ms);
                let known = counters.entry(limit.table_id).or_insert(reserved);
                if *known != reserved {
                    *known = None;
                }
            }
        }
        let mut limits = FxHashMap::default();
        let mut digest = KeyHasher::unkeyed();
        for (table_id, reserved) in counters {
            let Some(reserved) = reserved else { continue };
            digest = digest
                .part(reserved.can_refuse.into(), &table_id.0)
                .part(0, &reserved.meter.limit.to_le_bytes())
                .part(0, &reserved.meter.window_ms.to_le_bytes());
            limits.insert(table_id, reserved);
        }
        if limits.is_empty() { None } else { Some(Self { limits, digest: digest.finish() }) }
    }

    /// The limit of `charge`, if it has a reserve.
    pub fn of(&self, charge: &PendingCharge) -> Option<ReservedLimit> {
        let reserved = self.limits.get(&charge.limit.table_id)?;
        let is_alike = reserved.meter == *charge.meter() && reserved.can_refuse == charge.can_refuse();
        if is_alike && is_plain(&charge.limit) && charge.overridden != OverrideStatus::InForce {
            Some(*reserved)
        } else {
            None
        }
    }

    /// Whether `charge` counts in its own way on a counter that has a reserve, as a route in Envoy's metadata may.
    /// An override does not count, as no Envoy has an allowance on its key.
    pub fn is_broken_by(&self, charge: &PendingCharge) -> bool {
        charge.overridden != OverrideStatus::InForce
            && self.limits.contains_key(&charge.limit.table_id)
            && self.of(charge).is_none()
    }
}

impl ReservedLimit {
    fn new(limit: &Limit, timeout_ms: u64) -> Option<Self> {
        let meter = *limit.meter();
        if !is_plain(limit) || meter.limit < SMALLEST_LIMIT {
            return None;
        }
        // Envoy's clock and Redis's may run at slightly different rates.
        let margin_ms = 1000 + meter.window_ms / 1000;
        Some(Self {
            meter,
            can_refuse: limit.gate.mode == Mode::Enforce && limit.gate.action.stops(),
            reserve: reserve_of(&meter)?,
            cover_ms: timeout_ms + meter.window_ms + margin_ms,
            lead_ms: (meter.window_ms / 8).max(2000),
        })
    }

    /// The life of a new closing.
    pub fn closing_ms(&self) -> u64 {
        self.cover_ms + 2 * self.lead_ms
    }
}

/// Whether it counts every request, keeps its size, and need not say what is left.
fn is_plain(limit: &Limit) -> bool {
    matches!(limit.count, Count::Requests)
        && limit.reset_on.is_empty()
        && limit.adaptive.is_none()
        && !limit.follows_calendar()
        && limit.meter().low == 0
}
