//! Decides a batch. A question whose keys lie in several cluster slots is charged in each, then refunded
//! where it should not have been.

mod outcome;
pub mod programs;

use std::sync::Arc;
use std::time::Duration;

use nilgate_engine::key::Key;
use nilgate_engine::meter::Take;
use nilgate_engine::protocol::{Batch, Change, Charge, Errand, Existence, Question, Verdict};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout_at};

use super::index::Catalog;
use super::keys::{self, Cell};
use super::lua::decide::{Entry, Mode};
use super::store::{Place, Store};
use outcome::Outcome;
use programs::Programs;

const MAX_PATIENCE_MS: u32 = 60_000;
/// A fifth of a question's patience, up to this, is left for the answer's way back.
const MAX_MARGIN_MS: u32 = 50;
/// How long settlements and refunds may take, as nobody waits for them.
const SETTLING: Duration = Duration::from_secs(1);

type Verdicts = Vec<Option<Verdict>>;

/// `batch` has been validated. The work runs to its end, holding `permit`, even if the caller leaves.
pub async fn decide(
    store: &Arc<Store>,
    catalog: &Arc<Catalog>,
    Errand { mut batch, looks }: Errand,
    arrived: Instant,
    permit: OwnedSemaphorePermit,
) -> Verdicts {
    let (store, count, (answer, answered)) = (store.clone(), batch.questions.len(), oneshot::channel());
    let catalog = catalog.clone();
    tokio::spawn(async move {
        let patience = patience(&batch, store.is_cluster());
        // First, as a request for what does not exist spends nothing; and in half the time, to leave limits theirs.
        let answers = catalog.look(&batch.namespace, &looks, arrived + patience / 2).await;
        for (look, _) in
            looks.iter().zip(&answers).filter(|(it, answer)| it.refuses && answer.0 == Existence::Absent)
        {
            batch.questions[usize::from(look.question)].charges.clear();
        }
        let deadline = arrived + patience;
        let (mut verdicts, refunds) = charge(&store, &batch, arrived, deadline).await;
        for (look, (existence, remembered_ms)) in looks.iter().zip(answers) {
            let Some(verdict) = &mut verdicts[usize::from(look.question)] else { continue };
            verdict.found.push(existence);
            verdict.remembered_ms += remembered_ms;
        }
        // Waiting for the refunds, while there is time, lets the client's next request see them.
        let mut refunded = std::pin::pin!(refunds.run(&store, &batch.namespace, Instant::now() + SETTLING));
        let in_time = timeout_at(deadline, &mut refunded).await.is_ok();
        let _ = answer.send(verdicts);
        if !in_time {
            refunded.await;
        }
        drop(permit);
    });
    answered.await.unwrap_or_else(|_| vec![None; count])
}

/// Applies only the settlements. `None` if some may not have been.
pub async fn settle(store: &Store, batch: &Batch, deadline: Instant) -> Option<()> {
    let calls = settlements(store, batch).calls(&batch.namespace);
    store.run(&calls, deadline).await.iter().all(Option::is_some).then_some(())
}

fn settlements<'a>(store: &Store, batch: &'a Batch) -> Programs<'a> {
    let (place, mut programs) = (store.placer(), Programs::default());
    for it in &batch.settlements {
        programs.settle(place(it.key), entry(batch, it.counter, it.key, it.cost, it.item), it.change);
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

async fn charge<'a>(
    store: &Store,
    batch: &'a Batch,
    arrived: Instant,
    deadline: Instant,
) -> (Verdicts, Programs<'a>) {
    let (place, mut programs) = (store.placer(), settlements(store, batch));
    let waited = arrived.elapsed();
    let is_awaited = |question: &Question| Duration::from_millis(question.patience_ms.into()) > waited;
    let charges = batch.questions.iter().filter(|it| is_awaited(it)).flat_map(|question| &question.charges);
    let places: Vec<Place> = charges.map(|charge| place(charge.key)).collect();
    // Each awaited question, with the numbers of its charges.
    let spans = || {
        batch.questions.iter().scan(0, |next, question| {
            let span = is_awaited(question).then_some(*next..*next + question.charges.len());
            *next = span.as_ref().map_or(*next, |span| span.end);
            Some(span.map(|span| (question, span)))
        })
    };
    for (question, span) in spans().flatten() {
        let places = &places[span];
        let tentative = places.iter().any(|place| *place != places[0]);
        let charges = question.charges.iter().zip(places).map(|(charge, place)| {
            let mode = if charge.peek { Mode::Peek } else { Mode::Spend };
            (*place, charged(batch, charge, tentative), charge.group, mode)
        });
        programs.ask(tentative, charges);
    }

    let findings = programs.run(store, &batch.namespace, deadline).await;
    let mut refunds = Programs::default();
    let verdicts = spans().map(|awaited| {
        let (question, span) = awaited?;
        let outcome = Outcome::new(&question.charges, &places[span.clone()], &findings[span]);
        for (charge, place, at_ms) in outcome.overcharged() {
            refunds.settle(place, charged(batch, charge, true), Change::Refund(at_ms));
        }
        outcome.verdict(question.charges.iter().any(|charge| charged(batch, charge, false).meter.refundable))
    });
    (verdicts.collect(), refunds)
}

fn charged<'a>(batch: &'a Batch, charge: &Charge, tentative: bool) -> Entry<'a> {
    let mut entry = entry(batch, charge.counter, charge.key, charge.cost, charge.item);
    entry.meter.refundable |= tentative;
    entry
}

fn entry(batch: &Batch, counter: u16, key: Key, cost: u32, item: u32) -> Entry<'_> {
    let counter = &batch.counters[usize::from(counter)];
    let cell = Cell { kind: keys::kind(counter.meter.algorithm), name: &counter.name, key };
    Entry { cell, meter: counter.meter, take: Take { cost, item } }
}
