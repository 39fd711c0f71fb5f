//! A log of admissions, oldest first: six bytes of time in milliseconds, then four of cost.

use super::Meter;

/// Above this limit, times are rounded up to a hundredth of the window, which bounds the log.
const EXACT_UP_TO: u32 = 1000;
const ENTRY_BYTES: usize = 10;

type Entry = [u8; ENTRY_BYTES];

pub fn wait_ms(meter: &Meter, state: &[u8], now_ms: u64, cost: u32) -> u64 {
    let mut excess = (used(meter, state, now_ms) + u64::from(cost)).saturating_sub(meter.limit.into());
    if excess == 0 {
        return 0;
    }
    for (at_ms, spent) in live(meter, state, now_ms).iter().map(read) {
        excess = excess.saturating_sub(spent.into());
        if excess == 0 {
            return at_ms + meter.window_ms - now_ms;
        }
    }
    meter.window_ms
}

pub fn spend(meter: &Meter, state: &mut Vec<u8>, now_ms: u64, cost: u32) {
    let kept = live(meter, state, now_ms).len().min(EXACT_UP_TO as usize + 200);
    state.drain(..state.len() - kept * ENTRY_BYTES);
    let at_ms = stamp(meter, now_ms);
    match state.as_chunks_mut().0.last_mut() {
        Some(last) if read(last).0 >= at_ms => *last = write(read(last).0, read(last).1.saturating_add(cost)),
        _ => state.extend(write(at_ms, cost)),
    }
}

pub fn refund(meter: &Meter, state: &mut [u8], spent_ms: u64, cost: u32) {
    let at_ms = stamp(meter, spent_ms);
    if let Some(entry) = state.as_chunks_mut().0.iter_mut().rfind(|entry| read(entry).0 == at_ms) {
        *entry = write(at_ms, read(entry).1.saturating_sub(cost));
    }
}

pub fn expires_ms(meter: &Meter, state: &[u8]) -> u64 {
    state.as_chunks().0.last().map_or(0, |last| read(last).0 + meter.window_ms)
}

pub fn used(meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
    live(meter, state, now_ms).iter().map(|entry| u64::from(read(entry).1)).sum()
}

fn live<'a>(meter: &Meter, state: &'a [u8], now_ms: u64) -> &'a [Entry] {
    let entries = state.as_chunks().0;
    &entries[entries.partition_point(|entry| read(entry).0 + meter.window_ms <= now_ms)..]
}

fn stamp(meter: &Meter, now_ms: u64) -> u64 {
    let step = if meter.limit > EXACT_UP_TO { (meter.window_ms / 100).max(1) } else { 1 };
    now_ms.next_multiple_of(step)
}

fn read(&[a, b, c, d, e, f, cost @ ..]: &Entry) -> (u64, u32) {
    (u64::from_be_bytes([0, 0, a, b, c, d, e, f]), u32::from_be_bytes(cost))
}

fn write(at_ms: u64, cost: u32) -> Entry {
    let ([_, _, a, b, c, d, e, f], [g, h, i, j]) = (at_ms.to_be_bytes(), cost.to_be_bytes());
    [a, b, c, d, e, f, g, h, i, j]
}
