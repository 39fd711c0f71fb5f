//! Keeps room in the feed of overrides. The other feeds drop their oldest entries, but an old override still holds.

use std::collections::HashMap;

use nilgate_engine::protocol::{Feed, FeedEntry, FeedEvent};
use redis::Value;
use tokio::time::Instant;

use super::search::{STRETCH, Stretch};
use crate::redis::lua::{self, Call};
use crate::redis::{Store, keys};

pub const FEED: &str = "overrides";
/// The feed's cap, which sweeping keeps it under.
pub const MAX_ENTRIES: u32 = 250_000;
/// The length from which the feed is swept before anything is added.
const SWEEP_AT: usize = 200_000;
/// If a sweep leaves more than this, no override is added.
pub const MOST_KEPT: usize = 150_000;
/// How long the end of an override is kept, for an Envoy that is cut off.
const ENDED_MS: u64 = 3_600_000;

/// Returns whether the feed has room for `new` entries. `None` if Redis failed.
pub async fn make_room(store: &Store, namespace: &str, new: &[FeedEntry], deadline: Instant) -> Option<bool> {
    if new.iter().all(|entry| entry.feed != Feed::Overrides) {
        return Some(true);
    }
    let key = keys::feed(namespace, FEED);
    let mut length = delete(store, &key, &[], deadline).await?;
    if length < SWEEP_AT {
        return Some(true);
    }
    for ids in needless(store, &key, deadline).await?.chunks(STRETCH as usize) {
        length = delete(store, &key, ids, deadline).await?;
    }
    let only_ends = |entry: &FeedEntry| matches!(entry.event(), Some(FeedEvent::Override(it)) if it.memory_ms >= entry.ttl_ms);
    Some(length <= MOST_KEPT || (new.iter().all(only_ends) && length + new.len() < MAX_ENTRIES as usize))
}

/// The IDs of the entries that have expired or been replaced, and then of those that have long ended. In that order,
/// a sweep that is cut short brings no override back.
async fn needless(store: &Store, key: &str, deadline: Instant) -> Option<Vec<String>> {
    let mut needless = Vec::new();
    // For each override, the time and the ID of its latest entry, and whether that has long ended.
    let mut latest = HashMap::new();
    let mut start = "-".to_owned();
    loop {
        let stretch = Stretch::read(store, key, &start, vec![String::new()], deadline).await?;
        for stored in stretch.entries {
            let Some(live) = stored.live(Feed::Overrides, stretch.now_ms) else {
                needless.push(stored.id);
                continue;
            };
            let Some(FeedEvent::Override(entry)) = live.event() else { continue };
            let found = (entry.at_ms, stored.id, live.ttl_ms + ENDED_MS < entry.memory_ms);
            match latest.get_mut(&entry.entry()) {
                None => drop(latest.insert(entry.entry(), found)),
                Some(known) if *known < found => needless.push(std::mem::replace(known, found).1),
                Some(_) => needless.push(found.1),
            }
        }
        if stretch.count < STRETCH {
            needless.extend(latest.into_values().filter(|(.., has_ended)| *has_ended).map(|(_, id, _)| id));
            return Some(needless);
        }
        start = format!("({}", stretch.last);
    }
}

/// Returns the feed's length afterwards.
async fn delete(store: &Store, key: &str, ids: &[String], deadline: Instant) -> Option<usize> {
    let arguments =
        [ids.len().to_string()].into_iter().chain(ids.iter().cloned()).map(String::into_bytes).collect();
    let call = Call { script: &lua::SWEEP, keys: vec![key.to_owned()], arguments };
    match store.run(&[call], deadline).await.pop()?? {
        Value::Int(length) => usize::try_from(length).ok(),
        _ => None,
    }
}
