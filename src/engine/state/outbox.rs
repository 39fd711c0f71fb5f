//! Reports what this worker saw alone, and brings back what other Envoys saw. No request waits for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;

use crate::base::{Key, Time};
use crate::features::ban::{BanCandidate, NewBan};
use crate::features::tag::{ClientKeys, MergedStreak, Streak};
use crate::meter::MAX_WINDOW_MS;
use crate::policy::TagRule;
use crate::protocol::{
    AuditEvent, BanEntry, Feed, FeedEntry, MAX_SYNC_ITEMS, MissReport, OPERATORS_GATE, OperatorOrder,
    Outlook, Publication, SeriesReport, StreakEnd, StreakReport, Strike, SyncRequest, SyncResponse, TagEntry,
    Writer,
};

/// Of each kind of report.
const MAX_QUEUED: usize = 8192;
/// Only running Envoys hold streaks, and they read the feed several times a second.
const RESET_LIFE_MS: u64 = 10_000;
/// How long a published ID waits for a limiter that can store it.
const PUBLICATION_LIFE_MS: u64 = 600_000;

#[derive(Default)]
pub struct Outbox {
    streaks: BTreeMap<Key, PendingStreak>,
    strikes: VecDeque<Striker>,
    events: VecDeque<AuditEvent>,
    marks: VecDeque<PendingMark>,
    /// Each with the time after which it is not worth sending.
    missing: VecDeque<(MissReport, u64)>,
    ids: VecDeque<(Publication, u64)>,
    found: BTreeSet<Key>,
    writers: VecDeque<Writer>,
    /// Something is queued that could change a verdict elsewhere. Most hits cannot.
    urgent: bool,
    dropped: bool,
    were_marks_lost: bool,
    /// Goes with the next sync.
    pub holds_lost_count: bool,
    sent: Option<Sent>,
}

struct PendingStreak {
    tag_rule: Arc<TagRule>,
    key: Key,
    streak: Streak,
    /// Who is tagged if this completes the streak.
    client: Option<ClientKeys>,
}

struct PendingMark {
    feed: Feed,
    until_ms: u64,
    body: String,
}

struct Sent {
    streaks: Vec<PendingStreak>,
    strikes: Vec<Striker>,
    events: Vec<AuditEvent>,
    series: Vec<Arc<str>>,
    marks: Vec<PendingMark>,
    ids: Vec<(Publication, u64)>,
}

enum Striker {
    /// Got an empty result.
    Misser(Arc<TagRule>, ClientKeys),
    /// Was refused by a limit that has a `ban`.
    Suspect(BanCandidate, IpAddr),
}

impl Outbox {
    pub fn streak(
        &mut self,
        tag_rule: &Arc<TagRule>,
        key: Key,
        client: Option<ClientKeys>,
        merged: &MergedStreak,
    ) {
        let entry = key.within(tag_rule.table_id);
        if !self.streaks.contains_key(&entry) && !self.has_room(self.streaks.len()) {
            return;
        }
        let streak = merged.streak.clone().abridged();
        self.urgent |= merged.had_misses || !streak.misses.is_empty();
        let client = client.or_else(|| self.streaks.get(&entry)?.client);
        self.streaks.insert(entry, PendingStreak { tag_rule: tag_rule.clone(), key, streak, client });
    }

    pub fn strike(&mut self, tag_rule: &Arc<TagRule>, client: ClientKeys) {
        self.add_strike(Striker::Misser(tag_rule.clone(), client));
    }

    pub fn refused(&mut self, candidate: &BanCandidate, address: IpAddr) {
        self.add_strike(Striker::Suspect(candidate.clone(), address));
    }

    pub fn banned(&mut self, NewBan { notice, lasts_ms, .. }: &NewBan, now: Time) {
        self.publish(Feed::Bans, now.ms() + lasts_ms + notice.memory_ms, notice);
    }

    /// Publishes a word again, in the feed that makes a new Envoy heed it.
    pub fn recalled(&mut self, notice: BanEntry, until_ms: u64) {
        if &*notice.gate == OPERATORS_GATE {
            self.publish(Feed::Orders, until_ms, &OperatorOrder::Ban(notice));
        } else {
            self.publish(Feed::Bans, until_ms, &notice);
        }
    }

    pub fn recalled_tag(&mut self, tagged: &TagEntry) {
        self.publish(Feed::Tags, tagged.tag.until_ms, tagged);
    }

    pub fn audit(&mut self, event: AuditEvent) {
        if self.has_room(self.events.len()) {
            self.events.push_back(event);
        }
    }

    pub fn missing(&mut self, missing: MissReport, until_ms: u64) {
        if self.has_room(self.missing.len()) {
            self.missing.push_back((missing, until_ms));
            self.urgent = true;
        }
    }

    pub fn published(&mut self, publication: Publication, now: Time) {
        if self.has_room(self.ids.len()) {
            self.ids.push_back((publication, now.ms() + PUBLICATION_LIFE_MS));
            self.urgent = true;
        }
    }

