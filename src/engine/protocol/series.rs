//! What workers report of a route or an adaptive limit, and what the limiter has learned of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MINUTE_MS: u64 = 60_000;

/// One period's counts. A route counts requests, refusals and empty results. A limit has one count, or its clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesSample {
    /// The period's number, counted from 1970.
    pub period: u64,
    pub counts: Vec<u64>,
    pub clients: ClientUsage,
}

impl SeriesSample {
    pub(crate) fn merge(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(&other.counts) {
            *count = count.saturating_add(*more);
        }
        for (hash, used) in &other.clients.0 {
            self.clients.add(*hash, *used);
        }
    }
}

/// What one worker saw. With no sample it only asks for the [`Outlook`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeriesReport {
    pub name: Arc<str>,
    pub period_ms: u64,
    pub sample: Option<SeriesSample>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    /// The hour's number, counted from 1970.
    pub hour: u64,
    /// The norms of the first count: in the hour before `hour`, in it, and in the next.
    pub norms: [Option<Norm>; 3],
    pub typical: Option<f64>,
    /// Whether each count is anomalous.
    pub anomalous: Vec<bool>,
    /// The anomalies that this report is the first to be told of.
    pub onsets: Vec<Onset>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Onset {
    /// Which count.
    pub index: usize,
    pub count: u64,
    pub usual: f64,
}

/// The usual range of a minute's count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    pub mean: f64,
    pub deviation: f64,
}

impl Norm {
    /// The mean plus `sigmas` deviations for a window of `minutes`. A short window has more chance in it.
    pub fn bound(self, minutes: f64, sigmas: f64) -> f64 {
        let mean = self.mean * minutes;
        let deviation = self.deviation * minutes;
        mean + sigmas * (deviation * deviation + mean).sqrt()
    }
}

pub const MAX_SAMPLED_CLIENTS: usize = 64;

/// Use by hash, for the clients with the lowest hashes. Every worker picks the same ones, so sums are whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientUsage(pub BTreeMap<u32, u32>);

impl ClientUsage {
    pub fn add(&mut self, hash: u32, amount: u32) {
        let is_full = self.0.len() >= MAX_SAMPLED_CLIENTS;
        if is_full && self.0.last_key_value().is_some_and(|(highest, _)| hash > *highest) {
            return;
        }
        let used = self.0.entry(hash).or_default();
        *used = used.saturating_add(amount);
        if self.0.len() > MAX_SAMPLED_CLIENTS {
            self.0.pop_last();
        }
    }
}
