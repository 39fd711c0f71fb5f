//! What one count is like in a minute of each hour of the day, and whether it has left that range.

use serde::{Deserialize, Serialize};

use crate::protocol::Norm;

/// Three days' minutes: a weekend alone must not pass for the norm.
const LEARNED: u16 = 180;
/// Older minutes fade over about a week.
const MEMORY: u16 = 420;
/// A minute further than this from the mean is strange, and is not learned.
const STRANGE_SIGMAS: f64 = 4.0;
/// Added to that, so that one request to a quiet route is not strange, and a handful is no anomaly.
const SLACK: f64 = 2.0;
const ANOMALY_SLACK: f64 = 10.0;
/// An hour that is strange for three days running has changed for good, and is learned afresh.
const NEW_NORM: u16 = 180;
/// Minutes in a row that start an anomaly, and that end one.
const SUSTAINED: u8 = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HourlyBaseline {
    hours: [Hour; 24],
    pub is_anomalous: bool,
    /// Minutes in a row that speak against `is_anomalous`.
    contrary: u8,
    /// The last minute was strange, so this one may only be a lull in an attack.
    is_wary: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Hour {
    minutes: u16,
    mean: f32,
    variance: f32,
    strange: u16,
}

impl HourlyBaseline {
    /// `minute` counts from 1970. `None` until that hour of the day is learned.
    pub fn norm(&self, minute: u64) -> Option<Norm> {
        let hour = self.hours[hour_of_day(minute)];
        let mean = f64::from(hour.mean);
        // However steady the past was, no day is within a tenth of the last.
        (hour.minutes >= LEARNED)
            .then(|| Norm { mean, deviation: f64::from(hour.variance).sqrt().max(mean / 10.0) })
    }

    /// Returns the norm that was left, if this minute starts an anomaly.
    pub fn learn(&mut self, minute: u64, count: f64) -> Option<Norm> {
        let norm = self.norm(minute);
        let outside =
            |slack| norm.filter(|it| (count - it.mean).abs() > STRANGE_SIGMAS * it.deviation + slack);
        let (is_strange, left) = (outside(SLACK).is_some(), outside(ANOMALY_SLACK));
        let hour = &mut self.hours[hour_of_day(minute)];
        match (is_strange, std::mem::replace(&mut self.is_wary, is_strange)) {
            (false, false) => hour.learn(count as f32),
            (false, true) => {}
            (true, _) if hour.strange + 1 >= NEW_NORM => *hour = Hour::default(),
            (true, _) => hour.strange += 1,
        }
        self.contrary = if left.is_some() == self.is_anomalous { 0 } else { self.contrary.saturating_add(1) };
        (self.contrary >= SUSTAINED)
            .then(|| (self.is_anomalous, self.contrary) = (left.is_some(), 0))
            .and(left)
    }
}

impl Hour {
    fn learn(&mut self, count: f32) {
        self.minutes = self.minutes.min(MEMORY - 1) + 1;
        let (weight, gap) = (1.0 / f32::from(self.minutes), count - self.mean);
        self.mean += weight * gap;
        self.variance = (1.0 - weight) * (self.variance + weight * gap * gap);
        self.strange = self.strange.saturating_sub(1);
    }
}

fn hour_of_day(minute: u64) -> usize {
    (minute / 60 % 24) as usize
}