    pub fn found(&mut self, key: Key, is_urgent: bool) {
        if self.has_room(self.found.len()) {
            self.found.insert(key);
            self.urgent |= is_urgent;
        }
    }

    pub fn wrote(&mut self, writer: Writer) {
        if self.has_room(self.writers.len()) {
            self.writers.push_back(writer);
            self.urgent = true;
        }
    }

    /// The misses that earned a tag are used up, on the other Envoys too.
    pub fn tagged(&mut self, tag_rule: &TagRule, tagged: &TagEntry, now: Time) {
        self.publish(Feed::Tags, tagged.tag.until_ms, tagged);
        if !tagged.tag.everyone {
            self.publish_end(tag_rule, tagged.client, now.ms() * 1000, now);
        }
    }

    pub fn is_in_flight(&self) -> bool {
        self.sent.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty() && self.has_only_marks()
    }

    /// A replaced worker does not wait for marks that Redis refuses: they may live for days.
    pub fn is_drained(&self) -> bool {
        !self.is_in_flight() && self.has_only_marks() && (self.marks.is_empty() || self.were_marks_lost)
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent || self.streaks.len() >= MAX_SYNC_ITEMS
    }

    /// Whether a report was dropped for want of room since the last call.
    pub fn take_dropped(&mut self) -> bool {
        std::mem::take(&mut self.dropped)
    }

    /// After an outage, old strikes would count as new. Tags are kept until they can be told.
    pub fn forget_results(&mut self) {
        self.streaks.clear();
        self.strikes.clear();
    }

    pub fn send(&mut self, reports: Vec<SeriesReport>, now: Time) -> SyncRequest {
        self.marks.retain(|mark| mark.until_ms > now.ms());
        self.missing.retain(|(_, until_ms)| *until_ms > now.ms());
        let waiting = self.ids.len();
        self.ids.retain(|(_, until_ms)| *until_ms > now.ms());
        self.dropped |= self.ids.len() < waiting;
        let missing = first(&mut self.missing).into_iter().map(|(missing, _)| missing).collect();
        let sent = Sent {
            ids: first(&mut self.ids),
            streaks: std::iter::from_fn(|| Some(self.streaks.pop_first()?.1)).take(MAX_SYNC_ITEMS).collect(),
            strikes: first(&mut self.strikes),
            events: first(&mut self.events),
            series: reports.iter().map(|report| report.name.clone()).collect(),
            // One is enough to learn whether Redis takes them again.
            marks: if self.were_marks_lost {
                Vec::from_iter(self.marks.pop_front())
            } else {
                first(&mut self.marks)
            },
        };
        let found = std::iter::from_fn(|| self.found.pop_first()).take(MAX_SYNC_ITEMS).collect();
        let writers = first(&mut self.writers);
        self.urgent = !self.is_empty();
        // The limiter refuses a whole sync for one mark that lives too long.
        let mark = |it: &PendingMark| FeedEntry {
            feed: it.feed,
            ttl_ms: (it.until_ms - now.ms()).min(MAX_WINDOW_MS),
            body: it.body.clone(),
        };
        let sync = SyncRequest {
            streaks: sent.streaks.iter().map(PendingStreak::report).collect(),
            strikes: sent.strikes.iter().map(Striker::report).collect(),
            events: sent.events.clone(),
            reports,
            missing,
            found,
            writers,
            ids: sent.ids.iter().map(|(publication, _)| publication.clone()).collect(),
            publish: sent.marks.iter().map(mark).collect(),
            holds_lost_count: std::mem::take(&mut self.holds_lost_count),
            ..SyncRequest::default()
        };
        self.sent = Some(sent);
        sync
    }

    /// Marks, events and IDs do less harm sent twice than lost, so they wait for the next sync.
    pub fn failed(&mut self) {
        let Some(Sent { marks, events, ids, .. }) = self.sent.take() else { return };
        requeue(&mut self.marks, marks);
        requeue(&mut self.events, events);
        self.dropped |= !requeue(&mut self.ids, ids);
        self.urgent = false;
    }

    pub fn answered(&mut self, synced: &SyncResponse, now: Time) -> Vec<SyncEvent> {
        let Some(sent) = self.sent.take() else { return Vec::new() };
        if synced.ids_lost {
            self.dropped |= !requeue(&mut self.ids, sent.ids);
            self.urgent = false;
        }
        self.were_marks_lost = synced.marks_lost;
        if synced.marks_lost {
            self.dropped |= !requeue(&mut self.marks, sent.marks);
            self.urgent = false;
        }
        for report in pick(&sent.streaks, &synced.ended) {
            self.publish_end(&report.tag_rule, report.key, report.streak.reset_us, now);
        }
        let completed = pick(&sent.streaks, &synced.completed)
            .filter_map(|it| Some(earned(&it.tag_rule, it.client?, false)));
        let struck_out = pick(&sent.strikes, &synced.struck_out).map(Striker::struck_out);
        let outlooks = (sent.series.iter().cloned().zip(&synced.outlooks))
            .filter_map(|(series, outlook)| Some(SyncEvent::Outlook { series, outlook: outlook.clone()? }));
        let marks = synced.marks.iter().filter_map(|mark| SyncEvent::read(mark, now));
        marks.chain(completed).chain(struck_out).chain(outlooks).collect()
    }

