//! Sends what is due to the limiter, and hands each answer to the request or the feature that it is for.

use super::{Edge, Output};
use crate::base::Time;
use crate::features::tag::publish_streak_end;
use crate::limiter_client::{Allowances, AnsweredBatch, CallId};
use crate::protocol::{FeedEvent, OperatorOrder};
use crate::state::{PenaltyCandidate, QueuedStreak, SyncEvent};

impl Edge {
    /// Takes in the end of a callout. `status` is `None` if the callout could not be made, or ended with no headers.
    pub fn on_answer(&mut self, call: CallId, status: Option<u16>, body: &[u8], now: Time) {
        let steady = self.steady(now);
        let Some(limiter) = &mut self.limiter else { return };
        match call {
            CallId::Report => {
                if let Some(allowances) = &mut self.allowances {
                    allowances.on_receipt(status, body, steady);
                }
            }
            CallId::Lease => {
                if let Some(allowances) = &mut self.allowances {
                    allowances.on_lease_answer(status, body, steady);
                }
            }
            CallId::Batch(id) => {
                if let Some(batch) = limiter.on_batch_answer(id, status, body, &self.reporting.telemetry, now)
                {
                    self.on_verdicts(batch, now);
                }
            }
            CallId::Sync => {
                for event in limiter.on_sync_answer(status, body, &mut self.reporting, now) {
                    self.on_sync_event(event, now);
                }
            }
        }
    }

    /// Notes that the host's timer has fired, which it does at most once in a turn of its event loop.
    pub fn on_tick(&mut self, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            limiter.on_tick(now);
        }
    }

    pub(super) fn drive_limiter(&mut self, now: Time) {
        let keeps_reserves =
            self.allowances.as_ref().is_some_and(|allowances| allowances.keeps_reserves(self.steady(now)));
        let Some(limiter) = &mut self.limiter else { return };
        let (overdue, cause) = limiter.expire(&self.reporting.telemetry, now);
        let still_waits = |stream| self.exchanges.get(&stream).is_some_and(|exchange| exchange.is_asking());
        let mut callouts = limiter.batches(still_waits, &self.reporting.telemetry, now);
        if limiter.prepare_sync(&mut self.reporting) {
            if let Some(stats) = &mut self.stats
                && !self.allowances.as_ref().is_some_and(Allowances::is_starting)
            {
                stats.report(
                    &self.policy,
                    self.adaptive.sizes(now),
                    self.adaptive.anomalies(),
                    &mut self.reporting,
                    now,
                );
            }
            if let Some(sync) = limiter.sync(&mut self.reporting.outbox, keeps_reserves, now) {
                callouts.push(sync);
            }
        }
        self.outputs.extend(callouts.into_iter().map(Output::Call));
        for request in overdue {
            self.on_no_verdict(request.stream, cause, &request.charges, now);
        }
    }

    fn on_verdicts(&mut self, batch: AnsweredBatch, now: Time) {
        let steady = self.steady(now);
        for (question, verdict) in batch.questions {
            if let Some(allowances) = &mut self.allowances
                && let Some(verdict) = &verdict
            {
                allowances.on_verdict(&question.charges, verdict, steady);
            }
            match verdict {
                None => self.on_no_verdict(question.stream, batch.cause, &[], now),
                Some(verdict) if self.awaits_verdict(question.stream) => {
                    self.on_verdict(question.stream, &verdict, now)
                }
                Some(verdict) => {
                    if let Some(limiter) = &mut self.limiter {
                        limiter.on_late_verdict(
                            &question,
                            &verdict,
                            &self.counts,
                            &self.reporting.telemetry,
                            now,
                        );
                    }
                }
            }
        }
    }

    fn on_sync_event(&mut self, event: SyncEvent, now: Time) {
        let reporting = &mut self.reporting;
        match event {
            SyncEvent::Published { event, ttl_ms } => self.on_feed_event(event, ttl_ms, now),
            SyncEvent::StreakEnded(QueuedStreak { report, rule, .. }) => {
                publish_streak_end(&rule, report.key, report.reset_us, &mut reporting.outbox, now);
            }
            SyncEvent::StreakCompleted(candidate) => self.tagger.on_earned(&candidate, false, reporting, now),
            SyncEvent::StruckOut(PenaltyCandidate::Tag(candidate)) => {
                self.tagger.on_earned(&candidate, true, reporting, now)
            }
            SyncEvent::StruckOut(PenaltyCandidate::Ban(candidate)) => {
                self.bans.impose(&candidate, reporting, now);
            }
            SyncEvent::Learned { series, outlook } => self.adaptive.apply(&series, outlook, reporting, now),
            SyncEvent::StatsStored { wants_policy } => {
                if let Some(stats) = &mut self.stats {
                    stats.on_stored(wants_policy, &reporting.outbox);
                }
            }
        }
    }

    fn on_feed_event(&mut self, event: FeedEvent, ttl_ms: u64, now: Time) {
        let outbox = &mut self.reporting.outbox;
        match event {
            FeedEvent::Tag(entry) => self.tagger.apply_tag(entry, ttl_ms, now),
            FeedEvent::StreakEnd(end) => self.tagger.apply_streak_end(&end, now),
            FeedEvent::Ban(ban) => self.bans.apply(&ban, ttl_ms, false, now),
            FeedEvent::Override(entry) => self.overrides.apply(&entry, ttl_ms, now),
            FeedEvent::Order(OperatorOrder::Ban(ban)) => self.bans.apply(&ban, ttl_ms, true, now),
            FeedEvent::Order(OperatorOrder::Reset(entry)) => self.counts.forget(entry, now),
            FeedEvent::Order(OperatorOrder::Recall(asked)) => self.bans.republish(asked, outbox, now),
            FeedEvent::Order(OperatorOrder::RecallTags(address)) => {
                self.tagger.republish(address, outbox, now)
            }
        }
    }
}
