//! What an export says nothing about if it was cut short.
//!
//! A sorted export that stopped halfway looks like a whole one, so it speaks for no ID that would have come after its end.

use std::collections::BinaryHeap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::plan::IndexPlan;
use crate::id::decimal;

/// Up to this many rows, or a tenth of all, may be out of place: pinned, say, or backdated.
const MAX_STRAYS: usize = 100;
/// So many numbers in order show a sorted stretch, such as one shard's in a file of several.
const SORTED_ROWS: u64 = 32;

/// The IDs that a load speaks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    from_ms: u64,
    /// The range of the decimal IDs.
    numbers: RangeInclusive<u64>,
    /// The load's watermark. Later IDs are left to whoever vouches for them.
    until_ms: u64,
}

/// Watches the order of an export's rows.
#[derive(Default)]
pub struct ExportOrder {
    /// The latest rows, newest first. The very last is left out of account, as it may have been cut in two.
    rows: [Option<Row>; 3],
    count: usize,
    /// The oldest times, with the latest of them on top.
    oldest_ms: BinaryHeap<u64>,
    numbers: Option<RangeInclusive<u64>>,
}

struct Row {
    issued: Range<u64>,
    number: Option<u64>,
    /// How many rows in succession have had its time so far, and how many had the time before them.
    run: u64,
    previous_run: u64,
    /// How many numbers in succession have risen up to this one, and how many have fallen.
    risen: u64,
    fallen: u64,
}

impl Extent {
    pub fn covers(&self, id: &str, issued_ms: u64) -> bool {
        let is_among = decimal(id.as_bytes()).is_none_or(|number| self.numbers.contains(&number));
        issued_ms >= self.until_ms || (issued_ms >= self.from_ms && is_among)
    }

    /// The integers up to `highest`; with `None`, none.
    pub fn up_to(highest: Option<u64>) -> Self {
        Self { numbers: highest.map_or(RangeInclusive::new(1, 0), |highest| 0..=highest), ..Self::default() }
    }

    pub fn covers_integer(&self, id: &str) -> bool {
        decimal(id.as_bytes()).is_some_and(|number| self.numbers.contains(&number))
    }

    /// The extent that covers no more than either does.
    pub fn narrowed(&self, other: &Self) -> Self {
        let lowest = *self.numbers.start().max(other.numbers.start());
        let highest = *self.numbers.end().min(other.numbers.end());
        Self {
            from_ms: self.from_ms.max(other.from_ms),
            numbers: lowest..=highest,
            until_ms: self.until_ms.max(other.until_ms),
        }
    }
}

impl Default for Extent {
    /// Every ID.
    fn default() -> Self {
        Self { from_ms: 0, numbers: 0..=u64::MAX, until_ms: 0 }
    }
}

impl ExportOrder {
    pub fn add(&mut self, id: &str, issued: Range<u64>) {
        let mut next =
            Row { issued, number: decimal(id.as_bytes()), run: 1, previous_run: 0, risen: 0, fallen: 0 };
        if let Some(row) = &self.rows[0] {
            if row.issued == next.issued {
                next.run += row.run;
                next.previous_run = row.previous_run;
            } else {
                next.previous_run = row.run;
            }
            if next.number > row.number {
                next.risen = row.risen + 1;
            } else if next.number < row.number {
                next.fallen = row.fallen + 1;
            }
            self.count += 1;
            self.oldest_ms.push(row.issued.start);
            if self.oldest_ms.len() > MAX_STRAYS + 1 {
                self.oldest_ms.pop();
            }
            if let Some(number) = row.number {
                let known = self.numbers.get_or_insert(number..=number);
                *known = number.min(*known.start())..=number.max(*known.end());
            }
        }
        self.rows.rotate_right(1);
        self.rows[0] = Some(next);
    }

    /// The IDs that the rows speak for. Rows that are sorted by when they were made may be up to `lag_ms` out of
    /// order.
    pub fn extent(&self, plan: &IndexPlan, watermark_ms: u64, lag_ms: u64) -> Extent {
        let mut extent = Extent { until_ms: watermark_ms, ..Extent::default() };
        let [_, Some(last), Some(previous)] = &self.rows else { return extent };
        let oldest = self.oldest_ms.clone().into_sorted_vec();
        let past_strays = oldest.get(MAX_STRAYS.min(self.count / 10)).filter(|_| plan.holds_time());
        if past_strays.is_some_and(|oldest_ms| last.issued.start <= oldest_ms.saturating_add(lag_ms)) {
            extent.from_ms = last.issued.start;
            // A date counts as complete if it is as full as the one before it, and its own rows ascend.
            let shift = plan.formats.iter().find_map(|it| it.layout()).map_or(0, |layout| layout.time.shift);
            let sequence = |row: &Row| row.number.map(|number| number & !(u64::MAX << shift));
            let is_date = last.issued.end - last.issued.start > lag_ms;
            let is_full = last.run > 1 && last.run + 1 >= last.previous_run;
            if !(is_date && is_full && sequence(last) >= sequence(previous)) {
                extent.from_ms = last.issued.end.max(last.issued.start.saturating_add(lag_ms));
            }
        }
        // Where a business line lies above the time, an export by ID goes through time once for each line.
        if let Some(numbers) = &self.numbers
            && let Some(number) = last.number
        {
            if number == *numbers.end() || last.risen >= SORTED_ROWS {
                extent.numbers = 0..=number;
            } else if number == *numbers.start() || last.fallen >= SORTED_ROWS {
                extent.numbers = number..=u64::MAX;
            }
        }
        extent
    }
}
