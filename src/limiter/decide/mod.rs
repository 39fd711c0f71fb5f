//! Decides a batch. A question whose keys lie in several cluster slots is charged in each, then refunded
//! where it should not have been.

pub mod programs;
mod verdict;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nilgate_engine::base::Key;
use nilgate_engine::meter::Take;
use nilgate_engine::protocol::{Batch, Change, Charge, Existence, Question, Reserve, Verdicts};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use self::programs::Programs;
use self::verdict::QuestionResult;
use crate::index::Catalog;
use crate::redis::keys::Cell;
use crate::redis::lua::decide::{ChargeResult, Debit, Mode};
use crate::redis::{Place, Store};

const MAX_PATIENCE_MS: u32 = 60_000;
/// The most time left for the answer's way back, which is otherwise a fifth of a question's patience.
const MAX_MARGIN_MS: u32 = 50;
/// How long settlements and refunds may take, as nobody waits for them.
const SETTLING: Duration = Duration::from_secs(1);
const SHARD_POLL: Duration = Duration::from_millis(10);

/// A batch as calls of the script.
struct BatchCalls<'a> {
    batch: &'a Batch,
    programs: Programs<'a>,
    /// The place of each charge that is made.
    places: Vec<Place>,
    /// For each question, the numbers of its charges; `None` if nobody waits for it any more.
    spans: Vec<Option<Range<usize>>>,
}

/// Answers a validated batch. The work runs to its end, holding `permit`, even if the caller leaves.
pub async fn decide(
    store: &Arc<Store>,
    catalog: &Arc<Catalog>,
    mut batch: Batch,
    arrived: Instant,
    permit: OwnedSemaphorePermit,
) -> Verdicts {
    let store = store.clone();
    let count = batch.questions.len();
    let (answer, answered) = oneshot::channel();
    let catalog = catalog.clone();
    tokio::spawn(async move {
        let queries = std::mem::take(&mut batch.looks);
        let patience = patience(&batch, store.is_cluster());
        // IDs come first, as a guess spends nothing that clients share. They get half of the time.
        let answers = catalog.look(&batch.namespace, &queries, arrived + patience / 2).await;
        for (query, found) in queries.iter().zip(&answers) {
            let charges = &mut batch.questions[usize::from(query.question)].charges;
            if found.rounds.is_some() {
                // They are made when it is asked about again.
                charges.clear();
            } else if query.refuses && found.existence == Existence::Absent {
                for charge in charges {
                    charge.peek |= !charge.personal;
                }
            }
        }
        let deadline = arrived + patience;
        let calls = BatchCalls::new(&store, &batch, arrived);
        let (results, late) = calls.programs.run_with_late(&store, &batch.namespace, deadline).await;
        let (mut verdicts, refunds) = calls.judge(&results);
        for (query, found) in queries.iter().zip(answers) {
            let Some(verdict) = &mut verdicts.verdicts[usize::from(query.question)] else { continue };
            verdict.found.push(found.existence);
            verdict.is_guess |= query.refuses && found.existence == Existence::Absent;
            verdict.remembered_ms += found.remembered_ms;
            verdict.rounds = verdict.rounds.or(found.rounds);
        }
        // Waiting for the refunds, while there is time, lets the client's next request see them.
        let mut refunded = std::pin::pin!(refunds.run(&store, &batch.namespace, Instant::now() + SETTLING));
        let in_time = timeout_at(deadline, &mut refunded).await.is_ok();
        let _ = answer.send(verdicts);
        if !in_time {
            refunded.await;
        }
        if results.iter().any(Option::is_none) {
            let refunds = calls.late_refunds(&calls.programs.late_results(late).await);
            if !refunds.is_empty() {
                await_shards(&store).await;
                refunds.run(&store, &batch.namespace, Instant::now() + SETTLING).await;
            }
        }
        drop(permit);
    });
    answered.await.unwrap_or_else(|_| Verdicts { verdicts: vec![None; count], is_full: false })
}

/// Waits a while for every shard to be up. One that answered late is sent nothing until its next probe.
async fn await_shards(store: &Store) {
    let deadline = Instant::now() + SETTLING;
    while store.shards().down > 0 && Instant::now() < deadline {
        sleep(SHARD_POLL).await;
    }
}

/// Applies only the settlements. Returns whether Redis confirmed them all.
pub async fn settle(store: &Store, batch: &Batch, deadline: Instant) -> bool {
    let calls = settlements(store, batch).calls(&batch.namespace);
    store.run(&calls, deadline).await.iter().all(Option::is_some)
}

