//! What repeated refusals lead to, and how bans, anomalies and operators' orders are told and heard.

use std::net::IpAddr;
use std::sync::Arc;

use super::Edge;
use super::exchange::Exchange;
use crate::adaptive::Outlook;
use crate::audit::Event;
use crate::ban::{Notice, Order, Suspect};
use crate::claim::Claim;
use crate::key::Key;
use crate::link::News;
use crate::meter::{Algorithm, Meter};
use crate::policy::{Action, Mode};

impl Edge {
    /// Where strangers can fill a limit, a refusal alone does not show that its client did wrong.
    pub(super) fn apportion_blame(&self, claim: &mut Claim, now_ms: u64) {
        if let Some(share) = claim.share {
            let (key, meter) = (share.within(claim.limit.table_id), tally(claim, claim.meter().capacity()));
            claim.is_blameless =
                !self.counters.strike(claim.limit.table_id, key, &meter, claim.take.cost, now_ms);
        }
    }

    /// Counts a strike for each limit that the request exceeded.
    pub(super) fn escalate(&mut self, exchange: &mut Exchange, now_ms: u64) {
        for (index, claim) in std::mem::take(&mut exchange.exceeded) {
            let (limit, finding) = (&claim.limit, &mut exchange.findings[index]);
            if let Some(refusals) = limit.drop_after.filter(|_| !claim.is_blameless) {
                let key = claim.share.unwrap_or(claim.key).within(limit.table_id.inverse());
                if self.counters.strike(limit.table_id, key, &tally(&claim, refusals), 1, now_ms) {
                    finding.gate.action = Action::Drop;
                }
            }
            let ban = limit.ban.as_ref().filter(|ban| !claim.is_blameless || ban.is_lockout());
            let is_its = |it: &&Suspect| ban.is_some_and(|ban| Arc::ptr_eq(ban, &it.banning));
            for suspect in exchange.suspects.iter().filter(is_its) {
                if suspect.is_in_grace(now_ms) {
                    continue;
                }
                if self.warden.strike(suspect, now_ms) {
                    let lasts_ms = self.ban(suspect, exchange.address, now_ms);
                    // A retry at the limit's own time would meet the ban.
                    if suspect.banning.gate.mode == Mode::Enforce && suspect.banning.gate.action.stops() {
                        finding.wait_ms = finding.wait_ms.max(lasts_ms);
                    }
                } else if let Some(reporter) = &mut self.tracker.reporter {
                    reporter.refused(suspect, exchange.address);
                }
            }
        }
    }

    pub(super) fn hear(&mut self, news: News, now_us: u64) {
        let now_ms = now_us / 1000;
        match news {
            News::StruckOut { suspect, address } => _ = self.ban(&suspect, address, now_ms),
            News::Banned { notice, ttl_ms } => self.warden.hear(&notice, ttl_ms, false, now_ms),
            News::Ordered { order: Order::Ban(notice), ttl_ms } => {
                self.warden.hear(&notice, ttl_ms, true, now_ms)
            }
            News::Ordered { order: Order::Reset(entry), .. } => self.counters.forget(entry, now_ms),
            News::Ordered { order: Order::Recall(asked), .. } => self.republish_ban(asked, now_ms),
            News::Ordered { order: Order::RecallTags(address), .. } => self.republish_tags(address, now_ms),
            News::Outlook { series, outlook } => self.hear_outlook(&series, outlook, now_ms),
            News::Tracked(news) => {
                if let Some(tagging) = self.tracker.hear(&self.policy, news, now_us) {
                    self.count_tag(&tagging);
                }
            }
        }
    }

    /// With a limiter, reports leave with the next sync.
    pub(super) fn drive_watcher(&mut self, now_ms: u64) {
        self.watcher.tick(now_ms);
        if self.uplink.is_none() {
            for report in self.watcher.take_reports(usize::MAX) {
                self.hear_outlook(&report.name, self.watcher.absorb_here(&report, now_ms), now_ms);
            }
        }
    }

    fn republish_ban(&mut self, asked: Notice, now_ms: u64) {
        let Some(reporter) = &mut self.tracker.reporter else { return };
        if let Some((notice, until_ms)) = self.warden.recall(asked, now_ms) {
            reporter.recalled(notice, until_ms);
        }
    }

    fn republish_tags(&mut self, address: Key, now_ms: u64) {
        let tags = self.tracker.tags_at(address, now_ms);
        let Some(reporter) = &mut self.tracker.reporter else { return };
        for tagged in tags {
            reporter.recalled_tag(&tagged);
        }
    }

    fn hear_outlook(&mut self, series: &Arc<str>, outlook: Outlook, now_ms: u64) {
        for event in self.watcher.hear(series, outlook, &self.monitor, now_ms) {
            self.monitor.event("anomaly");
            self.audit(event, now_ms);
        }
    }

    /// Returns the ban's length, if it is new.
    fn ban(&mut self, suspect: &Suspect, address: IpAddr, now_ms: u64) -> Option<u64> {
        let (sentence, banning) = (self.warden.sentence(suspect, now_ms)?, &suspect.banning);
        let outcome = if banning.gate.mode == Mode::Enforce { "banned" } else { "shadow_banned" };
        self.monitor.decision(&banning.route, &banning.gate.name, outcome);
        if let Some(reporter) = &mut self.tracker.reporter {
            reporter.banned(&sentence, now_ms);
        }
        self.audit(Event { address: Some(address), ..sentence.event }, now_ms);
        Some(sentence.lasts_ms)
    }

    fn audit(&mut self, event: Event, now_ms: u64) {
        let event = Event { namespace: self.policy.namespace.clone(), ..event };
        match &mut self.tracker.reporter {
            Some(reporter) => reporter.audit(event),
            None => self.monitor.audit(&event, now_ms),
        }
    }
}

/// It is full once more than `most` have been counted in the claim's window.
fn tally(claim: &Claim, most: u32) -> Meter {
    Meter { algorithm: Algorithm::SlidingCounter, ..Meter::sliding_window(most + 1, claim.meter().window_ms) }
}
