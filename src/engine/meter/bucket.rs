//! Both buckets are a level that spending raises, and that drains at `limit` a window.
//!
//! The state is a past level, then a log of the latest spends. A refund takes its spend out of the log, which
//! leaves exactly the level that there would have been without it. Only a refundable meter keeps a log.

use super::{Counting, MAX_WINDOW_MS, Meter, Take, log};

const REFUNDABLE_SPENDS: usize = 16;
/// The longest wait. A huge bucket with a trickle of a refill would otherwise give times that overflow.
const LONGEST_MS: u64 = 100 * MAX_WINDOW_MS;
/// The size of a stored level, which is two log entries: the time and the whole tokens, then the part of one.
const LEVEL_BYTES: usize = 2 * log::ENTRY_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Bucket {
    /// The level is the tokens that are missing.
    Token,
    /// The level is the work ahead of a new request, which waits for it to drain.
    Leaky,
}

/// A bucket's level at one time. A token is `window_ms` units, so exactly `limit` units drain each millisecond.
#[derive(Clone, Copy, Default)]
struct Level {
    at_ms: u64,
    units: u128,
}

impl Counting for Bucket {
    fn capacity(&self, meter: &Meter) -> u32 {
        match self {
            Self::Token => meter.burst,
            // Into an empty bucket a request goes at once, so it needs no room in the queue.
            Self::Leaky => self.size(meter).max(meter.limit),
        }
    }

    fn wait_ms(&self, meter: &Meter, state: &[u8], now_ms: u64, take: Take) -> u64 {
        if take.cost > self.capacity(meter) {
            return meter.window_ms;
        }
        let room = units(meter, self.size(meter).saturating_sub(take.cost).into());
        self.level(meter, state).drained(meter, now_ms).falls_to(meter, room, now_ms)
    }

    fn spend(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, take: Take) -> u64 {
        let (mut past, mut spends) = self.read_live(meter, state, now_ms);
        let level = self.replay(meter, past, &spends).drained(meter, now_ms);
        log::add(&mut spends, level.at_ms, take.cost);
        let kept = if meter.refundable { REFUNDABLE_SPENDS } else { 0 };
        past = self.replay(meter, past, &spends[..spends.len().saturating_sub(kept * log::ENTRY_BYTES)]);
        log::keep_newest(&mut spends, kept);
        write(meter, state, past, &spends);
        if *self == Self::Leaky { level.falls_to(meter, 0, now_ms) } else { 0 }
    }

    fn refund(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64, spent_ms: u64, take: Take) {
        let (mut past, mut spends) = self.read_live(meter, state, now_ms);
        if !log::remove(&mut spends, spent_ms, take.cost) && spent_ms <= past.at_ms {
            // Too old for the log. Whatever of it could not have drained yet is surely still there.
            let spent = Level { at_ms: spent_ms, units: units(meter, take.cost.into()) };
            past.units = past.units.saturating_sub(spent.drained(meter, past.at_ms).units);
        }
        write(meter, state, past, &spends);
    }

    fn rewind(&self, meter: &Meter, state: &mut Vec<u8>, now_ms: u64) {
        let lead_ms = self.level(meter, state).at_ms.saturating_sub(now_ms);
        if lead_ms > 0 {
            let (past, spends) = self.read(meter, state);
            let past = Level { at_ms: past.at_ms.saturating_sub(lead_ms), ..past };
            let mut spends = spends.to_vec();
            log::rewind::<{ log::ENTRY_BYTES }>(&mut spends, now_ms);
            write(meter, state, past, &spends);
        }
    }

    fn expires_ms(&self, meter: &Meter, state: &[u8]) -> u64 {
        self.level(meter, state).falls_to(meter, 0, 0)
    }

    fn used(&self, meter: &Meter, state: &[u8], now_ms: u64) -> u64 {
        self.level(meter, state).drained(meter, now_ms).units.div_ceil(units(meter, 1)) as u64
    }
}

impl Bucket {
    /// The tokens that it holds. A leaky bucket holds its queue, and the request that is leaving.
    fn size(self, meter: &Meter) -> u32 {
        meter.burst.saturating_add((self == Self::Leaky).into())
    }

    /// The highest level. Forced spends run up a debt of one window at most.
    fn brim(self, meter: &Meter) -> u128 {
        units(meter, u64::from(self.size(meter)) + u64::from(meter.limit))
    }

    /// The level just after the latest spend.
    fn level(self, meter: &Meter, state: &[u8]) -> Level {
        let (past, spends) = self.read(meter, state);
        self.replay(meter, past, spends)
    }

    fn replay(self, meter: &Meter, past: Level, spends: &[u8]) -> Level {
        spends.as_chunks().0.iter().map(log::read).fold(past, |level, (at_ms, cost)| {
            let level = level.drained(meter, at_ms);
            Level { units: (level.units + units(meter, cost.into())).min(self.brim(meter)), ..level }
        })
    }

    fn read<'a>(self, meter: &Meter, state: &'a [u8]) -> (Level, &'a [u8]) {
        let [first, second, ..] = state.as_chunks().0 else { return Default::default() };
        let (at_ms, tokens) = log::read(first);
        let (part, _) = log::read(second);
        // The part was measured in the window of its time, which may have been longer.
        let units = units(meter, tokens.into()) + u128::from(part).min(units(meter, 1) - 1);
        (Level { at_ms, units: units.min(self.brim(meter)) }, &state[LEVEL_BYTES..])
    }

    /// As [`Self::read`], but a bucket that has run dry has no history that matters.
    fn read_live(self, meter: &Meter, state: &[u8], now_ms: u64) -> (Level, Vec<u8>) {
        let is_dry = self.level(meter, state).drained(meter, now_ms).units == 0;
        let (past, spends) = self.read(meter, if is_dry { &[] } else { state });
        (past, spends.to_vec())
    }
}

impl Level {
    fn drained(self, meter: &Meter, until_ms: u64) -> Self {
        let drained = u128::from(until_ms.saturating_sub(self.at_ms)) * u128::from(meter.limit);
        Self { at_ms: self.at_ms.max(until_ms), units: self.units.saturating_sub(drained) }
    }

    /// How long after `from_ms`, which is not after `self.at_ms`, it is down to `units`; 0 if it is already.
    fn falls_to(self, meter: &Meter, units: u128, from_ms: u64) -> u64 {
        match self.units.saturating_sub(units).div_ceil(meter.limit.max(1).into()) {
            0 => 0,
            takes_ms => self.at_ms - from_ms + takes_ms.min(LONGEST_MS.into()) as u64,
        }
    }
}

fn units(meter: &Meter, tokens: u64) -> u128 {
    u128::from(tokens) * u128::from(meter.window_ms.max(1))
}

fn write(meter: &Meter, state: &mut Vec<u8>, past: Level, spends: &[u8]) {
    let token = units(meter, 1);
    state.clear();
    state.extend(log::write(past.at_ms, (past.units / token) as u32));
    state.extend(log::write((past.units % token) as u64, 0));
    state.extend(spends);
}
