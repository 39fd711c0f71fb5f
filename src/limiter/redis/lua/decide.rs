//! One call of `decide.lua`: its packed argument, and what its reply says.

use nilgate_engine::meter::{Meter, Take};
use nilgate_engine::protocol::Change;
use redis::Value;

use super::{Call, DECIDE, six_bytes};
use crate::redis::keys::{self, Cell, Cells};

/// What is taken, and from which key.
#[derive(Clone, Copy)]
pub struct Debit<'a> {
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
    /// Spends only if it leaves the reserve. This and the next say whether the count is high.
    KeepReserve,
    OpenReserve,
}

/// What Redis said about one charge.
#[derive(Clone, Copy, Default)]
pub struct ChargeResult {
    pub at_ms: u64,
    pub wait_ms: u64,
    pub delay_ms: u64,
    pub provisional: bool,
    pub left: Option<u32>,
    /// It would have been spent, but Redis is full.
    pub unwritten: bool,
    /// It fits only by using the reserve, and was not spent.
    pub is_held: bool,
    pub is_high: bool,
}

#[derive(Default)]
pub struct Program<'a> {
    cells: Cells<'a>,
    meters: Vec<Meter>,
    settlement_count: u16,
    settlements: Vec<u8>,
    questions: Vec<u8>,
    /// Where in `questions` the last one's number of charges is.
    count_at: usize,
    charges: usize,
}

impl<'a> Program<'a> {
    pub fn settle(&mut self, debit: Debit<'a>, change: Change) {
        let (code, spent_ms) = match change {
            Change::Spend => (0, 0),
            Change::Refund(spent_ms) => (1, spent_ms),
            Change::Reset => (2, 0),
        };
        let debit = self.pack(debit);
        self.settlements.extend(debit.into_iter().chain([code]).chain(six_bytes(spent_ms)));
        self.settlement_count += 1;
    }

    /// Starts a question. `tentative` says that it has charges elsewhere too, so these may be refunded.
    pub fn begin_question(&mut self, tentative: bool) {
        self.count_at = self.questions.len();
        self.questions.extend([0, tentative.into()]);
    }

    /// Adds to the question last begun.
    pub fn charge(&mut self, debit: Debit<'a>, group: u8, mode: Mode) {
        let debit = self.pack(debit);
        self.questions.extend(debit);
        self.questions.extend([group, mode as u8]);
        self.questions[self.count_at] += 1;
        self.charges += 1;
    }

    pub fn call(&self, namespace: &str) -> Call {
        let mut text = Vec::with_capacity(64 + self.settlements.len() + self.questions.len());
        text.extend((self.meters.len() as u16).to_be_bytes());
        text.extend(self.settlement_count.to_be_bytes());
        for meter in &self.meters {
            text.extend(keys::kind(meter.algorithm).as_bytes());
            text.extend(meter.limit.to_be_bytes());
            text.extend(six_bytes(meter.window_ms));
            text.extend(six_bytes(meter.offset_ms));
            text.extend(meter.burst.to_be_bytes());
            text.push(meter.refundable.into());
            text.extend(meter.low.to_be_bytes());
        }
        text.extend(&self.settlements);
        text.extend(&self.questions);
        Call { script: &DECIDE, keys: self.cells.names(namespace), arguments: vec![text] }
    }

    /// Reads the reply: the time, then three numbers for each charge that did not simply fit.
    pub fn read(&self, reply: Value) -> Option<Vec<ChargeResult>> {
        let numbers: Vec<u64> = redis::from_redis_value(reply).ok()?;
        let (&at_ms, notes) = numbers.split_first()?;
        let mut results = vec![ChargeResult { at_ms, ..ChargeResult::default() }; self.charges];
        for &[charge, kind, value] in notes.as_chunks().0 {
            let result = results.get_mut(charge as usize)?;
            match kind {
                0 => result.wait_ms = value,
                1 => {
                    result.wait_ms = value;
                    result.provisional = true;
                }
                2 => result.delay_ms = value,
                3 => result.unwritten = true,
                4 => result.left = Some(value as u32),
                5 => result.is_held = true,
                _ => result.is_high = true,
            }
        }
        Some(results)
    }

    fn pack(&mut self, Debit { cell, meter, take }: Debit<'a>) -> [u8; 12] {
        let index = self.meters.iter().position(|known| *known == meter).unwrap_or_else(|| {
            self.meters.push(meter);
            self.meters.len() - 1
        });
        let mut bytes = [0; 12];
        bytes[..2].copy_from_slice(&self.cells.number(cell).to_be_bytes());
        bytes[2..4].copy_from_slice(&(index as u16 + 1).to_be_bytes());
        bytes[4..8].copy_from_slice(&take.cost.to_be_bytes());
        bytes[8..].copy_from_slice(&take.item.to_be_bytes());
        bytes
    }
}
