//! Requests and refusals over time, in periods that widen as the log goes on.

use std::collections::BTreeMap;

use serde::Serialize;

const MAX_BARS: u64 = 24;
/// The widths of bars, in seconds. Each divides the next, so that bars merge exactly. After the last, they double.
const WIDTHS: [u64; 12] = [5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

pub struct Chart {
    pub width_s: u64,
    /// The bars, by the second at which each starts.
    bars: BTreeMap<u64, Bar>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Bar {
    pub requests: u64,
    pub refused: u64,
    pub shadow_refused: u64,
}

impl Default for Chart {
    fn default() -> Self {
        Self { width_s: 1, bars: BTreeMap::new() }
    }
}

impl Chart {
    pub fn add(&mut self, at_s: u64, bar: Bar) {
        self.merge(at_s, bar);
        while self.ends().is_some_and(|(first, last)| last - first >= MAX_BARS * self.width_s) {
            self.width_s = WIDTHS.into_iter().find(|width| *width > self.width_s).unwrap_or(2 * self.width_s);
            for (at_s, bar) in std::mem::take(&mut self.bars) {
                self.merge(at_s, bar);
            }
        }
    }

    /// Every bar with its start, including the periods that had no request.
    pub fn bars(&self) -> impl Iterator<Item = (u64, Bar)> {
        let starts =
            self.ends().into_iter().flat_map(|(first, last)| (first..=last).step_by(self.width_s as usize));
        starts.map(|start| (start, self.bars.get(&start).copied().unwrap_or_default()))
    }

    fn ends(&self) -> Option<(u64, u64)> {
        Some((*self.bars.first_key_value()?.0, *self.bars.last_key_value()?.0))
    }

    fn merge(&mut self, at_s: u64, more: Bar) {
        let bar = self.bars.entry(at_s - at_s % self.width_s).or_default();
        bar.requests += more.requests;
        bar.refused += more.refused;
        bar.shadow_refused += more.shadow_refused;
    }
}
