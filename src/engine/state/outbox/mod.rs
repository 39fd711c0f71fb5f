//! All that a worker has yet to tell the limiter. It leaves in syncs, which no request waits for.

mod candidates;
mod queue;
mod sending;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::candidates::{BanCandidate, ClientKeys, PenaltyCandidate, TagCandidate};
use self::queue::{MAX_QUEUED, ReportQueue};
pub(crate) use self::sending::SyncEvent;
use crate::base::{Key, Time};
use crate::policy::TagRule;
use crate::protocol::{
    AuditEvent, FeedEvent, MAX_SYNC_ITEMS, MissReport, Publication, SeriesReport, StatsReport, StreakReport,
    Strike, Tally, Writer,
};

/// How long a published ID waits for a limiter that can store it.
const PUBLICATION_LIFE: Duration = Duration::from_secs(600);
/// The most reports on series: two for each route or limit that can be watched.
const MAX_SERIES_REPORTS: usize = 2 * MAX_QUEUED;

/// The reports that wait for a sync. With no limiter it takes only the reports on series, which the Envoy then learns
/// from by itself.
#[derive(Default)]
pub struct Outbox {
    is_connected: bool,
    /// By the client's key within the rule's table ID, so that a later report replaces an earlier.
    streaks: BTreeMap<Key, QueuedStreak>,
    strikes: ReportQueue<(Strike, PenaltyCandidate)>,
    audit_events: ReportQueue<AuditEvent>,
    /// Here and in the next two, each has the time after which it is not worth sending.
    feed_events: ReportQueue<(FeedEvent, Time)>,
    misses: ReportQueue<(MissReport, Time)>,
    ids: ReportQueue<(Publication, Time)>,
    found: BTreeSet<Key>,
    writers: ReportQueue<Writer>,
    series: VecDeque<SeriesReport>,
    /// Oldest first. Each stays until it is stored.
    stats: VecDeque<StatsReport>,
    /// Set when the oldest of `stats` is due, holding the tallies that go beside it.
    due_tallies: Option<Vec<Tally>>,
    /// Something is queued that could change a verdict elsewhere.
    is_urgent: bool,
    has_dropped: bool,
    were_feed_events_lost: bool,
    holds_lost_count: bool,
    in_flight: Option<SentSync>,
}

pub struct QueuedStreak {
    pub report: StreakReport,
    pub rule: Arc<TagRule>,
    /// Who is tagged if this completes the streak.
    pub client: Option<ClientKeys>,
}

/// What the answer to a sync refers to, or what must be sent again without one.
struct SentSync {
    streaks: Vec<QueuedStreak>,
    strikes: Vec<PenaltyCandidate>,
    audit_events: Vec<AuditEvent>,
    feed_events: Vec<(FeedEvent, Time)>,
    ids: Vec<(Publication, Time)>,
    series: Vec<Arc<str>>,
    has_stats: bool,
}

