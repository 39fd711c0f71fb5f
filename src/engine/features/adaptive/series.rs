//! All that is learned about one route or limit. The limiter keeps it in Redis; with none, the Envoy does.

use serde::{Deserialize, Serialize};

use super::hourly_baseline::HourlyBaseline;
use super::typical::Typical;
use crate::protocol::{MINUTE_MS, Onset, Outlook, SeriesReport, SeriesSample};

/// The time after a period's end over which workers spread their reports.
pub const REPORT_SPREAD_MS: u64 = 30_000;
/// How long after its end a period is taken to be fully reported.
const GRACE_MS: u64 = REPORT_SPREAD_MS + 15_000;
/// The first byte of a stored series. The rest is positional.
const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    period_ms: u64,
    /// The periods that may yet get reports, oldest first.
    open: Vec<SeriesSample>,
    baselines: Vec<HourlyBaseline>,
    typical: Typical,
}

impl Series {
    pub const MAX_COUNTS: usize = 3;

    /// How long it is kept after its last report.
    pub fn life_ms(report: &SeriesReport) -> u64 {
        (14 * 86_400_000).max(2 * report.period_ms)
    }

    /// Reads a stored series. One that cannot be read is learned afresh.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        bytes.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes(rest).ok()).unwrap_or_default()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(&(VERSION, self)).unwrap_or_default()
    }

    /// Takes in a report, and returns what has been learned. A report with no sample changes nothing.
    pub fn absorb(&mut self, report: &SeriesReport, now_ms: u64) -> Outlook {
        if self.period_ms != report.period_ms {
            *self = Self { period_ms: report.period_ms, ..Self::default() };
        }
        let onsets = match &report.sample {
            Some(sample) => self.add(sample, now_ms),
            None => Vec::new(),
        };
        let hour = now_ms / MINUTE_MS / 60;
        Outlook {
            hour,
            norms: [23, 0, 1].map(|ahead| self.baselines.first()?.norm((hour + ahead) * 60)),
            typical: self.typical.mean(),
            anomalous: self.baselines.iter().map(|baseline| baseline.is_anomalous).collect(),
            onsets,
        }
    }

    fn add(&mut self, sample: &SeriesSample, now_ms: u64) -> Vec<Onset> {
        let period_ms = self.period_ms.max(1);
        let open = now_ms.saturating_sub(GRACE_MS) / period_ms..=now_ms / period_ms;
        let mut onsets = Vec::new();
        for closed in self.open.extract_if(.., |it| !open.contains(&it.period)) {
            self.baselines
                .resize_with(self.baselines.len().max(closed.counts.len()), HourlyBaseline::default);
            for (index, (baseline, count)) in self.baselines.iter_mut().zip(closed.counts).enumerate() {
                if let Some(norm) = baseline.learn(closed.period, count as f64) {
                    onsets.push(Onset { index, count, usual: norm.mean });
                }
            }
            self.typical.learn(&closed.clients);
        }
        match self.open.binary_search_by_key(&sample.period, |it| it.period) {
            Ok(at) => self.open[at].merge(sample),
            Err(at) if open.contains(&sample.period) => self.open.insert(at, sample.clone()),
            Err(_) => {}
        }
        onsets
    }
}
