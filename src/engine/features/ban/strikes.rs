//! How repeated refusals earn a ban.

use super::Bans;
use super::table::BanState;
use crate::base::{Key, Mode, Outcome, Time};
use crate::limit::PendingCharge;
use crate::meter::Meter;
use crate::protocol::{AuditEvent, BanEntry, FeedEvent, SPREAD_MS, Strike};
use crate::state::{BanCandidate, PenaltyCandidate, Reporting};

impl Bans {
    /// Counts the refusal of `charge` against those of `candidates` that its limit's `ban` applies to. If that earns
    /// a ban that stops requests, returns its length.
    pub fn count_refusal(
        &self,
        charge: &PendingCharge,
        candidates: &[BanCandidate],
        reporting: &mut Reporting,
        now: Time,
    ) -> Option<u64> {
        let rule = charge.limit.ban.as_ref()?;
        if charge.is_blameless && !rule.is_lockout() {
            return None;
        }
        let meter = Meter::sliding_window(rule.after, rule.within_ms);
        let mut longest_ms = None;
        for candidate in candidates {
            if candidate.rule.gate.id != rule.gate.id || is_in_grace(candidate, now) {
                continue;
            }
            // Each ban, and each lifting, starts the strikes afresh.
            let key = candidate.entry.within(Key(u128::from(candidate.since_ms).to_le_bytes()));
            if self.strikes.strike(rule.table_id, key, &meter, 1, now) {
                longest_ms = longest_ms.max(self.impose(candidate, reporting, now));
            } else {
                let strike =
                    Strike { name: rule.name.clone(), key, after: rule.after, within_ms: rule.within_ms };
                reporting.outbox.add_strike(strike, PenaltyCandidate::Ban(candidate.clone()));
            }
        }
        if rule.gate.mode == Mode::Enforce && rule.gate.action.stops() { longest_ms } else { None }
    }

    /// Bans `candidate`, tells the other Envoys, and returns the ban's length. `None` if it has been banned, or had a
    /// ban lifted, since it became a candidate.
    pub fn impose(&self, candidate: &BanCandidate, reporting: &mut Reporting, now: Time) -> Option<u64> {
        let rule = &candidate.rule;
        let last = self.table.get(candidate.entry, now);
        let lasts_ms = rule.length_ms(last.count);
        let state = BanState {
            at_ms: now.ms().max(last.at_ms + 1),
            until_ms: now.ms() + lasts_ms,
            count: last.count.saturating_add(1),
        };
        let forget_ms = state.until_ms + rule.longest_ms;
        let is_next = |known: &BanState| known.at_ms == candidate.since_ms;
        if !self.table.put(candidate.entry, state, forget_ms, false, is_next, now) {
            return None;
        }

        let blank = BanEntry::blank(rule, candidate.entry, candidate.subjects.clone());
        let ban = BanEntry { at_ms: state.at_ms, count: state.count, memory_ms: rule.longest_ms, ..blank };
        let event = AuditEvent {
            route: Some(ban.route.clone()),
            gate: Some(ban.gate.clone()),
            shadow: ban.shadow,
            address: Some(candidate.address),
            subjects: ban.subjects.clone(),
            seconds: Some(lasts_ms.div_ceil(1000)),
            ..AuditEvent::new(if rule.is_lockout() { "lockout" } else { "ban" }, now.ms())
        };
        reporting.telemetry.decision(&rule.route, &rule.gate.name, Outcome::Banned.in_mode(rule.gate.mode));
        reporting.outbox.publish(FeedEvent::Ban(ban), Time::from_ms(forget_ms));
        reporting.audit(event, now);
        Some(lasts_ms)
    }
}

/// Whether an operator's reset is still spreading. It is dated to the end of that, and until then a refusal may be
/// one that a worker remembers from before.
fn is_in_grace(candidate: &BanCandidate, now: Time) -> bool {
    candidate.since_ms > now.ms() && candidate.since_ms - now.ms() <= SPREAD_MS
}
