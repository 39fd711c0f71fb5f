//! The refusals that this Envoy can give from its own table, spending nothing and calling nobody.

use super::Edge;
use crate::base::Time;
use crate::limit::{LocalStanding, PendingCharge};
use crate::policy::OnFailure;
use crate::protocol::Verdict;

/// A refusal that is known before the limiter is asked.
pub enum KnownRefusal {
    /// The limiter has just given it.
    Fresh(Verdict),
    /// It holds whatever the limiter says, but the limiter may know of a longer wait.
    Certain(Verdict),
}

impl Edge {
    /// The verdict on `claims`, if this Envoy already knows that one of them refuses the request.
    pub(super) fn known_refusal(&self, charges: &[PendingCharge], now: Time) -> Option<Verdict> {
        let (Some(limiter), Some(settings)) = (&self.limiter, &self.policy.limiter) else {
            return self.refusal_without_limiter(charges, OnFailure::Local, now);
        };
        let may_fall_back = limiter.breaker.is_open();
        refusal(charges, &self.standings(charges, now), |standing, charge| {
            let known_ms =
                standing.fresh_ms(charge, now).max(limiter.trust.certain_ms(standing, charge, now));
            if may_fall_back {
                known_ms.max(fallback_ms(standing, charge, settings.on_failure, now))
            } else if standing.is_own_wait(charge, now) {
                known_ms
            } else {
                0
            }
        })
    }

    /// `None` with no limiter.
    pub(super) fn recall(&self, charges: &[PendingCharge], now: Time) -> Option<KnownRefusal> {
        let trust = &self.limiter.as_ref()?.trust;
        let standings = self.standings(charges, now);
        if let Some(verdict) = refusal(charges, &standings, |standing, charge| standing.fresh_ms(charge, now))
        {
            return Some(KnownRefusal::Fresh(verdict));
        }
        refusal(charges, &standings, |standing, charge| trust.certain_ms(standing, charge, now))
            .map(KnownRefusal::Certain)
    }

    pub(super) fn refusal_without_limiter(
        &self,
        charges: &[PendingCharge],
        on_failure: OnFailure,
        now: Time,
    ) -> Option<Verdict> {
        refusal(charges, &self.standings(charges, now), |standing, charge| {
            fallback_ms(standing, charge, on_failure, now)
        })
    }

    /// One for each claim, or none if no claim can refuse.
    fn standings(&self, charges: &[PendingCharge], now: Time) -> Vec<LocalStanding> {
        if !charges.iter().any(PendingCharge::can_refuse) {
            return Vec::new();
        }
        charges.iter().map(|charge| self.counters.standing(charge, now)).collect()
    }
}

/// The known wait of a claim that gets no verdict.
fn fallback_ms(standing: &LocalStanding, charge: &PendingCharge, on_failure: OnFailure, now: Time) -> u64 {
    match on_failure {
        OnFailure::Local => standing.local_ms(charge, now),
        OnFailure::Allow | OnFailure::Refuse => standing.last_refused_ms(charge, now),
    }
}

/// The verdict with these waits, if it refuses the request.
fn refusal(
    charges: &[PendingCharge],
    standings: &[LocalStanding],
    wait_ms: impl Fn(&LocalStanding, &PendingCharge) -> u64,
) -> Option<Verdict> {
    let all = || standings.iter().zip(charges);
    if !all().any(|(standing, charge)| charge.can_refuse() && wait_ms(standing, charge) > 0) {
        return None;
    }
    Some(Verdict {
        waits_ms: all().map(|(standing, charge)| wait_ms(standing, charge)).collect(),
        ..Verdict::default()
    })
}
