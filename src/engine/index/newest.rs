//! How far a table or an export reaches, judged by the newest IDs in it.

use std::collections::BTreeMap;
use std::ops::Range;

const KEPT_TIMES: usize = 256;
const MAX_STRAYS: u64 = 100;

/// The newest times that IDs hold, in any order and in bounded memory.
#[derive(Default)]
pub struct Newest {
    /// How many IDs hold each time.
    counts: BTreeMap<u64, u64>,
    total: u64,
    /// How long an ID's time stands for: a day, if it holds only a date.
    unit_ms: u64,
}

impl Newest {
    /// Counts an ID. One that is dated after `now_ms` shows nothing.
    pub fn add(&mut self, issued: &Range<u64>, now_ms: u64) {
        if issued.start > now_ms {
            return;
        }
        self.total += 1;
        self.unit_ms = self.unit_ms.max(issued.end - issued.start);
        *self.counts.entry(issued.start).or_default() += 1;
        if self.counts.len() > KEPT_TIMES {
            self.counts.pop_first();
        }
    }

    /// The time before which the source has every ID, if no row takes longer than `lag_ms` to get there.
    pub fn watermark_ms(&self, lag_ms: u64) -> u64 {
        let fullest = self.counts.values().copied().max().unwrap_or(1);
        let strays = self.strays();
        let mut passed = 0;
        for (start_ms, count) in self.counts.iter().rev() {
            passed += count;
            if passed > strays {
                // A date does not say how much of its day had gone by. Its share of a full day's IDs does.
                let elapsed_ms = self.unit_ms.saturating_mul(passed - strays) / fullest;
                return start_ms.saturating_sub(lag_ms.saturating_sub(elapsed_ms));
            }
        }
        0
    }

    /// For integers, added as if they were times: the highest, but for a few that may be strays or have overtaken others.
    pub fn settled_integer(&self) -> Option<u64> {
        let mut passed = 0;
        for (number, count) in self.counts.iter().rev() {
            passed += count;
            if passed > self.most_strays().max(1) {
                return Some(*number);
            }
        }
        None
    }

    /// A tenth of a small table, and a fiftieth of a larger one.
    fn most_strays(&self) -> u64 {
        (self.total / 10).min(10).max(self.total / 50).min(MAX_STRAYS)
    }

    /// How many of the newest IDs may have been dated ahead: the last one, and any few that follow a long silence.
    fn strays(&self) -> u64 {
        let times = Vec::from_iter(self.counts.iter());
        let most = self.most_strays();
        let mut later: u64 = self.counts.values().sum();
        let mut longest_gap_ms = None;
        for pair in times.windows(2) {
            let gap_ms = pair[1].0 - pair[0].0;
            later -= pair[0].1;
            if later <= most && longest_gap_ms.is_none_or(|longest_ms| gap_ms / 2 >= longest_ms) {
                return later;
            }
            longest_gap_ms = longest_gap_ms.max(Some(gap_ms));
        }
        1
    }
}
