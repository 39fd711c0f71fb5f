//! Everything that one refresh of the console needs from Redis, not yet parsed.

use super::fleet::{self, Envoy, ListTable, Series, Sighting, Span, Stored, Table};
use crate::redis::Store;

/// How long an Envoy or a limiter that has gone is still listed.
pub const LISTED_MS: u64 = 300_000;
/// How many steps of [`Span::Minutes`] make a minute.
const STEPS_IN_A_MINUTE: usize = 12;

#[derive(Default)]
pub struct Snapshot {
    /// For each step of the span.
    pub counts: Vec<Stored>,
    pub heavy: Vec<Stored>,
    pub refused: Vec<Stored>,
    pub groups: Vec<Stored>,
    /// For each step of the last minute.
    pub recent_counts: Vec<Stored>,
    pub recent_refused: Vec<Stored>,
    pub incidents: Stored,
    pub sizes: Stored,
    pub anomalies: Stored,
}

impl Snapshot {
    /// Reads it in one call, so that its parts agree.
    pub async fn take(store: &Store, namespace: &str, span: Span, now_ms: u64) -> Option<Self> {
        let steps = span.steps(now_ms).count();
        let tables = |series, span: Span, last| {
            span.steps(now_ms).rev().take(last).map(move |step| Table::series(namespace, series, span, step))
        };
        let whole = [Series::Counts, Series::Heavy, Series::Refused, Series::Groups]
            .map(|it| tables(it, span, steps));
        let recent = [Series::Counts, Series::Refused].map(|it| tables(it, Span::Minutes, STEPS_IN_A_MINUTE));
        let lists = [ListTable::Incidents, ListTable::Sizes, ListTable::Anomalies]
            .map(|it| Table::list(namespace, it));
        let all: Vec<_> = whole.into_iter().chain(recent).flatten().chain(lists).collect();
        let mut stored = fleet::fetch(store, all).await?.into_iter();
        let mut next = |count| {
            let mut steps = Vec::from_iter(stored.by_ref().take(count));
            steps.reverse();
            steps
        };
        Some(Self {
            counts: next(steps),
            heavy: next(steps),
            refused: next(steps),
            groups: next(steps),
            recent_counts: next(STEPS_IN_A_MINUTE),
            recent_refused: next(STEPS_IN_A_MINUTE),
            incidents: stored.next()?,
            sizes: stored.next()?,
            anomalies: stored.next()?,
        })
    }
}

pub async fn envoys(store: &Store, namespace: &str, now_ms: u64) -> Option<Vec<Sighting<Envoy>>> {
    let list = fleet::fetch(store, [Table::list(namespace, ListTable::Envoys)]).await?.pop()?;
    Some(list.latest(now_ms.saturating_sub(LISTED_MS), |envoy: &Envoy| envoy.announced.id))
}
