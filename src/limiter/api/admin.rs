//! What operators ask and do. Unlike a filter's callout, each either succeeds whole or says that it did not.

use std::time::Duration;

use nilgate_engine::base::timestamp;
use nilgate_engine::protocol::{
    ActRequest, AuditEvent, FeedEntry, LookupRequest, LookupResponse, SPREAD_MS, SyncRequest,
};
use tokio::time::{Instant, sleep};

use super::refusal::Refusal;
use super::validate::{self, Invalid};
use crate::allowance::report;
use crate::redis::Store;
use crate::sync::search::FeedSearch;
use crate::sync::{feeds, overrides, series};
use crate::{Service, decide};

/// How long to wait for Redis: enough to read every feed at its cap.
const PATIENCE: Duration = Duration::from_secs(20);
const SPREAD: Duration = Duration::from_millis(SPREAD_MS);

pub async fn look_up(service: &Service, lookup: LookupRequest) -> Result<LookupResponse, Refusal> {
    validate::lookup(&lookup).map_err(Refusal::Invalid)?;
    let Service { store, catalog, .. } = service;
    let permit = service.take_place()?;
    let deadline = Instant::now() + PATIENCE;
    let mut found = LookupResponse::default();
    if !lookup.subjects.is_empty() {
        found = find_entries(store, &lookup, deadline).await.ok_or(Refusal::NoRedis)?;
    }
    found.outlooks = series::absorb(store, &lookup.batch.namespace, &lookup.reports, deadline).await;
    found.verdicts = decide::decide(store, catalog, lookup.batch, Instant::now(), permit).await.verdicts;
    found.now_ms = store.now_ms();
    Ok(found)
}

pub async fn act(service: &Service, act: ActRequest) -> Result<(), Refusal> {
    validate::act(&act).map_err(Refusal::Invalid)?;
    service.usable()?;
    let _permit = service.take_place()?;
    let deadline = Instant::now() + PATIENCE;
    let has_room = overrides::make_room(&service.store, &act.batch.namespace, &act.publish, deadline).await;
    if !has_room.ok_or(Refusal::Unfinished)? {
        let cause = format!("there are over {} overrides; end some first", overrides::MOST_KEPT);
        return Err(Refusal::Invalid(Invalid::TooLarge(cause)));
    }
    // The audit line comes first, as an action that fails may yet have been done in part.
    service.audit.write(&AuditEvent { time: timestamp(service.store.now_ms()), ..act.event });
    if !report::note_resets(&service.store, &act.batch, deadline).await
        || !decide::settle(&service.store, &act.batch, deadline).await
    {
        return Err(Refusal::Unfinished);
    }
    if !publish(&service.store, &act.batch.namespace, act.publish, deadline).await {
        return Err(Refusal::Unfinished);
    }
    // Envoys repeat a refusal from memory for a moment, and the operator is about to say "try again".
    if !act.batch.settlements.is_empty() {
        sleep(SPREAD).await;
    }
    Ok(())
}

/// Finds the subjects' feed entries. If Redis may have lost some, the Envoys are asked to publish theirs again.
async fn find_entries(store: &Store, lookup: &LookupRequest, deadline: Instant) -> Option<LookupResponse> {
    let namespace = &lookup.batch.namespace;
    let mut search = FeedSearch::new(store, namespace, &lookup.subjects, deadline);
    search.advance().await?;
    let mut is_partial = search.is_partial().await?;
    let is_in_doubt = is_partial || search.found_feeds_empty();
    if is_in_doubt
        && !lookup.recalls.is_empty()
        && publish(store, namespace, lookup.recalls.clone(), deadline).await
    {
        sleep(SPREAD).await;
        search.advance().await?;
        is_partial |= search.is_partial().await?;
    }
    Some(LookupResponse { marks: search.into_entries(), is_partial, ..LookupResponse::default() })
}

/// Adds entries to the feeds, and returns whether Redis took them all.
async fn publish(store: &Store, namespace: &str, entries: Vec<FeedEntry>, deadline: Instant) -> bool {
    let sync = SyncRequest { namespace: namespace.into(), publish: entries, ..SyncRequest::default() };
    feeds::exchange(store, &sync, deadline).await.is_some_and(|response| !response.marks_lost)
}
