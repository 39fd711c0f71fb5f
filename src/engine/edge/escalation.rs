//! What repeated refusals lead to, and how bans, anomalies and operators' orders are told and heard.

use std::net::IpAddr;
use std::sync::Arc;

use super::Edge;
use super::exchange::Exchange;
use crate::base::{Action, Key, Mode, Time};
use crate::features::ban::BanCandidate;
use crate::limit::PendingCharge;
use crate::meter::{Algorithm, Meter};
use crate::protocol::{AuditEvent, BanEntry, OperatorOrder, Outlook};
use crate::state::SyncEvent;

impl Edge {
    /// Where strangers can fill a limit, a refusal alone does not show that its client did wrong.
    pub(super) fn apportion_blame(&self, charge: &mut PendingCharge, now: Time) {
        if let Some(share) = charge.share {
            let (key, meter) =
                (share.within(charge.limit.table_id), tally(charge, charge.meter().capacity()));
            charge.is_blameless =
                !self.counters.strike(charge.limit.table_id, key, &meter, charge.take.cost, now);
        }
    }

    /// Counts a strike for each limit that the request exceeded.
    pub(super) fn escalate(&mut self, exchange: &mut Exchange, now: Time) {
        for (index, charge) in std::mem::take(&mut exchange.exceeded) {
            let (limit, hit) = (&charge.limit, &mut exchange.hits[index]);
            if let Some(refusals) = limit.drop_after.filter(|_| !charge.is_blameless) {
                let key = charge.share.unwrap_or(charge.key).within(limit.table_id.inverse());
                if self.counters.strike(limit.table_id, key, &tally(&charge, refusals), 1, now) {
                    hit.gate.action = Action::Drop;
                }
            }
            let ban = limit.ban.as_ref().filter(|ban| !charge.is_blameless || ban.is_lockout());
            let is_its = |it: &&BanCandidate| ban.is_some_and(|ban| Arc::ptr_eq(ban, &it.ban_rule));
            for candidate in exchange.candidates.iter().filter(is_its) {
                if candidate.is_in_grace(now) {
                    continue;
                }
                if self.bans.strike(candidate, now) {
                    let lasts_ms = self.ban(candidate, exchange.address, now);
                    // A retry at the limit's own time would meet the ban.
                    if candidate.ban_rule.gate.mode == Mode::Enforce && candidate.ban_rule.gate.action.stops()
                    {
                        hit.wait_ms = hit.wait_ms.max(lasts_ms);
                    }
                } else if let Some(outbox) = &mut self.tagger.outbox {
                    outbox.refused(candidate, exchange.address);
                }
            }
        }
    }

    pub(super) fn hear(&mut self, news: SyncEvent, now: Time) {
        match news {
            SyncEvent::StruckOut { candidate, address } => _ = self.ban(&candidate, address, now),
            SyncEvent::Banned { notice, ttl_ms } => self.bans.hear(&notice, ttl_ms, false, now),
            SyncEvent::Ordered { order: OperatorOrder::Ban(notice), ttl_ms } => {
                self.bans.hear(&notice, ttl_ms, true, now)
            }
            SyncEvent::Ordered { order: OperatorOrder::Reset(entry), .. } => self.counters.forget(entry, now),
            SyncEvent::Ordered { order: OperatorOrder::Recall(asked), .. } => self.republish_ban(asked, now),
            SyncEvent::Ordered { order: OperatorOrder::RecallTags(address), .. } => {
                self.republish_tags(address, now)
            }
            SyncEvent::Outlook { series, outlook } => self.hear_outlook(&series, outlook, now),
            SyncEvent::Tracked(news) => {
                if let Some(tag_rule) = self.tagger.hear(&self.policy, news, now) {
                    self.count_tag(&tag_rule);
                }
            }
        }
    }

    /// With a limiter, reports leave with the next sync.
    pub(super) fn drive_watcher(&mut self, now: Time) {
        self.adaptive.tick(now);
        if self.limiter.is_none() {
            for report in self.adaptive.take_reports(usize::MAX) {
                self.hear_outlook(&report.name, self.adaptive.absorb_here(&report, now), now);
            }
        }
    }

    fn republish_ban(&mut self, asked: BanEntry, now: Time) {
        let Some(outbox) = &mut self.tagger.outbox else { return };
        if let Some((notice, until_ms)) = self.bans.recall(asked, now) {
            outbox.recalled(notice, until_ms);
        }
    }

    fn republish_tags(&mut self, address: Key, now: Time) {
        let tags = self.tagger.tags_at(address, now);
        let Some(outbox) = &mut self.tagger.outbox else { return };
        for tagged in tags {
            outbox.recalled_tag(&tagged);
        }
    }

    fn hear_outlook(&mut self, series: &Arc<str>, outlook: Outlook, now: Time) {
        for event in self.adaptive.hear(series, outlook, &self.telemetry, now) {
            self.telemetry.event("anomaly");
            self.audit(event, now);
        }
    }

    /// Returns the ban's length, if it is new.
    fn ban(&mut self, candidate: &BanCandidate, address: IpAddr, now: Time) -> Option<u64> {
        let (sentence, ban_rule) = (self.bans.sentence(candidate, now)?, &candidate.ban_rule);
        let outcome = if ban_rule.gate.mode == Mode::Enforce { "banned" } else { "shadow_banned" };
        self.telemetry.decision(&ban_rule.route, &ban_rule.gate.name, outcome);
        if let Some(outbox) = &mut self.tagger.outbox {
            outbox.banned(&sentence, now);
        }
        self.audit(AuditEvent { address: Some(address), ..sentence.event }, now);
        Some(sentence.lasts_ms)
    }

    fn audit(&mut self, event: AuditEvent, now: Time) {
        let event = AuditEvent { namespace: self.policy.namespace.clone(), ..event };
        match &mut self.tagger.outbox {
            Some(outbox) => outbox.audit(event),
            None => self.telemetry.audit(&event, now),
        }
    }
}

/// It is full once more than `most` have been counted in the claim's window.
fn tally(charge: &PendingCharge, most: u32) -> Meter {
    Meter {
        algorithm: Algorithm::SlidingCounter,
        ..Meter::sliding_window(most + 1, charge.meter().window_ms)
    }
}
