//! A client's empty results since it last found something.
//!
//! The cookie, each Envoy and Redis all hold a copy. Merging two in any order gives the same result.

use serde::{Deserialize, Serialize};

use crate::base::Time;
use crate::protocol::{MAX_REPORTED_MISSES, StreakMiss};

/// How far a streak's times may be ahead of the clock. Workers read the clock a moment before they write, and Envoys'
/// clocks differ a little.
const MAX_LEAD_US: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streak {
    pub reset_us: u64,
    /// The misses, oldest first, and all after `reset_us`.
    pub misses: Vec<StreakMiss>,
}

impl Streak {
    pub fn ended_at(reset_us: u64) -> Self {
        Self { reset_us, misses: Vec::new() }
    }

    /// Adds what `other` knows, and forgets the misses up to `since_us`.
    pub fn merge(&mut self, other: &Self, since_us: u64) {
        self.reset_us = self.reset_us.max(other.reset_us);
        for miss in &other.misses {
            match self.misses.iter_mut().find(|known| known.id == miss.id) {
                Some(known) => known.at_us = known.at_us.max(miss.at_us),
                None => self.misses.push(*miss),
            }
        }
        self.misses.retain(|miss| miss.at_us > self.reset_us.max(since_us));
        self.misses.sort_unstable_by_key(|miss| miss.at_us);
    }

    /// Undoes what a clock that has stepped back left in the future, where no found result could end a miss, and a
    /// reset would hide every new one.
    pub fn rewind(&mut self, now: Time) {
        let horizon_us = now.us() + MAX_LEAD_US;
        // Forgotten, not moved: an old cookie could otherwise end its client's streak with each request.
        if self.reset_us > horizon_us {
            self.reset_us = 0;
        }
        if self.misses.last().is_some_and(|newest| newest.at_us > horizon_us) {
            for miss in &mut self.misses {
                miss.at_us = miss.at_us.min(now.us());
            }
        }
    }

    pub fn keep_latest(&mut self, count: usize) {
        self.misses.drain(..self.misses.len().saturating_sub(count));
    }

    /// The streak, cut to as much as a cookie or a report carries.
    #[must_use]
    pub fn abridged(mut self) -> Self {
        self.keep_latest(MAX_REPORTED_MISSES);
        self
    }
}
