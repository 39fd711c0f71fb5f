//! Keeps checking a followed index's refusals: a sample goes to the follower, and a trickle to the origin.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Catalog, IndexName, MAX_INDEXES, Stream};
use crate::lock;
use crate::redis::lua::index::Operation;

/// The IDs in one sample.
const SAMPLE_IDS: usize = 64;
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// The most IDs that wait for the follower, from all limiters. The oldest are dropped.
const MAX_SUSPECTS: usize = 256;
const TRICKLE_EVERY: Duration = Duration::from_secs(10);
/// The places in the table that recognises a repeated ID.
const RECENT_IDS: usize = 1 << 15;

/// What one limiter has refused of one index.
pub struct Refusals {
    /// The IDs with the lowest hashes, repeated ones first. No client can tell which those are, nor gain by its timing.
    sample: BTreeMap<(bool, u64), Arc<str>>,
    sample_hasher: RandomState,
    sampled_at: Instant,
    recent: Vec<u32>,
    recent_hasher: RandomState,
    trickled_at: Option<Instant>,
}

impl Refusals {
    fn new() -> Self {
        Self {
            sample: BTreeMap::new(),
            sample_hasher: RandomState::new(),
            sampled_at: Instant::now(),
            recent: vec![0; RECENT_IDS],
            recent_hasher: RandomState::new(),
            trickled_at: None,
        }
    }

    /// Returns whether the ID was refused lately too. A customer tries again, and a scan does not.
    fn add(&mut self, id: &Arc<str>) -> bool {
        let hash = self.recent_hasher.hash_one(id);
        let print = (hash >> 32) as u32;
        let is_repeat = std::mem::replace(&mut self.recent[hash as usize % RECENT_IDS], print) == print;
        self.sample.insert((!is_repeat, self.sample_hasher.hash_one(id)), id.clone());
        if self.sample.len() > SAMPLE_IDS {
            self.sample.pop_last();
        }
        is_repeat
    }

    fn take_turn(&mut self) -> bool {
        let is_due = self.trickled_at.is_none_or(|at| at.elapsed() >= TRICKLE_EVERY);
        if is_due {
            self.trickled_at = Some(Instant::now());
        }
        is_due
    }

    fn take_sample(&mut self) -> Vec<Arc<str>> {
        if self.sampled_at.elapsed() < SAMPLE_EVERY {
            return Vec::new();
        }
        self.sampled_at = Instant::now();
        self.sample_hasher = RandomState::new();
        std::mem::take(&mut self.sample).into_values().collect()
    }
}

impl Catalog {
    /// The refused IDs that the follower has yet to look for in the table.
    pub fn suspects(&self, index: &IndexName) -> Stream<'_> {
        Stream { catalog: self, key: index.own_key("suspects") }
    }

    /// Notes that an ID is absent. Returns whether the origin should get it all the same, if it `may_pass`.
    pub(super) fn note_absent(&self, index: &IndexName, id: &Arc<str>, may_pass: bool) -> bool {
        let mut all = lock(&self.refusals);
        if all.len() >= MAX_INDEXES {
            all.clear();
        }
        let refusals = all.entry(index.clone()).or_insert_with(Refusals::new);
        refusals.add(id) && may_pass && refusals.take_turn()
    }

    /// Hands the follower a sample, if one is due.
    pub(super) async fn send_suspects(&self, index: &IndexName) -> anyhow::Result<()> {
        let sample = lock(&self.refusals).get_mut(index).map(Refusals::take_sample).unwrap_or_default();
        let add = |id: &Arc<str>| {
            Operation::new("XADD", self.suspects(index).key, ("MAXLEN", MAX_SUSPECTS, "*", "id", &**id))
        };
        self.all::<()>(sample.iter().map(add).collect()).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_repeated_id_is_sampled_amid_a_scan_and_one_passes_in_ten_seconds() {
        let mut refusals = Refusals::new();
        let real = Arc::from("real");
        assert!(!refusals.add(&real) && refusals.add(&real));
        for guess in 0..50_000 {
            refusals.add(&guess.to_string().into());
        }
        assert!(refusals.take_sample().is_empty());
        assert_eq!([refusals.take_turn(), refusals.take_turn()], [true, false]);
        tokio::time::advance(TRICKLE_EVERY).await;
        let sample = refusals.take_sample();
        assert!(sample.len() == SAMPLE_IDS && sample.contains(&real) && refusals.take_turn());
    }
}
