//! Slots on lease: each is held for one window, unless it is renewed or released.
//!
//! The state is the number of released slots, those slots, then the held ones. Released slots are
//! remembered for a moment, so that a renewal which the release overtook does not take the slot again.

use super::{Counting, MAX_ITEMS, Meter, Take, log, recent_items};

const REMEMBERED_MS: u64 = 2000;
const REMEMBERED_SLOTS: usize = 16;

type RecentItems<'a> = recent_items::RecentItems<'a, { log::ENTRY_BYTES }>;

pub struct Concurrency;

impl Counting for Concurrency {
    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64 {
        live(meter, state, now_ms).1.wait_ms(meter, now_ms, take.item)
    }

    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        let (released, held) = live(meter, state, now_ms);
        let held = match released.find(take.item) {
            Some(_) => held.without(take.item),
            None => held.with(take.item, now_ms, &[], MAX_ITEMS as usize),
        };
        *state = join(released.entries.as_flattened(), &held);
        0
    }

    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, _: u64, take: Take) {
        let (released, held) = live(meter, state, now_ms);
        *state = join(&released.with(take.item, now_ms, &[], REMEMBERED_SLOTS), &held.without(take.item));
    }

    fn rewind(&self, _: &Meter, state: &mut Vec<u8>, now_ms: u64) {
        let (released, held) = split(state);
        let mut released = released.to_vec();
        let mut held = held.to_vec();
        log::rewind::<{ log::ENTRY_BYTES }>(&mut released, now_ms);
        log::rewind::<{ log::ENTRY_BYTES }>(&mut held, now_ms);
        *state = join(&released, &held);
    }

    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64 {
        let (released, held) = split(state);
        RecentItems::expires_ms(released, REMEMBERED_MS).max(RecentItems::expires_ms(held, meter.window_ms))
    }

    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
        live(meter, state, now_ms).1.entries.len() as u64
    }
}

fn live<'a>(meter: &Meter, state: &'a [u8], now_ms: u64) -> (RecentItems<'a>, RecentItems<'a>) {
    let (released, held) = split(state);
    (RecentItems::live(released, REMEMBERED_MS, now_ms), RecentItems::live(held, meter.window_ms, now_ms))
}

fn split(state: &[u8]) -> (&[u8], &[u8]) {
    let Some((count, rest)) = state.split_first() else { return (&[], &[]) };
    rest.split_at_checked(usize::from(*count) * log::ENTRY_BYTES).unwrap_or_default()
}

fn join(released: &[u8], held: &[u8]) -> Vec<u8> {
    [&[(released.len() / log::ENTRY_BYTES) as u8], released, held].concat()
}
