//! An Envoy's lease, which its workers share, and what the Envoy can promise the limiter on their behalf.
//!
//! Each admission belongs to a generation. A worker with unreported admissions is listed here, with its oldest
//! generation. A closing or a smaller share starts a new generation, and is confirmed once no older one is listed.

use serde::{Deserialize, Serialize};

use crate::base::{Key, Time};
use crate::protocol::{LEASE_MS, Lease, LeasePoll, MEMBER_LIFE_MS, WHOLE_SHARE};

/// A little under two idle ticks.
const POLL_PERIOD_MS: u64 = 190;
/// The period while a request is held, here or perhaps elsewhere.
const HURRIED_PERIOD_MS: u64 = 40;
/// How long a poll or a report may take.
pub const CALL_TIMEOUT_MS: u64 = 500;
/// How often a listed worker shows that it is alive.
const HEARTBEAT_MS: u64 = 500;
/// How long a request is held for an Envoy that gets no lease. If no Envoy gets one, all have reported by then.
const UNSERVED_MS: u64 = LEASE_MS + CALL_TIMEOUT_MS;
/// Statistics wait for no more polls than this.
const FIRST_POLLS: u32 = 8;

/// Times are on the steady clock.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseState {
    envoy: Key,
    /// Those of the newest policy. Workers that still serve an older one have no allowance.
    terms: Key,
    polls: u32,
    polled_ms: u64,
    /// The poll in flight is given up at this time; 0 if there is none.
    polling_until_ms: u64,
    /// The limiter must hear, in a poll after this one, that something was counted without the reserve.
    strayed_at_poll: Option<u32>,
    /// Since when the limiter has held requests though it gave no lease.
    unserved_since_ms: Option<u64>,

    pub epoch: u64,
    pub settled: u64,
    cursor: u64,
    is_behind: bool,
    share: u32,
    until_ms: u64,
    agreed_ms: u64,
    suspended_until_ms: u64,

    pub generation: u64,
    workers: Vec<ListedWorker>,
    barrier: Option<Barrier>,
    /// What holds for every admission that is unreported, and what the last poll said of that.
    confirmed: Promise,
    told: Promise,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ListedWorker {
    id: u32,
    generation: u64,
    seen_ms: u64,
}

/// That admissions heeded the closings up to `cursor`, and kept within `share`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Promise {
    cursor: u64,
    share: u32,
}

/// A promise that holds from `generation` on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Barrier {
    generation: u64,
    promise: Promise,
}

impl LeaseState {
    /// Notes the terms of a policy that has just been loaded. The first worker's `random` names the Envoy.
    pub fn adopt(&mut self, terms: Key, random: Key) {
        if self.envoy == Key::default() {
            self.envoy = random;
        }
        if self.terms != terms {
            self.terms = terms;
            self.stray();
        }
    }

    /// Notes that something was counted without the reserve, or with another one.
    pub fn stray(&mut self) {
        self.agreed_ms = 0;
        if self.polls > 0 {
            self.strayed_at_poll = Some(self.polls);
        }
    }

    /// This Envoy's part of `reserve`. A count that was high before the Envoys agreed has no closing, so there is no
    /// allowance until such a closing would have ended.
    pub fn allowance(&self, terms: Key, reserve: u32, closing_ms: u64, now: Time) -> u32 {
        let is_sure = self.is_current(now) && now.ms() >= self.suspended_until_ms;
        if !is_sure || terms != self.terms || self.agreed_ms < closing_ms {
            return 0;
        }
        (u64::from(reserve) * u64::from(self.share) / u64::from(WHOLE_SHARE)) as u32
    }

    /// Ends every worker's allowance for a while, as one of them has admissions that it cannot report.
    pub fn suspend(&mut self, now: Time) {
        if self.suspended_until_ms < now.ms() + HEARTBEAT_MS {
            self.suspended_until_ms = now.ms() + 2 * HEARTBEAT_MS;
        }
    }

    pub fn is_current(&self, now: Time) -> bool {
        now.ms() < self.until_ms
    }

    /// Whether it has yet to get its first lease, and may soon.
    pub fn is_starting(&self) -> bool {
        self.epoch == 0 && self.polls < FIRST_POLLS
    }

    pub fn note_unserved(&mut self, now: Time) {
        if !self.is_current(now) {
            self.unserved_since_ms.get_or_insert(now.ms());
        }
    }

    /// Whether the limiters answer, but give no lease. No hold could end then, so the reserve is not kept.
    pub fn is_unserved(&self, now: Time) -> bool {
        self.unserved_since_ms.is_some_and(|since_ms| now.ms() >= since_ms + UNSERVED_MS)
    }

    /// Every admission of an earlier generation has been reported.
    pub fn oldest_generation(&self) -> u64 {
        self.workers.iter().map(|worker| worker.generation).min().unwrap_or(self.generation)
    }

