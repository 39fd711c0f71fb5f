//! All that is learned about one route or limit. The limiter keeps it in Redis; with none, the Envoy does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rhythm::{Norm, Rhythm};
use super::typical::{Clients, Typical};

pub const MINUTE_MS: u64 = 60_000;
/// Workers spread their reports over this time after a period's end.
pub const SPREAD_MS: u64 = 30_000;
/// After this, a period is taken to be fully reported.
const GRACE_MS: u64 = SPREAD_MS + 15_000;
/// The first byte of a stored series. The rest is positional.
const VERSION: u8 = 1;

/// A route counts requests, refusals and empty results. A limit has one count, or its clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Counts from 1970.
    pub period: u64,
    pub counts: Vec<u64>,
    pub clients: Clients,
}

/// What one worker saw. With no sample it only asks for the [`Outlook`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub name: Arc<str>,
    pub period_ms: u64,
    pub sample: Option<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    /// Counts from 1970.
    pub hour: u64,
    /// Of the first count, in the hour before `hour`, in it, and in the next.
    pub norms: [Option<Norm>; 3],
    pub typical: Option<f64>,
    /// For each count.
    pub anomalous: Vec<bool>,
    /// The anomalies that this report is the first to hear of.
    pub onsets: Vec<Onset>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Onset {
    /// Which count.
    pub index: usize,
    pub count: u64,
    pub usual: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    period_ms: u64,
    /// The periods that may yet get reports, oldest first.
    open: Vec<Sample>,
    rhythms: Vec<Rhythm>,
    typical: Typical,
}

impl Series {
    pub const MAX_COUNTS: usize = 3;

    /// How long it is kept after its last report.
    pub fn life_ms(report: &Report) -> u64 {
        (14 * 86_400_000).max(2 * report.period_ms)
    }

    /// What cannot be read is learned afresh.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        bytes.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes(rest).ok()).unwrap_or_default()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(&(VERSION, self)).unwrap_or_default()
    }

    /// A report with no sample changes nothing.
    pub fn absorb(&mut self, report: &Report, now_ms: u64) -> Outlook {
        if self.period_ms != report.period_ms {
            *self = Self { period_ms: report.period_ms, ..Self::default() };
        }
        let onsets = report.sample.as_ref().map(|sample| self.add(sample, now_ms)).unwrap_or_default();
        let hour = now_ms / MINUTE_MS / 60;
        Outlook {
            hour,
            norms: [23, 0, 1].map(|ahead| self.rhythms.first()?.norm((hour + ahead) * 60)),
            typical: self.typical.mean(),
            anomalous: self.rhythms.iter().map(|rhythm| rhythm.is_anomalous).collect(),
            onsets,
        }
    }

    fn add(&mut self, sample: &Sample, now_ms: u64) -> Vec<Onset> {
        let period_ms = self.period_ms.max(1);
        let open = now_ms.saturating_sub(GRACE_MS) / period_ms..=now_ms / period_ms;
        let mut onsets = Vec::new();
        for closed in self.open.extract_if(.., |it| !open.contains(&it.period)) {
            self.rhythms.resize_with(self.rhythms.len().max(closed.counts.len()), Rhythm::default);
            for (index, (rhythm, count)) in self.rhythms.iter_mut().zip(closed.counts).enumerate() {
                let left = rhythm.learn(closed.period, count as f64);
                onsets.extend(left.map(|norm| Onset { index, count, usual: norm.mean }));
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

impl Sample {
    fn merge(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(&other.counts) {
            *count = count.saturating_add(*more);
        }
        other.clients.0.iter().for_each(|(hash, used)| self.clients.add(*hash, *used));
    }
}

impl Outlook {
    /// The highest bound among the hours that the window covers; `None` unless all are learned.
    pub fn baseline(&self, window_ms: u64, sigmas: f64, now_ms: u64) -> Option<f64> {
        let bound = |at_ms: u64| {
            let index = (at_ms / MINUTE_MS / 60 + 1).checked_sub(self.hour)?;
            let norm = (*self.norms.get(usize::try_from(index).ok()?)?)?;
            Some(norm.bound(window_ms as f64 / MINUTE_MS as f64, sigmas))
        };
        Some(bound(now_ms.saturating_sub(window_ms))?.max(bound(now_ms)?))
    }
}
