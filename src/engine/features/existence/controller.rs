//! A PID controller for how long misses are remembered. Each Envoy runs its own, on the answers that it sees.
//!
//! It works on logarithms, as twice the time halves the repeated misses that reach the origin.

use serde::{Deserialize, Serialize};

use crate::policy::TtlControl;

const STEP_MS: u64 = 1000;
const PROPORTIONAL: f64 = 0.3;
/// The integral gain for each span of the present lifetime, which is how long a change takes to show.
const INTEGRAL: f64 = 0.5;
const DERIVATIVE: f64 = 0.1;
/// The share of each target that the controller aims at, so as to stay under it.
const AIM: f64 = 0.9;
const LARGEST_ERROR: f64 = 1.5;
const SHORTEST_SMOOTHING_S: f64 = 5.0;

/// The origin's answers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct OriginResults {
    pub count: f64,
    pub empty: f64,
    /// Those that reported a load, and its sum.
    pub reports: f64,
    pub load: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TtlController {
    /// The answers so far, of which older ones weigh less.
    smoothed: OriginResults,
    /// The last error, then the one before.
    errors: [f64; 2],
    stepped_ms: u64,
    seconds: f64,
}

impl TtlController {
    /// Takes one worker's results, and returns the time that applies now.
    pub fn absorb(&mut self, new: OriginResults, control: &TtlControl, start_ms: u64, now_ms: u64) -> u64 {
        if self.stepped_ms == 0 {
            self.stepped_ms = now_ms;
            self.seconds = start_ms as f64 / 1000.0;
        }
        self.smoothed = self.smoothed.blend(1.0, new);
        let elapsed_ms = now_ms.abs_diff(self.stepped_ms);
        if elapsed_ms >= STEP_MS {
            self.step(control, elapsed_ms.min(5 * STEP_MS) as f64 / 1000.0);
            self.stepped_ms = now_ms;
        }
        self.seconds = self.seconds.clamp(control.min_ms as f64 / 1000.0, control.max_ms as f64 / 1000.0);
        (self.seconds * 1000.0) as u64
    }

    /// Takes one step. It moves the output and keeps no sum, so nothing winds up at either end.
    fn step(&mut self, control: &TtlControl, elapsed_s: f64) {
        let OriginResults { count, empty, reports, load } = self.smoothed;
        // A miss or two among few answers is no attack.
        let empty_share = empty / count.max(1.0 / control.empty);
        let strain = (empty_share / control.empty).max(load / reports.max(1.0) / control.load);
        let error = (strain / AIM).ln().clamp(-LARGEST_ERROR, LARGEST_ERROR);
        let [last, before] = self.errors;
        let lag_s = self.seconds.max(SHORTEST_SMOOTHING_S);
        let change = PROPORTIONAL * (error - last)
            + INTEGRAL * error * elapsed_s / lag_s
            + DERIVATIVE * (error - 2.0 * last + before);
        self.seconds *= change.exp();
        self.errors = [error, last];
        // Misses that were remembered together expire together, so the smoothing must span their wave.
        self.smoothed = self.smoothed.blend((-elapsed_s / lag_s).exp(), OriginResults::default());
    }
}

impl OriginResults {
    fn blend(self, weight: f64, new: Self) -> Self {
        Self {
            count: self.count * weight + new.count,
            empty: self.empty * weight + new.empty,
            reports: self.reports * weight + new.reports,
            load: self.load * weight + new.load,
        }
    }
}