    /// Whether a promise waits for admissions of `generation` to be reported.
    pub fn awaits(&self, generation: u64) -> bool {
        self.barrier.as_ref().is_some_and(|barrier| generation < barrier.generation)
    }

    /// Whether other Envoys may be waiting for this one's next poll.
    pub fn is_awaited(&self, now: Time) -> bool {
        self.is_current(now) && (self.barrier.is_some() || self.confirmed != self.told)
    }

    /// Lists a worker with the generation of its oldest unreported admission, or with `None` takes it off.
    pub fn list(&mut self, id: u32, generation: Option<u64>, now: Time) {
        let position = self.workers.iter().position(|worker| worker.id == id);
        match (position, generation) {
            (Some(position), Some(generation)) => {
                let worker = &mut self.workers[position];
                worker.generation = generation;
                if now.ms() >= worker.seen_ms + HEARTBEAT_MS {
                    worker.seen_ms = now.ms();
                }
            }
            (None, Some(generation)) => self.workers.push(ListedWorker { id, generation, seen_ms: now.ms() }),
            (Some(position), None) => drop(self.workers.remove(position)),
            (None, None) => {}
        }
        // A worker that has crashed will report nothing.
        self.workers.retain(|worker| now.ms() < worker.seen_ms + MEMBER_LIFE_MS);
        self.confirm();
    }

    pub fn is_poll_due(&self, is_hurried: bool, now: Time) -> bool {
        let period_ms = if self.is_behind {
            0
        } else if is_hurried || self.confirmed != self.told {
            HURRIED_PERIOD_MS
        } else {
            POLL_PERIOD_MS
        };
        now.ms() >= self.polling_until_ms
            && (self.polls == 0 || now.ms().abs_diff(self.polled_ms) >= period_ms)
    }

    /// Starts a poll. There is one at a time, as each tells Redis which share the one before has left in use.
    pub fn begin_poll(&mut self, keeps_statistics: bool, now: Time) -> LeasePoll {
        self.polls = self.polls.wrapping_add(1);
        self.polled_ms = now.ms();
        self.polling_until_ms = now.ms() + 2 * CALL_TIMEOUT_MS;
        self.is_behind = false;
        self.told = self.confirmed;
        LeasePoll {
            envoy: self.envoy,
            number: self.polls,
            terms: if self.strayed_at_poll.is_some() { None } else { Some(self.terms) },
            // The limiter tells a new namespace by its lack of statistics.
            is_first: keeps_statistics && self.epoch == 0,
            epoch: self.epoch,
            cursor: self.cursor,
            acknowledged: self.confirmed.cursor,
            using: self.confirmed.share,
        }
    }

    /// Ends a poll that got no lease.
    pub fn on_no_lease(&mut self, number: u32) {
        if number == self.polls {
            self.polling_until_ms = 0;
        }
    }

    /// Ends a poll. The lease's closings must be in the table by now.
    pub fn on_lease(&mut self, number: u32, lease: &Lease) {
        if number != self.polls {
            return;
        }
        if lease.epoch != self.epoch {
            self.epoch = lease.epoch;
            self.settled = 0;
            self.confirmed.cursor = 0;
            self.barrier = None;
        }
        self.strayed_at_poll.take_if(|strayed_at| *strayed_at != number);
        self.polling_until_ms = 0;
        self.unserved_since_ms = None;
        self.settled = self.settled.max(lease.settled);
        self.cursor = lease.cursor;
        self.is_behind = lease.more;
        self.share = lease.share.min(WHOLE_SHARE);
        self.until_ms = self.polled_ms + LEASE_MS;
        self.agreed_ms = if self.strayed_at_poll.is_some() { 0 } else { lease.agreed_ms };
        if lease.blind_ms > 0 {
            let suspended_until_ms = (self.polled_ms + CALL_TIMEOUT_MS).saturating_add(lease.blind_ms);
            self.suspended_until_ms = self.suspended_until_ms.max(suspended_until_ms);
        }
        // A larger share is in use at once.
        self.confirmed.share = self.confirmed.share.max(self.share);
        if let Some(barrier) = &mut self.barrier {
            barrier.promise.share = barrier.promise.share.max(self.share);
        }
        self.confirm();
    }

    fn confirm(&mut self) {
        let promise = Promise { cursor: self.cursor, share: self.share };
        if self.barrier.is_none() && promise != self.confirmed {
            self.generation += 1;
            self.barrier = Some(Barrier { generation: self.generation, promise });
        }
        let oldest = self.oldest_generation();
        if let Some(barrier) = self.barrier.take_if(|barrier| barrier.generation <= oldest) {
            self.confirmed = barrier.promise;
        }
    }
}