    fn has_only_marks(&self) -> bool {
        let about_clients = self.streaks.len() + self.strikes.len() + self.events.len() + self.writers.len();
        about_clients + self.missing.len() + self.ids.len() + self.found.len() == 0
    }

    fn add_strike(&mut self, striker: Striker) {
        if self.has_room(self.strikes.len()) {
            self.strikes.push_back(striker);
            self.urgent = true;
        }
    }

    fn publish_end(&mut self, tag_rule: &TagRule, client: Key, reset_us: u64, now: Time) {
        let ended =
            StreakEnd { entry: client.within(tag_rule.table_id), reset_us, within_ms: tag_rule.within_ms };
        self.publish(Feed::Resets, now.ms() + RESET_LIFE_MS, &ended);
    }

    fn publish(&mut self, feed: Feed, until_ms: u64, body: &impl Serialize) {
        if self.has_room(self.marks.len()) {
            self.marks.push_back(PendingMark {
                feed,
                until_ms,
                body: serde_json::to_string(body).unwrap_or_default(),
            });
            self.urgent = true;
        }
    }

    fn has_room(&mut self, queued: usize) -> bool {
        self.dropped |= queued >= MAX_QUEUED;
        queued < MAX_QUEUED
    }
}

impl PendingStreak {
    fn report(&self) -> StreakReport {
        StreakReport {
            name: self.tag_rule.streak.clone(),
            key: self.key,
            after: self.tag_rule.after,
            within_ms: self.tag_rule.within_ms,
            reset_us: self.streak.reset_us,
            misses: self.streak.misses.clone(),
            completes: self.client.is_some(),
        }
    }
}

/// As many as one sync takes.
fn first<T>(queue: &mut VecDeque<T>) -> Vec<T> {
    queue.drain(..queue.len().min(MAX_SYNC_ITEMS)).collect()
}

/// Returns whether all found room.
fn requeue<T>(queue: &mut VecDeque<T>, items: Vec<T>) -> bool {
    let (room, count) = (MAX_QUEUED.saturating_sub(queue.len()), items.len());
    queue.extend(items.into_iter().take(room));
    count <= room
}

fn pick<'a, T>(items: &'a [T], indexes: &'a [u16]) -> impl Iterator<Item = &'a T> {
    indexes.iter().filter_map(|index| items.get(usize::from(*index)))
}

impl Striker {
    fn report(&self) -> Strike {
        let (name, key, after, within_ms) = match self {
            Self::Misser(it, client) => (&it.streak, client.address, it.per_address, it.within_ms),
            Self::Suspect(candidate @ BanCandidate { ban_rule: it, .. }, _) => {
                (&it.name, candidate.strike_key(), it.after, it.within_ms)
            }
        };
        Strike { name: name.clone(), key, after, within_ms }
    }

    fn struck_out(&self) -> SyncEvent {
        match self {
            Self::Misser(tag_rule, client) => earned(tag_rule, *client, true),
            Self::Suspect(candidate, address) => {
                SyncEvent::StruckOut { candidate: candidate.clone(), address: *address }
            }
        }
    }
}

fn earned(tag_rule: &Arc<TagRule>, client: ClientKeys, everyone: bool) -> SyncEvent {
    SyncEvent::Tracked(TagEvent::Earned { tag_rule: tag_rule.clone(), client, everyone })
}

pub enum SyncEvent {
    Tracked(TagEvent),
    /// With other Envoys' refusals, one of ours earns a ban.
    StruckOut {
        candidate: BanCandidate,
        address: IpAddr,
    },
    Banned {
        notice: BanEntry,
        ttl_ms: u64,
    },
    Ordered {
        order: OperatorOrder,
        ttl_ms: u64,
    },
    Outlook {
        series: Arc<str>,
        outlook: Outlook,
    },
}

impl SyncEvent {
    pub fn read(FeedEntry { feed, ttl_ms, body }: &FeedEntry, now: Time) -> Option<Self> {
        let ttl_ms = *ttl_ms;
        Some(match feed {
            Feed::Tags => {
                let mut tagged: TagEntry = serde_json::from_str(body).ok()?;
                tagged.tag.until_ms = now.ms().saturating_add(ttl_ms);
                Self::Tracked(TagEvent::Tagged(tagged))
            }
            Feed::Resets => Self::Tracked(TagEvent::Ended(serde_json::from_str(body).ok()?)),
            Feed::Bans => Self::Banned { notice: serde_json::from_str(body).ok()?, ttl_ms },
            Feed::Orders => Self::Ordered { order: serde_json::from_str(body).ok()?, ttl_ms },
            Feed::Unknown => return None,
        })
    }
}

pub enum TagEvent {
    /// With other Envoys' reports, one of ours earns a tag.
    Earned {
        tag_rule: Arc<TagRule>,
        client: ClientKeys,
        everyone: bool,
    },
    Tagged(TagEntry),
    Ended(StreakEnd),
}
