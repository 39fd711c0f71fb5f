//! The filter's side of the protocol: what to send to the limiter and when, and what to make of its silence.

mod allowance;
mod batcher;
mod breaker;
mod callout;
mod feed;
mod flood;
mod remembered;
mod syncing;
mod waiting;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

pub(crate) use self::allowance::Allowances;
use self::batcher::{Batcher, Overdue, QueuedQuestion};
use self::breaker::Breaker;
pub use self::callout::{CallId, Callout};
use self::feed::FeedReader;
use self::flood::Flood;
pub(crate) use self::remembered::KnownRefusal;
use crate::base::{BUSY_TICK_MS, StreamId, Time};
use crate::limit::{LateCharge, LocalCounts, PendingCharge, RefusalTrust};
use crate::policy::{OnFailure, Policy};
use crate::protocol::{Change, ExistenceQuery, Verdict, Verdicts};
use crate::state::{Outbox, Store, Telemetry};

/// The least time that a sync is given. No request waits for one, so it may take longer than a verdict.
const MIN_SYNC_TIMEOUT_MS: u64 = 500;
/// What Envoy answers when a callout's time is up.
const TIMED_OUT: Option<u16> = Some(504);
const BREAKER_REFRESH: Duration = Duration::from_millis(BUSY_TICK_MS);

pub struct LimiterClient {
    namespace: Arc<str>,
    on_failure: OnFailure,
    batcher: Batcher,
    breaker: Breaker,
    breaker_read_at: Time,
    trust: RefusalTrust,
    flood: Flood,
    feeds: FeedReader,
    sync_timeout_ms: u64,
    synced_at: Time,
    /// Whether this worker has had a request. Callouts fail while Envoy starts, and from its main thread; that is no
    /// outage.
    has_traffic: bool,
}

/// Why a request has no verdict.
#[derive(Clone, Copy, PartialEq)]
pub enum NoVerdict {
    /// The limiter or Redis has failed, so `on_failure` applies.
    Failure,
    /// Clients can have caused it, so this Envoy counts the request whatever `on_failure` says.
    Flood,
}

/// A batch that has ended.
pub struct AnsweredBatch {
    pub questions: Vec<(QueuedQuestion, Option<Verdict>)>,
    /// Why any verdict is missing.
    pub cause: NoVerdict,
}

impl LimiterClient {
    /// `None` if each Envoy counts by itself.
    pub fn new(policy: &Policy, store: &Store) -> Option<Self> {
        let settings = policy.active_limiter()?;
        Some(Self {
            namespace: policy.namespace.clone(),
            on_failure: settings.on_failure,
            batcher: Batcher::new(policy.namespace.clone(), settings),
            breaker: Breaker::new(store, &settings.cluster),
            breaker_read_at: Time::default(),
            trust: RefusalTrust::new(policy),
            flood: Flood::new(store, &settings.cluster),
            feeds: FeedReader::new(store, &policy.namespace, &settings.cluster),
            sync_timeout_ms: settings.timeout_ms.max(MIN_SYNC_TIMEOUT_MS),
            synced_at: Time::default(),
            has_traffic: false,
        })
    }

    pub fn note_traffic(&mut self) {
        self.has_traffic = true;
    }

    /// Queues a request's question. If no verdict will come, says why.
    pub fn ask(
        &mut self,
        stream: StreamId,
        charges: &Rc<[PendingCharge]>,
        queries: Vec<ExistenceQuery>,
        telemetry: &Telemetry,
        now: Time,
    ) -> Result<(), NoVerdict> {
        if self.breaker.is_open() {
            self.breaker.refresh();
        }
        if self.breaker.is_open() {
            return Err(NoVerdict::Failure);
        }
        let had_room = self.batcher.ask(stream, charges.clone(), queries);
        self.flood.observe(self.batcher.waiting(), now);
        if !had_room {
            telemetry.event("queue_full");
            return Err(self.cause(now));
        }
        Ok(())
    }

    /// Queues a change to a count. In an outage what frees quota waits, and a charge is dropped, as it would come
    /// too late to be true.
    pub fn settle(&mut self, charge: &PendingCharge, change: Change, telemetry: &Telemetry) {
        let is_stale = self.breaker.is_open() && change == Change::Spend;
        if !is_stale && !self.batcher.settle(charge, change) {
            telemetry.event("report_dropped");
        }
    }

    /// What is done with a request that has no verdict.
    pub fn fallback(&self, cause: NoVerdict) -> OnFailure {
        match cause {
            NoVerdict::Failure => self.on_failure,
            NoVerdict::Flood => OnFailure::Local,
        }
    }

    /// Gives up on the questions and batches whose time is up. Returns those requests, and why they have no verdict.
    pub fn expire(&mut self, telemetry: &Telemetry, now: Time) -> (Vec<Overdue>, NoVerdict) {
        if now.distance(self.breaker_read_at) >= BREAKER_REFRESH {
            self.breaker_read_at = now;
            self.breaker.refresh();
        }
        let overdue = self.batcher.overdue(self.breaker.is_open(), now);
        let cause = if overdue.is_empty() { NoVerdict::Failure } else { self.cause(now) };
        while let Some(is_probe) = self.batcher.next_late(now) {
            let is_proof = is_probe || self.cause(now) == NoVerdict::Failure;
            self.count_failure(TIMED_OUT, is_proof, telemetry);
        }
        (overdue, cause)
    }

