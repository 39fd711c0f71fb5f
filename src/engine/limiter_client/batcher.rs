//! Gathers questions into batches. Idle, one leaves at once; loaded, they grow while the last is answered.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::callout::{CallId, Callout};
use super::waiting::WaitingClock;
use crate::base::{StreamId, Time};
use crate::limit::{LateCharge, PendingCharge};
use crate::meter::{Counter, Meter};
use crate::policy::{LimiterSettings, OnFailure};
use crate::protocol::{
    BATCH_PATH, Batch, Change, Charge, ExistenceQuery, GRACE_MS, MAX_BATCH_CHARGES, Question, Settlement,
};

/// Questions, and apart from them settlements, that may wait to be sent.
const MAX_QUEUED: usize = 16_384;
const MAX_IN_FLIGHT: usize = 64;
/// Batches past their deadlines whose verdicts will still be settled. The oldest is given up first.
const MAX_LATE: usize = 64;
/// The longest that a batch waits for the one before it, so that a slow limiter's delays do not add up.
const MAX_HOLD_US: u64 = 5000;

pub struct Batcher {
    namespace: Arc<str>,
    timeout_us: u64,
    /// A request with no verdict is refused, so any late charge may have to be handed back.
    refunds_all: bool,
    pub clock: WaitingClock,
    queue: VecDeque<QueuedQuestion>,
    settlements: VecDeque<(PendingCharge, Change)>,
    flights: BTreeMap<u32, SentBatch>,
    late: VecDeque<(u32, SentBatch)>,
    sent: u32,
}

pub struct QueuedQuestion {
    pub stream: StreamId,
    pub charges: Rc<[PendingCharge]>,
    /// One for each claim, once the deadline has passed.
    pub late: Vec<Rc<Cell<LateCharge>>>,
    looks: Vec<ExistenceQuery>,
    /// On the waiting clock. Set when the worker first has time to send.
    deadline_us: Option<u64>,
}

/// A request whose time is up.
pub struct Overdue {
    pub stream: StreamId,
    /// One for each claim; empty if the question was never sent.
    pub charges: Vec<Rc<Cell<LateCharge>>>,
}

pub struct SentBatch {
    sent_us: u64,
    /// On the waiting clock.
    deadline_us: u64,
    /// By deadline.
    pub questions: Vec<QueuedQuestion>,
    overdue: usize,
    pub is_probe: bool,
    /// It has been reported as a failure already.
    pub is_late: bool,
}

impl Batcher {
    pub fn new(namespace: Arc<str>, limiter: &LimiterSettings) -> Self {
        let timeout_us = limiter.timeout_ms * 1000;
        Self {
            namespace,
            timeout_us,
            refunds_all: limiter.on_failure == OnFailure::Refuse,
            clock: WaitingClock::new(timeout_us),
            queue: VecDeque::new(),
            settlements: VecDeque::new(),
            flights: BTreeMap::new(),
            late: VecDeque::new(),
            sent: 0,
        }
    }

    /// False if the queue is full.
    pub fn ask(
        &mut self,
        stream: StreamId,
        charges: Rc<[PendingCharge]>,
        looks: Vec<ExistenceQuery>,
    ) -> bool {
        let has_room = self.queue.len() < MAX_QUEUED;
        if has_room {
            self.queue.push_back(QueuedQuestion {
                stream,
                charges,
                late: Vec::new(),
                looks,
                deadline_us: None,
            });
        }
        has_room
    }

    /// False if the queue is full.
    pub fn settle(&mut self, charge: &PendingCharge, change: Change) -> bool {
        let has_room = self.settlements.len() < MAX_QUEUED;
        self.settlements.extend(has_room.then(|| (charge.clone(), change)));
        has_room
    }

    pub fn is_idle(&self) -> bool {
        self.queued() == 0 && self.flights.is_empty() && self.late.is_empty()
    }

    /// Whether some deadline is to be watched.
    pub fn is_awaited(&self) -> bool {
        !self.queue.is_empty() || !self.flights.is_empty()
    }

    /// How many requests wait for their verdicts.
    pub fn waiting(&self) -> usize {
        let in_flight = self.flights.values().map(|flight| flight.questions.len() - flight.overdue);
        self.queue.len() + in_flight.sum::<usize>()
    }

    pub fn can_send(&self, now: Time) -> bool {
        let is_stale = |flight: &SentBatch| now.us().abs_diff(flight.sent_us) >= MAX_HOLD_US;
        self.queued() > 0
            && self.flights.len() < MAX_IN_FLIGHT
            && (self.queued() >= MAX_BATCH_CHARGES / 4 || self.flights.values().all(is_stale))
    }

    /// Keeps the time that each request has left, when the clock steps.
    pub fn shift_deadlines(&mut self, step_us: i64) {
        self.clock.leave_out(step_us);
        for flight in self.flights.values_mut() {
            flight.sent_us = flight.sent_us.saturating_add_signed(step_us);
        }
    }

    /// The requests whose time is up, each once; with `give_up`, those not yet sent as well.
    pub fn overdue(&mut self, give_up: bool, now: Time) -> Vec<Overdue> {
        if self.flights.is_empty() && self.queue.front().is_some_and(|first| first.deadline_us.is_none()) {
            self.clock.skip(now);
        }
        let waited_us = self.clock.read(now);
        for question in self.queue.iter_mut().rev().take_while(|question| question.deadline_us.is_none()) {
            question.deadline_us = Some(waited_us + self.timeout_us);
        }
        let is_overdue = |question: &QueuedQuestion| question.deadline_us <= Some(waited_us);
        let mut overdue = Vec::new();
        for flight in self.flights.values_mut() {
            while let Some(question) = flight.questions.get_mut(flight.overdue).filter(|it| is_overdue(it)) {
                question.late = question.charges.iter().map(|_| Rc::default()).collect();
                overdue.push(Overdue { stream: question.stream, charges: question.late.clone() });
                flight.overdue += 1;
            }
        }
        while let Some(question) = self.queue.pop_front_if(|question| give_up || is_overdue(question)) {
            overdue.push(Overdue { stream: question.stream, charges: Vec::new() });
        }
        overdue
    }

