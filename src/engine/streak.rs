//! A client's empty results since it last found something.
//!
//! The cookie, each Envoy and Redis all hold a copy. Merging two in any order gives the same result.

use serde::{Deserialize, Serialize};

use crate::protocol::{MAX_REPORTED_MISSES, Miss};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streak {
    pub reset_us: u64,
    /// Oldest first, and all after `reset_us`.
    pub misses: Vec<Miss>,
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

    pub fn keep_latest(&mut self, count: usize) {
        self.misses.drain(..self.misses.len().saturating_sub(count));
    }

    /// As much as a cookie or a report carries.
    #[must_use]
    pub fn abridged(mut self) -> Self {
        self.keep_latest(MAX_REPORTED_MISSES);
        self
    }
}
