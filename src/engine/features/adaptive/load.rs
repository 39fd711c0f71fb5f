//! Shrinks a limit while the origin is strained, and lets it grow back more slowly. Each Envoy does so alone.

use serde::{Deserialize, Serialize};

use crate::base::Response;
use crate::meter::{Algorithm, Meter};
use crate::policy::LoadTargets;

pub const STEP_MS: u64 = 1000;
/// The most that a limit shrinks, and grows, in one window. A change takes a window to show, so more would overshoot.
const MOST_SHRINKING: f64 = 0.2;
const MOST_GROWTH: f64 = 0.04;
/// The most that one answer counts, in multiples of its target. So a few slow ones cannot shrink the limit.
const MOST_STRAIN: f64 = 3.0;
/// The fewest answers that errors are taken as a share of. So one error in a quiet second is no strain.
const FEWEST_ANSWERS: f64 = 20.0;

/// Sums since the last step. Latency and load are shares of their targets.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LoadSamples {
    count: f64,
    latency: f64,
    errors: f64,
    reports: f64,
    load: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LoadController {
    answers: LoadSamples,
    stepped_ms: u64,
    /// The logarithm of the ceiling over the present limit.
    shrinkage: f64,
}

impl LoadSamples {
    /// Adds one answer. `response` is `None` for a client that left before it came.
    pub fn add(&mut self, targets: &LoadTargets, took_ms: f64, response: Option<&Response<'_>>) {
        self.count += 1.0;
        self.latency += (took_ms / targets.latency_ms as f64).min(MOST_STRAIN);
        let Some(response) = response else { return };
        if response.status() >= 500 {
            self.errors += 1.0;
        }
        if let Some((name, target)) = &targets.header
            && let Some(load) = response.load(name)
        {
            self.reports += 1.0;
            self.load += (load / target).min(MOST_STRAIN);
        }
    }

    /// How strained the origin is: above 0 when latency, load or errors are over their target.
    fn strain(&self, targets: &LoadTargets) -> f64 {
        let share = |sum: f64, count: f64| sum / count.max(1.0);
        let slowness = share(self.latency, self.count).max(share(self.load, self.reports)).ln();
        let failing = share(self.errors, self.count.max(FEWEST_ANSWERS)) - targets.errors;
        if self.errors > 0.0 { slowness.max(failing) } else { slowness }
    }
}

impl LoadController {
    /// Takes one worker's answers, and returns the share of the ceiling that applies now.
    pub fn absorb(
        &mut self,
        new: &LoadSamples,
        targets: &LoadTargets,
        meter: &Meter,
        min: u32,
        now_ms: u64,
    ) -> f64 {
        let old = self.answers;
        self.answers = LoadSamples {
            count: old.count + new.count,
            latency: old.latency + new.latency,
            errors: old.errors + new.errors,
            reports: old.reports + new.reports,
            load: old.load + new.load,
        };
        let elapsed_ms = now_ms.abs_diff(self.stepped_ms);
        if elapsed_ms >= STEP_MS {
            let lag_ms = if meter.algorithm == Algorithm::Concurrency { STEP_MS } else { meter.window_ms };
            let windows = elapsed_ms.min(2 * STEP_MS) as f64 / lag_ms.max(STEP_MS) as f64;
            let strain = std::mem::take(&mut self.answers).strain(targets);
            self.shrinkage += (strain * MOST_SHRINKING).clamp(-MOST_GROWTH, MOST_SHRINKING) * windows;
            self.stepped_ms = now_ms;
        }
        self.shrinkage = self.shrinkage.min((f64::from(meter.limit) / f64::from(min)).ln()).max(0.0);
        (-self.shrinkage).exp()
    }
}
