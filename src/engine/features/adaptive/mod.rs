//! Watches routes and limits, sizes the adaptive ones, and notices anomalies.

mod hourly_baseline;
mod limits;
mod load;
mod series;
mod typical;

pub(crate) use self::limits::{AdaptiveLimits, RouteMetric};
pub use self::series::Series;
use crate::meter::Meter;
use crate::policy::{Adaptive, AdaptiveMethod};
use crate::protocol::{MINUTE_MS, Outlook, SeriesReport};

impl Adaptive {
    /// A report with no sample, which asks what has been learned for a limit with this ceiling.
    pub fn empty_report(&self, ceiling: &Meter) -> SeriesReport {
        let period_ms = match self.method {
            AdaptiveMethod::Typical { .. } => ceiling.window_ms.max(MINUTE_MS),
            _ => MINUTE_MS,
        };
        SeriesReport { name: self.series.clone(), period_ms, sample: None }
    }

    /// What `outlook` says that the limit should be; `None` until it has learned.
    pub fn learned(&self, ceiling: &Meter, outlook: &Outlook, now_ms: u64) -> Option<f64> {
        match self.method {
            AdaptiveMethod::Baseline { sigmas } => outlook.baseline(ceiling.window_ms, sigmas, now_ms),
            AdaptiveMethod::Typical { times } => outlook.typical.map(|mean| mean * times),
            AdaptiveMethod::Load(_) => None,
        }
    }

    /// The meter for a limit of about `size`, within the floor and the ceiling.
    pub fn resize(&self, ceiling: &Meter, size: Option<f64>) -> Meter {
        let limit = size.map_or(ceiling.limit, |size| (size.round() as u32).max(self.min).min(ceiling.limit));
        ceiling.resized(limit)
    }
}
