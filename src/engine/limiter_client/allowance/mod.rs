//! Admits requests with no callout, and keeps their limits exact. `docs/allowances.md` has the protocol.
//!
//! Every time here is on the steady clock, which all of an Envoy's workers share.

mod calls;
mod keys;
mod lease;
mod reports;
mod terms;

use std::collections::VecDeque;
use std::sync::Arc;

use self::calls::LeaseCall;
use self::keys::{CloseRequest, KeyTable};
use self::lease::LeaseState;
use self::reports::Reports;
use self::terms::{ReservedLimit, Terms};
use crate::base::{Key, Time};
use crate::limit::{OverrideStatus, PendingCharge};
use crate::policy::Policy;
use crate::protocol::{Closing, MEMBER_LIFE_MS, Reserve, Verdict};
use crate::state::{Store, cell_name};

/// The closings that may wait in a worker.
const MAX_UNPUBLISHED: usize = 8192;

pub struct Allowances {
    namespace: Arc<str>,
    keeps_statistics: bool,
    terms: Terms,
    keys: KeyTable,
    reports: Reports,
    /// Oldest first.
    unpublished: VecDeque<QueuedClosing>,
    store: Store,
    lease_cell: String,
    /// The Envoy's lease, as this worker last read it.
    lease: LeaseState,
    read_at: Time,
    worker: u32,
    /// Whether the lease lists this worker.
    is_listed: bool,
    call: Option<LeaseCall>,
    /// After a failed call, this worker makes no other until then.
    paused_until_ms: u64,
    has_traffic: bool,
    /// The last key that had no room, and when. For the rest of that millisecond, its flood is spared the table.
    last_full: (Key, u64),
    /// More keys may have been released since [`Self::take_progress`].
    has_progress: bool,
}

struct QueuedClosing {
    closing: Closing,
    /// That of the admissions which led to it. They are not confirmed until the other Envoys can read it.
    generation: u64,
    queued_ms: u64,
}

impl Allowances {
    /// `None` if no limit of the policy has a reserve. `random` differs for each worker.
    pub fn new(policy: &Policy, store: &Store, random: Key) -> Option<Self> {
        let terms = Terms::new(policy)?;
        let name = format!("{}/{}", policy.namespace, policy.active_limiter()?.cluster);
        let lease_cell = cell_name("lease", &name);
        let lease = store.update(&lease_cell, |lease: &mut LeaseState| {
            lease.adopt(terms.digest, random);
            lease.clone()
        });
        Some(Self {
            namespace: policy.namespace.clone(),
            keeps_statistics: policy.keeps_statistics,
            terms,
            keys: KeyTable::new(store),
            reports: Reports::new(random),
            unpublished: VecDeque::new(),
            store: store.clone(),
            lease_cell,
            lease,
            read_at: Time::default(),
            worker: random.short(),
            is_listed: false,
            call: None,
            paused_until_ms: 0,
            has_traffic: false,
            last_full: Default::default(),
            has_progress: false,
        })
    }

    /// Takes `charges` from their allowances, and returns whether all fit. If the request then passes, call
    /// [`Self::report`] at once. Whatever was taken in vain comes back with the next report.
    pub fn spend(&mut self, charges: &[PendingCharge], now: Time) -> bool {
        self.has_traffic = true;
        let may_fit = |charge: &PendingCharge| charge.take.cost <= self.allowance(charge, now);
        if !charges.iter().all(may_fit) || !self.reports.has_room() {
            return false;
        }
        let is_recent = |(entry, at_ms): (Key, u64), charge: &PendingCharge| {
            at_ms == now.ms() && entry == charge.table_key()
        };
        if charges.iter().any(|charge| is_recent(self.last_full, charge)) {
            return false;
        }
        self.enlist(now);
        let full = charges.iter().find(|charge| {
            let allowance = self.allowance(charge, now);
            allowance == 0
                || !self.keys.spend(
                    charge.table_key(),
                    charge.take.cost,
                    allowance,
                    charge.peek,
                    &self.lease,
                    now,
                )
        });
        if let Some(charge) = full {
            self.last_full = (charge.table_key(), now.ms());
        }
        full.is_none()
    }

    /// Queues the report of what `verdict`, which this Envoy gave by itself, has spent.
    pub fn report(&mut self, charges: &[PendingCharge], verdict: &Verdict, now: Time) {
        for charge in charges {
            if let Some(limit) = self.terms.of(charge)
                && charge.is_spent(charges, verdict)
            {
                self.reports.add(charge, limit, self.lease.generation, now);
            }
        }
    }

    /// Says of each charge that the limiter is to decide whether it must leave the reserve.
    pub fn set_reserves(&mut self, charges: &mut [PendingCharge], now: Time) {
        self.has_traffic = true;
        let mut strays = false;
        for charge in charges.iter_mut().filter(|charge| !charge.peek) {
            charge.reserve = match self.terms.of(charge) {
                Some(_) if !self.keeps_reserves(now) => {
                    strays = true;
                    Reserve::None
                }
                Some(_) if self.must_keep_reserve(charge, now) => Reserve::Kept,
                Some(_) => Reserve::Open,
                None => {
                    strays |= self.terms.is_broken_by(charge);
                    Reserve::None
                }
            };
        }
        if strays {
            self.change_lease(now, LeaseState::stray);
        }
    }

