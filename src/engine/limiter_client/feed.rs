//! This Envoy's place in the feeds. Its workers take turns to read on.

use std::time::Duration;

use crate::base::Time;
use crate::meter::MAX_WINDOW_MS;
use crate::protocol::{Feed, FeedHorizon, SyncResponse};
use crate::state::{Chore, Store, cell_name};

/// How often the feeds are read. With the tick and a callout, that is well within the second in which an entry must
/// hold everywhere.
const POLL_PERIOD: Duration = Duration::from_millis(200);

/// For each of [`Feed::ON_RECORD`], when the last of the entries that were read from it ends.
type Ends = [u64; Feed::ON_RECORD.len()];

pub struct FeedReader {
    store: Store,
    cursor_cell: String,
    ends_cell: String,
    turn: Chore,
    /// The cursor of the poll in flight.
    asked: String,
    /// [`Ends`] as they were at that cursor.
    ends_ms: Ends,
    is_behind: bool,
}

impl FeedReader {
    pub fn new(store: &Store, namespace: &str, cluster: &str) -> Self {
        let name = format!("feed.{namespace}/{cluster}");
        Self {
            store: store.clone(),
            cursor_cell: cell_name("cursor", &name),
            ends_cell: cell_name("ends", &name),
            turn: Chore::new(store, &name, POLL_PERIOD),
            asked: String::new(),
            ends_ms: Ends::default(),
            is_behind: false,
        }
    }

    /// The cursor to read from, if this worker should read now.
    pub fn poll(&mut self, now: Time) -> Option<String> {
        let is_behind = std::mem::take(&mut self.is_behind);
        if !self.turn.take(now) && !is_behind {
            return None;
        }
        // The ends are read before the cursor and written after it, so they never speak of entries beyond it.
        self.ends_ms = self.store.read(&self.ends_cell);
        self.asked = self.store.read(&self.cursor_cell);
        Some(self.asked.clone())
    }

    /// What this Envoy still holds of each feed, to go with the last poll.
    pub fn held(&self, now: Time) -> Vec<FeedHorizon> {
        let mut held = Vec::new();
        for (feed, end_ms) in Feed::ON_RECORD.into_iter().zip(self.ends_ms) {
            if end_ms > now.ms() {
                held.push(FeedHorizon { feed, ttl_ms: (end_ms - now.ms()).min(MAX_WINDOW_MS) });
            }
        }
        held
    }

    /// Moves the cursor on. Of two workers that read from one place, only the first to be answered moves on.
    pub fn advance(&mut self, synced: &SyncResponse, now: Time) {
        let Some(next) = &synced.cursor else { return };
        let moved = self.store.update(&self.cursor_cell, |cursor: &mut String| {
            let moves = *cursor == self.asked && cursor != next;
            if moves {
                cursor.clone_from(next);
            }
            moves
        });
        self.is_behind = moved && synced.more;
        if !synced.marks.is_empty() {
            self.store.update(&self.ends_cell, |ends_ms: &mut Ends| {
                for (feed, end_ms) in Feed::ON_RECORD.into_iter().zip(ends_ms) {
                    for entry in synced.marks.iter().filter(|entry| entry.feed == feed) {
                        *end_ms = now.ms().saturating_add(entry.ttl_ms).max(*end_ms);
                    }
                }
            });
        }
    }
}
