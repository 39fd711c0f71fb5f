//! Keeps the length of every wait when the time of day steps, back or forward.
//!
//! The engine runs on the time of day, which cookies, IDs and other Envoys share. A steady clock shows its steps.

use super::Edge;
use crate::base::Time;

/// The smallest step that counts. The two clocks are not read at one instant, so a smaller difference is noise.
const SMALLEST_STEP_US: u64 = 1000;

impl Edge {
    /// The time on the clock that never steps.
    pub(super) fn steady(&self, now: Time) -> Time {
        now.shifted(self.clock_offset_us.wrapping_neg())
    }

    /// Gives the time of day and a clock that never steps, read together.
    /// Call it before [`Self::on_request`], [`Self::on_answer`] and [`Self::poll`], which set and meet deadlines.
    pub fn compare_clocks(&mut self, now: Time, steady_us: u64) {
        let offset_us = now.us().wrapping_sub(steady_us) as i64;
        let step_us = offset_us.wrapping_sub(self.clock_offset_us);
        if step_us.unsigned_abs() < SMALLEST_STEP_US {
            return;
        }
        self.clock_offset_us = offset_us;
        self.bodies.shift_times(step_us);
        self.alarms.clear();
        for (stream, exchange) in &mut self.exchanges {
            exchange.shift_times(step_us);
            if let Some(at) = exchange.alarm() {
                self.alarms.insert((at, *stream));
            }
        }
        if let Some(limiter) = &mut self.limiter {
            limiter.shift_deadlines(step_us);
        }
    }
}
