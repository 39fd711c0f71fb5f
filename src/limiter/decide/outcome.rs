//! Joins what each place said about a question into its verdict.

use nilgate_engine::protocol::{Charge, Verdict};

use crate::redis::Place;
use crate::redis::lua::decide::Finding;

/// The three slices are parallel.
pub struct Outcome<'a> {
    charges: &'a [Charge],
    places: &'a [Place],
    findings: &'a [Option<Finding>],
    /// Every charge was judged, and all that had to be written was.
    whole: bool,
}

impl<'a> Outcome<'a> {
    pub fn new(charges: &'a [Charge], places: &'a [Place], findings: &'a [Option<Finding>]) -> Self {
        let whole = findings.iter().all(|finding| finding.is_some_and(|finding| !finding.unwritten));
        Self { charges, places, findings, whole }
    }

    /// For findings that came too late for the verdict, so that nothing which they spent is due.
    pub fn late(charges: &'a [Charge], places: &'a [Place], findings: &'a [Option<Finding>]) -> Self {
        Self { charges, places, findings, whole: false }
    }

    /// A refusal stands even where another shard is silent, so that an outage frees nobody.
    pub fn verdict(&self, with_times: bool) -> Option<Verdict> {
        if !self.whole && !self.is_blocked(0, None) {
            return None;
        }
        let all = || self.findings.iter().map(|finding| finding.unwrap_or_default());
        let mut verdict = Verdict::default();
        if all().any(|finding| finding.wait_ms > 0) {
            verdict.waits_ms = all().map(|finding| finding.wait_ms).collect();
            verdict.provisional = all().any(|finding| finding.provisional);
        }
        if with_times {
            verdict.at_ms = all().map(|finding| finding.at_ms).collect();
        }
        if !self.is_blocked(0, None) {
            if all().any(|finding| finding.left.is_some()) {
                verdict.left = all().map(|finding| finding.left).collect();
            }
            let enforced = all().zip(self.charges).filter(|(_, charge)| charge.group == 0);
            verdict.delay_ms = enforced.map(|(finding, _)| finding.delay_ms).max().unwrap_or(0);
        }
        Some(verdict)
    }

    /// The charges that a place spent, not knowing what happened elsewhere; each with Redis's time.
    pub fn overcharged(&self) -> impl Iterator<Item = (&'a Charge, Place, u64)> {
        self.charges.iter().zip(self.places).zip(self.findings).filter_map(|((charge, place), finding)| {
            let finding = (*finding)?;
            let was_spent =
                !finding.unwritten && !charge.peek && !self.is_blocked(charge.group, Some(*place));
            let is_due = self.whole && !self.is_blocked(charge.group, None);
            if was_spent && !is_due { Some((charge, *place, finding.at_ms)) } else { None }
        })
    }

    /// Whether some charge that `group` depends on did not fit, in one place or in any.
    fn is_blocked(&self, group: u8, within: Option<Place>) -> bool {
        self.charges.iter().zip(self.places).zip(self.findings).any(|((charge, place), finding)| {
            finding.is_some_and(|finding| finding.wait_ms > 0)
                && (charge.group == 0 || charge.group == group)
                && within.is_none_or(|within| within == *place)
        })
    }
}
