//! Gathers questions into batches. Idle, one leaves at once; loaded, they grow while the last is answered.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::callout::{CallId, Callout};
use super::waiting::WaitingClock;
use crate::base::{StreamId, Time};
use crate::limit::{LateCharge, PendingCharge};
use crate::meter::{Counter, Meter, Take};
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
const MAX_HOLD: Duration = Duration::from_millis(5);

pub struct Batcher {
    namespace: Arc<str>,
    timeout_us: u64,
    /// A request with no verdict is refused, so any late charge may have to be handed back.
    refunds_all: bool,
    pub clock: WaitingClock,
    queue: VecDeque<QueuedQuestion>,
    settlements: VecDeque<(PendingCharge, Change)>,
    in_flight: BTreeMap<u32, SentBatch>,
    late: VecDeque<(u32, SentBatch)>,
    last_id: u32,
}

pub struct QueuedQuestion {
    pub stream: StreamId,
    pub charges: Rc<[PendingCharge]>,
    /// What is to become of each charge, once the deadline has passed.
    pub late: Vec<Rc<Cell<LateCharge>>>,
    queries: Vec<ExistenceQuery>,
    /// The deadline, on the waiting clock. It is set when the worker first has time to send.
    deadline_us: Option<u64>,
}

/// A request whose time is up.
pub struct Overdue {
    pub stream: StreamId,
    /// What is to become of each charge. Empty if the question was never sent.
    pub charges: Vec<Rc<Cell<LateCharge>>>,
}

