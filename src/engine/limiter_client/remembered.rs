//! The refusals that need no callout, because this Envoy remembers the limiter's last, or has counted enough itself.

use super::LimiterClient;
use crate::base::Time;
use crate::limit::Standings;
use crate::protocol::Verdict;

pub enum KnownRefusal {
    /// The limiter has just given it.
    Fresh(Verdict),
    /// It holds whatever the limiter says, but the limiter may know of a longer wait.
    Certain(Verdict),
}

impl LimiterClient {
    pub fn known_refusal(&self, standings: &Standings<'_>, now: Time) -> Option<KnownRefusal> {
        if let Some(verdict) = standings.refusal(|standing, charge| standing.fresh_ms(charge, now)) {
            return Some(KnownRefusal::Fresh(verdict));
        }
        standings
            .refusal(|standing, charge| self.trust.certain_ms(standing, charge, now))
            .map(KnownRefusal::Certain)
    }

    /// The refusal to give at once to a request whose body is still to come, so that the body is never read.
    pub fn refusal_before_body(&self, standings: &Standings<'_>, now: Time) -> Option<Verdict> {
        standings.refusal(|standing, charge| {
            let known_ms = standing.fresh_ms(charge, now).max(self.trust.certain_ms(standing, charge, now));
            if self.breaker.is_open() {
                known_ms.max(standing.fallback_ms(charge, self.on_failure, now))
            } else if standing.is_own_wait(charge, now) {
                known_ms
            } else {
                0
            }
        })
    }
}
