//! Watches routes and limits, sizes the adaptive ones, and notices anomalies.

mod load;
mod rhythm;
mod series;
mod typical;
mod watcher;

pub use self::rhythm::Norm;
pub use self::series::{MINUTE_MS, Onset, Outlook, Report, Sample, Series};
pub use self::typical::{Clients, MAX_SAMPLED_CLIENTS};
pub(crate) use self::watcher::{Sign, Watcher};
use crate::meter::Meter;
use crate::policy::{Adaptive, Method};

impl Adaptive {
    /// Asks what has been learned for a limit with this ceiling.
    pub fn inquiry(&self, ceiling: &Meter) -> Report {
        let period_ms = match self.method {
            Method::Typical { .. } => ceiling.window_ms.max(MINUTE_MS),
            _ => MINUTE_MS,
        };
        Report { name: self.series.clone(), period_ms, sample: None }
    }

    /// What `outlook` says that the limit should be; `None` until it has learned.
    pub fn learned(&self, ceiling: &Meter, outlook: &Outlook, now_ms: u64) -> Option<f64> {
        match self.method {
            Method::Baseline { sigmas } => outlook.baseline(ceiling.window_ms, sigmas, now_ms),
            Method::Typical { times } => outlook.typical.map(|mean| mean * times),
            Method::Load(_) => None,
        }
    }

    /// The meter for a limit of about `size`, within the floor and the ceiling.
    pub fn resize(&self, ceiling: &Meter, size: Option<f64>) -> Meter {
        let limit = size.map_or(ceiling.limit, |size| (size.round() as u32).max(self.min).min(ceiling.limit));
        let scale = |part: u32| (u64::from(part) * u64::from(limit)).div_ceil(ceiling.limit.into()) as u32;
        Meter { limit, burst: scale(ceiling.burst), low: scale(ceiling.low), ..*ceiling }
    }
}
