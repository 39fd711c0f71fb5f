//! What one count is like in a minute of each hour of the day, and whether it has left that range.

use serde::{Deserialize, Serialize};

use crate::protocol::Norm;

/// The minutes that an hour needs before it has a norm. That is three days, so a weekend alone is not enough.
const LEARNED: u16 = 180;
/// The minutes over which older ones fade: about a week.
const MEMORY: u16 = 420;
/// The deviations from the mean beyond which a minute is strange, and is not learned.
const STRANGE_SIGMAS: f64 = 4.0;
/// Requests that are added to that distance, so that one request to a quiet route is not strange, and a handful is no
/// anomaly.
const SLACK: f64 = 2.0;
const ANOMALY_SLACK: f64 = 10.0;
/// The strange minutes after which an hour has changed for good, and is learned afresh: three days.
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
    /// The norm at `minute`, which counts from 1970. `None` until that hour of the day is learned.
    pub fn norm(&self, minute: u64) -> Option<Norm> {
        let hour = self.hours[hour_of_day(minute)];
        if hour.minutes < LEARNED {
            return None;
        }
        let mean = f64::from(hour.mean);
        // However steady the past was, no day is within a tenth of the last.
        Some(Norm { mean, deviation: f64::from(hour.variance).sqrt().max(mean / 10.0) })
    }

    /// Takes in one minute's count. If that starts an anomaly, returns the norm that it has left.
    pub fn learn(&mut self, minute: u64, count: f64) -> Option<Norm> {
        let norm = self.norm(minute);
        let is_outside =
            |slack| norm.is_some_and(|it| (count - it.mean).abs() > STRANGE_SIGMAS * it.deviation + slack);
        let is_strange = is_outside(SLACK);
        let is_anomalous = is_outside(ANOMALY_SLACK);

        let hour = &mut self.hours[hour_of_day(minute)];
        if is_strange && hour.strange + 1 >= NEW_NORM {
            *hour = Hour::default();
        } else if is_strange {
            hour.strange += 1;
        } else if !self.is_wary {
            hour.learn(count as f32);
        }
        self.is_wary = is_strange;

        self.contrary = if is_anomalous == self.is_anomalous { 0 } else { self.contrary.saturating_add(1) };
        if self.contrary < SUSTAINED {
            return None;
        }
        self.is_anomalous = is_anomalous;
        self.contrary = 0;
        if is_anomalous { norm } else { None }
    }
}

impl Hour {
    fn learn(&mut self, count: f32) {
        self.minutes = self.minutes.min(MEMORY - 1) + 1;
        let weight = 1.0 / f32::from(self.minutes);
        let gap = count - self.mean;
        self.mean += weight * gap;
        self.variance = (1.0 - weight) * (self.variance + weight * gap * gap);
        self.strange = self.strange.saturating_sub(1);
    }
}

fn hour_of_day(minute: u64) -> usize {
    (minute / 60 % 24) as usize
}
