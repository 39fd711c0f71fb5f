//! How many of a route's successful requests each `max_age` would have refused, by the ID check itself.

use nilgate_engine::id::IdRange;
use serde::Serialize;

use crate::offline::span;

const DAY_MS: u64 = 86_400_000;
const DAYS: [u64; 6] = [1, 7, 30, 90, 365, 1825];

pub struct Ages {
    /// The route's range. Its `max_age` is set to each value that is tried.
    range: IdRange,
    in_policy_ms: Option<u64>,
    succeeded: u64,
    /// Each `max_age` in rising order, and how many requests it refuses.
    refused: Vec<(u64, u64)>,
}

#[derive(Serialize)]
pub struct AgeAdvice {
    pub route: String,
    pub max_age: String,
    pub in_policy: bool,
    pub succeeded: u64,
    pub refused: u64,
}

impl Ages {
    pub fn new(range: &IdRange) -> Self {
        let mut ages: Vec<_> = DAYS.iter().map(|days| days * DAY_MS).chain(range.max_age_ms).collect();
        ages.sort_unstable();
        ages.dedup();
        Self {
            range: range.clone(),
            in_policy_ms: range.max_age_ms,
            succeeded: 0,
            refused: ages.into_iter().map(|age_ms| (age_ms, 0)).collect(),
        }
    }

    pub fn add(&mut self, id: &[u8], now_ms: u64) {
        self.succeeded += 1;
        let mut passes = |max_age_ms| {
            self.range.max_age_ms = max_age_ms;
            self.range.check(id, now_ms).is_ok()
        };
        if passes(None) {
            let too_short = self.refused.iter_mut().take_while(|(age_ms, _)| !passes(Some(*age_ms)));
            for (_, refused) in too_short {
                *refused += 1;
            }
        }
    }

    pub fn advice(&self, route: &str) -> Vec<AgeAdvice> {
        if self.succeeded == 0 {
            return Vec::new();
        }
        let advice = |&(age_ms, refused): &(u64, u64)| AgeAdvice {
            route: route.into(),
            max_age: span(age_ms),
            in_policy: self.in_policy_ms == Some(age_ms),
            succeeded: self.succeeded,
            refused,
        };
        self.refused.iter().map(advice).collect()
    }
}