    /// Sets aside one batch that has had its time, and says whether it is a probe. Call [`Self::overdue`] first.
    pub fn next_late(&mut self, now: Time) -> Option<bool> {
        let waited_us = self.clock.read(now);
        let (&id, _) = self.flights.iter().find(|(_, flight)| flight.deadline_us <= waited_us)?;
        let flight = SentBatch { is_late: true, ..self.flights.remove(&id)? };
        let is_probe = flight.is_probe;
        if !flight.questions.is_empty() {
            if self.late.len() == MAX_LATE {
                self.late.pop_front();
            }
            self.late.push_back((id, flight));
        }
        Some(is_probe)
    }

    /// All that fits of what is queued, but for the requests that no longer wait.
    pub fn send(&mut self, still_waits: impl Fn(StreamId) -> bool, now: Time) -> Callout {
        let mut batch = Batch { namespace: self.namespace.clone(), ..Batch::default() };
        for (charge, change) in self.settlements.drain(..self.settlements.len().min(MAX_BATCH_CHARGES / 2)) {
            let (counter, key, take) = (index(&mut batch.counters, &charge), charge.key, charge.take);
            batch.settlements.push(Settlement { counter, key, change, cost: take.cost, item: take.item });
        }
        let (mut room, mut questions) = (MAX_BATCH_CHARGES - batch.settlements.len(), Vec::new());
        let (size, mut looks) =
            (|question: &QueuedQuestion| question.charges.len() + question.looks.len(), Vec::new());
        while let Some(mut question) = self.queue.pop_front_if(|question| size(question) <= room) {
            if !still_waits(question.stream) {
                continue;
            }
            let charge = |charge: &PendingCharge| Charge {
                counter: index(&mut batch.counters, charge),
                key: charge.key,
                cost: charge.take.cost,
                item: charge.take.item,
                group: charge.group,
                peek: charge.peek,
                personal: charge.is_personal && !question.looks.is_empty(),
            };
            let charges = question.charges.iter().map(charge).collect();
            let waited_us = self.clock.read(now);
            let left_us =
                question.deadline_us.map_or(self.timeout_us, |at_us| at_us.saturating_sub(waited_us));
            batch.questions.push(Question { patience_ms: left_us.div_ceil(1000) as u32, charges });
            room -= size(&question);
            looks.extend(
                question
                    .looks
                    .drain(..)
                    .map(|look| ExistenceQuery { question: questions.len() as u16, ..look }),
            );
            questions.push(question);
        }
        if self.refunds_all {
            // Only then does a verdict have the times that a refund must quote.
            for counter in &mut batch.counters {
                let meter = Meter { refundable: true, ..counter.meter };
                *counter = Arc::new(Counter { name: counter.name.clone(), meter });
            }
        }
        self.launch(&Batch { looks, ..batch }, questions, false, now)
    }

    /// An empty batch, which the limiter answers only if it has Redis.
    pub fn probe(&mut self, now: Time) -> Option<Callout> {
        let batch = Batch { namespace: self.namespace.clone(), ..Batch::default() };
        (self.flights.len() < MAX_IN_FLIGHT).then(|| self.launch(&batch, Vec::new(), true, now))
    }

    /// A batch that has ended, unless it was given up. Its settlements may have been applied, so are not sent again.
    pub fn land(&mut self, id: u32) -> Option<SentBatch> {
        if let Some(position) = self.late.iter().position(|(late, _)| *late == id) {
            return self.late.remove(position).map(|(_, flight)| flight);
        }
        self.flights.remove(&id)
    }

    /// Whether Envoy's timer can have ended `flight` before the worker had waited for it.
    pub fn was_cut_short(&self, flight: &SentBatch, now: Time) -> bool {
        !flight.is_late && now.us().saturating_sub(flight.sent_us) >= self.timeout_us + GRACE_MS * 1000 / 2
    }

    fn launch(
        &mut self,
        batch: &Batch,
        questions: Vec<QueuedQuestion>,
        is_probe: bool,
        now: Time,
    ) -> Callout {
        self.sent = self.sent.wrapping_add(1);
        let deadline_us = self.clock.read(now) + self.timeout_us;
        let flight =
            SentBatch { sent_us: now.us(), deadline_us, questions, overdue: 0, is_probe, is_late: false };
        self.flights.insert(self.sent, flight);
        let body = serde_json::to_vec(batch).unwrap_or_default();
        let timeout_ms = self.timeout_us / 1000 + GRACE_MS;
        Callout { id: CallId::Batch(self.sent), path: BATCH_PATH, body, timeout_ms }
    }

    fn queued(&self) -> usize {
        self.queue.len() + self.settlements.len()
    }
}

fn index(counters: &mut Vec<Arc<Counter>>, charge: &PendingCharge) -> u16 {
    let known = counters.iter().position(|counter| Arc::ptr_eq(counter, charge.counter()));
    known.unwrap_or_else(|| {
        counters.push(charge.counter().clone());
        counters.len() - 1
    }) as u16
}
