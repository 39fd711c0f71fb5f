//! How often a tagged client may still miss at the origin, which may have never heard of the cache-only header.
//!
//! A request takes a turn before it goes, or parallel ones would all pass, and keeps the turn only if it misses.

use serde::{Deserialize, Serialize};

use super::Store;
use super::table::{Keep, Table};
use crate::key::Key;

/// A client has this many turns, and gets a spent one back each `TURN_MS`.
const TURNS: u64 = 10;
const TURN_MS: u64 = 1000;
const ALL_TURNS_MS: u64 = TURNS * TURN_MS;

pub struct Throttle(Table<Turns>);

pub enum Turn {
    Taken,
    /// The client's turns are with requests that may yet hand them back.
    Busy,
    Spent,
}

#[derive(Default, Serialize, Deserialize)]
struct Turns {
    /// When the last spent turn comes back.
    whole_ms: u64,
    unanswered: u64,
}

impl Throttle {
    pub fn new(store: &Store) -> Self {
        Self(Table::new(store, "turns", "mark_evicted"))
    }

    pub fn is_spent(&self, client: Key, now_ms: u64) -> bool {
        self.0.get(client, now_ms).left(now_ms) == 0
    }

    pub fn take(&self, client: Key, now_ms: u64) -> Turn {
        self.0.update(client, now_ms, |turns| match turns.left(now_ms) {
            0 => (None, Turn::Spent),
            left if left <= turns.unanswered => (None, Turn::Busy),
            _ => {
                turns.unanswered += 1;
                (Some(keep(now_ms)), Turn::Taken)
            }
        })
    }

    pub fn end(&self, client: Key, missed: bool, now_ms: u64) {
        self.0.update(client, now_ms, |turns| {
            turns.unanswered = turns.unanswered.saturating_sub(1);
            if missed {
                turns.whole_ms = now_ms + (turns.owed_ms(now_ms) + TURN_MS).min(ALL_TURNS_MS);
            }
            (Some(keep(now_ms)), ())
        });
    }
}

impl Turns {
    fn left(&self, now_ms: u64) -> u64 {
        TURNS.saturating_sub(self.owed_ms(now_ms).div_ceil(TURN_MS))
    }

    fn owed_ms(&self, now_ms: u64) -> u64 {
        let owed_ms = self.whole_ms.saturating_sub(now_ms);
        // So much can be owed only after the clock has stepped back.
        if owed_ms > ALL_TURNS_MS + TURN_MS { 0 } else { owed_ms }
    }
}

/// Expiry also frees the turns of requests that are never answered.
fn keep(now_ms: u64) -> Keep {
    Keep { worth: 0, until_ms: now_ms + ALL_TURNS_MS }
}
