//! What a worker has admitted alone, until Redis has it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::super::batcher::counter_index;
use super::terms::ReservedLimit;
use crate::base::{Key, Time};
use crate::limit::PendingCharge;
use crate::meter::Counter;
use crate::protocol::{
    AdmissionReport, MAX_ADMISSIONS, MAX_QUESTION_CHARGES, MAX_REPORT_AGE_MS, MEMBER_LIFE_MS,
    ReportedAdmission,
};

/// With this many unreported, the worker's requests ask.
const MAX_UNREPORTED: usize = 8192;
/// How long admissions gather for a report: a little under an idle tick.
const GATHERING_MS: u64 = 90;
/// The pause between tries of a report that is stuck.
const STUCK_RETRY_MS: u64 = 500;

pub struct Reports {
    sender: Key,
    /// The number of the report that is being sent, or of the last one.
    number: u32,
    /// Oldest first.
    unreported: VecDeque<Admission>,
    /// How many of those are in the report that is being sent. It stays the same until it is stored.
    sealed: usize,
    is_in_flight: bool,
    has_failed: bool,
    sent_ms: u64,
}

pub struct Admission {
    counter: Arc<Counter>,
    key: Key,
    cost: u32,
    at_ms: u64,
    pub entry: Key,
    pub limit: ReservedLimit,
    pub generation: u64,
}

impl Reports {
    pub fn new(sender: Key) -> Self {
        Self {
            sender,
            number: 0,
            unreported: VecDeque::new(),
            sealed: 0,
            is_in_flight: false,
            has_failed: false,
            sent_ms: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unreported.is_empty()
    }

    /// Whether another request may be admitted alone.
    pub fn has_room(&self) -> bool {
        self.unreported.len() + MAX_QUESTION_CHARGES <= MAX_UNREPORTED
    }

    pub fn add(&mut self, charge: &PendingCharge, limit: ReservedLimit, generation: u64, now: Time) {
        let entry = charge.table_key();
        if self.unreported.len() > self.sealed
            && let Some(last) = self.unreported.back_mut()
            && (last.entry, last.at_ms, last.generation) == (entry, now.ms(), generation)
        {
            last.cost += charge.take.cost;
            return;
        }
        self.unreported.push_back(Admission {
            counter: charge.counter().clone(),
            key: charge.key,
            cost: charge.take.cost,
            at_ms: now.ms(),
            entry,
            limit,
            generation,
        });
    }

    /// That of the oldest admission. One that is stuck holds up nobody, as if its Envoy had died.
    pub fn oldest_generation(&self, now: Time) -> Option<u64> {
        if self.is_stuck(now) { None } else { Some(self.unreported.front()?.generation) }
    }

    /// Whether a whole report is ready to leave.
    pub fn is_full(&self) -> bool {
        !self.is_in_flight && !self.has_failed && self.unreported.len() >= MAX_ADMISSIONS
    }

    pub fn is_due(&self, is_hurried: bool, now: Time) -> bool {
        let pause_ms = if self.has_failed && self.is_stuck(now) { STUCK_RETRY_MS } else { GATHERING_MS };
        let has_gathered = now.ms().abs_diff(self.sent_ms) >= pause_ms;
        !self.is_in_flight
            && !self.is_empty()
            && (has_gathered || self.is_full() || (is_hurried && !self.has_failed))
    }

    /// The report to send. `None` if all its admissions have left their windows.
    pub fn send(&mut self, namespace: &Arc<str>, now: Time) -> Option<AdmissionReport> {
        if self.sealed == 0 {
            self.number = self.number.wrapping_add(1);
            self.sealed = self.unreported.len().min(MAX_ADMISSIONS);
        }
        let mut report = AdmissionReport {
            namespace: namespace.clone(),
            sender: self.sender,
            number: self.number,
            ..AdmissionReport::default()
        };
        let mut position = 0;
        self.unreported.retain(|admission| {
            position += 1;
            if position > self.sealed {
                return true;
            }
            let age_ms = now.ms().saturating_sub(admission.at_ms);
            let counts = age_ms < admission.counter.meter.window_ms.min(MAX_REPORT_AGE_MS);
            if counts {
                let counter = counter_index(&mut report.counters, &admission.counter);
                let Admission { key, cost, .. } = *admission;
                report.admissions.push(ReportedAdmission { counter, key, cost, age_ms: age_ms as u32 });
            }
            counts
        });
        self.sealed = report.admissions.len();
        self.sent_ms = now.ms();
        self.is_in_flight = self.sealed > 0;
        if self.is_in_flight { Some(report) } else { None }
    }

    /// Ends the report in flight. Returns its admissions if it is stored; otherwise they go again.
    pub fn finish(&mut self, is_stored: bool) -> Vec<Admission> {
        self.is_in_flight = false;
        self.has_failed = !is_stored;
        if is_stored {
            self.unreported.drain(..std::mem::take(&mut self.sealed)).collect()
        } else {
            Vec::new()
        }
    }

    /// Whether the oldest admission has outlived the lease under which it was made.
    pub fn is_stuck(&self, now: Time) -> bool {
        self.unreported.front().is_some_and(|oldest| now.ms() >= oldest.at_ms + MEMBER_LIFE_MS)
    }
}
