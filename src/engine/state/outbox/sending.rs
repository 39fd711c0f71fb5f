//! Empties the outbox into a sync, and takes in the answer.

use std::sync::Arc;

use super::candidates::{PenaltyCandidate, TagCandidate};
use super::{Outbox, QueuedStreak, SentSync};
use crate::base::Time;
use crate::meter::MAX_WINDOW_MS;
use crate::protocol::{
    FeedEntry, FeedEvent, MAX_REPORTS, MAX_SYNC_ITEMS, Outlook, SyncRequest, SyncResponse,
};

/// What the answer to a sync brings.
pub enum SyncEvent {
    /// Something that an Envoy or an operator has published, with the life that it has left.
    Published {
        event: FeedEvent,
        ttl_ms: u64,
    },
    /// One of our reports has ended a run of misses that other Envoys hold.
    StreakEnded(QueuedStreak),
    /// With other Envoys' reports, one of ours completes a streak.
    StreakCompleted(TagCandidate),
    /// With other Envoys' strikes, one of ours is one too many.
    StruckOut(PenaltyCandidate),
    Learned {
        series: Arc<str>,
        outlook: Outlook,
    },
    StatsStored {
        wants_policy: bool,
    },
}

impl Outbox {
    /// Takes out as much as one sync holds. The caller adds the namespace, and its poll of the feeds.
    pub fn send(&mut self, now: Time) -> SyncRequest {
        self.feed_events.expire(now);
        self.misses.expire(now);
        self.has_dropped |= self.ids.expire(now);

        let (strikes, candidates) = self.strikes.take(MAX_SYNC_ITEMS).into_iter().unzip();
        let series = self.take_series(MAX_REPORTS);
        let tallies = self.due_tallies.take();
        // One is enough to learn whether Redis takes them again.
        let most_feed_events = if self.were_feed_events_lost { 1 } else { MAX_SYNC_ITEMS };
        let sent = SentSync {
            streaks: std::iter::from_fn(|| Some(self.streaks.pop_first()?.1)).take(MAX_SYNC_ITEMS).collect(),
            strikes: candidates,
            audit_events: self.audit_events.take(MAX_SYNC_ITEMS),
            feed_events: self.feed_events.take(most_feed_events),
            ids: self.ids.take_with_ids(MAX_SYNC_ITEMS, |(publication, _)| publication.id.len()),
            series: series.iter().map(|report| report.name.clone()).collect(),
            has_stats: tallies.is_some(),
        };
        // The limiter refuses a whole sync for one entry that lives too long.
        let entry = |(event, until): &(FeedEvent, Time)| {
            FeedEntry::new(event, (until.ms() - now.ms()).min(MAX_WINDOW_MS))
        };
        let misses =
            self.misses.take_with_ids(MAX_SYNC_ITEMS, |(miss, _)| miss.id.as_deref().map_or(0, str::len));
        let request = SyncRequest {
            streaks: sent.streaks.iter().map(|streak| streak.report.clone()).collect(),
            strikes,
            publish: sent.feed_events.iter().map(entry).collect(),
            tallies: tallies.unwrap_or_default(),
            reports: series,
            events: sent.audit_events.clone(),
            missing: misses.into_iter().map(|(miss, _)| miss).collect(),
            ids: sent.ids.iter().map(|(publication, _)| publication.clone()).collect(),
            found: std::iter::from_fn(|| self.found.pop_first()).take(MAX_SYNC_ITEMS).collect(),
            writers: self.writers.take(MAX_SYNC_ITEMS),
            bulletin: if sent.has_stats { self.stats.front().cloned() } else { None },
            holds_lost_count: std::mem::take(&mut self.holds_lost_count),
            ..SyncRequest::default()
        };
        self.is_urgent = self.has_reports();
        self.in_flight = Some(sent);
        request
    }

    /// Ends a sync that got no answer. What does less harm sent twice than lost waits for the next.
    pub fn on_failure(&mut self) {
        let Some(sent) = self.in_flight.take() else { return };
        _ = self.feed_events.push_all(sent.feed_events);
        _ = self.audit_events.push_all(sent.audit_events);
        self.has_dropped |= !self.ids.push_all(sent.ids);
        self.is_urgent = false;
    }

    pub fn on_answer(&mut self, answer: SyncResponse) -> Vec<SyncEvent> {
        let Some(sent) = self.in_flight.take() else { return Vec::new() };
        if answer.ids_lost {
            self.has_dropped |= !self.ids.push_all(sent.ids);
            self.is_urgent = false;
        }
        self.were_feed_events_lost = answer.marks_lost;
        if answer.marks_lost {
            self.has_dropped |= !self.feed_events.push_all(sent.feed_events);
            self.is_urgent = false;
        }

        let mut events = Vec::new();
        if sent.has_stats && !answer.bulletin_lost {
            let had_outline = self.stats.pop_front().is_some_and(|report| report.outline.is_some());
            events.push(SyncEvent::StatsStored { wants_policy: answer.wants_policy && !had_outline });
        }
        for entry in &answer.marks {
            if let Some(event) = entry.event() {
                events.push(SyncEvent::Published { event, ttl_ms: entry.ttl_ms });
            }
        }
        for (index, streak) in (0..).zip(sent.streaks) {
            if let Some(client) = streak.client
                && answer.completed.contains(&index)
            {
                events.push(SyncEvent::StreakCompleted(TagCandidate { rule: streak.rule, client }));
            } else if answer.ended.contains(&index) {
                events.push(SyncEvent::StreakEnded(streak));
            }
        }
        for (index, candidate) in (0..).zip(sent.strikes) {
            if answer.struck_out.contains(&index) {
                events.push(SyncEvent::StruckOut(candidate));
            }
        }
        for (series, outlook) in sent.series.into_iter().zip(answer.outlooks) {
            if let Some(outlook) = outlook {
                events.push(SyncEvent::Learned { series, outlook });
            }
        }
        events
    }
}
