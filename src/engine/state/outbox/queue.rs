//! A bounded queue of one kind of report.

use std::collections::VecDeque;

use crate::base::Time;

pub const MAX_QUEUED: usize = 8192;

/// The IDs in one list of a sync. Clients choose their length, and the limiter refuses a body that is too long.
const MAX_ID_BYTES: usize = 32 << 10;

pub struct ReportQueue<T>(VecDeque<T>);

impl<T> Default for ReportQueue<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> ReportQueue<T> {
    /// Returns whether there was room.
    #[must_use]
    pub fn push(&mut self, report: T) -> bool {
        let has_room = self.0.len() < MAX_QUEUED;
        if has_room {
            self.0.push_back(report);
        }
        has_room
    }

    /// Returns whether there was room for all.
    #[must_use]
    pub fn push_all(&mut self, reports: Vec<T>) -> bool {
        reports.into_iter().all(|report| self.push(report))
    }

    /// Removes the oldest, up to `most`.
    pub fn take(&mut self, most: usize) -> Vec<T> {
        self.0.drain(..self.0.len().min(most)).collect()
    }

    /// As [`Self::take`], with no more than [`MAX_ID_BYTES`] of IDs.
    pub fn take_with_ids(&mut self, most: usize, id_bytes: impl Fn(&T) -> usize) -> Vec<T> {
        let mut bytes = 0;
        let fitting = self.0.iter().take(most).take_while(|report| {
            bytes += id_bytes(report);
            bytes <= MAX_ID_BYTES
        });
        self.take(fitting.count())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> ReportQueue<(T, Time)> {
    /// Removes those whose time is up. Returns whether there were any.
    pub fn expire(&mut self, now: Time) -> bool {
        let before = self.0.len();
        self.0.retain(|(_, until)| until.ms() > now.ms());
        self.0.len() < before
    }
}
