//! Items, least recently seen first. An entry is a log entry with the item in place of the cost, and
//! then `N - 10` bytes of the algorithm's own.

use super::{Meter, log};

pub struct RecentItems<'a, const N: usize> {
    pub entries: &'a [[u8; N]],
}

impl<'a, const N: usize> RecentItems<'a, N> {
    /// The items that were seen within `life_ms`.
    pub fn live(text: &'a [u8], life_ms: u64, now_ms: u64) -> Self {
        let entries = text.as_chunks().0;
        Self { entries: &entries[entries.partition_point(|entry| read(entry).0 + life_ms <= now_ms)..] }
    }

    pub fn find(&self, item: u32) -> Option<&'a [u8; N]> {
        self.entries.iter().rfind(|entry| read(entry).1 == item)
    }

    /// How long until `item` fits. A known item always does.
    pub fn wait_ms(&self, meter: &Meter, now_ms: u64, item: u32) -> u64 {
        match self.entries.len().checked_sub(meter.limit as usize) {
            Some(last_to_leave) if self.find(item).is_none() => {
                self.entries.get(last_to_leave).map_or(now_ms, |entry| read(entry).0) + meter.window_ms
                    - now_ms
            }
            _ => 0,
        }
    }

    /// The time to give a new entry: `now_ms`, unless the newest entry is later.
    pub fn stamp(&self, now_ms: u64) -> u64 {
        self.entries.last().map_or(now_ms, |last| read(last).0.max(now_ms))
    }

    pub fn without(&self, item: u32) -> Vec<u8> {
        let mut text = self.entries.as_flattened().to_vec();
        if let Some(index) = self.entries.iter().rposition(|entry| read(entry).1 == item) {
            text.drain(index * N..(index + 1) * N);
        }
        text
    }

    /// The entries, with `item` as the newest of at most `most`.
    pub fn with(&self, item: u32, now_ms: u64, extra: &[u8], most: usize) -> Vec<u8> {
        let mut text = self.without(item);
        text.extend(log::write(self.stamp(now_ms), item));
        text.extend(extra);
        text.drain(..text.len().saturating_sub(most * N));
        text
    }

    pub fn expires_ms(text: &[u8], life_ms: u64) -> u64 {
        text.as_chunks::<N>().0.last().map_or(0, |last| read(last).0 + life_ms)
    }
}

/// When it was last seen, and the item.
pub fn read<const N: usize>(entry: &[u8; N]) -> (u64, u32) {
    entry.first_chunk().map(log::read).unwrap_or_default()
}