fn settlements<'a>(store: &Store, batch: &'a Batch) -> Programs<'a> {
    let place = store.placer();
    let mut programs = Programs::default();
    for it in &batch.settlements {
        programs.settle(place(it.key), debit(batch, it.counter, it.key, it.cost, it.item), it.change);
    }
    programs
}

/// How long to wait for Redis.
fn patience(batch: &Batch, cluster: bool) -> Duration {
    let all = || batch.questions.iter().map(|question| question.patience_ms.min(MAX_PATIENCE_MS));
    let Some(longest) = all().max().filter(|longest| *longest > 0) else { return SETTLING };
    // A frozen shard must not outlast the questions that others have answered; nor may one question
    // with almost no time left cut short the rest.
    let shortest = all().filter(|patience| *patience >= longest / 2).min().unwrap_or(longest);
    let patience = if cluster { shortest } else { longest };
    Duration::from_millis((patience - (patience / 5).min(MAX_MARGIN_MS)).into())
}

impl<'a> BatchCalls<'a> {
    fn new(store: &Store, batch: &'a Batch, arrived: Instant) -> Self {
        let place = store.placer();
        let waited = arrived.elapsed();
        let mut calls =
            Self { batch, programs: settlements(store, batch), places: Vec::new(), spans: Vec::new() };
        for question in &batch.questions {
            if Duration::from_millis(question.patience_ms.into()) <= waited {
                calls.spans.push(None);
                continue;
            }
            let first = calls.places.len();
            calls.places.extend(question.charges.iter().map(|charge| place(charge.key)));
            calls.spans.push(Some(first..calls.places.len()));
            let places = &calls.places[first..];
            let tentative = places.iter().any(|place| *place != places[0]);
            let charges = question.charges.iter().zip(places).map(|(charge, place)| {
                let mode = match charge.reserve {
                    _ if charge.peek => Mode::Peek,
                    Reserve::None => Mode::Spend,
                    Reserve::Kept => Mode::KeepReserve,
                    Reserve::Open => Mode::OpenReserve,
                };
                (*place, charged(batch, charge, tentative), charge.group, mode)
            });
            calls.programs.ask(tentative, charges);
        }
        calls
    }

    /// The verdicts, and the refunds of what was spent but is not due.
    fn judge(&self, results: &[Option<ChargeResult>]) -> (Verdicts, Programs<'a>) {
        let mut verdicts = Vec::with_capacity(self.spans.len());
        let mut refunds = Programs::default();
        for (question, span) in self.questions() {
            let Some(span) = span else {
                verdicts.push(None);
                continue;
            };
            let result = QuestionResult::new(&question.charges, &self.places[span.clone()], &results[span]);
            for (charge, place, at_ms) in result.overcharged() {
                refunds.settle(place, charged(self.batch, charge, true), Change::Refund(at_ms));
            }
            let is_refundable =
                question.charges.iter().any(|charge| charged(self.batch, charge, false).meter.refundable);
            verdicts.push(result.verdict(is_refundable));
        }
        let is_full = results.iter().flatten().any(|result| result.unwritten);
        (Verdicts { verdicts, is_full }, refunds)
    }

    /// Hands back the refundable charges that Redis reported too late, as no filter will learn of them.
    fn late_refunds(&self, results: &[Option<ChargeResult>]) -> Programs<'a> {
        let mut refunds = Programs::default();
        for (question, span) in self.questions() {
            let Some(span) = span else { continue };
            let result = QuestionResult::late(&question.charges, &self.places[span.clone()], &results[span]);
            for (charge, place, at_ms) in result.overcharged() {
                let debit = charged(self.batch, charge, false);
                if debit.meter.refundable {
                    refunds.settle(place, debit, Change::Refund(at_ms));
                }
            }
        }
        refunds
    }

    fn questions(&self) -> impl Iterator<Item = (&'a Question, Option<Range<usize>>)> {
        self.batch.questions.iter().zip(self.spans.iter().cloned())
    }
}

fn charged<'a>(batch: &'a Batch, charge: &Charge, tentative: bool) -> Debit<'a> {
    let mut debit = debit(batch, charge.counter, charge.key, charge.cost, charge.item);
    debit.meter.refundable |= tentative;
    debit
}

fn debit(batch: &Batch, counter: u16, key: Key, cost: u32, item: u32) -> Debit<'_> {
    let counter = &batch.counters[usize::from(counter)];
    Debit { cell: Cell::of(counter, key), meter: counter.meter, take: Take { cost, item } }
}
