//! What the limiter's verdicts and the origin's results teach about which things exist.

use std::sync::Arc;
use std::time::Duration;

use super::check::{ExistenceCheck, LookupSource, StaleMisses};
use super::memory::MissMemory;
use crate::base::{Key, NO_NAME, Outcome, Time};
use crate::decision::GateHit;

use crate::policy::Route;
use crate::protocol::{Existence, MissReport, Publication, Verdict};
use crate::state::{Outbox, Reporting, Telemetry};

/// The slowest answer whose miss is remembered. An older miss might outlast the tombstone of an ID that was published
/// meanwhile.
const SLOWEST_MISS: Duration = Duration::from_secs(10);

/// The origin's answer to one request.
#[derive(Clone, Copy)]
pub struct OriginResult {
    pub is_empty: bool,
    /// Its status was below 400, so unless it is empty, the thing exists.
    pub succeeded: bool,
    pub forwarded_at: Time,
}

impl MissMemory {
    /// Takes in what the limiter says of the thing, or does without. Returns the shadow gates' hits.
    pub fn on_verdict(
        &self,
        check: &mut ExistenceCheck,
        verdict: Option<&Verdict>,
        route: &Arc<str>,
        telemetry: &mut Telemetry,
        now: Time,
    ) -> Vec<GateHit> {
        if check.unasked().next().is_none() {
            return Vec::new();
        }
        let hits = check.take_answers(verdict);
        for (source, answer) in &check.answers {
            let LookupSource::Index(index) = source else { continue };
            match answer {
                Existence::Unknown => telemetry.decision(route, &index.gate.name, Outcome::Unknown),
                Existence::Present if check.is_guess() && !check.was_remembered() => {
                    telemetry.decision(route, &index.gate.name, Outcome::Overruled);
                }
                _ => {}
            }
        }
        if let Some(indexes) = check.indexes_with_id() {
            self.present(check.key, indexes, now);
        }
        let left_ms = verdict.map_or(0, |verdict| verdict.remembered_ms);
        if let Some(variants) = check.variants
            && let Some(remember) = &check.remember
            && left_ms > 0
            && !check.is_missing_here()
        {
            self.miss(check.key, variants.as_sent, remember.local_ms.min(left_ms), now);
        }
        hits
    }

    /// Remembers a miss, or ends those that the origin has proved wrong.
    pub fn on_result(
        &mut self,
        route: &Route,
        check: Option<&ExistenceCheck>,
        result: OriginResult,
        reporting: &mut Reporting,
        now: Time,
    ) {
        let label = &route.name.0;
        let lasts_ms = match route.remember() {
            Some(remember) => self.count_result(label, remember, result.is_empty, now),
            None => 0,
        };
        let Some(check) = check else { return };
        count_mistakes(check, label, result, &mut reporting.telemetry, now);
        if shows_thing(check, result) {
            self.publish_doubted(check, &mut reporting.outbox, now);
        }
        if !result.is_empty {
            if result.succeeded {
                match check.stale_misses() {
                    StaleMisses::Likely => self.end_misses(check.key, &mut reporting.outbox, now),
                    StaleMisses::Possible => reporting.outbox.add_found(check.key, check.is_writer),
                    StaleMisses::None => {}
                }
            }
            return;
        }
        if check.indexes_with_id().is_some() {
            self.doubt_present(check.key, now);
        }
        let stale_at = result.forwarded_at + SLOWEST_MISS;
        if let Some(variant) = check.variant
            && let Some(remember) = &check.remember
            && check.is_get
            && !check.was_remembered()
            && now < stale_at
        {
            self.miss(check.key, variant, remember.local_ms.min(lasts_ms), now);
            let id = check.id.clone();
            reporting.outbox.add_miss(
                MissReport { key: check.key, variant, ttl_ms: lasts_ms, route: label.clone(), id },
                stale_at,
            );
        }
    }

    /// Publishes an ID that an index lacks, and let through to learn whether the origin has it.
    fn publish_doubted(&self, check: &ExistenceCheck, outbox: &mut Outbox, now: Time) {
        for answer in &check.answers {
            if let (LookupSource::Index(index), Existence::Doubted) = answer
                && let Some(id) = &check.id
            {
                self.published(id, now);
                outbox.add_id(Publication { index: Some(index.name.clone()), id: id.clone() }, now);
            }
        }
    }

    pub(super) fn end_misses(&self, key: Key, outbox: &mut Outbox, now: Time) {
        self.found(key, now);
        outbox.add_found(key, true);
    }
}

fn shows_thing(check: &ExistenceCheck, result: OriginResult) -> bool {
    !result.is_empty && result.succeeded && !check.is_passed_on
}

/// Counts the gates' answers that the origin has proved wrong.
fn count_mistakes(
    check: &ExistenceCheck,
    route: &Arc<str>,
    result: OriginResult,
    telemetry: &mut Telemetry,
    now: Time,
) {
    for (source, answer) in &check.answers {
        let gate = &source.gate().name;
        match (source, answer) {
            (LookupSource::Index(_), Existence::Present) if result.is_empty => {
                telemetry.decision(route, gate, Outcome::FalsePositive);
            }
            // A shadow index holds no request, so only the origin can say that the ID was not a new one.
            (_, Existence::Pending) if result.is_empty => {
                telemetry.decision(route, gate, Outcome::ShadowRefused)
            }
            (_, Existence::Absent | Existence::Doubted) if shows_thing(check, result) => {
                telemetry.decision(route, gate, Outcome::WronglyAbsent);
                let id = check.id.as_deref().unwrap_or(NO_NAME).escape_debug();
                let line =
                    format_args!("route={route} gate={gate} would refuse id={id}, which the origin has");
                telemetry.log("wrongly_absent", line, now);
            }
            _ => {}
        }
    }
}
