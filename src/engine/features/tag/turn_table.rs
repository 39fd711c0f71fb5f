//! How often a tagged client may still miss at the origin, which may ignore the cache-only header.
//!
//! A request takes a turn before it goes, or parallel ones would all pass, and keeps the turn only if it misses.

use serde::{Deserialize, Serialize};

use crate::base::{Key, Time};
use crate::state::{Keep, Store, Table};

/// How long all of a holder's turns take to come back.
const ALL_TURNS_MS: u64 = 10_000;
const CLIENT_TURNS: u64 = 10;
/// An address's turns. They are more than one client can spend, so it cannot shut its neighbours out.
const ADDRESS_TURNS: u64 = 2 * CLIENT_TURNS;

pub struct TurnTable(Table<Turns>);

/// A client, or an address that is tagged whole.
#[derive(Clone, Copy)]
pub struct TurnHolder {
    key: Key,
    turns: u64,
}

pub enum Turn {
    Taken,
    /// The turns are with requests that may yet hand them back.
    Busy,
    Spent,
}

#[derive(Default, Serialize, Deserialize)]
struct Turns {
    /// When the last spent turn comes back.
    whole_ms: u64,
    unanswered: u64,
}

impl TurnHolder {
    pub fn client(key: Key) -> Self {
        Self { key, turns: CLIENT_TURNS }
    }

    pub fn address(key: Key) -> Self {
        Self { key, turns: ADDRESS_TURNS }
    }

    fn turn_ms(self) -> u64 {
        ALL_TURNS_MS / self.turns
    }
}

impl TurnTable {
    pub fn new(store: &Store) -> Self {
        Self(Table::new(store, "turns", "mark_evicted"))
    }

    pub fn is_spent(&self, holders: &[TurnHolder], now: Time) -> bool {
        holders.iter().any(|holder| self.0.get(holder.key, now).left(*holder, now) == 0)
    }

    /// Takes a turn of every holder's, or of none.
    pub fn take(&self, holders: &[TurnHolder], now: Time) -> Turn {
        for (taken, holder) in holders.iter().enumerate() {
            let turn = self.0.update(holder.key, now, |turns| match turns.left(*holder, now) {
                0 => (None, Turn::Spent),
                left if left <= turns.unanswered => (None, Turn::Busy),
                _ => {
                    turns.unanswered += 1;
                    (Some(keep(now)), Turn::Taken)
                }
            });
            if !matches!(turn, Turn::Taken) {
                self.end(&holders[..taken], false, now);
                return turn;
            }
        }
        Turn::Taken
    }

    pub fn end(&self, holders: &[TurnHolder], missed: bool, now: Time) {
        for holder in holders {
            self.0.update(holder.key, now, |turns| {
                turns.unanswered = turns.unanswered.saturating_sub(1);
                if missed {
                    turns.whole_ms = now.ms() + (turns.owed_ms(now) + holder.turn_ms()).min(ALL_TURNS_MS);
                }
                (Some(keep(now)), ())
            });
        }
    }
}

impl Turns {
    fn left(&self, holder: TurnHolder, now: Time) -> u64 {
        holder.turns.saturating_sub(self.owed_ms(now).div_ceil(holder.turn_ms()))
    }

    fn owed_ms(&self, now: Time) -> u64 {
        let owed_ms = self.whole_ms.saturating_sub(now.ms());
        // So much can be owed only after the clock has stepped back.
        if owed_ms > ALL_TURNS_MS + 1000 { 0 } else { owed_ms }
    }
}

/// How long an entry is kept. Its expiry also frees the turns of requests that are never answered.
fn keep(now: Time) -> Keep {
    Keep { worth: 0, until_ms: now.ms() + ALL_TURNS_MS }
}
