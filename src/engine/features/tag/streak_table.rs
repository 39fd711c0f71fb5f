//! This Envoy's copy of each client's streak.

use super::streak::Streak;
use crate::base::{Key, Time};
use crate::policy::TagRule;
use crate::state::{Keep, Store, Table};

pub struct StreakTable(Table<Streak>);

/// A streak after a result has been merged into it.
pub struct MergedStreak {
    pub streak: Streak,
    pub had_misses: bool,
    /// The streak is complete. That uses its misses up, so exactly one worker sees this.
    pub completed: bool,
}

impl StreakTable {
    pub fn new(store: &Store) -> Self {
        Self(Table::new(store, "streaks", "streak_evicted"))
    }

    pub fn merge(
        &self,
        tag_rule: &TagRule,
        client: Key,
        update: &Streak,
        completes: bool,
        now: Time,
    ) -> MergedStreak {
        self.0.update_in(tag_rule.table_id, client.within(tag_rule.table_id), now, |known| {
            let had_misses = !known.misses.is_empty();
            known.rewind(now);
            known.merge(update, now.us().saturating_sub(tag_rule.within_ms * 1000));
            known.keep_latest(tag_rule.after as usize);
            let streak = known.clone();
            let completed = completes && streak.misses.len() == tag_rule.after as usize;
            if completed {
                *known = Streak::ended_at(now.us());
            }
            (Some(keep(known, now.ms() + tag_rule.within_ms)), MergedStreak { streak, had_misses, completed })
        })
    }

    /// Ends a streak that another Envoy saw end. `entry` is the client's key within the rule's table ID.
    pub fn end(&self, entry: Key, reset_us: u64, until_ms: u64, now: Time) {
        self.0.update(entry, now, |known| {
            let had_misses = !known.misses.is_empty();
            known.merge(&Streak::ended_at(reset_us), 0);
            if had_misses { (Some(keep(known, until_ms)), ()) } else { (None, ()) }
        });
    }
}

fn keep(streak: &Streak, until_ms: u64) -> Keep {
    Keep { worth: streak.misses.len().min(255) as u8, until_ms }
}
