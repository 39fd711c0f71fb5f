//! Sends what is due to the limiter, and hands its answers to the requests and the tracker.

use std::rc::Rc;

use serde::de::DeserializeOwned;

use super::admission::NoVerdict;
use super::{Edge, Output};
use crate::base::{BUSY_TICK_MS, IDLE_TICK_MS, Mode, StreamId, Time};
use crate::features::tag::Tagger;
use crate::limit::{PendingCharge, RefusalTrust};
use crate::limiter_client::{Batcher, Breaker, CallId, Callout, FeedReader, Flood};
use crate::policy::Policy;
use crate::protocol::{
    Change, ExistenceQuery, GRACE_MS, MAX_REPORTS, SYNC_PATH, SyncRequest, SyncResponse, Verdicts,
};
use crate::state::{Store, Telemetry};

/// No request waits for a sync, so it may take longer than a verdict.
const MIN_SYNC_TIMEOUT_MS: u64 = 500;
/// The turns of a busy worker's event loop that a sync is given on top of that.
const SYNC_TURNS: u64 = 4;
/// What Envoy answers when a callout's time is up.
const TIMED_OUT: Option<u16> = Some(504);

pub struct LimiterClient {
    pub batcher: Batcher,
    pub breaker: Breaker,
    pub trust: RefusalTrust,
    /// Callouts fail while Envoy starts, and from its main thread; that is no outage.
    pub has_traffic: bool,
    flood: Flood,
    feed: FeedReader,
    sync_timeout_ms: u64,
    synced_ms: u64,
    refreshed_ms: u64,
}

impl LimiterClient {
    pub fn new(policy: &Policy, store: &Store) -> Option<Self> {
        let limiter = policy.limiter.as_ref().filter(|_| policy.mode != Mode::Off)?;
        Some(Self {
            batcher: Batcher::new(policy.namespace.clone(), limiter),
            breaker: Breaker::new(store, &limiter.cluster),
            trust: RefusalTrust::new(policy),
            has_traffic: false,
            flood: Flood::new(store, &limiter.cluster),
            feed: FeedReader::new(store, &policy.namespace, &limiter.cluster),
            sync_timeout_ms: limiter.timeout_ms.max(MIN_SYNC_TIMEOUT_MS),
            synced_ms: 0,
            refreshed_ms: 0,
        })
    }

    /// False if no verdict will come.
    pub fn ask(
        &mut self,
        stream: StreamId,
        charges: &Rc<[PendingCharge]>,
        looks: Vec<ExistenceQuery>,
        telemetry: &Telemetry,
        now: Time,
    ) -> bool {
        if self.breaker.is_open() {
            self.breaker.refresh();
        }
        let is_full = !self.breaker.is_open() && !self.batcher.ask(stream, charges.clone(), looks);
        self.flood.observe(self.batcher.waiting(), now);
        if is_full {
            telemetry.event("queue_full");
        }
        !self.breaker.is_open() && !is_full
    }

    /// In an outage, what frees quota waits for the limiter; a charge would come too late to be true.
    pub fn settle(&mut self, charge: &PendingCharge, change: Change, telemetry: &Telemetry) {
        let is_stale = self.breaker.is_open() && change == Change::Spend;
        if !is_stale && !self.batcher.settle(charge, change) {
            telemetry.event("report_dropped");
        }
    }

    /// Why a verdict that is missing now is missing.
    pub fn silence(&self, now: Time) -> NoVerdict {
        if !self.breaker.is_open() && self.flood.is_on(now) { NoVerdict::Flood } else { NoVerdict::Failure }
    }

    /// Counts a failed callout. Unless it `is_proof` of a failed limiter, a probe decides that.
    fn failed(&mut self, status: Option<u16>, is_proof: bool, telemetry: &Telemetry) {
        telemetry.event("callout_failed");
        if is_proof {
            self.breaker.failed(status, telemetry);
        } else {
            self.breaker.doubt();
        }
    }

    pub fn has_work(&self, tagger: &Tagger, now: Time) -> bool {
        let reports = tagger.outbox.as_ref().is_some_and(|it| it.is_urgent() && !it.is_in_flight());
        !self.breaker.is_open() && (reports || self.batcher.can_send(now))
    }

    pub fn is_drained(&self, tagger: &Tagger) -> bool {
        let reported = tagger.outbox.as_ref().is_none_or(|it| it.is_drained());
        self.breaker.is_open() || (reported && self.batcher.is_idle())
    }
}

impl Edge {
    /// `status` is `None` if the callout could not be made, or ended with no headers.
    pub fn on_answer(&mut self, call: CallId, status: Option<u16>, body: &[u8], now: Time) {
        match call {
            CallId::Batch(id) => self.on_verdicts(id, status, parse(status, body), now),
            CallId::Sync => self.on_synced(status, parse(status, body), now),
        }
    }