pub struct SentBatch {
    sent_at: Time,
    /// The deadline, on the waiting clock.
    deadline_us: u64,
    /// The questions, in the order of their deadlines.
    pub questions: Vec<QueuedQuestion>,
    /// How many of the questions have been given up.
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
            in_flight: BTreeMap::new(),
            late: VecDeque::new(),
            last_id: 0,
        }
    }

    /// Queues a question. Returns false if the queue is full.
    pub fn ask(
        &mut self,
        stream: StreamId,
        charges: Rc<[PendingCharge]>,
        queries: Vec<ExistenceQuery>,
    ) -> bool {
        let has_room = self.queue.len() < MAX_QUEUED;
        if has_room {
            self.queue.push_back(QueuedQuestion {
                stream,
                charges,
                late: Vec::new(),
                queries,
                deadline_us: None,
            });
        }
        has_room
    }

    /// Queues a settlement. Returns false if the queue is full.
    pub fn settle(&mut self, charge: &PendingCharge, change: Change) -> bool {
        let has_room = self.settlements.len() < MAX_QUEUED;
        if has_room {
            self.settlements.push_back((charge.clone(), change));
        }
        has_room
    }

    pub fn is_idle(&self) -> bool {
        self.queued() == 0 && self.in_flight.is_empty() && self.late.is_empty()
    }

    /// Whether some deadline is to be watched.
    pub fn is_awaited(&self) -> bool {
        !self.queue.is_empty() || !self.in_flight.is_empty()
    }

    /// How many requests wait for their verdicts.
    pub fn waiting(&self) -> usize {
        let sent = self.in_flight.values().map(|batch| batch.questions.len() - batch.overdue);
        self.queue.len() + sent.sum::<usize>()
    }

    pub fn can_send(&self, now: Time) -> bool {
        let is_stale = |batch: &SentBatch| now.distance(batch.sent_at) >= MAX_HOLD;
        self.queued() > 0
            && self.in_flight.len() < MAX_IN_FLIGHT
            && (self.queued() >= MAX_BATCH_CHARGES / 4 || self.in_flight.values().all(is_stale))
    }

    /// Keeps the time that each request has left, when the clock steps.
    pub fn shift_deadlines(&mut self, step_us: i64) {
        self.clock.leave_out(step_us);
        for batch in self.in_flight.values_mut() {
            batch.sent_at = batch.sent_at.shifted(step_us);
        }
    }

    /// The requests whose time is up, each once; with `give_up`, those not yet sent as well.
    pub fn overdue(&mut self, give_up: bool, now: Time) -> Vec<Overdue> {
        if self.in_flight.is_empty() && self.queue.front().is_some_and(|first| first.deadline_us.is_none()) {
            self.clock.skip(now);
        }
        let waited_us = self.clock.read(now);
        for question in self.queue.iter_mut().rev().take_while(|question| question.deadline_us.is_none()) {
            question.deadline_us = Some(waited_us + self.timeout_us);
        }
        let is_overdue = |question: &QueuedQuestion| question.deadline_us <= Some(waited_us);
        let mut overdue = Vec::new();
        for batch in self.in_flight.values_mut() {
            while let Some(question) = batch.questions.get_mut(batch.overdue)
                && is_overdue(question)
            {
                question.late = question.charges.iter().map(|_| Rc::default()).collect();
                overdue.push(Overdue { stream: question.stream, charges: question.late.clone() });
                batch.overdue += 1;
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
        let (&id, _) = self.in_flight.iter().find(|(_, batch)| batch.deadline_us <= waited_us)?;
        let batch = SentBatch { is_late: true, ..self.in_flight.remove(&id)? };
        let is_probe = batch.is_probe;
        if !batch.questions.is_empty() {
            if self.late.len() == MAX_LATE {
                self.late.pop_front();
            }
            self.late.push_back((id, batch));
        }
        Some(is_probe)
    }

    /// Makes a batch of all that fits of what is queued, but for the requests that no longer wait.
    pub fn send(&mut self, still_waits: impl Fn(StreamId) -> bool, now: Time) -> Callout {
        let mut batch = Batch { namespace: self.namespace.clone(), ..Batch::default() };
        for (charge, change) in self.settlements.drain(..self.settlements.len().min(MAX_BATCH_CHARGES / 2)) {
            let counter = counter_index(&mut batch.counters, charge.counter());
            let Take { cost, item } = charge.take;
            batch.settlements.push(Settlement { counter, key: charge.key, change, cost, item });
        }

        let mut room = MAX_BATCH_CHARGES - batch.settlements.len();
        let mut questions = Vec::new();
        while let Some(mut question) = self.queue.pop_front_if(|question| question.size() <= room) {
            if !still_waits(question.stream) {
                continue;
            }
            let waited_us = self.clock.read(now);
            let left_us =
                question.deadline_us.map_or(self.timeout_us, |at_us| at_us.saturating_sub(waited_us));
            let charges = question.wire_charges(&mut batch.counters);
            batch.questions.push(Question { patience_ms: left_us.div_ceil(1000) as u32, charges });
            room -= question.size();
            for query in question.queries.drain(..) {
                batch.looks.push(ExistenceQuery { question: questions.len() as u16, ..query });
            }
            questions.push(question);
        }
        if self.refunds_all {
            // Only then does a verdict have the times that a refund must quote.
            for counter in &mut batch.counters {
                let meter = Meter { refundable: true, ..counter.meter };
                *counter = Arc::new(Counter { name: counter.name.clone(), meter });
            }
        }
        self.launch(&batch, questions, false, now)
    }

    /// An empty batch, which the limiter answers only if it has Redis.
    pub fn probe(&mut self, now: Time) -> Option<Callout> {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return None;
        }
        let batch = Batch { namespace: self.namespace.clone(), ..Batch::default() };
        Some(self.launch(&batch, Vec::new(), true, now))
    }

    /// Takes out a batch that has ended, unless it was given up. Its settlements may have been applied, so are not
    /// sent again.
    pub fn finish(&mut self, id: u32) -> Option<SentBatch> {
        if let Some(position) = self.late.iter().position(|(late, _)| *late == id) {
            return self.late.remove(position).map(|(_, batch)| batch);
        }
        self.in_flight.remove(&id)
    }

    /// Whether Envoy's timer can have ended `batch` before the worker had waited for it.
    pub fn was_cut_short(&self, batch: &SentBatch, now: Time) -> bool {
        let threshold = Duration::from_micros(self.timeout_us + GRACE_MS * 1000 / 2);
        !batch.is_late && now.since(batch.sent_at) >= threshold
    }

    fn launch(
        &mut self,
        batch: &Batch,
        questions: Vec<QueuedQuestion>,
        is_probe: bool,
        now: Time,
    ) -> Callout {
        self.last_id = self.last_id.wrapping_add(1);
        let deadline_us = self.clock.read(now) + self.timeout_us;
        let sent = SentBatch { sent_at: now, deadline_us, questions, overdue: 0, is_probe, is_late: false };
        self.in_flight.insert(self.last_id, sent);
        let body = serde_json::to_vec(batch).unwrap_or_default();
        let timeout_ms = self.timeout_us / 1000 + GRACE_MS;
        Callout { id: CallId::Batch(self.last_id), path: BATCH_PATH, body, timeout_ms }
    }

    fn queued(&self) -> usize {
        self.queue.len() + self.settlements.len()
    }
}

impl QueuedQuestion {
    /// The room that it takes in a batch.
    fn size(&self) -> usize {
        self.charges.len() + self.queries.iter().map(ExistenceQuery::size).sum::<usize>()
    }

    /// Its charges as a batch carries them. Their counters join `counters`.
    fn wire_charges(&self, counters: &mut Vec<Arc<Counter>>) -> Vec<Charge> {
        let mut charges = Vec::with_capacity(self.charges.len());
        for charge in self.charges.iter() {
            charges.push(Charge {
                counter: counter_index(counters, charge.counter()),
                key: charge.key,
                cost: charge.take.cost,
                item: charge.take.item,
                group: charge.group,
                peek: charge.peek,
                personal: charge.is_personal && !self.queries.is_empty(),
                reserve: charge.reserve,
            });
        }
        charges
    }
}

/// The index of `counter` in `counters`, which it joins if it is new.
pub(super) fn counter_index(counters: &mut Vec<Arc<Counter>>, counter: &Arc<Counter>) -> u16 {
    if let Some(index) = counters.iter().position(|known| Arc::ptr_eq(known, counter)) {
        return index as u16;
    }
    counters.push(counter.clone());
    (counters.len() - 1) as u16
}
