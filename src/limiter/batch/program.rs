//! Calls of `decide.lua`: one for each place, with a packed argument, and what their replies say.

use std::collections::HashMap;

use nilgate_engine::meter::{Meter, Take};
use nilgate_engine::protocol::Change;
use redis::Value;
use tokio::time::Instant;

use crate::limiter::keys::{self, Cell, Cells};
use crate::limiter::lua;
use crate::limiter::store::{Call, Place, Store};

/// What is taken, and from which key.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub cell: Cell<'a>,
    pub meter: Meter,
    pub take: Take,
}

#[derive(Clone, Copy)]
pub enum Mode {
    Spend,
    Peek,
    /// Spends whether or not it fits.
    Force,
}

/// What Redis said about one charge.
#[derive(Clone, Copy, Default)]
pub struct Finding {
    pub at_ms: u64,
    pub wait_ms: u64,
    pub delay_ms: u64,
    pub provisional: bool,
    /// It would have been spent, but Redis is full.
    pub unwritten: bool,
}

#[derive(Default)]
pub struct Programs<'a> {
    by_place: HashMap<Place, Program<'a>>,
    charges: usize,
}

#[derive(Default)]
struct Program<'a> {
    cells: Cells<'a>,
    meters: Vec<Meter>,
    settlement_count: u16,
    settlements: Vec<u8>,
    questions: Vec<u8>,
    /// The number that the last question's first charge has, and where its count is written.
    open_question: Option<(usize, usize)>,
    /// For each of its charges, the number among those of all programs.
    charges: Vec<usize>,
}

impl<'a> Programs<'a> {
    pub fn settle(&mut self, place: Place, entry: Entry<'a>, change: Change) {
        let program = self.by_place.entry(place).or_default();
        let (code, spent_ms) = match change {
            Change::Spend => (0, 0),
            Change::Refund(spent_ms) => (1, spent_ms),
            Change::Reset => (2, 0),
        };
        let entry = program.pack(entry);
        program.settlements.extend(entry.iter().chain(&[code]).chain(&spent_ms.to_be_bytes()[2..]));
        program.settlement_count += 1;
    }

    /// Adds a question. Each place decides its own charges; `tentative` says that there are several.
    pub fn ask(&mut self, tentative: bool, charges: impl Iterator<Item = (Place, Entry<'a>, u8, Mode)>) {
        let question = self.charges;
        for (place, entry, group, mode) in charges {
            let program = self.by_place.entry(place).or_default();
            let count_at = match program.open_question {
                Some((open, count_at)) if open == question => count_at,
                _ => {
                    program.questions.extend([0, tentative.into()]);
                    program.questions.len() - 2
                }
            };
            program.open_question = Some((question, count_at));
            program.questions[count_at] += 1;
            let entry = program.pack(entry);
            program.questions.extend(entry);
            program.questions.extend([group, mode as u8]);
            program.charges.push(self.charges);
            self.charges += 1;
        }
    }

    /// A finding for each charge, in the order asked; `None` where its place gave no answer.
    pub async fn run(&self, store: &Store, namespace: &str, deadline: Instant) -> Vec<Option<Finding>> {
        let calls: Vec<_> = self.by_place.values().map(|program| program.call(namespace)).collect();
        let mut findings = vec![None; self.charges];
        for (program, reply) in self.by_place.values().zip(store.run(&calls, deadline).await) {
            for (charge, finding) in program.charges.iter().zip(program.read(reply).unwrap_or_default()) {
                findings[*charge] = Some(finding);
            }
        }
        findings
    }
}

impl<'a> Program<'a> {
    fn pack(&mut self, Entry { cell, meter, take }: Entry<'a>) -> [u8; 12] {
        let index = self.meters.iter().position(|known| *known == meter).unwrap_or_else(|| {
            self.meters.push(meter);
            self.meters.len() - 1
        });
        let ([a, b], [c, d]) = (self.cells.number(cell).to_be_bytes(), (index as u16 + 1).to_be_bytes());
        let ([e, f, g, h], [i, j, k, l]) = (take.cost.to_be_bytes(), take.item.to_be_bytes());
        [a, b, c, d, e, f, g, h, i, j, k, l]
    }

    fn call(&self, namespace: &str) -> Call {
        let mut text = Vec::with_capacity(64 + self.settlements.len() + self.questions.len());
        text.extend((self.meters.len() as u16).to_be_bytes());
        text.extend(self.settlement_count.to_be_bytes());
        for meter in &self.meters {
            text.extend(keys::kind(meter.algorithm).as_bytes());
            text.extend(meter.limit.to_be_bytes());
            text.extend(&meter.window_ms.to_be_bytes()[2..]);
            text.extend(meter.burst.to_be_bytes());
            text.push(meter.refundable.into());
        }
        text.extend(&self.settlements);
        text.extend(&self.questions);
        Call { script: &lua::DECIDE, keys: self.cells.names(namespace), arguments: vec![text] }
    }

    /// The reply is the time, then a note of three numbers for each charge that did not simply fit.
    fn read(&self, reply: Option<Value>) -> Option<Vec<Finding>> {
        let numbers: Vec<u64> = redis::from_redis_value(reply?).ok()?;
        let (&at_ms, notes) = numbers.split_first()?;
        let mut findings = vec![Finding { at_ms, ..Finding::default() }; self.charges.len()];
        for &[charge, kind, value] in notes.as_chunks().0 {
            let finding = findings.get_mut(charge as usize)?;
            match kind {
                0 => finding.wait_ms = value,
                1 => (finding.wait_ms, finding.provisional) = (value, true),
                2 => finding.delay_ms = value,
                _ => finding.unwritten = true,
            }
        }
        Some(findings)
    }
}
