//! Folds workers' reports into the series that Redis keeps. The engine does the learning; this only swaps bytes.

use futures_util::future::join_all;
use nilgate_engine::features::adaptive::Series;
use nilgate_engine::protocol::{Outlook, SeriesReport};
use tokio::time::Instant;

use crate::redis::lua::{self, Call};
use crate::redis::{Store, keys};

/// The most tries at a swap. The first only learns what the key holds, and few need a third.
const MAX_ATTEMPTS: usize = 8;

pub async fn absorb(
    store: &Store,
    namespace: &str,
    reports: &[SeriesReport],
    deadline: Instant,
) -> Vec<Option<Outlook>> {
    join_all(reports.iter().map(|report| absorb_one(store, namespace, report, deadline))).await
}

async fn absorb_one(
    store: &Store,
    namespace: &str,
    report: &SeriesReport,
    deadline: Instant,
) -> Option<Outlook> {
    let mut expected = Vec::new();
    for _ in 0..MAX_ATTEMPTS {
        let mut series = Series::from_bytes(&expected);
        let outlook = series.absorb(report, store.now_ms());
        let changed = if report.sample.is_some() { series.to_bytes() } else { Vec::new() };
        let call = Call {
            script: &lua::SWAP,
            keys: vec![keys::series(namespace, &report.name)],
            arguments: vec![expected.clone(), changed, Series::life_ms(report).to_string().into_bytes()],
        };
        let held: Vec<u8> = redis::from_redis_value(store.run(&[call], deadline).await.pop()??).ok()?;
        if held == expected {
            return Some(outlook);
        }
        expected = held;
    }
    None
}
