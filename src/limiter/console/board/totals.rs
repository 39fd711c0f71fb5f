//! What tallies add up to.

use nilgate_engine::base::{LATENCY_BINS, Outcome, latency_bound_ms};
use nilgate_engine::protocol::Tally;
use serde::Serialize;

/// Counts by outcome. Each request that was decided is in one of the first four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub passed: u64,
    pub refused: u64,
    pub challenged: u64,
    pub dropped: u64,
    pub tagged: u64,
    pub banned: u64,
    pub cache_only: u64,
    pub empty: u64,
    /// What shadow gates would have stopped. Two gates may count one request.
    pub shadow: u64,
    /// The requests that waited for a limiter, and those of them that were held for the other Envoys' reports.
    pub waited: u64,
    pub held: u64,
    pub no_verdict: u64,
    pub wrongly_absent: u64,
    /// The sample of requests on which the origin was timed, and those of them that got a 5xx.
    pub timed: u64,
    pub errors: u64,
    #[serde(skip)]
    latencies: [u64; LATENCY_BINS.len()],
}

/// Totals as they are shown.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub totals: Totals,
    pub median_ms: Option<f64>,
    pub p95_ms: Option<f64>,
}

pub fn summarize<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Summary {
    let totals = Totals::of(tallies);
    Summary { totals, median_ms: totals.latency_ms(0.5), p95_ms: totals.latency_ms(0.95) }
}

impl Totals {
    pub fn of<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Self {
        let mut totals = Self::default();
        for tally in tallies {
            if let Some(total) =
                Outcome::from_label(&tally.outcome).and_then(|outcome| totals.total_for(outcome))
            {
                *total += tally.count;
            }
        }
        Self { timed: totals.latencies.iter().sum(), ..totals }
    }

    pub fn stopped(&self) -> u64 {
        self.refused + self.challenged + self.dropped
    }

    pub fn requests(&self) -> u64 {
        self.passed + self.stopped()
    }

    /// The time within which `share` of the timed requests were answered, were each bin spread evenly.
    pub fn latency_ms(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.timed as f64;
        for (bin, count) in self.latencies.iter().enumerate().filter(|(_, count)| **count > 0) {
            let count = *count as f64;
            let most = latency_bound_ms(bin) as f64;
            if rank <= count {
                let least = if bin == 0 { 0.0 } else { most / 2.0 };
                return Some(least + (most - least) * rank / count);
            }
            rank -= count;
        }
        None
    }

    fn total_for(&mut self, outcome: Outcome) -> Option<&mut u64> {
        Some(match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Refused => &mut self.refused,
            Outcome::Challenged => &mut self.challenged,
            Outcome::Dropped => &mut self.dropped,
            Outcome::Tagged => &mut self.tagged,
            Outcome::Banned => &mut self.banned,
            Outcome::CacheOnly => &mut self.cache_only,
            Outcome::Empty => &mut self.empty,
            Outcome::ShadowRefused | Outcome::ShadowChallenged | Outcome::ShadowDropped => &mut self.shadow,
            Outcome::Waited => &mut self.waited,
            Outcome::Held => &mut self.held,
            Outcome::NoVerdict => &mut self.no_verdict,
            Outcome::WronglyAbsent => &mut self.wrongly_absent,
            Outcome::OriginError => &mut self.errors,
            Outcome::Latency(bin) => self.latencies.get_mut(bin)?,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_fall_in_their_bins() {
        let tally = |outcome: &str, count| Tally {
            route: "a".into(),
            gate: "-".into(),
            outcome: outcome.into(),
            count,
        };
        let summary = summarize(&[tally("ms_8", 90), tally("ms_512", 10), tally("from_a_later_release", 7)]);
        assert!(summary.median_ms.is_some_and(|ms| (4.0..8.0).contains(&ms)));
        assert_eq!((summary.p95_ms, summary.totals.timed), (Some(384.0), 100));
        assert_eq!(summarize(&[]).median_ms, None);
    }
}
