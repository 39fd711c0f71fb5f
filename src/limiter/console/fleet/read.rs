//! Reads the console's tables back. What cannot be read counts as empty.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use nilgate_engine::protocol::Tally;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Table;
use crate::redis::Store;
use crate::redis::lua::{self, Call};

const PATIENCE: Duration = Duration::from_secs(3);
/// The largest number that is read. Redis's JSON is exact below it, and no sum of such numbers overflows.
const MAX_NUMBER: f64 = 1e14;

/// What a key held.
#[derive(Default)]
pub struct Stored(Vec<u8>);

#[derive(Clone, Serialize)]
pub struct Sighting<T> {
    #[serde(flatten)]
    pub thing: T,
    pub seen_ms: u64,
}

/// Reads tables, all of which share a slot. `None` if Redis did not answer.
pub async fn fetch(store: &Store, tables: impl IntoIterator<Item = Table>) -> Option<Vec<Stored>> {
    let keys = tables.into_iter().map(|table| table.key).collect();
    let call = Call { script: &lua::READ, keys, arguments: Vec::new() };
    let reply = store.run(&[call], Instant::now() + PATIENCE).await.pop()??;
    let values: Vec<Option<Vec<u8>>> = redis::from_redis_value(reply).ok()?;
    Some(values.into_iter().map(|bytes| Stored(bytes.unwrap_or_default())).collect())
}

/// The `most` addresses with the largest sums. Each of `series` gives a lower bound, so the highest is taken.
pub fn ranking(series: &[&[Stored]], most: usize) -> Vec<(IpAddr, u64)> {
    let mut highest = BTreeMap::<IpAddr, u64>::new();
    for steps in series {
        let mut sums = BTreeMap::<IpAddr, u64>::new();
        for (label, count) in steps.iter().flat_map(Stored::entries) {
            let Ok(address) = label.parse() else { continue };
            let sum = sums.entry(address).or_default();
            let best = highest.entry(address).or_default();
            *sum += count;
            *best = (*sum).max(*best);
        }
    }
    let mut ranking = Vec::from_iter(highest);
    ranking.sort_by_key(|(_, count)| Reverse(*count));
    ranking.truncate(most);
    ranking
}

impl Stored {
    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    pub fn tallies(&self) -> Vec<Tally> {
        let tally = |(label, count): (String, u64)| {
            let mut names = label.split(' ').map(Into::into);
            Some(Tally { route: names.next()?, gate: names.next()?, outcome: names.next()?, count })
        };
        self.entries().filter_map(tally).collect()
    }

    /// The things seen since `since_ms`, latest first.
    pub fn sightings<T: DeserializeOwned>(&self, since_ms: u64) -> Vec<Sighting<T>> {
        let recent = self.entries().filter(|(_, seen_ms)| *seen_ms >= since_ms);
        let mut sightings: Vec<_> = recent
            .filter_map(|(label, seen_ms)| {
                Some(Sighting { thing: serde_json::from_str(&label).ok()?, seen_ms })
            })
            .collect();
        sightings.sort_by_key(|sighting| Reverse(sighting.seen_ms));
        sightings
    }

    /// The last sighting for each `identity`, in the order of those.
    pub fn latest<T: DeserializeOwned, I: Ord>(
        &self,
        since_ms: u64,
        identity: impl Fn(&T) -> I,
    ) -> Vec<Sighting<T>> {
        let oldest_first = self.sightings(since_ms).into_iter().rev();
        BTreeMap::from_iter(oldest_first.map(|it| (identity(&it.thing), it))).into_values().collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        let entries: BTreeMap<String, f64> = self.value().unwrap_or_default();
        entries.into_iter().map(|(label, number)| (label, number.min(MAX_NUMBER) as u64))
    }
}
