//! This Envoy's place in the feeds of marks. Its workers take turns to read on.

use super::Turn;
use crate::protocol::Synced;
use crate::store::{Store, cell_name};

/// With the tick and a callout, well within the second in which a mark must hold everywhere.
const POLL_PERIOD_MS: u64 = 200;

pub struct MarkFeed {
    store: Store,
    cursor_cell: String,
    turn: Turn,
    /// The cursor of the poll in flight.
    asked: String,
    is_behind: bool,
}

impl MarkFeed {
    pub fn new(store: &Store, namespace: &str, cluster: &str) -> Self {
        let name = format!("feed.{namespace}/{cluster}");
        let (cursor_cell, turn) = (cell_name("cursor", &name), Turn::new(store, &name, POLL_PERIOD_MS));
        Self { store: store.clone(), cursor_cell, turn, asked: String::new(), is_behind: false }
    }

    /// The cursor to read from, if this worker should read now.
    pub fn poll(&mut self, now_ms: u64) -> Option<String> {
        (self.turn.take(now_ms) | std::mem::take(&mut self.is_behind)).then(|| {
            self.asked = self.store.update(&self.cursor_cell, |cursor: &mut String| cursor.clone());
            self.asked.clone()
        })
    }

    /// Of two workers that read from one place, only the first to be answered moves on.
    pub fn advance(&mut self, synced: &Synced) {
        let Some(next) = &synced.cursor else { return };
        let moved = self.store.update(&self.cursor_cell, |cursor: &mut String| {
            let moves = *cursor == self.asked && cursor != next;
            if moves {
                cursor.clone_from(next);
            }
            moves
        });
        self.is_behind = moved && synced.more;
    }
}
