//! What Redis keeps about an index as a whole. Without it every ID is unknown.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::extent::Extent;
use super::plan::{IndexPlan, Spot};
use crate::id::Format;

/// The time after which a load is taken to have been killed.
const LONGEST_LOAD_MS: u64 = 86_400_000;
/// An export this old was not made for this load.
const STALE_MS: u64 = 600_000;
/// A published ID that is older than this may be a backfill, and does not show when its publisher began.
const PROMPT_MS: u64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Redis's replication ID when this was written. A failover or a restore changes it.
    pub lineage: String,
    /// The stamp that a part must bear to be whole. A manifest that was lost or in doubt never has its seal back.
    pub seal: String,
    /// Whether a load has finished under this seal.
    pub is_loaded: bool,
    pub live: Option<Edition>,
    /// What a load is writing. It gets published IDs too.
    pub next: Option<Edition>,
    /// The load that may finish, and when it began.
    pub loader: u64,
    pub loading_ms: u64,
    /// The index has every ID of `extent` that was issued before this.
    pub watermark_ms: u64,
    pub extent: Extent,
    /// The time for which publishers vouch. It moves the watermark once nothing lies between the two.
    pub published: Option<Range<u64>>,
    /// Redis has lost IDs that were published before this, and that the next export may have been too early for.
    pub lost_until_ms: u64,
    /// Set if `ids sync` made the last load.
    pub following: Option<Following>,
    /// How many refused IDs the follower has found in the table after all.
    pub mended: u64,
    pub loaded_ms: u64,
    pub loaded_ids: u64,
}

/// How a table is followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Following {
    /// The table and its columns.
    pub source: String,
    /// The IDs themselves grow, so one from long ago cannot be new.
    pub ids_grow: bool,
    /// The follower reads a replica, so a round may miss a row that is committed.
    pub is_replica: bool,
    /// The value of the followed column above which a round reads; `None` for every row.
    pub floor: Option<String>,
}

/// What it means that an ID's bits are not set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    Proven,
    /// It might be new, which the follower's next round will show.
    AfterRound,
    Unproven,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    pub plan: IndexPlan,
    pub first_period: u32,
    /// Its parts have been given every ID that was published since this time.
    pub since_ms: u64,
}

/// What a load's IDs speak for.
#[derive(Clone, Default)]
pub struct Export {
    /// How far the export reaches, by the IDs themselves. It is never after `as_of_ms`.
    pub watermark_ms: u64,
    /// When it was made, by the clock or as the operator says. A copy looks newer than it is.
    pub as_of_ms: u64,
    pub extent: Extent,
    pub following: Option<Following>,
}

impl Export {
    pub fn is_stale(&self, plan: &IndexPlan, now_ms: u64) -> bool {
        self.as_of_ms.min(self.watermark_ms + plan.unit_ms()) + STALE_MS < now_ms
    }
}

impl Manifest {
    /// The edition that answers, if Redis, whose lineage is now `lineage`, can have lost nothing.
    pub fn trusted(&self, lineage: &str) -> Option<&Edition> {
        if self.is_loaded && self.lineage == lineage { self.live.as_ref() } else { None }
    }

    /// The editions that published IDs go to.
    pub fn editions(&self, now_ms: u64) -> impl Iterator<Item = &Edition> {
        let next = match &self.next {
            Some(next) if now_ms < self.loading_ms + LONGEST_LOAD_MS => Some(next),
            _ => None,
        };
        self.live.iter().chain(next)
    }

    /// Whether requests may wait for a follower's rounds.
    pub fn has_rounds(&self) -> bool {
        self.following.as_ref().is_some_and(|following| !following.is_replica)
    }

    /// Where an ID's bits are, and what it means if they are not set.
    pub fn find(&self, lineage: &str, id: &str, checks_fresh: bool, now_ms: u64) -> Option<(Spot, Absence)> {
        let plan = &self.trusted(lineage)?.plan;
        let (spot, issued) = plan.find(id, now_ms)?;
        let may_be_lost = if plan.holds_time() {
            issued.end > self.watermark_ms && issued.start < self.lost_until_ms
        } else {
            self.watermark_ms < self.lost_until_ms
        };
        let absence = if plan.may_be_serial(id) {
            Absence::Unproven
        } else if self.is_settled(plan, id, &issued) {
            Absence::Proven
        } else if self.has_rounds() {
            Absence::AfterRound
        } else if checks_fresh && !may_be_lost {
            Absence::Proven
        } else {
            Absence::Unproven
        };
        Some((spot, absence))
    }

    /// Whether the index would have been given the ID by now, if it existed.
    fn is_settled(&self, plan: &IndexPlan, id: &str, issued: &Range<u64>) -> bool {
        if self.following.as_ref().is_some_and(|following| !following.ids_grow) {
            return false;
        }
        if !plan.holds_time() {
            return plan.formats == [Format::Integer] && self.extent.covers_integer(id);
        }
        let is_loaded = issued.end <= self.watermark_ms && self.extent.covers(id, issued.start);
        is_loaded
            || self.published.as_ref().is_some_and(|it| it.start <= issued.start && issued.end <= it.end)
    }

