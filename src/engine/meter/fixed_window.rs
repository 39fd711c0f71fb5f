//! One count, which starts again at each multiple of the window since the Unix epoch, plus its offset.
//!
//! The state is one log entry: the time of the latest spend, and the count.

use super::{Counting, Meter, Take, log};

pub struct FixedWindow;

impl Counting for FixedWindow {
    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64 {
        let (at_ms, count) = current(meter, state, now_ms);
        match meter.limit.checked_sub(take.cost) {
            Some(room) if count <= room => 0,
            Some(_) => end_ms(meter, at_ms) - now_ms,
            None => meter.window_ms,
        }
    }

    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        let (at_ms, count) = current(meter, state, now_ms);
        store(state, at_ms.max(now_ms), count.saturating_add(take.cost));
        0
    }

    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take) {
        let (at_ms, count) = current(meter, state, now_ms);
        let same_window = end_ms(meter, spent_ms) == end_ms(meter, at_ms);
        store(state, at_ms, count.saturating_sub(if same_window { take.cost } else { 0 }));
    }

    fn rewind(&self, _: &Meter, state: &mut Vec<u8>, now_ms: u64) {
        log::rewind::<{ log::ENTRY_BYTES }>(state, now_ms);
    }

    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64 {
        state.first_chunk().map_or(0, |entry| end_ms(meter, log::read(entry).0))
    }

    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
        current(meter, state, now_ms).1.into()
    }
}

fn current(meter: &Meter, state: &[u8], now_ms: u64) -> (u64, u32) {
    state.first_chunk().map(log::read).filter(|(at_ms, _)| end_ms(meter, *at_ms) > now_ms).unwrap_or_default()
}

fn store(state: &mut Vec<u8>, at_ms: u64, count: u32) {
    state.clear();
    log::add(state, at_ms, count);
}

pub fn end_ms(meter: &Meter, at_ms: u64) -> u64 {
    let window_ms = meter.window_ms.max(1);
    at_ms + window_ms - (at_ms + window_ms - meter.offset_ms % window_ms) % window_ms
}
