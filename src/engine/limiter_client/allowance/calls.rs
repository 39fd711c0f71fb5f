//! The callouts that allowances need: reports, closings and polls. No request waits for one, and none that fails is an
//! outage.

use super::super::callout::{CallId, Callout};
use super::super::parse;
use super::Allowances;
use super::lease::{CALL_TIMEOUT_MS, LeaseState};
use crate::base::{BUSY_TICK_MS, Time};
use crate::protocol::{LEASE_PATH, LeaseRequest, LeaseResponse, MAX_CLOSINGS, REPORT_PATH, ReportReceipt};

/// The pause after a failed call.
const RETRY_MS: u64 = 50;
/// The same for a worker that has had no request. Callouts from Envoy's main thread may never arrive.
const IDLE_RETRY_MS: u64 = 1000;
/// What a limiter from before allowances answers.
const NO_SUCH_PATH: Option<u16> = Some(404);

/// A [`LeaseRequest`] in flight.
pub struct LeaseCall {
    sent_ms: u64,
    /// How many of the queued closings it holds.
    closings: usize,
    /// The number of its poll.
    poll: Option<u32>,
}

impl Allowances {
    /// Whether a callout should leave at once.
    pub fn has_work(&self, now: Time) -> bool {
        self.reports.is_full() || (!self.unpublished.is_empty() && self.can_call(now))
    }

    /// The callouts that are due. `is_holding` says that a request of this worker's is held.
    pub fn callouts(&mut self, is_holding: bool, now: Time) -> impl Iterator<Item = Callout> + use<> {
        if now.ms().abs_diff(self.read_at.ms()) >= BUSY_TICK_MS {
            self.refresh(now);
        }
        self.send_report(now).into_iter().chain(self.send_lease_request(is_holding, now))
    }

    pub fn on_receipt(&mut self, status: Option<u16>, body: &[u8], now: Time) {
        let receipt = parse::<ReportReceipt>(status, body).unwrap_or_default();
        let admissions = self.reports.finish(receipt.is_stored);
        let generation = admissions.first().map(|oldest| oldest.generation);
        for admission in receipt.high.iter().filter_map(|index| admissions.get(usize::from(*index))) {
            self.close(admission.entry, admission.limit, generation, now);
        }
        // Only now, with those keys closed, are the allowances renewed.
        self.refresh(now);
    }

    pub fn on_lease_answer(&mut self, status: Option<u16>, body: &[u8], now: Time) {
        let Some(call) = self.call.take() else { return };
        let answer = parse::<LeaseResponse>(status, body).unwrap_or_default();
        if answer.is_stored {
            self.unpublished.drain(..call.closings);
        } else {
            self.paused_until_ms = now.ms() + if self.has_traffic { RETRY_MS } else { IDLE_RETRY_MS };
        }
        match (call.poll, &answer.lease) {
            (Some(number), Some(lease)) => {
                for closing in &lease.closings {
                    self.keys.apply(closing, lease, call.sent_ms, now);
                }
                self.change_lease(now, |state| state.on_lease(number, lease));
            }
            (Some(number), None) => self.change_lease(now, |state| state.on_no_lease(number)),
            (None, _) => {}
        }
        if status == NO_SUCH_PATH {
            // That limiter also decides without the reserve.
            self.change_lease(now, LeaseState::stray);
        }
        self.refresh(now);
    }

    fn can_call(&self, now: Time) -> bool {
        self.call.is_none() && now.ms() >= self.paused_until_ms
    }

    fn send_report(&mut self, now: Time) -> Option<Callout> {
        let is_hurried = self.reports.oldest_generation(now).is_some_and(|oldest| self.lease.awaits(oldest));
        if !self.reports.is_due(is_hurried, now) {
            return None;
        }
        let report = self.reports.send(&self.namespace, now)?;
        // Later admissions must not keep these from being renewed.
        self.change_lease(now, |lease| lease.generation += 1);
        let body = serde_json::to_vec(&report).unwrap_or_default();
        Some(Callout { id: CallId::Report, path: REPORT_PATH, body, timeout_ms: CALL_TIMEOUT_MS })
    }

    fn send_lease_request(&mut self, is_holding: bool, now: Time) -> Option<Callout> {
        if !self.can_call(now) {
            return None;
        }
        let mut poll = None;
        if self.lease.is_poll_due(is_holding, now) {
            let keeps_statistics = self.keeps_statistics;
            poll = self.change_lease(now, |lease| {
                // Another worker may have been first.
                if lease.is_poll_due(is_holding, now) {
                    Some(lease.begin_poll(keeps_statistics, now))
                } else {
                    None
                }
            });
        }
        // The queue is not in the order of the closings' ends, so one that has ended may wait for those before it.
        while self
            .unpublished
            .pop_front_if(|queued| now.ms() >= queued.queued_ms + queued.closing.ttl_ms)
            .is_some()
        {}
        let closings =
            Vec::from_iter(self.unpublished.iter().take(MAX_CLOSINGS).map(|queued| queued.closing));
        if poll.is_none() && closings.is_empty() {
            return None;
        }
        self.call = Some(LeaseCall {
            sent_ms: now.ms(),
            closings: closings.len(),
            poll: poll.as_ref().map(|it| it.number),
        });
        let request = LeaseRequest { namespace: self.namespace.clone(), closings, poll };
        let body = serde_json::to_vec(&request).unwrap_or_default();
        Some(Callout { id: CallId::Lease, path: LEASE_PATH, body, timeout_ms: CALL_TIMEOUT_MS })
    }
}
