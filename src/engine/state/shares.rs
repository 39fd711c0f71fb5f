//! Which entry leaves a full bucket. The gates that share a table are its owners, and the largest pay for the room.

use rustc_hash::FxHashMap;

use super::table::Keep;
use crate::base::Time;

/// The buckets that a survey reads. Keys are spread at random, so these stand for the whole table.
pub const SURVEYED_BUCKETS: u64 = 64;
/// A survey serves for this many evictions, so that each costs a quarter of a read.
const SURVEY_USES: u32 = 256;
const SURVEY_LIFE_MS: u64 = 1000;

/// A part of a gate's table ID.
pub type Owner = u16;

/// One worker's estimate of how much of a table each owner holds.
#[derive(Default)]
pub struct Shares {
    room: FxHashMap<Owner, usize>,
    uses_left: u32,
    surveyed_ms: u64,
}

impl Shares {
    pub fn is_stale(&self, now: Time) -> bool {
        self.uses_left == 0 || now.ms().abs_diff(self.surveyed_ms) >= SURVEY_LIFE_MS
    }

    pub fn begin_survey(&mut self, now: Time) {
        self.room.clear();
        self.uses_left = SURVEY_USES;
        self.surveyed_ms = now.ms();
    }

    pub fn count(&mut self, owner: Owner, room: usize) {
        *self.room.entry(owner).or_default() += room;
    }

    /// The position of the entry that makes room for one of `newcomer`'s.
    ///
    /// An owner with under half the share of the bucket's largest loses nothing. Of the others' entries, refused
    /// keys go last, and the newcomer's own go first.
    pub fn victim(
        &mut self,
        entries: impl Iterator<Item = (Owner, Keep)> + Clone,
        newcomer: Owner,
    ) -> Option<usize> {
        self.uses_left = self.uses_left.saturating_sub(1);
        let share = |owner| self.room.get(&owner).copied().unwrap_or(0);
        let largest = entries.clone().map(|(owner, _)| share(owner)).max()?;
        let liable = entries.enumerate().filter(|(_, (owner, _))| 2 * share(*owner) >= largest);
        let victim =
            liable.min_by_key(|(_, (owner, keep))| (keep.worth == Keep::REFUSED, *owner != newcomer, *keep));
        victim.map(|(position, _)| position)
    }
}