    /// The batches that are due, without the requests that no longer wait.
    pub fn batches(
        &mut self,
        still_waits: impl Fn(StreamId) -> bool,
        telemetry: &Telemetry,
        now: Time,
    ) -> Vec<Callout> {
        let mut callouts = Vec::new();
        if self.breaker.should_probe(now)
            && let Some(probe) = self.batcher.probe(now)
        {
            callouts.push(probe);
        }
        while !self.breaker.is_open() && self.batcher.can_send(now) {
            telemetry.event("batch");
            callouts.push(self.batcher.send(&still_waits, now));
        }
        callouts
    }

    /// Takes in the end of a batch. `None` if it had been given up.
    pub fn on_batch_answer(
        &mut self,
        id: u32,
        status: Option<u16>,
        body: &[u8],
        telemetry: &Telemetry,
        now: Time,
    ) -> Option<AnsweredBatch> {
        let batch = self.batcher.finish(id)?;
        let answer =
            parse::<Verdicts>(status, body).filter(|answer| answer.verdicts.len() == batch.questions.len());
        let was_cut_short = answer.is_none() && self.batcher.was_cut_short(&batch, now);
        let cause = match &answer {
            Some(answer) if answer.is_full => NoVerdict::Flood,
            // It will not be needed, so shared data is not read.
            Some(answer) if answer.verdicts.iter().all(Option::is_some) => NoVerdict::Failure,
            None if was_cut_short => NoVerdict::Flood,
            _ => self.cause(now),
        };
        if batch.is_late {
            // It has counted as a failure already, and a late answer ends no outage.
        } else if answer.is_some() {
            self.breaker.succeeded(telemetry);
        } else {
            let is_proof = !was_cut_short && (batch.is_probe || cause == NoVerdict::Failure);
            self.count_failure(status, is_proof, telemetry);
        }
        let mut verdicts = answer.unwrap_or_default().verdicts;
        verdicts.resize(batch.questions.len(), None);
        Some(AnsweredBatch { questions: batch.questions.into_iter().zip(verdicts).collect(), cause })
    }

    /// Settles the charges of a verdict that came after its request had gone on, or gone away.
    pub fn on_late_verdict(
        &mut self,
        question: &QueuedQuestion,
        verdict: &Verdict,
        counts: &LocalCounts,
        telemetry: &Telemetry,
        now: Time,
    ) {
        let charges = if verdict.is_guess {
            PendingCharge::for_guess(&question.charges)
        } else {
            question.charges.to_vec()
        };
        // Under `allow` this Envoy has no count of its own that would refuse the client's next request.
        if self.on_failure == OnFailure::Allow && !PendingCharge::admitted(&charges, verdict) {
            counts.record(&charges, verdict, now);
        }
        for (index, (charge, &at_ms)) in charges.iter().zip(&verdict.at_ms).enumerate() {
            if !charge.is_spent(&charges, verdict) {
                continue;
            }
            let is_unwanted = match question.late.get(index) {
                Some(late) => matches!(late.replace(LateCharge::Made(at_ms)), LateCharge::Unwanted),
                // The client left before the deadline.
                None => charge.meter().refundable,
            };
            if is_unwanted {
                self.settle(charge, Change::Refund(at_ms), telemetry);
            }
        }
    }

    pub fn on_tick(&mut self, now: Time) {
        self.batcher.clock.tick(now);
    }

    /// Keeps the time that each request has left, when the clock steps.
    pub fn shift_deadlines(&mut self, step_us: i64) {
        self.batcher.shift_deadlines(step_us);
    }

    pub fn is_in_outage(&self) -> bool {
        self.breaker.is_open()
    }

    /// Whether some deadline is to be watched.
    pub fn is_awaited(&self) -> bool {
        self.batcher.is_awaited()
    }

    /// Whether a callout should leave at once.
    pub fn has_work(&self, outbox: &Outbox, now: Time) -> bool {
        let has_reports = outbox.is_urgent() && !outbox.is_in_flight();
        !self.breaker.is_open() && (has_reports || self.batcher.can_send(now))
    }

    /// Whether the limiter has been sent all that it can take.
    pub fn is_drained(&self, outbox: &Outbox) -> bool {
        self.breaker.is_open() || (outbox.is_drained() && self.batcher.is_idle())
    }

    /// Why a verdict that is missing now is missing.
    fn cause(&self, now: Time) -> NoVerdict {
        if !self.breaker.is_open() && self.flood.is_on(now) { NoVerdict::Flood } else { NoVerdict::Failure }
    }

    /// Counts a failed callout. Unless it `is_proof` of a failed limiter, a probe decides that.
    fn count_failure(&mut self, status: Option<u16>, is_proof: bool, telemetry: &Telemetry) {
        telemetry.event("callout_failed");
        if is_proof {
            self.breaker.failed(status, telemetry);
        } else {
            self.breaker.doubt();
        }
    }
}

fn parse<T: DeserializeOwned>(status: Option<u16>, body: &[u8]) -> Option<T> {
    if status == Some(200) { serde_json::from_slice(body).ok() } else { None }
}
