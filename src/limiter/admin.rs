//! What operators ask and do. Unlike a filter's callout, each either succeeds whole or says that it did not.

use std::sync::Arc;
use std::time::Duration;

use nilgate_engine::protocol::{Act, Found, Lookup, Mark, Sync};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::batch;
use super::store::Store;
use super::sync::{feeds, series};

/// Enough to read every feed at its cap.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_FOUND: usize = 1000;

/// `lookup` has been validated. `None` if Redis did not answer.
pub async fn look_up(store: &Arc<Store>, lookup: Lookup, permit: OwnedSemaphorePermit) -> Option<Found> {
    let (namespace, deadline) = (lookup.batch.namespace.clone(), Instant::now() + PATIENCE);
    let subjects: Vec<_> = lookup.subjects.iter().map(ToString::to_string).collect();
    let is_about = |mark: &Mark| subjects.iter().any(|subject| mark.body.contains(subject));
    let mut sync = Sync { namespace: namespace.clone(), cursor: Some(String::new()), ..Sync::default() };
    let (mut marks, mut more) = (Vec::new(), !subjects.is_empty());
    while more {
        let page = feeds::exchange(store, &sync, deadline).await?;
        marks.extend(page.marks.into_iter().filter(is_about));
        marks.drain(..marks.len().saturating_sub(MAX_FOUND));
        (sync.cursor, more) = (page.cursor, page.more);
    }
    let outlooks = series::absorb(store, &namespace, &lookup.reports, deadline).await;
    let verdicts = batch::decide(store, lookup.batch, Instant::now(), permit).await;
    Some(Found { verdicts, marks, outlooks })
}

/// `act` has been validated. `None` if some of it may not have been done.
pub async fn act(store: &Store, act: &Act) -> Option<()> {
    let deadline = Instant::now() + PATIENCE;
    batch::settle(store, &act.batch, deadline).await?;
    let sync =
        Sync { namespace: act.batch.namespace.clone(), publish: act.publish.clone(), ..Sync::default() };
    feeds::publish(store, &sync, deadline).await
}
