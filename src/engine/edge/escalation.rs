//! What repeated refusals lead to, and how bans, anomalies and operators' orders are told and heard.

use std::net::IpAddr;
use std::sync::Arc;

use super::Edge;
use super::exchange::Exchange;
use crate::base::{Action, Key, Mode};
use crate::features::ban::BanCandidate;
use crate::limit::PendingCharge;
use crate::meter::{Algorithm, Meter};
use crate::protocol::{AuditEvent, BanEntry, OperatorOrder, Outlook};
use crate::state::SyncEvent;

impl Edge {
    /// Where strangers can fill a limit, a refusal alone does not show that its client did wrong.
    pub(super) fn apportion_blame(&self, charge: &mut PendingCharge, now_ms: u64) {
        if let Some(share) = charge.share {
            let (key, meter) =
                (share.within(charge.limit.table_id), tally(charge, charge.meter().capacity()));
            charge.is_blameless =
                !self.counters.strike(charge.limit.table_id, key, &meter, charge.take.cost, now_ms);
        }
    }

    /// Counts a strike for each limit that the request exceeded.
    pub(super) fn escalate(&mut self, exchange: &mut Exchange, now_ms: u64) {
        for (index, charge) in std::mem::take(&mut exchange.exceeded) {
            let (limit, hit) = (&charge.limit, &mut exchange.hits[index]);
            if let Some(refusals) = limit.drop_after.filter(|_| !charge.is_blameless) {
                let key = charge.share.unwrap_or(charge.key).within(limit.table_id.inverse());
                if self.counters.strike(limit.table_id, key, &tally(&charge, refusals), 1, now_ms) {
                    hit.gate.action = Action::Drop;
                }
            }
            let ban = limit.ban.as_ref().filter(|ban| !charge.is_blameless || ban.is_lockout());
            let is_its = |it: &&BanCandidate| ban.is_some_and(|ban| Arc::ptr_eq(ban, &it.ban_rule));
            for candidate in exchange.candidates.iter().filter(is_its) {
                if candidate.is_in_grace(now_ms) {
                    continue;
                }
                if self.bans.strike(candidate, now_ms) {
                    let lasts_ms = self.ban(candidate, exchange.address, now_ms);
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

    pub(super) fn hear(&mut self, news: SyncEvent, now_us: u64) {
        let now_ms = now_us / 1000;
        match news {
            SyncEvent::StruckOut { candidate, address } => _ = self.ban(&candidate, address, now_ms),
            SyncEvent::Banned { notice, ttl_ms } => self.bans.hear(&notice, ttl_ms, false, now_ms),
            SyncEvent::Ordered { order: OperatorOrder::Ban(notice), ttl_ms } => {
                self.bans.hear(&notice, ttl_ms, true, now_ms)
            }
            SyncEvent::Ordered { order: OperatorOrder::Reset(entry), .. } => {
                self.counters.forget(entry, now_ms)
            }
            SyncEvent::Ordered { order: OperatorOrder::Recall(asked), .. } => {
                self.republish_ban(asked, now_ms)
            }
            SyncEvent::Ordered { order: OperatorOrder::RecallTags(address), .. } => {
                self.republish_tags(address, now_ms)
            }
            SyncEvent::Outlook { series, outlook } => self.hear_outlook(&series, outlook, now_ms),
            SyncEvent::Tracked(news) => {
                if let Some(tag_rule) = self.tagger.hear(&self.policy, news, now_us) {
                    self.count_tag(&tag_rule);
                }
            }
        }
    }

    /// With a limiter, reports leave with the next sync.
    pub(super) fn drive_watcher(&mut self, now_ms: u64) {
        self.adaptive.tick(now_ms);
        if self.limiter.is_none() {
            for report in self.adaptive.take_reports(usize::MAX) {
                self.hear_outlook(&report.name, self.adaptive.absorb_here(&report, now_ms), now_ms);
            }
        }
    }

    fn republish_ban(&mut self, asked: BanEntry, now_ms: u64) {
        let Some(outbox) = &mut self.tagger.outbox else { return };
        if let Some((notice, until_ms)) = self.bans.recall(asked, now_ms) {
            outbox.recalled(notice, until_ms);
        }
    }

    fn republish_tags(&mut self, address: Key, now_ms: u64) {
        let tags = self.tagger.tags_at(address, now_ms);
        let Some(outbox) = &mut self.tagger.outbox else { return };
        for tagged in tags {
            outbox.recalled_tag(&tagged);
        }
    }

    fn hear_outlook(&mut self, series: &Arc<str>, outlook: Outlook, now_ms: u64) {
        for event in self.adaptive.hear(series, outlook, &self.telemetry, now_ms) {
            self.telemetry.event("anomaly");
            self.audit(event, now_ms);
        }
    }

    /// Returns the ban's length, if it is new.
    fn ban(&mut self, candidate: &BanCandidate, address: IpAddr, now_ms: u64) -> Option<u64> {
        let (sentence, ban_rule) = (self.bans.sentence(candidate, now_ms)?, &candidate.ban_rule);
        let outcome = if ban_rule.gate.mode == Mode::Enforce { "banned" } else { "shadow_banned" };
        self.telemetry.decision(&ban_rule.route, &ban_rule.gate.name, outcome);
        if let Some(outbox) = &mut self.tagger.outbox {
            outbox.banned(&sentence, now_ms);
        }
        self.audit(AuditEvent { address: Some(address), ..sentence.event }, now_ms);
        Some(sentence.lasts_ms)
    }

    fn audit(&mut self, event: AuditEvent, now_ms: u64) {
        let event = AuditEvent { namespace: self.policy.namespace.clone(), ..event };
        match &mut self.tagger.outbox {
            Some(outbox) => outbox.audit(event),
            None => self.telemetry.audit(&event, now_ms),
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
