//! A count for each tenth of the window. The oldest is weighted by how much of it the window still covers.

use super::{Counting, Meter, Take, log};

const PARTS: u64 = 10;
/// The most entries. That is twice what one window needs, as a lengthened window keeps the old parts beside the new.
const MAX_ENTRIES: usize = 24;

pub struct SlidingCounter;

impl Counting for SlidingCounter {
    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64 {
        let Some(room) = meter.limit.checked_sub(take.cost).map(u64::from) else { return meter.window_ms };
        let entries = log::live(state, life_ms(meter), now_ms);
        let mut newer: u64 = entries.clone().map(|(_, cost)| cost).sum();
        if newer <= room {
            return 0;
        }
        let mut oldest_from_ms = now_ms;
        for (at_ms, cost) in entries {
            let ends_ms = at_ms + life_ms(meter);
            newer -= cost;
            if let Some(allowed) = room.checked_sub(newer) {
                return (ends_ms - allowed * step_ms(meter) / cost).max(oldest_from_ms) - now_ms;
            }
            oldest_from_ms = ends_ms;
        }
        meter.window_ms
    }

    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        log::prune(state, life_ms(meter), now_ms);
        log::add(state, stamp(meter, now_ms), take.cost);
        log::keep_newest(state, MAX_ENTRIES);
        0
    }

    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take) {
        log::prune(state, life_ms(meter), now_ms);
        log::remove(state, stamp(meter, spent_ms), take.cost);
    }

    fn rewind(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64) {
        if log::newest_ms::<{ log::ENTRY_BYTES }>(state) > now_ms {
            log::rewind::<{ log::ENTRY_BYTES }>(state, stamp(meter, now_ms));
            log::prune(state, life_ms(meter), now_ms);
        }
    }

    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64 {
        log::expires_ms(state, life_ms(meter))
    }

    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
        log::live(state, life_ms(meter), now_ms).map(|(_, cost)| cost).sum()
    }
}

fn step_ms(meter: &Meter) -> u64 {
    meter.window_ms.div_ceil(PARTS).max(1)
}

fn life_ms(meter: &Meter) -> u64 {
    meter.window_ms + step_ms(meter)
}

fn stamp(meter: &Meter, now_ms: u64) -> u64 {
    now_ms - now_ms % step_ms(meter)
}
