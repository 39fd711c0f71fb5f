//! At most `limit` different members in a sliding window.
//!
//! Each member also has three bytes of age (from when it joined to when it was last seen) and one of count:
//! the spends that hold it. It leaves early only when all of those are refunded.

use super::{Counting, MAX_ITEMS, Meter, Take, log, recent_items};

const ENTRY_BYTES: usize = 14;
const MAX_AGE_MS: u64 = (1 << 24) - 1;
/// The count of a member too old or too busy to keep track of. No refund drops it.
const SETTLED: u8 = u8::MAX;

type RecentItems<'a> = recent_items::RecentItems<'a, ENTRY_BYTES>;

pub struct Distinct;

impl Counting for Distinct {
    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64 {
        RecentItems::live(state, meter.window_ms, now_ms).wait_ms(meter, now_ms, take.item)
    }

    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        let members = RecentItems::live(state, meter.window_ms, now_ms);
        let at_ms = members.stamp(now_ms);
        let (joined_ms, _, count) = members.find(take.item).map_or((at_ms, at_ms, 0), history);
        let age_ms = at_ms.saturating_sub(joined_ms);
        let count = if age_ms > MAX_AGE_MS { SETTLED } else { count.saturating_add(1) };
        let [.., a, b, c] = age_ms.min(MAX_AGE_MS).to_be_bytes();
        *state = members.with(take.item, now_ms, &[a, b, c, count], MAX_ITEMS as usize);
        0
    }

    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take) {
        let members = RecentItems::live(state, meter.window_ms, now_ms);
        let mut entries = members.entries.to_vec();
        entries.retain_mut(|entry| {
            let (joined_ms, seen_ms, count) = history(entry);
            if recent_items::read(entry).1 == take.item
                && count != SETTLED
                && (joined_ms..=seen_ms).contains(&spent_ms)
            {
                entry[ENTRY_BYTES - 1] = count.saturating_sub(1);
            }
            entry[ENTRY_BYTES - 1] > 0
        });
        *state = entries.into_flattened();
    }

    fn rewind(&self, _: &Meter, state: &mut Vec<u8>, now_ms: u64) {
        log::rewind::<ENTRY_BYTES>(state, now_ms);
    }

    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64 {
        RecentItems::expires_ms(state, meter.window_ms)
    }

    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
        RecentItems::live(state, meter.window_ms, now_ms).entries.len() as u64
    }
}

/// When it joined, when it was last seen, and its count.
fn history(entry: &[u8; ENTRY_BYTES]) -> (u64, u64, u8) {
    let (seen_ms, _) = recent_items::read(entry);
    let [.., a, b, c, count] = *entry;
    (seen_ms.saturating_sub(u32::from_be_bytes([0, a, b, c]).into()), seen_ms, count)
}
