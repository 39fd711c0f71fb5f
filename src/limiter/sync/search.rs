//! Finds the feed entries that name a customer.
//!
//! Redis sifts the feeds by text, a stretch at a time. What it returns is read here, and judged by its keys.

use std::cmp::Reverse;
use std::collections::HashMap;

use nilgate_engine::base::Key;
use nilgate_engine::protocol::{BanEntry, Feed, FeedEntry, FeedEvent, MAX_FOUND_ENTRIES, OperatorOrder};
use redis::Value;
use tokio::time::Instant;

use super::feeds::{Entry, FEEDS, Position, text};
use crate::redis::lua::{self, Call};
use crate::redis::{Store, keys};

/// Entries in one call. Verdicts wait behind it, so it must take Redis no more than some milliseconds.
const STRETCH: u32 = 4000;

pub struct Search<'a> {
    store: &'a Store,
    namespace: &'a str,
    subjects: &'a [Key],
    deadline: Instant,
    places: Vec<Place>,
    matches: Vec<Match>,
    /// By a ban's entry, when the latest word that was found on it was given. The feeds' caps bound it.
    latest_ms: HashMap<Key, u64>,
    has_dropped: bool,
}

/// How far one feed has been read.
struct Place {
    feed: Feed,
    key: String,
    cap: u32,
    /// As `XRANGE` takes it.
    start: String,
    entries: u32,
}

struct Match {
    position: Position,
    mark: FeedEntry,
    /// How many of the subjects it names.
    named: usize,
    notice: Option<BanEntry>,
}

impl<'a> Search<'a> {
    pub fn new(store: &'a Store, namespace: &'a str, subjects: &'a [Key], deadline: Instant) -> Self {
        let place = |&(feed, name, cap): &(Feed, &str, u32)| Place {
            feed,
            key: keys::feed(namespace, name),
            cap,
            start: "-".into(),
            entries: 0,
        };
        // Orders first, so that a ban is known to be lifted by the time that it is found.
        let feeds = FEEDS.iter().rev().filter(|(feed, ..)| Feed::ON_RECORD.contains(feed));
        Self {
            store,
            namespace,
            subjects,
            deadline,
            places: feeds.map(place).collect(),
            matches: Vec::new(),
            latest_ms: HashMap::new(),
            has_dropped: false,
        }
    }

    /// Reads on to the end of each feed. `None` if Redis failed.
    pub async fn advance(&mut self) -> Option<()> {
        for index in 0..self.places.len() {
            while self.read_stretch(index).await? == STRETCH {}
        }
        Some(())
    }

    /// Whether the feeds hold nothing, as they would just after Redis lost its data.
    pub fn found_feeds_empty(&self) -> bool {
        self.places.iter().all(|place| place.entries == 0)
    }

    /// Whether live marks are missing from what was found, or may be. `None` if Redis failed.
    pub async fn is_partial(&self) -> Option<bool> {
        if self.has_dropped || self.places.iter().any(|place| place.entries >= place.cap) {
            return Some(true);
        }
        let call =
            Call { script: &lua::READ, keys: vec![keys::feed_gap(self.namespace)], arguments: Vec::new() };
        let reply = self.store.run(&[call], self.deadline).await.pop()??;
        Some(reply.as_sequence()?.first()? != &Value::Nil)
    }

    /// Oldest first.
    pub fn into_marks(mut self) -> Vec<FeedEntry> {
        self.matches.sort_by_key(|it| it.position);
        self.matches.into_iter().map(|it| it.mark).collect()
    }

    /// Returns how many entries it read.
    async fn read_stretch(&mut self, index: usize) -> Option<u32> {
        let place = &mut self.places[index];
        let mut arguments = vec![place.start.clone(), STRETCH.to_string(), self.subjects.len().to_string()];
        arguments.extend(self.subjects.iter().map(Key::to_string));
        let arguments = arguments.into_iter().map(String::into_bytes).collect();
        let call = Call { script: &lua::SEARCH, keys: vec![place.key.clone()], arguments };
        let reply = self.store.run(&[call], self.deadline).await.pop()??;
        let [Value::Int(now_ms), Value::Int(count), last, Value::Array(entries)] = reply.as_sequence()?
        else {
            return None;
        };
        let count = u32::try_from(*count).ok()?;
        if count > 0 {
            place.start = format!("({}", text(last));
            place.entries = place.entries.saturating_add(count);
        }
        let feed = place.feed;
        for entry in entries.iter().filter_map(Entry::read) {
            if let Some(mark) = entry.mark(feed, *now_ms as u64) {
                self.add(entry.position, mark);
            }
        }
        self.drop_surplus();
        Some(count)
    }

    fn add(&mut self, position: Position, mark: FeedEntry) {
        let event = mark.event();
        let named = match &event {
            Some(event) => self.subjects.iter().filter(|subject| names(event, **subject)).count(),
            // A later release wrote it, and may be the one that asks. Redis found a subject in its text.
            None => 1,
        };
        if named == 0 {
            return;
        }
        let notice = event.and_then(FeedEvent::into_ban);
        if let Some(notice) = &notice {
            let latest_ms = self.latest_ms.entry(notice.entry).or_default();
            *latest_ms = notice.at_ms.max(*latest_ms);
        }
        self.matches.push(Match { position, mark, named, notice });
    }

    /// An account under attack is named in many bans. Those that name more of the customer are kept first,
    /// and then those in force, so that each `unban` finds the ones that the last one left.
    fn drop_surplus(&mut self) {
        if self.matches.len() <= MAX_FOUND_ENTRIES {
            return;
        }
        let is_in_force = |it: &Match| match &it.notice {
            Some(notice) => {
                notice.left_ms(it.mark.ttl_ms) > 0 && self.latest_ms.get(&notice.entry) == Some(&notice.at_ms)
            }
            None => true,
        };
        self.matches.sort_by_cached_key(|it| Reverse((it.named, is_in_force(it), it.position)));
        self.has_dropped |= self.matches[MAX_FOUND_ENTRIES..].iter().any(is_in_force);
        self.matches.truncate(MAX_FOUND_ENTRIES);
    }
}

/// Whether `subject` is one of the keys that `event` is about.
fn names(event: &FeedEvent, subject: Key) -> bool {
    match event {
        FeedEvent::Tag(tag) => tag.client == subject || tag.address == Some(subject),
        FeedEvent::StreakEnd(end) => end.entry == subject,
        FeedEvent::Ban(ban) | FeedEvent::Order(OperatorOrder::Ban(ban) | OperatorOrder::Recall(ban)) => {
            ban.entry == subject || ban.subjects.contains(&subject)
        }
        FeedEvent::Order(OperatorOrder::Reset(key) | OperatorOrder::RecallTags(key)) => *key == subject,
    }
}
