//! What Redis keeps about an index as a whole. Without it every ID is unknown.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{Plan, Spot};

/// After this a load is taken to have been killed.
const LONGEST_LOAD_MS: u64 = 86_400_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Redis's replication ID when this was written. A failover or a restore changes it.
    pub lineage: String,
    /// A part is whole only if it bears this. A manifest that was lost or in doubt never has its seal back.
    pub seal: String,
    /// Whether a load has finished under this seal.
    pub is_loaded: bool,
    pub live: Option<Edition>,
    /// What a load is writing. It gets published IDs too.
    pub next: Option<Edition>,
    /// The load that may finish, and when it began.
    pub loader: u64,
    pub loading_ms: u64,
    /// Every ID that was issued before this has been published.
    pub watermark_ms: u64,
    pub loaded_ms: u64,
    pub loaded_ids: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    pub plan: Plan,
    pub first_period: u32,
    /// Its parts have been given every ID that was published since this time.
    pub since_ms: u64,
}

impl Manifest {
    /// The edition that answers, if Redis, whose lineage is now `lineage`, can have lost nothing.
    pub fn trusted(&self, lineage: &str) -> Option<&Edition> {
        self.live.as_ref().filter(|_| self.is_loaded && self.lineage == lineage)
    }

    /// The editions that published IDs go to.
    pub fn editions(&self, now_ms: u64) -> impl Iterator<Item = &Edition> {
        let next = self.next.as_ref().filter(|_| now_ms < self.loading_ms + LONGEST_LOAD_MS);
        self.live.iter().chain(next)
    }

    /// Where an ID's bits are, and whether it is absent if they are not set.
    pub fn find(&self, lineage: &str, id: &str, checks_fresh: bool, now_ms: u64) -> Option<(Spot, bool)> {
        let (spot, Range { end, .. }) = self.trusted(lineage)?.plan.find(id, now_ms)?;
        Some((spot, checks_fresh || end <= self.watermark_ms.into()))
    }

    /// Starts a load of the IDs that were issued before `as_of_ms`, in place of any other.
    pub fn begin(&mut self, lineage: &str, mut edition: Edition, loader: u64, as_of_ms: u64, now_ms: u64) {
        let same = self.editions(now_ms).filter(|it| it.plan.tag == edition.plan.tag);
        edition.since_ms = now_ms;
        for same in same {
            edition.since_ms = edition.since_ms.min(same.since_ms);
            edition.first_period = edition.first_period.min(same.first_period);
        }
        if self.lineage != lineage {
            (self.lineage, self.seal, self.is_loaded) = (lineage.into(), format!("{loader:016x}"), false);
        }
        // A part that was lost comes back with no more than the load knows.
        self.watermark_ms = self.watermark_ms.min(as_of_ms);
        (self.next, self.loader, self.loading_ms) = (Some(edition), loader, now_ms);
    }

    /// False if Redis may have lost something, or another load has begun, since [`Self::begin`].
    pub fn finish(&mut self, lineage: &str, loader: u64, ids: u64, as_of_ms: u64, now_ms: u64) -> bool {
        let is_own = (self.loader, &*self.lineage) == (loader, lineage);
        let Some(edition) = self.next.take_if(|_| is_own && now_ms < self.loading_ms + LONGEST_LOAD_MS)
        else {
            return false;
        };
        (self.live, self.is_loaded, self.watermark_ms) = (Some(edition), true, as_of_ms);
        (self.loaded_ms, self.loaded_ids) = (now_ms, ids);
        true
    }

    /// Nobody can vouch for IDs that are yet to be issued.
    pub fn vouch(&mut self, watermark_ms: u64, now_ms: u64) {
        self.watermark_ms = self.watermark_ms.max(watermark_ms.min(now_ms));
    }
}

impl Edition {
    /// Those whose IDs can be valid.
    pub fn periods(&self, now_ms: u64) -> RangeInclusive<u32> {
        self.plan.first_period(now_ms).unwrap_or(0).max(self.first_period)..=self.plan.last_period(now_ms)
    }

    /// Those that have parts.
    pub fn periods_with_rollover(&self, now_ms: u64) -> RangeInclusive<u32> {
        *self.periods(now_ms).start()..=*self.plan.rollover(now_ms).end()
    }
}
