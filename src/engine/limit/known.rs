//! The refusals that this Envoy can give from its own table, spending nothing and calling nobody.

use super::charge::PendingCharge;
use super::last_refusal::LocalStanding;
use super::local_counts::LocalCounts;
use crate::base::Time;
use crate::policy::OnFailure;
use crate::protocol::Verdict;

/// What the table says of each of a request's charges.
pub struct Standings<'a> {
    charges: &'a [PendingCharge],
    /// Empty if no charge can refuse.
    standings: Vec<LocalStanding>,
}

impl LocalCounts {
    pub fn standings<'a>(&self, charges: &'a [PendingCharge], now: Time) -> Standings<'a> {
        let mut standings = Vec::new();
        if charges.iter().any(PendingCharge::can_refuse) {
            standings.extend(charges.iter().map(|charge| self.standing(charge, now)));
        }
        Standings { charges, standings }
    }

    /// The refusal that is known for a request that gets no verdict.
    pub fn refusal_without_limiter(
        &self,
        charges: &[PendingCharge],
        on_failure: OnFailure,
        now: Time,
    ) -> Option<Verdict> {
        self.standings(charges, now).refusal(|standing, charge| standing.fallback_ms(charge, on_failure, now))
    }
}

impl Standings<'_> {
    /// The verdict that has these waits, if it refuses the request.
    pub fn refusal(&self, wait_ms: impl Fn(&LocalStanding, &PendingCharge) -> u64) -> Option<Verdict> {
        let all = || self.standings.iter().zip(self.charges);
        if !all().any(|(standing, charge)| charge.can_refuse() && wait_ms(standing, charge) > 0) {
            return None;
        }
        let waits_ms = all().map(|(standing, charge)| wait_ms(standing, charge)).collect();
        Some(Verdict { waits_ms, ..Verdict::default() })
    }
}
