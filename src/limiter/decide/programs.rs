//! Splits a batch into one call of `decide.lua` for each place, and puts the results back in order.

use std::collections::HashMap;

use nilgate_engine::protocol::Change;
use redis::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::redis::lua::Call;
use crate::redis::lua::decide::{ChargeResult, Debit, Mode, Program};
use crate::redis::{Place, Store};

/// The script calls for one batch, as they are built.
#[derive(Default)]
pub struct Programs<'a> {
    by_place: HashMap<Place, Part<'a>>,
    charges: usize,
}

#[derive(Default)]
struct Part<'a> {
    program: Program<'a>,
    /// For each of its charges, the number among those of all parts.
    charges: Vec<usize>,
}

/// The replies that may come after the deadline, one for each place.
pub struct LateReplies(Vec<oneshot::Receiver<Value>>);

impl<'a> Programs<'a> {
    pub fn settle(&mut self, place: Place, debit: Debit<'a>, change: Change) {
        self.by_place.entry(place).or_default().program.settle(debit, change);
    }

    /// Adds a question. Each place decides its own charges; `tentative` says that there are several.
    pub fn ask(&mut self, tentative: bool, charges: impl Iterator<Item = (Place, Debit<'a>, u8, Mode)>) {
        let first = self.charges;
        for (place, debit, group, mode) in charges {
            let part = self.by_place.entry(place).or_default();
            if part.charges.last().is_none_or(|last| *last < first) {
                part.program.begin_question(tentative);
            }
            part.program.charge(debit, group, mode);
            part.charges.push(self.charges);
            self.charges += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_place.is_empty()
    }

    pub fn calls(&self, namespace: &str) -> Vec<Call> {
        self.by_place.values().map(|part| part.program.call(namespace)).collect()
    }

    /// A result for each charge, in the order asked; `None` where its place gave no answer.
    pub async fn run(&self, store: &Store, namespace: &str, deadline: Instant) -> Vec<Option<ChargeResult>> {
        self.read(store.run(&self.calls(namespace), deadline).await)
    }

    /// As [`Self::run`], and with the means to get the replies of the places that answer after `deadline`.
    pub async fn run_with_late(
        &self,
        store: &Store,
        namespace: &str,
        deadline: Instant,
    ) -> (Vec<Option<ChargeResult>>, LateReplies) {
        let (senders, receivers) = self.by_place.values().map(|_| oneshot::channel()).unzip();
        let replies = store.run_with_late(&self.calls(namespace), deadline, senders).await;
        (self.read(replies), LateReplies(receivers))
    }

    /// The results of the places that answered late, and `None` for all other charges.
    pub async fn late_results(&self, late: LateReplies) -> Vec<Option<ChargeResult>> {
        let mut replies = Vec::new();
        for reply in late.0 {
            replies.push(reply.await.ok());
        }
        self.read(replies)
    }

    fn read(&self, replies: Vec<Option<Value>>) -> Vec<Option<ChargeResult>> {
        let mut results = vec![None; self.charges];
        for (part, reply) in self.by_place.values().zip(replies) {
            let found = reply.and_then(|reply| part.program.read(reply)).unwrap_or_default();
            for (charge, result) in part.charges.iter().zip(found) {
                results[*charge] = Some(result);
            }
        }
        results
    }
}
