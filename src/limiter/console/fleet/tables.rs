//! The console's tables in Redis: their names, lives and sizes, which bound its memory.

use nilgate_engine::base::Key;
use nilgate_engine::protocol::MINUTE_MS;
use serde::{Deserialize, Serialize};

use crate::redis::keys;

const HOUR_MS: u64 = 60 * MINUTE_MS;

/// How `stats.lua` merges into a key.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Stops the script unless the value is a higher number than the key holds.
    Once,
    Count,
    Rank,
    /// Keeps the latest time for each label.
    Sight,
    Set,
    Renew,
}

#[derive(Serialize)]
pub struct Table {
    #[serde(skip)]
    pub key: String,
    pub rule: Rule,
    /// The key's life in milliseconds, as text, because Lua would round a number on its way to Redis.
    life: String,
    cap: usize,
}

/// A stretch of time that ends now, kept in steps.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum Span {
    #[default]
    #[serde(rename = "5m")]
    Minutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "1d")]
    Day,
}

/// What is kept for each step of each span.
#[derive(Clone, Copy)]
pub enum Series {
    Counts,
    Heavy,
    Refused,
    Groups,
}

/// Things that are listed for as long as they were seen lately.
#[derive(Clone, Copy)]
pub enum ListTable {
    Envoys,
    Incidents,
    Sizes,
    Anomalies,
}

impl Span {
    pub const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    pub fn step_ms(self) -> u64 {
        self.shape().0
    }

    /// The number of each step since 1970, oldest first. The last is under way.
    pub fn steps(self, now_ms: u64) -> std::ops::Range<u64> {
        let (step_ms, steps) = self.shape();
        (now_ms / step_ms + 1).saturating_sub(steps)..now_ms / step_ms + 1
    }

    fn shape(self) -> (u64, u64) {
        match self {
            Self::Minutes => (5000, 60),
            Self::Hour => (MINUTE_MS, 60),
            Self::Day => (30 * MINUTE_MS, 48),
        }
    }
}

impl Table {
    pub fn series(namespace: &str, series: Series, span: Span, step: u64) -> Self {
        let (name, rule, cap) = match series {
            Series::Counts => ("counts", Rule::Count, 1024),
            Series::Heavy => ("heavy", Rule::Rank, 96),
            Series::Refused => ("refused", Rule::Rank, 96),
            Series::Groups => ("groups", Rule::Rank, 256),
        };
        let (step_ms, steps) = span.shape();
        let key = keys::stats(namespace, &format!("{name}:{}s:{step}", step_ms / 1000));
        Self::new(key, rule, step_ms * (steps + 1), cap)
    }

    pub fn list(namespace: &str, list: ListTable) -> Self {
        let (name, life_ms, cap) = match list {
            ListTable::Envoys => ("envoys", HOUR_MS, 512),
            ListTable::Incidents => ("incidents", 24 * HOUR_MS, 100),
            ListTable::Sizes => ("sizes", HOUR_MS, 512),
            ListTable::Anomalies => ("anomalies", HOUR_MS, 256),
        };
        Self::new(keys::stats(namespace, name), Rule::Sight, life_ms, cap)
    }

    /// The number of one worker's last stored report. A repeat that comes after this key's life counts twice.
    pub fn sender(namespace: &str, sender: Key) -> Self {
        Self::new(keys::stats(namespace, &format!("sender:{sender}")), Rule::Once, HOUR_MS, 0)
    }

    pub fn outline(namespace: &str, digest: Key, rule: Rule) -> Self {
        Self::new(keys::stats(namespace, &format!("policy:{digest}")), rule, 15 * MINUTE_MS, 0)
    }

    pub fn namespaces() -> Self {
        Self::new(keys::fleet("namespaces"), Rule::Sight, 24 * HOUR_MS, 256)
    }

    pub fn limiters() -> Self {
        Self::new(keys::fleet("limiters"), Rule::Sight, HOUR_MS, 256)
    }

    fn new(key: String, rule: Rule, life_ms: u64, cap: usize) -> Self {
        Self { key, rule, life: life_ms.to_string(), cap }
    }
}
