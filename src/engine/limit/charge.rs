//! What one request asks of one limit.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::base::Key;
use crate::meter::{Algorithm, Counter, Meter, Take};
use crate::policy::{Count, Limit};
use crate::protocol::{Reserve, Verdict};

pub(super) const REFUSING_GROUP: u8 = 0;
pub(super) const SHADOW_GROUP: u8 = 1;

/// A [`crate::protocol::Charge`], with its limit.
#[derive(Clone)]
pub struct PendingCharge {
    pub limit: Arc<Limit>,
    pub key: Key,
    pub take: Take,
    pub group: u8,
    pub peek: bool,
    /// Only asks whether the key is over the limit: no answer of the origin's changes the count either.
    pub is_check_only: bool,
    /// Another charge of the request pays for this one, on the counter that they share.
    pub is_covered: bool,
    /// False where a success may be another account's or another page's, and so must not clear this key.
    pub may_reset: bool,
    /// The count is this client's alone.
    pub is_personal: bool,
    /// The counter as it was for this request, if the limit adapts, follows a calendar or is overridden.
    pub resized: Option<Arc<Counter>>,
    pub overridden: OverrideStatus,
    /// The key with the client's address, where others can fill the limit and a penalty may follow.
    pub share: Option<Key>,
    /// The client's own requests would have fitted the limit.
    pub is_blameless: bool,
    /// Set just before the limiter is asked.
    pub reserve: Reserve,
}

/// Whether an operator has given a key a limit of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum OverrideStatus {
    None,
    /// The key has no reserve, and so no allowance.
    InForce,
    /// It has ended within the last window. The count may be high though nothing has closed the key, so it still has
    /// no allowance.
    Ended,
}

impl PendingCharge {
    pub fn enforced(limit: &Arc<Limit>, key: Key, take: Take) -> Self {
        Self {
            limit: limit.clone(),
            key,
            take,
            group: REFUSING_GROUP,
            peek: false,
            is_check_only: false,
            is_covered: false,
            may_reset: true,
            is_personal: limit.is_personal,
            resized: None,
            overridden: OverrideStatus::None,
            share: None,
            is_blameless: false,
            reserve: Reserve::None,
        }
    }

    #[must_use]
    pub fn into_check_only(self) -> Self {
        Self { peek: true, is_check_only: true, ..self }
    }

    /// The charges of a guess. It must fit the limits that clients share, but spends nothing of them, or a flood of
    /// guesses would lock customers out.
    pub fn for_guess(charges: &[Self]) -> Vec<Self> {
        let spare = |charge: Self| if charge.is_personal { charge } else { charge.into_check_only() };
        charges.iter().cloned().map(spare).collect()
    }

    /// Puts the refusing group first, and lets a request pay only once where limits share a counter.
    pub fn arrange(charges: &mut [Self]) {
        charges.sort_by_key(|charge| charge.group);
        for index in 0..charges.len() {
            let sharing = (0..charges.len()).filter(|other| charges[*other].can_pay_for(&charges[index]));
            let Some(payer) = sharing.min_by_key(|other| charges[*other].payer_rank()) else { continue };
            if payer != index {
                charges[payer].take.cost = charges[payer].take.cost.max(charges[index].take.cost);
                charges[index].peek = true;
                charges[index].is_covered = true;
            }
        }
    }

    /// What is left of this charge once the request has `paid` those; `None` if nothing is.
    pub fn less(mut self, paid: &[Self]) -> Option<Self> {
        let has_items = self.limit.distinct.is_some();
        let key = self.table_key();
        for earlier in paid.iter().filter(|it| it.table_key() == key) {
            if earlier.limit.gate.id != self.limit.gate.id {
                // Another limit on the same counter has paid.
                self.is_covered |= !earlier.peek;
                self.peek |= !earlier.peek;
            } else if !has_items || earlier.take.item == self.take.item {
                self.take.cost = self.take.cost.checked_sub(earlier.take.cost).filter(|more| *more > 0)?;
            }
        }
        Some(self)
    }

    fn can_pay_for(&self, other: &Self) -> bool {
        if self.is_covered || self.is_check_only || self.table_key() != other.table_key() {
            return false;
        }
        let is_for_empty = matches!(other.limit.count, Count::EmptyResults);
        match self.limit.count {
            Count::Requests => !self.peek,
            // Its charge may be refunded on the very answer that is an empty result.
            Count::Statuses(_) => !self.peek && !is_for_empty,
            Count::EmptyResults => is_for_empty,
        }
    }

    /// Ranks the charges that share a counter, of which the least pays. A limit that only flags stops charging once
    /// it is full, so among those the largest must pay, or the count would never reach it.
    fn payer_rank(&self) -> (bool, u8, Reverse<u32>, bool) {
        let only_flags = self.group > SHADOW_GROUP;
        let size = if only_flags { self.meter().capacity() } else { 0 };
        (self.peek, self.group.min(SHADOW_GROUP + 1), Reverse(size), self.meter().refundable)
    }

    pub fn admitted(charges: &[Self], verdict: &Verdict) -> bool {
        fits(charges, verdict, REFUSING_GROUP)
    }

    /// Whether `verdict` on `charges`, of which this is one, charges it.
    pub fn is_spent(&self, charges: &[Self], verdict: &Verdict) -> bool {
        !self.peek && Self::admitted(charges, verdict) && fits(charges, verdict, self.group)
    }

    /// How long an admitted request is held. The verdict has only the longest wait, so the least allowance applies.
    pub fn delay_ms(charges: &[Self], verdict: &Verdict) -> u64 {
        let queues =
            charges.iter().filter(|it| it.can_refuse() && it.meter().algorithm == Algorithm::LeakyBucket);
        verdict.delay_ms.saturating_sub(queues.map(Self::allowance_ms).min().unwrap_or(0))
    }

    /// The part of a delay that the limit's `delay_after` forgives.
    fn allowance_ms(&self) -> u64 {
        let meter = self.meter();
        u64::from(self.limit.delay_after).saturating_mul(meter.window_ms).div_ceil(meter.limit.into())
    }

    pub fn can_refuse(&self) -> bool {
        self.group == REFUSING_GROUP
    }

    pub fn counter(&self) -> &Arc<Counter> {
        self.resized.as_ref().unwrap_or(&self.limit.counter)
    }

    pub fn meter(&self) -> &Meter {
        &self.counter().meter
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.resized = Some(Arc::new(Counter { name: self.limit.counter.name.clone(), meter }));
    }

    /// The client is warned once less than this is left.
    pub fn warns_below(&self) -> u32 {
        Meter { low: self.limit.warns_below, ..*self.limit.meter() }.resized(self.meter().limit).low
    }

    pub fn table_key(&self) -> Key {
        self.key.within(self.limit.table_id)
    }
}

fn fits(charges: &[PendingCharge], verdict: &Verdict, group: u8) -> bool {
    charges.iter().zip(&verdict.waits_ms).all(|(charge, wait_ms)| charge.group != group || *wait_ms == 0)
}
