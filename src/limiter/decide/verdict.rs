//! Joins what each place said about a question into its verdict.

use nilgate_engine::protocol::{Charge, Verdict};

use crate::redis::Place;
use crate::redis::lua::decide::ChargeResult;

/// When a held request may try again, if its Envoy cannot hold it.
const HELD_RETRY_MS: u64 = 1000;

/// What Redis said about one question's charges. The three slices are parallel.
pub struct QuestionResult<'a> {
    charges: &'a [Charge],
    places: &'a [Place],
    results: &'a [Option<ChargeResult>],
    /// Every charge was judged, and all that had to be written was.
    whole: bool,
}

impl<'a> QuestionResult<'a> {
    pub fn new(charges: &'a [Charge], places: &'a [Place], results: &'a [Option<ChargeResult>]) -> Self {
        let whole = results.iter().all(|result| result.is_some_and(|result| !result.unwritten));
        Self { charges, places, results, whole }
    }

    /// Takes results that came too late for the verdict, so nothing that they spent is due.
    pub fn late(charges: &'a [Charge], places: &'a [Place], results: &'a [Option<ChargeResult>]) -> Self {
        Self { charges, places, results, whole: false }
    }

    /// The verdict, if there is one. A refusal stands though another shard is silent, so an outage frees nobody.
    pub fn verdict(&self, with_times: bool) -> Option<Verdict> {
        let all = || self.results.iter().map(|result| result.unwrap_or_default());
        let is_refused =
            all().zip(self.charges).any(|(result, charge)| charge.group == 0 && result.wait_ms > 0);
        if !self.whole && !is_refused {
            return None;
        }
        let mut verdict = Verdict::default();
        for (index, result) in (0..=u8::MAX).zip(all()) {
            if result.is_high || result.is_held {
                verdict.high.push(index);
            }
        }
        if !is_refused && all().any(|result| result.is_held) {
            verdict.is_held = true;
            verdict.provisional = true;
            verdict.waits_ms = all().map(|result| if result.is_held { HELD_RETRY_MS } else { 0 }).collect();
        } else if all().any(|result| result.wait_ms > 0) {
            verdict.waits_ms = all().map(|result| result.wait_ms).collect();
            verdict.provisional = all().any(|result| result.provisional);
        }
        if with_times {
            verdict.at_ms = all().map(|result| result.at_ms).collect();
        }
        if !self.is_blocked(0, None) {
            if all().any(|result| result.left.is_some()) {
                verdict.left = all().map(|result| result.left).collect();
            }
            let enforced = all().zip(self.charges).filter(|(_, charge)| charge.group == 0);
            verdict.delay_ms = enforced.map(|(result, _)| result.delay_ms).max().unwrap_or(0);
        }
        Some(verdict)
    }

    /// The charges that a place spent, not knowing what happened elsewhere; each with Redis's time.
    pub fn overcharged(&self) -> impl Iterator<Item = (&'a Charge, Place, u64)> {
        self.charges.iter().zip(self.places).zip(self.results).filter_map(|((charge, place), result)| {
            let result = (*result)?;
            let was_spent = !result.unwritten && !charge.peek && !self.is_blocked(charge.group, Some(*place));
            let is_due = self.whole && !self.is_blocked(charge.group, None);
            if was_spent && !is_due { Some((charge, *place, result.at_ms)) } else { None }
        })
    }

    /// Whether some charge that `group` depends on did not fit, in one place or in any.
    fn is_blocked(&self, group: u8, within: Option<Place>) -> bool {
        self.charges.iter().zip(self.places).zip(self.results).any(|((charge, place), result)| {
            result.is_some_and(|result| result.wait_ms > 0 || result.is_held)
                && (charge.group == 0 || charge.group == group)
                && within.is_none_or(|within| within == *place)
        })
    }
}
