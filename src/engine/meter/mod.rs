//! The counting algorithms, as pure functions of one key's state.
//!
//! State is opaque bytes, and empty for a key with no history. The limiter's Lua gives the same answers.

mod bucket;
mod concurrency;
mod distinct;
mod fixed_window;
mod log;
mod recent_items;
mod sliding_counter;
mod sliding_window;

use serde::{Deserialize, Serialize};

use crate::base::is_default;

pub const MAX_LIMIT: u32 = 1_000_000_000;
pub const MAX_WINDOW_MS: u64 = 366 * 86_400_000;
/// The largest `limit` of an algorithm that lists its items: `concurrency` and `distinct`.
pub const MAX_ITEMS: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    #[default]
    SlidingWindow,
    SlidingCounter,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
    Concurrency,
    Distinct,
}

impl Algorithm {
    pub fn lists_items(self) -> bool {
        matches!(self, Self::Concurrency | Self::Distinct)
    }
}

/// The size of a limit, and how it counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    #[serde(default, skip_serializing_if = "is_default")]
    pub algorithm: Algorithm,
    pub limit: u32,
    /// For `concurrency`, how long a slot is held unless it is renewed.
    pub window_ms: u64,
    /// A fixed window ends this long after each multiple of its length.
    #[serde(default, skip_serializing_if = "is_default")]
    pub offset_ms: u64,
    /// A token bucket's size, or how much may wait in a leaky bucket's queue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub burst: u32,
    /// Whether the filter may hand charges back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refundable: bool,
    /// A verdict tells how much is left once that is less than this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub low: u32,
}

/// What one request takes from a meter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Take {
    pub cost: u32,
    /// The slot (`concurrency`) or the member (`distinct`). A slot is not used again once released.
    pub item: u32,
}

/// One algorithm. Each method has the contract of its namesake on [`Meter`].
trait Counting {
    fn capacity(&self, meter: &Meter) -> u32 {
        meter.limit
    }
    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64;
    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64;
    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take);
    fn rewind(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64);
    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64;
    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64;
}

impl Meter {
    pub fn sliding_window(limit: u32, window_ms: u64) -> Self {
        Self { limit, window_ms, ..Self::default() }
    }

    /// The same with another `limit`, and the rest in proportion.
    #[must_use]
    pub fn resized(&self, limit: u32) -> Self {
        let scale = |part: u32| {
            (u64::from(part) * u64::from(limit)).div_ceil(self.limit.into()).min(MAX_LIMIT.into()) as u32
        };
        Self { limit, burst: scale(self.burst), low: scale(self.low), ..*self }
    }

    /// The longest that it takes to have all its room again, when `left` is left and nothing more is spent.
    pub fn reset_ms(&self, left: u32, now_ms: u64) -> u64 {
        match self.algorithm {
            Algorithm::FixedWindow => fixed_window::end_ms(self, now_ms) - now_ms,
            Algorithm::TokenBucket => u64::from(self.burst.saturating_sub(left))
                .saturating_mul(self.window_ms)
                .div_ceil(self.limit.into()),
            Algorithm::SlidingCounter => fixed_window::end_ms(self, now_ms) - now_ms + self.window_ms,
            _ => self.window_ms,
        }
    }

    /// The largest cost that can ever fit.
    pub fn capacity(&self) -> u32 {
        self.counting().capacity(self)
    }

    /// How long until `take` fits, if nothing else is spent; 0 when it fits now.
    /// A cost above [`Self::capacity`] is told to wait one window.
    pub fn wait_ms(&self, state: &[u8], now_ms: u64, take: Take) -> u64 {
        self.counting().wait_ms(self, state, now_ms, take)
    }

    /// The largest cost that fits now, if that is less than `low`.
    pub fn left(&self, state: &[u8], now_ms: u64) -> Option<u32> {
        let fits = |cost| self.wait_ms(state, now_ms, Take { cost, item: 0 }) == 0;
        if self.low == 0 || fits(self.low) {
            return None;
        }
        let mut left = 0;
        let mut too_much = self.low;
        while too_much - left > 1 {
            let middle = left.midpoint(too_much);
            if fits(middle) {
                left = middle;
            } else {
                too_much = middle;
            }
        }
        Some(left)
    }

    /// Records `take`, even where it does not fit; the state stays bounded.
    /// Returns how long the request must be held back, which is 0 but for a leaky bucket.
    pub fn spend(&self, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        self.counting().spend(self, state, now_ms, take)
    }

    /// Hands back what was spent at `spent_ms`. It never frees more than that.
    pub fn refund(&self, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take) {
        // A time that is still to come was read before the clock stepped back, and its charge has been rewound.
        self.counting().refund(self, state, now_ms, spent_ms.min(now_ms), take);
    }

    /// Moves a state that is ahead of the clock back, as if its latest spend had just been made.
    /// The spends keep their distances, so no quota is freed, and the state ages from now on.
    ///
    /// Call it first wherever the clock may have stepped back, and store the result even after a refusal.
    pub fn rewind(&self, state: &mut Vec<u8>, now_ms: u64) {
        self.counting().rewind(self, state, now_ms);
    }

    /// The time from which `state` is as good as empty.
    pub fn expires_ms(&self, state: &[u8]) -> u64 {
        self.counting().expires_ms(self, state)
    }

    /// About how much of [`Self::capacity`] is in use. A full table keeps the keys that use most.
    pub fn used(&self, state: &[u8], now_ms: u64) -> u64 {
        self.counting().used(self, state, now_ms)
    }

    fn counting(&self) -> &'static dyn Counting {
        match self.algorithm {
            Algorithm::SlidingWindow => &sliding_window::SlidingWindow,
            Algorithm::SlidingCounter => &sliding_counter::SlidingCounter,
            Algorithm::FixedWindow => &fixed_window::FixedWindow,
            Algorithm::TokenBucket => &bucket::Bucket::Token,
            Algorithm::LeakyBucket => &bucket::Bucket::Leaky,
            Algorithm::Concurrency => &concurrency::Concurrency,
            Algorithm::Distinct => &distinct::Distinct,
        }
    }
}

/// A limit. Its state for one client is found by namespace, algorithm, name and key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub meter: Meter,
}
