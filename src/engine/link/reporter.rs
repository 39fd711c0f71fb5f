//! Reports what this worker saw alone, and brings back what other Envoys saw. No request waits for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::policy::Tagging;
use crate::protocol::{Feed, MAX_SYNC_ITEMS, Mark, StreakReport, Strike, Sync, Synced};
use crate::store::Merged;
use crate::streak::Streak;
use crate::tag::Tag;
use crate::tracker::Client;

/// Of each kind of report.
const MAX_QUEUED: usize = 8192;
/// Only running Envoys hold streaks, and they read the feed several times a second.
const RESET_LIFE_MS: u64 = 10_000;

#[derive(Default)]
pub struct Reporter {
    streaks: BTreeMap<Key, PendingStreak>,
    strikes: VecDeque<(Arc<Tagging>, Client)>,
    marks: VecDeque<PendingMark>,
    /// Something is queued that could change a verdict elsewhere. Most hits cannot.
    urgent: bool,
    dropped: bool,
    sent: Option<Sent>,
}

struct PendingStreak {
    tagging: Arc<Tagging>,
    key: Key,
    streak: Streak,
    /// Who is tagged if this completes the streak.
    client: Option<Client>,
}

struct PendingMark {
    feed: Feed,
    until_ms: u64,
    body: String,
}

struct Sent {
    streaks: Vec<PendingStreak>,
    strikes: Vec<(Arc<Tagging>, Client)>,
    marks: Vec<PendingMark>,
}

pub enum News {
    /// With other Envoys' reports, one of ours earns a tag.
    Earned {
        tagging: Arc<Tagging>,
        client: Client,
        everyone: bool,
    },
    Tagged {
        client: Key,
        tag: Tag,
    },
    Ended(Ended),
}

/// The body of a mark in [`Feed::Tags`].
#[derive(Serialize, Deserialize)]
struct Tagged {
    client: Key,
    tag: Tag,
}

/// The body of a mark in [`Feed::Resets`].
#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub entry: Key,
    pub reset_us: u64,
    pub within_ms: u64,
}

impl Reporter {
    pub fn streak(&mut self, tagging: &Arc<Tagging>, key: Key, client: Option<Client>, merged: &Merged) {
        let entry = key.within(tagging.table_id);
        if !self.streaks.contains_key(&entry) && !self.has_room(self.streaks.len()) {
            return;
        }
        let streak = merged.streak.clone().abridged();
        self.urgent |= merged.had_misses || !streak.misses.is_empty();
        let client = client.or_else(|| self.streaks.get(&entry)?.client);
        self.streaks.insert(entry, PendingStreak { tagging: tagging.clone(), key, streak, client });
    }

    pub fn strike(&mut self, tagging: &Arc<Tagging>, client: Client) {
        if self.has_room(self.strikes.len()) {
            self.strikes.push_back((tagging.clone(), client));
            self.urgent = true;
        }
    }

    /// The misses that earned a tag are used up, on the other Envoys too.
    pub fn tagged(&mut self, tagging: &Tagging, client: Key, tag: &Tag, now_ms: u64) {
        self.publish(Feed::Tags, tag.until_ms, &Tagged { client, tag: tag.clone() });
        if !tag.everyone {
            self.publish_end(tagging, client, now_ms * 1000, now_ms);
        }
    }

    pub fn is_in_flight(&self) -> bool {
        self.sent.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.streaks.is_empty() && self.strikes.is_empty() && self.marks.is_empty()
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

    pub fn send(&mut self, now_ms: u64) -> Sync {
        self.marks.retain(|mark| mark.until_ms > now_ms);
        let sent = Sent {
            streaks: std::iter::from_fn(|| Some(self.streaks.pop_first()?.1)).take(MAX_SYNC_ITEMS).collect(),
            strikes: self.strikes.drain(..self.strikes.len().min(MAX_SYNC_ITEMS)).collect(),
            marks: self.marks.drain(..self.marks.len().min(MAX_SYNC_ITEMS)).collect(),
        };
        self.urgent = !self.is_empty();
        let strike = |(tagging, client): &(Arc<Tagging>, Client)| Strike {
            name: tagging.streak.clone(),
            key: client.address,
            after: tagging.per_address,
            within_ms: tagging.within_ms,
        };
        let mark =
            |it: &PendingMark| Mark { feed: it.feed, ttl_ms: it.until_ms - now_ms, body: it.body.clone() };
        let sync = Sync {
            streaks: sent.streaks.iter().map(PendingStreak::report).collect(),
            strikes: sent.strikes.iter().map(strike).collect(),
            publish: sent.marks.iter().map(mark).collect(),
            ..Sync::default()
        };
        self.sent = Some(sent);
        sync
    }

    /// Marks can be sent twice with no harm, so they wait for the next sync.
    pub fn failed(&mut self) {
        let marks = self.sent.take().map(|sent| sent.marks).unwrap_or_default();
        self.marks.extend(marks.into_iter().take(MAX_QUEUED.saturating_sub(self.marks.len())));
        self.urgent = false;
    }

    pub fn answered(&mut self, synced: &Synced, now_ms: u64) -> Vec<News> {
        let Some(sent) = self.sent.take() else { return Vec::new() };
        for report in pick(&sent.streaks, &synced.ended) {
            self.publish_end(&report.tagging, report.key, report.streak.reset_us, now_ms);
        }
        let earned = |tagging: &Arc<Tagging>, client, everyone| News::Earned {
            tagging: tagging.clone(),
            client,
            everyone,
        };
        let completed = pick(&sent.streaks, &synced.completed)
            .filter_map(|it| Some(earned(&it.tagging, it.client?, false)));
        let struck_out =
            pick(&sent.strikes, &synced.struck_out).map(|(tagging, client)| earned(tagging, *client, true));
        synced.marks.iter().filter_map(|mark| read(mark, now_ms)).chain(completed).chain(struck_out).collect()
    }

    fn publish_end(&mut self, tagging: &Tagging, client: Key, reset_us: u64, now_ms: u64) {
        let ended = Ended { entry: client.within(tagging.table_id), reset_us, within_ms: tagging.within_ms };
        self.publish(Feed::Resets, now_ms + RESET_LIFE_MS, &ended);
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
            name: self.tagging.streak.clone(),
            key: self.key,
            after: self.tagging.after,
            within_ms: self.tagging.within_ms,
            reset_us: self.streak.reset_us,
            misses: self.streak.misses.clone(),
            completes: self.client.is_some(),
        }
    }
}

fn pick<'a, T>(items: &'a [T], indexes: &'a [u16]) -> impl Iterator<Item = &'a T> {
    indexes.iter().filter_map(|index| items.get(usize::from(*index)))
}

fn read(mark: &Mark, now_ms: u64) -> Option<News> {
    match mark.feed {
        Feed::Tags => {
            let Tagged { client, tag } = serde_json::from_str(&mark.body).ok()?;
            Some(News::Tagged { client, tag: Tag { until_ms: now_ms.saturating_add(mark.ttl_ms), ..tag } })
        }
        Feed::Resets => serde_json::from_str(&mark.body).ok().map(News::Ended),
        Feed::Unknown => None,
    }
}