impl Outbox {
    pub fn new(is_connected: bool) -> Self {
        Self { is_connected, ..Self::default() }
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    pub fn add_streak(&mut self, mut streak: QueuedStreak, is_urgent: bool) {
        if !self.is_connected {
            return;
        }
        let entry = streak.report.key.within(streak.rule.table_id);
        if let Some(earlier) = self.streaks.remove(&entry) {
            streak.client = streak.client.or(earlier.client);
        }
        streak.report.completes = streak.client.is_some();
        let has_room = self.streaks.len() < MAX_QUEUED;
        if has_room {
            self.streaks.insert(entry, streak);
        }
        self.note_added(has_room, is_urgent);
    }

    pub fn add_strike(&mut self, strike: Strike, candidate: PenaltyCandidate) {
        if self.is_connected {
            let had_room = self.strikes.push((strike, candidate));
            self.note_added(had_room, true);
        }
    }

    pub(super) fn add_audit_event(&mut self, event: AuditEvent) {
        let had_room = self.audit_events.push(event);
        self.note_added(had_room, false);
    }

    /// Puts `event` in its feed, where it lives until `until`.
    pub fn publish(&mut self, event: FeedEvent, until: Time) {
        if self.is_connected {
            let had_room = self.feed_events.push((event, until));
            self.note_added(had_room, true);
        }
    }

    pub fn add_miss(&mut self, miss: MissReport, until: Time) {
        if self.is_connected {
            let had_room = self.misses.push((miss, until));
            self.note_added(had_room, true);
        }
    }

    pub fn add_id(&mut self, publication: Publication, now: Time) {
        if self.is_connected {
            let had_room = self.ids.push((publication, now + PUBLICATION_LIFE));
            self.note_added(had_room, true);
        }
    }

    /// Ends the misses under `key`.
    pub fn add_found(&mut self, key: Key, is_urgent: bool) {
        if self.is_connected {
            let has_room = self.found.len() < MAX_QUEUED;
            if has_room {
                self.found.insert(key);
            }
            self.note_added(has_room, is_urgent);
        }
    }

    pub fn add_writer(&mut self, writer: Writer) {
        if self.is_connected {
            let had_room = self.writers.push(writer);
            self.note_added(had_room, true);
        }
    }

    pub fn has_room_for_series(&self) -> bool {
        self.series.len() < MAX_SERIES_REPORTS
    }

    pub fn add_series(&mut self, report: SeriesReport) {
        if self.has_room_for_series() {
            self.series.push_back(report);
        }
    }

    pub fn take_series(&mut self, most: usize) -> Vec<SeriesReport> {
        self.series.drain(..self.series.len().min(most)).collect()
    }

    pub fn has_stats(&self) -> bool {
        !self.stats.is_empty()
    }

    /// Queues statistics reports. The caller bounds them, by adding none while some are left.
    pub fn add_stats(&mut self, reports: impl IntoIterator<Item = StatsReport>) {
        self.stats.extend(reports);
    }

    /// Has the next sync carry the oldest statistics, if there are any. `tallies` are never sent twice.
    pub fn release_stats(&mut self, tallies: Vec<Tally>) {
        if self.has_stats() {
            self.due_tallies = Some(tallies);
        }
    }

    pub fn take_stats(&mut self) -> VecDeque<StatsReport> {
        std::mem::take(&mut self.stats)
    }

    /// Notes that this Envoy has refused a client on a count that Redis has lost.
    pub fn note_lost_count(&mut self) {
        self.holds_lost_count = true;
    }

    /// Whether a report was dropped for want of room since the last call.
    pub fn take_dropped(&mut self) -> bool {
        std::mem::take(&mut self.has_dropped)
    }

    /// Drops the streaks and strikes, which after an outage would count as new.
    pub fn forget_results(&mut self) {
        self.streaks.clear();
        self.strikes.clear();
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether the worker should wake to send it.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent || self.streaks.len() >= MAX_SYNC_ITEMS
    }

    /// Whether it holds something that goes with the next tick.
    pub fn is_due(&self) -> bool {
        self.is_urgent() || !self.series.is_empty() || self.due_tallies.is_some()
    }

    /// Whether it holds reports that may wait a little for others.
    pub fn has_reports(&self) -> bool {
        !self.feed_events.is_empty() || self.has_brief_reports()
    }

    /// Whether a replaced worker may stop. It does not wait for feed events that Redis refuses, as those may live
    /// for days.
    pub fn is_drained(&self) -> bool {
        let awaits_feed = !self.feed_events.is_empty() && !self.were_feed_events_lost;
        !self.is_in_flight() && !self.has_brief_reports() && !awaits_feed
    }

    fn has_brief_reports(&self) -> bool {
        !(self.streaks.is_empty()
            && self.strikes.is_empty()
            && self.audit_events.is_empty()
            && self.writers.is_empty()
            && self.misses.is_empty()
            && self.ids.is_empty()
            && self.found.is_empty())
    }

    fn note_added(&mut self, had_room: bool, is_urgent: bool) {
        if had_room {
            self.is_urgent |= is_urgent;
        } else {
            self.has_dropped = true;
        }
    }
}
