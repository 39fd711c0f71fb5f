//! Who is to blame for a full limit, and when that client stops getting answers.

use super::charge::PendingCharge;
use super::local_counts::LocalCounts;
use crate::base::Time;
use crate::meter::{Algorithm, Meter};

impl LocalCounts {
    /// Sets [`PendingCharge::is_blameless`]. Where strangers can fill a limit, a refusal alone does not show that
    /// its client did wrong.
    pub fn apportion_blame(&self, charge: &mut PendingCharge, now: Time) {
        let Some(share) = charge.share else { return };
        let table_id = charge.limit.table_id;
        let meter = tally(charge, charge.meter().capacity());
        charge.is_blameless = !self.strike(table_id, share.within(table_id), &meter, charge.take.cost, now);
    }

    /// Counts a refusal of `charge`, and returns whether its client is past the limit's `drop_after`.
    pub fn count_towards_drop(&self, charge: &PendingCharge, now: Time) -> bool {
        let limit = &charge.limit;
        match limit.drop_after {
            Some(refusals) if !charge.is_blameless => {
                let key = charge.share.unwrap_or(charge.key).within(limit.table_id.inverse());
                self.strike(limit.table_id, key, &tally(charge, refusals), 1, now)
            }
            _ => false,
        }
    }
}

/// A meter that is full once more than `most` have been counted in the charge's window.
fn tally(charge: &PendingCharge, most: u32) -> Meter {
    Meter {
        algorithm: Algorithm::SlidingCounter,
        ..Meter::sliding_window(most + 1, charge.meter().window_ms)
    }
}
