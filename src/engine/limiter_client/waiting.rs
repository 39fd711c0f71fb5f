//! The clock that verdicts' deadlines run on. It leaves out the time that a worker spends on its own backlog.
//!
//! A worker sends callouts and reads answers once in each turn of its event loop, and ticks once too. Under a flood
//! one turn can outlast the whole timeout, and the limiter is not to blame for that.

use crate::base::{BUSY_TICK_MS, Time};

/// The turns that a verdict is waited for, however long they take. A new connection needs four or five.
const MIN_TURNS: u64 = 10;
/// Ticks that are no further apart than this show a worker that keeps up.
const PROMPT_TICK_US: u64 = 2 * BUSY_TICK_MS * 1000;

pub struct WaitingClock {
    timeout_us: u64,
    /// Up to when the host's time has been counted. `None` for a host that never ticks, and so has no backlog.
    counted_to_us: Option<u64>,
    reading_us: u64,
    last_turn_us: u64,
    /// How far the time of day has stepped in all.
    stepped_us: i64,
}

impl WaitingClock {
    pub fn new(timeout_us: u64) -> Self {
        Self { timeout_us, counted_to_us: None, reading_us: 0, last_turn_us: 0, stepped_us: 0 }
    }

    pub fn read(&self, now: Time) -> u64 {
        if self.counted_to_us.is_some() {
            self.reading_us
        } else {
            now.us().saturating_sub_signed(self.stepped_us)
        }
    }

    pub fn tick(&mut self, now: Time) {
        let Some(from_us) = self.counted_to_us.replace(now.us()) else {
            self.reading_us = now.us().saturating_sub_signed(self.stepped_us);
            return;
        };
        self.last_turn_us = now.us().saturating_sub(from_us);
        self.reading_us += if self.last_turn_us <= PROMPT_TICK_US {
            self.last_turn_us
        } else {
            self.last_turn_us.min(self.timeout_us / MIN_TURNS)
        };
    }

    /// Leaves out the time since the last tick, in which nobody waited.
    pub fn skip(&mut self, now: Time) {
        if let Some(counted_to_us) = &mut self.counted_to_us {
            *counted_to_us = now.us();
        }
    }

    /// Leaves out a step of the time of day.
    pub fn leave_out(&mut self, step_us: i64) {
        self.stepped_us = self.stepped_us.wrapping_add(step_us);
        self.counted_to_us = self.counted_to_us.map(|at_us| at_us.saturating_add_signed(step_us));
    }

    pub fn last_turn_ms(&self) -> u64 {
        self.last_turn_us / 1000
    }
}
