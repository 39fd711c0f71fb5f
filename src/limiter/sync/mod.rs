//! Takes in what a filter saw alone, and serves its poll of the feeds. Each part succeeds or fails by itself.

pub mod feeds;
pub mod overrides;
pub mod search;
pub mod series;
mod streaks;

use std::iter::once;
use std::time::Duration;

use nilgate_engine::meter::{Meter, Take};
use nilgate_engine::protocol::{SyncRequest, SyncResponse};
use tokio::time::Instant;

use crate::allowance::lease;
use crate::decide::programs::Programs;
use crate::index::Catalog;
use crate::redis::Store;
use crate::redis::keys::{self, Cell};
use crate::redis::lua::decide::{Debit, Mode};

const PATIENCE: Duration = Duration::from_millis(750);
/// How long to wait for the index's Redis. A filter waits longer, so trouble there is no outage of the limiter.
const INDEX_PATIENCE: Duration = Duration::from_millis(250);

/// Answers a validated sync.
pub async fn exchange(store: &Store, catalog: &Catalog, sync: &SyncRequest) -> SyncResponse {
    let deadline = Instant::now() + PATIENCE;
    let ((completed, ended), struck_out, outlooks, page, has_ids, ()) = tokio::join!(
        streaks::merge(store, sync, deadline),
        strike(store, sync, deadline),
        series::absorb(store, &sync.namespace, &sync.reports, deadline),
        feeds::exchange(store, sync, deadline),
        catalog.apply_sync(sync, Instant::now() + INDEX_PATIENCE),
        end_allowances(store, sync, deadline),
    );
    let page =
        page.unwrap_or(SyncResponse { marks_lost: !sync.publish.is_empty(), ..SyncResponse::default() });
    SyncResponse { completed, ended, struck_out, outlooks, ids_lost: !has_ids, ..page }
}

/// Ends the namespace's allowances if the filter keeps no reserves, as one from an older release does not.
async fn end_allowances(store: &Store, sync: &SyncRequest, deadline: Instant) {
    if sync.cursor.is_some() && !sync.keeps_reserves {
        lease::note_outsider(store, &sync.namespace, deadline).await;
    }
}

/// Counts the strikes, and lists those that are out: they do not fit a sliding window of `after` less one.
async fn strike(store: &Store, sync: &SyncRequest, deadline: Instant) -> Vec<u16> {
    let place = store.placer();
    let mut programs = Programs::default();
    for strike in &sync.strikes {
        let debit = Debit {
            cell: Cell { kind: keys::STRIKE, name: &strike.name, key: strike.key },
            meter: Meter::sliding_window(strike.after - 1, strike.within_ms),
            take: Take { cost: 1, item: 0 },
        };
        programs.ask(false, once((place(strike.key), debit, 0, Mode::Force)));
    }
    let results = programs.run(store, &sync.namespace, deadline).await;
    let mut struck_out = Vec::new();
    for (index, result) in (0..).zip(results) {
        if result.is_some_and(|it| it.wait_ms > 0) {
            struck_out.push(index);
        }
    }
    struck_out
}