    /// The host's timer has fired, which it does at most once in a turn of its event loop.
    pub fn on_tick(&mut self, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            limiter.batcher.clock.tick(now);
        }
    }

    pub(super) fn drive_uplink(&mut self, now: Time) {
        let Some(limiter) = &mut self.limiter else { return };
        if now.ms().abs_diff(limiter.refreshed_ms) >= BUSY_TICK_MS {
            limiter.refreshed_ms = now.ms();
            limiter.breaker.refresh();
        }
        let overdue = limiter.batcher.overdue(limiter.breaker.is_open(), now);
        let silence = if overdue.is_empty() { NoVerdict::Failure } else { limiter.silence(now) };
        while let Some(is_probe) = limiter.batcher.next_late(now) {
            let is_proof = is_probe || limiter.silence(now) == NoVerdict::Failure;
            limiter.failed(TIMED_OUT, is_proof, &self.telemetry);
        }
        if limiter.breaker.should_probe(now) {
            self.outputs.extend(limiter.batcher.probe(now).map(Output::Call));
        }
        if !limiter.breaker.is_open() {
            let still_waits = |stream| self.exchanges.get(&stream).is_some_and(|it| it.is_asking());
            while limiter.batcher.can_send(now) {
                self.telemetry.event("batch");
                self.outputs.push_back(Output::Call(limiter.batcher.send(still_waits, now)));
            }
        }
        self.sync(now);
        for request in overdue {
            self.on_silence(request.stream, silence, &request.charges, now);
        }
    }

    fn sync(&mut self, now: Time) {
        let (Some(limiter), Some(outbox)) = (&mut self.limiter, &mut self.tagger.outbox) else { return };
        if outbox.take_dropped() {
            self.telemetry.event("report_dropped");
        }
        if limiter.breaker.is_open() {
            return outbox.forget_results();
        }
        if outbox.is_in_flight() {
            return;
        }
        let cursor = limiter.feed.poll(now);
        let (bulletin, tallies) = self
            .stats
            .as_mut()
            .and_then(|it| it.send(&self.policy, &mut self.telemetry, &self.adaptive, now))
            .unzip();
        let waited_ms = now.ms().abs_diff(limiter.synced_ms);
        let is_due = outbox.is_urgent()
            || self.adaptive.has_reports()
            || (!outbox.is_empty() && waited_ms >= IDLE_TICK_MS)
            || bulletin.is_some();
        if is_due || cursor.is_some() {
            limiter.synced_ms = now.ms();
            let (namespace, tallies) = (self.policy.namespace.clone(), tallies.unwrap_or_default());
            let sync = outbox.send(self.adaptive.take_reports(MAX_REPORTS), now);
            let held = limiter.feed.held(now);
            let body =
                serde_json::to_vec(&SyncRequest { namespace, tallies, bulletin, cursor, held, ..sync });
            let (body, timeout_ms) = (body.unwrap_or_default(), limiter.sync_timeout_ms);
            let backlog_ms = limiter.batcher.clock.last_turn_ms().saturating_sub(IDLE_TICK_MS);
            self.outputs.push_back(Output::Call(Callout {
                id: CallId::Sync,
                path: SYNC_PATH,
                body,
                timeout_ms: timeout_ms + (SYNC_TURNS * backlog_ms).min(GRACE_MS),
            }));
        }
    }

    fn on_verdicts(&mut self, id: u32, status: Option<u16>, answer: Option<Verdicts>, now: Time) {
        let Some(limiter) = &mut self.limiter else { return };
        let Some(flight) = limiter.batcher.land(id) else { return };
        let answer = answer.filter(|answer| answer.verdicts.len() == flight.questions.len());
        let was_cut_short = answer.is_none() && limiter.batcher.was_cut_short(&flight, now);
        let silence = match &answer {
            Some(answer) if answer.is_full => NoVerdict::Flood,
            // It will not be needed, so shared data is not read.
            Some(answer) if answer.verdicts.iter().all(Option::is_some) => NoVerdict::Failure,
            None if was_cut_short => NoVerdict::Flood,
            _ => limiter.silence(now),
        };
        if flight.is_late {
            // It has counted as a failure already, and a late answer ends no outage.
        } else if answer.is_some() {
            limiter.breaker.succeeded(&self.telemetry);
        } else {
            let is_proof = !was_cut_short && (flight.is_probe || silence == NoVerdict::Failure);
            limiter.failed(status, is_proof, &self.telemetry);
        }
        for (index, question) in flight.questions.iter().enumerate() {
            match answer.as_ref().and_then(|answer| answer.verdicts[index].as_ref()) {
                Some(verdict) if self.awaits_verdict(question.stream) => {
                    self.on_verdict(question.stream, verdict, now);
                }
                Some(verdict) => self.on_late_verdict(question, verdict, now),
                None => self.on_silence(question.stream, silence, &[], now),
            }
        }
    }

    fn on_synced(&mut self, status: Option<u16>, answer: Option<SyncResponse>, now: Time) {
        let (Some(limiter), Some(outbox)) = (&mut self.limiter, &mut self.tagger.outbox) else { return };
        if let Some(stats) = &mut self.stats {
            stats.answered(answer.as_ref());
        }
        let Some(synced) = answer else {
            if limiter.has_traffic {
                // A sync's timeout is on Envoy's timer, which a worker's own backlog can use up.
                let is_proof = status != TIMED_OUT && limiter.silence(now) == NoVerdict::Failure;
                limiter.failed(status, is_proof, &self.telemetry);
            }
            return outbox.failed();
        };
        // Only an answer within a verdict's time ends an outage.
        limiter.breaker.forgive();
        limiter.feed.advance(&synced, now);
        for news in outbox.answered(&synced, now) {
            self.hear(news, now);
        }
    }
}

fn parse<T: DeserializeOwned>(status: Option<u16>, body: &[u8]) -> Option<T> {
    (status == Some(200)).then(|| serde_json::from_slice(body).ok())?
}