    /// Whether the limiter can decide a held request now. Only the charges that its `verdict` names stood in the way.
    pub fn is_released(&self, charges: &[PendingCharge], verdict: &Verdict, now: Time) -> bool {
        let mut held = charges.iter().zip(&verdict.waits_ms).filter(|(_, wait_ms)| **wait_ms > 0);
        held.all(|(charge, _)| !self.must_keep_reserve(charge, now))
    }

    /// Closes the keys that `verdict` finds high.
    pub fn on_verdict(&mut self, charges: &[PendingCharge], verdict: &Verdict, now: Time) {
        if verdict.is_held && !self.lease.is_current(now) {
            self.change_lease(now, |lease| lease.note_unserved(now));
        }
        for charge in verdict.high.iter().filter_map(|index| charges.get(usize::from(*index))) {
            if let Some(limit) = self.terms.of(charge) {
                self.close(charge.table_key(), limit, None, now);
            }
        }
    }

    /// Whether more keys may have been released since the last call.
    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progress)
    }

    /// Whether statistics should wait for the first lease, as their absence shows the limiter a new namespace.
    pub fn is_starting(&self) -> bool {
        self.lease.is_starting()
    }

    pub fn keeps_reserves(&self, now: Time) -> bool {
        !self.lease.is_unserved(now)
    }

    /// Whether other Envoys may be waiting for this one.
    pub fn is_awaited(&self, now: Time) -> bool {
        self.lease.is_awaited(now)
    }

    /// Whether the limiter has heard all that this worker has to tell.
    pub fn is_drained(&self, now: Time) -> bool {
        self.reports.is_empty()
            && self.oldest_closing(now).is_none()
            && !self.is_listed
            && self.call.is_none()
    }

    fn allowance(&self, charge: &PendingCharge, now: Time) -> u32 {
        match self.terms.of(charge) {
            Some(limit) if charge.overridden == OverrideStatus::None => {
                self.lease.allowance(self.terms.digest, limit.reserve, limit.closing_ms(), now)
            }
            _ => 0,
        }
    }

    /// A limit that refuses nobody holds nobody either.
    fn must_keep_reserve(&self, charge: &PendingCharge, now: Time) -> bool {
        let Some(limit) = self.terms.of(charge).filter(|_| charge.can_refuse()) else { return false };
        let until_ms = now.ms() + limit.cover_ms;
        !(self.lease.is_current(now) && self.keys.is_released(charge.table_key(), until_ms, &self.lease, now))
    }

    /// Closes a key here, and has the others told. `reported` is the generation of a report that found it high.
    fn close(&mut self, entry: Key, limit: ReservedLimit, reported: Option<u64>, now: Time) {
        let request = CloseRequest {
            needed_until_ms: now.ms() + limit.cover_ms + limit.lead_ms,
            until_ms: now.ms() + limit.closing_ms(),
            trusts_announcement: reported.is_none(),
        };
        if !self.keys.close(entry, request, self.lease.epoch, now) {
            return;
        }
        if self.unpublished.len() == MAX_UNPUBLISHED {
            // The others cannot be told, so no Envoy may have an allowance for a while.
            self.change_lease(now, LeaseState::stray);
            return;
        }
        self.enlist(now);
        self.unpublished.push_back(QueuedClosing {
            closing: Closing { entry, ttl_ms: limit.closing_ms(), position: 0 },
            generation: reported.unwrap_or(self.lease.generation),
            queued_ms: now.ms(),
        });
    }

    /// Lists this worker before it looks at a key, so that no closing can be confirmed in between.
    fn enlist(&mut self, now: Time) {
        if !self.is_listed {
            let worker = self.worker;
            self.change_lease(now, |lease| lease.list(worker, Some(lease.generation), now));
            self.is_listed = true;
        }
    }

    /// Reads the lease, and says how far this worker's reports have got.
    fn refresh(&mut self, now: Time) {
        let oldest = self.reports.oldest_generation(now).into_iter().chain(self.oldest_closing(now)).min();
        let worker = self.worker;
        let is_stuck = self.reports.is_stuck(now);
        self.change_lease(now, |lease| {
            if is_stuck {
                lease.suspend(now);
            }
            lease.list(worker, oldest, now);
        });
        self.is_listed = oldest.is_some();
        self.read_at = now;
    }

    /// The oldest generation among the closings that are not stuck.
    fn oldest_closing(&self, now: Time) -> Option<u64> {
        let recent = self.unpublished.iter().filter(|queued| now.ms() < queued.queued_ms + MEMBER_LIFE_MS);
        recent.map(|queued| queued.generation).min()
    }

    fn change_lease<R>(&mut self, now: Time, mut change: impl FnMut(&mut LeaseState) -> R) -> R {
        let (lease, result) = self.store.update(&self.lease_cell, |lease: &mut LeaseState| {
            let result = change(lease);
            (lease.clone(), result)
        });
        self.has_progress |=
            lease.settled != self.lease.settled || lease.is_current(now) != self.lease.is_current(now);
        self.lease = lease;
        result
    }
}
