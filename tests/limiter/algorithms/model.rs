//! Each algorithm by its definition, worked out afresh from the list of all that was admitted.

use std::collections::HashSet;

use nilgate_engine::meter::{Algorithm, Meter, Take};

#[derive(Clone, Copy)]
pub struct Admission {
    pub at_ms: u64,
    pub take: Take,
    pub delay_ms: u64,
    pub refunded: bool,
}

pub struct Model {
    pub meter: Meter,
    pub admissions: Vec<Admission>,
}

impl Model {
    pub fn fits(&self, now_ms: u64, take: Take) -> bool {
        let Meter { limit, window_ms, burst, .. } = self.meter;
        let (limit, burst, cost) = (u128::from(limit), u128::from(burst), u128::from(take.cost));
        let (window, tenth_ms) = (u128::from(window_ms), window_ms.div_ceil(10));
        let sum = |weight: &dyn Fn(u64) -> u64| -> u128 {
            self.standing().map(|it| u128::from(it.take.cost) * u128::from(weight(it.at_ms))).sum()
        };
        match self.meter.algorithm {
            Algorithm::SlidingWindow => {
                let grain_ms = if limit > 1000 { (window_ms / 100).max(1) } else { 1 };
                sum(&|at_ms| (at_ms.next_multiple_of(grain_ms) + window_ms > now_ms).into()) + cost <= limit
            }
            Algorithm::SlidingCounter => {
                let part_ends = |at_ms: u64| (at_ms / tenth_ms + 1) * tenth_ms;
                let covered_ms = |at_ms| (part_ends(at_ms) + window_ms).saturating_sub(now_ms).min(tenth_ms);
                sum(&covered_ms) + cost * u128::from(tenth_ms) <= limit * u128::from(tenth_ms)
            }
            Algorithm::FixedWindow => {
                sum(&|at_ms| (at_ms / window_ms == now_ms / window_ms).into()) + cost <= limit
            }
            Algorithm::TokenBucket => self.level(now_ms) + cost * window <= burst * window,
            Algorithm::LeakyBucket => match self.level(now_ms) {
                0 => cost <= limit.max(burst + 1),
                level => level + cost * window <= (burst + 1) * window,
            },
            Algorithm::Concurrency | Algorithm::Distinct => {
                let live = self.standing().filter(|it| it.at_ms + window_ms > now_ms);
                let items: HashSet<_> = live.map(|it| it.take.item).chain([take.item]).collect();
                items.len() as u128 <= limit
            }
        }
    }

    /// How long a request that is admitted now is held back.
    pub fn delay_ms(&self, now_ms: u64) -> u64 {
        match self.meter.algorithm {
            Algorithm::LeakyBucket => self.level(now_ms).div_ceil(self.meter.limit.into()) as u64,
            _ => 0,
        }
    }

    /// Whether every stretch of the admissions keeps the promise that the manual makes.
    pub fn is_within_bound(&self) -> bool {
        let all: Vec<_> = self.standing().collect();
        (0..all.len()).all(|first| (first..all.len()).all(|last| self.allows(&all[first..=last])))
    }

    fn allows(&self, stretch: &[Admission]) -> bool {
        let Meter { limit, window_ms, burst, .. } = self.meter;
        let (limit, burst, window) = (u128::from(limit), u128::from(burst), u128::from(window_ms));
        let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
        let span_ms = last.at_ms - first.at_ms;
        let total: u128 = stretch.iter().map(|it| u128::from(it.take.cost)).sum();
        match self.meter.algorithm {
            Algorithm::SlidingWindow => span_ms >= window_ms || total <= limit,
            Algorithm::SlidingCounter if span_ms <= window_ms - window_ms.div_ceil(10) => total <= limit,
            Algorithm::SlidingCounter => span_ms >= window_ms || total < 2 * limit,
            Algorithm::FixedWindow => first.at_ms / window_ms != last.at_ms / window_ms || total <= limit,
            Algorithm::TokenBucket => total * window <= burst * window + u128::from(span_ms) * limit,
            Algorithm::LeakyBucket => {
                let ahead = total - u128::from(last.take.cost);
                let leaves_after_ms = (span_ms + last.delay_ms + 1).saturating_sub(first.delay_ms);
                // A refund makes room in the queue, but cannot move up those that already wait.
                let is_even = ahead * window <= u128::from(leaves_after_ms) * limit
                    || self.admissions.iter().any(|it| it.refunded);
                is_even && u128::from(last.delay_ms) <= (burst * window).div_ceil(limit)
            }
            Algorithm::Concurrency | Algorithm::Distinct => {
                let items: HashSet<_> = stretch.iter().map(|it| it.take.item).collect();
                span_ms >= window_ms || items.len() as u128 <= limit
            }
        }
    }

    /// A bucket's level, in tokens times the window: the most that any tail of the list has yet to drain.
    fn level(&self, now_ms: u64) -> u128 {
        let tails = self.standing().rev().scan(0u128, |added, it| {
            *added += u128::from(it.take.cost) * u128::from(self.meter.window_ms);
            Some(added.saturating_sub(u128::from(now_ms - it.at_ms) * u128::from(self.meter.limit)))
        });
        tails.max().unwrap_or(0)
    }

    fn standing(&self) -> impl DoubleEndedIterator<Item = Admission> {
        self.admissions.iter().copied().filter(|it| !it.refunded)
    }
}