    /// The time between the last load's IDs and the first that was published, for which nobody vouches.
    pub fn gap(&self) -> Option<Range<u64>> {
        if self.live.as_ref().is_some_and(|live| !live.plan.holds_time()) {
            return Some(self.watermark_ms..self.lost_until_ms).filter(|gap| !gap.is_empty());
        }
        let published = self.published.as_ref()?;
        if self.watermark_ms < published.start { Some(self.watermark_ms..published.start) } else { None }
    }

    /// Starts a load, in place of any other. `is_whole` says that no part of the live edition has been lost.
    pub fn begin(
        &mut self,
        lineage: &str,
        mut edition: Edition,
        loader: u64,
        export: &Export,
        is_whole: bool,
        now_ms: u64,
    ) {
        let kept = if is_whole { self.trusted(lineage) } else { None };
        let keeps_parts = kept.is_some_and(|live| live.plan.tag == edition.plan.tag);
        // A table is read after the loss. A file may have been exported before it, however new it looks.
        let may_be_earlier = export.following.is_none() || export.is_stale(&edition.plan, now_ms);
        if self.live.is_some() && kept.is_none() && may_be_earlier {
            self.lost_until_ms = now_ms;
        }
        if !keeps_parts {
            self.published = None;
        }
        let same = self.editions(now_ms).filter(|it| it.plan.tag == edition.plan.tag);
        edition.since_ms = now_ms;
        for same in same {
            edition.since_ms = edition.since_ms.min(same.since_ms);
            edition.first_period = edition.first_period.min(same.first_period);
        }
        if self.lineage != lineage {
            self.lineage = lineage.into();
            self.seal = format!("{loader:016x}");
            self.is_loaded = false;
        }
        // A part that was lost comes back with no more than the load knows.
        self.watermark_ms = self.watermark_ms.min(export.watermark_ms);
        self.extent = self.extent.narrowed(&export.extent);
        // Rounds say nothing of the parts that a file gives.
        if export.following.is_none() {
            self.following = None;
        }
        self.next = Some(edition);
        self.loader = loader;
        self.loading_ms = now_ms;
    }

    /// Ends a load. Returns false if Redis may have lost something, or another load has begun, since [`Self::begin`].
    pub fn finish(&mut self, lineage: &str, loader: u64, ids: u64, export: &Export, now_ms: u64) -> bool {
        let is_own = self.loader == loader && self.lineage == lineage;
        if !is_own || self.next.is_none() || now_ms >= self.loading_ms + LONGEST_LOAD_MS {
            return false;
        }
        self.live = self.next.take();
        self.is_loaded = true;
        self.watermark_ms = export.watermark_ms;
        self.extent = export.extent.clone();
        self.following.clone_from(&export.following);
        self.loaded_ms = now_ms;
        self.loaded_ids = ids;
        self.join();
        true
    }

    /// Moves the watermark, for a caller that has read the table from the watermark on. Nobody can vouch for IDs that
    /// are yet to be issued.
    pub fn vouch(&mut self, watermark_ms: u64, now_ms: u64) {
        self.watermark_ms = self.watermark_ms.max(watermark_ms.min(now_ms));
        self.join();
    }

    /// Takes a publisher's watermark, but only for the time from the first ID that it sent to the last.
    ///
    /// `latest` are the IDs that were published last.
    pub fn vouch_for_published(&mut self, watermark_ms: u64, latest: &[String], now_ms: u64) {
        let Some(live) = self.live.as_ref().filter(|live| live.plan.holds_time()) else { return };
        let issued = latest.iter().filter_map(|id| Some(live.plan.find(id, now_ms)?.1.start));
        let issued = Vec::from_iter(issued.filter(|at_ms| *at_ms <= now_ms + PROMPT_MS));
        let Some(newest_ms) = issued.iter().max() else { return };
        let first_ms =
            issued.iter().copied().filter(|at_ms| at_ms + PROMPT_MS >= now_ms).min().unwrap_or(now_ms);
        let published = self.published.get_or_insert(first_ms.max(self.lost_until_ms)..0);
        published.end = published.end.max(watermark_ms.min(newest_ms + 1).min(now_ms));
        self.join();
    }

    fn join(&mut self) {
        if let Some(published) = &self.published
            && published.start <= self.watermark_ms
        {
            self.watermark_ms = self.watermark_ms.max(published.end);
        }
    }
}

impl Edition {
    /// The periods whose IDs can be valid.
    pub fn periods(&self, now_ms: u64) -> RangeInclusive<u32> {
        self.plan.first_period(now_ms).unwrap_or(0).max(self.first_period)..=self.plan.last_period(now_ms)
    }

    /// The periods that have parts.
    pub fn periods_with_rollover(&self, now_ms: u64) -> RangeInclusive<u32> {
        *self.periods(now_ms).start()..=*self.plan.rollover(now_ms).end()
    }
}
