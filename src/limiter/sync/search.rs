//! Finds the feed entries that name a customer.
//!
//! Redis sifts the feeds by text, a stretch at a time. What it returns is read here, and judged by its keys.

use std::cmp::Reverse;
use std::collections::HashMap;

use nilgate_engine::base::Key;
use nilgate_engine::protocol::{BanEntry, Feed, FeedEntry, FeedEvent, MAX_FOUND_ENTRIES, OperatorOrder};
use redis::Value;
use tokio::time::Instant;

use super::feeds::{FEEDS, Position, StoredEntry, text};
use crate::redis::lua::{self, Call};
use crate::redis::{Store, keys};

/// The entries read in one call. Verdicts wait behind it, so it may take only some milliseconds.
pub const STRETCH: u32 = 4000;

/// A search of the feeds, which can read on from where it stopped.
pub struct FeedSearch<'a> {
    store: &'a Store,
    namespace: &'a str,
    subjects: &'a [Key],
    deadline: Instant,
    feeds: Vec<Progress>,
    matches: Vec<Match>,
    /// For each ban's key, the time of the latest entry found. The feeds' caps bound it.
    latest_ms: HashMap<Key, u64>,
    has_dropped: bool,
}

/// How far one feed has been read.
struct Progress {
    feed: Feed,
    key: String,
    cap: u32,
    /// Where to read on, as `XRANGE` takes it.
    start: String,
    entries: u32,
}

/// Part of a feed.
pub struct Stretch {
    pub now_ms: u64,
    /// How many entries were read, and the ID of the last.
    pub count: u32,
    pub last: String,
    /// Those that hold one of the texts.
    pub entries: Vec<StoredEntry>,
}

struct Match {
    position: Position,
    entry: FeedEntry,
    /// How many of the subjects it names.
    named: usize,
    ban: Option<BanEntry>,
}

impl Stretch {
    /// `start` is as `XRANGE` takes it. `None` if Redis failed.
    pub async fn read(
        store: &Store,
        key: &str,
        start: &str,
        texts: Vec<String>,
        deadline: Instant,
    ) -> Option<Self> {
        let head = [start.to_owned(), STRETCH.to_string(), texts.len().to_string()];
        let arguments = head.into_iter().chain(texts).map(String::into_bytes).collect();
        let call = Call { script: &lua::SEARCH, keys: vec![key.to_owned()], arguments };
        let reply = store.run(&[call], deadline).await.pop()??;
        let [Value::Int(now_ms), Value::Int(count), last, Value::Array(entries)] = reply.as_sequence()?
        else {
            return None;
        };
        Some(Self {
            now_ms: *now_ms as u64,
            count: u32::try_from(*count).ok()?,
            last: text(last),
            entries: entries.iter().filter_map(StoredEntry::read).collect(),
        })
    }
}

impl<'a> FeedSearch<'a> {
    pub fn new(store: &'a Store, namespace: &'a str, subjects: &'a [Key], deadline: Instant) -> Self {
        let progress = |&(feed, name, cap): &(Feed, &str, u32)| Progress {
            feed,
            key: keys::feed(namespace, name),
            cap,
            start: "-".into(),
            entries: 0,
        };
        // Orders first, so that a ban is known to be lifted by the time that it is found.
        let feeds = FEEDS.iter().rev().filter(|(feed, ..)| *feed != Feed::Resets);
        Self {
            store,
            namespace,
            subjects,
            deadline,
            feeds: feeds.map(progress).collect(),
            matches: Vec::new(),
            latest_ms: HashMap::new(),
            has_dropped: false,
        }
    }

    /// Reads on to the end of each feed. `None` if Redis failed.
    pub async fn advance(&mut self) -> Option<()> {
        for index in 0..self.feeds.len() {
            while self.read_stretch(index).await? == STRETCH {}
        }
        Some(())
    }

    /// Whether the feeds hold nothing, as they would just after Redis lost its data.
    pub fn found_feeds_empty(&self) -> bool {
        self.feeds.iter().all(|progress| progress.entries == 0)
    }

    /// Whether live entries are missing from what was found, or may be. `None` if Redis failed.
    pub async fn is_partial(&self) -> Option<bool> {
        if self.has_dropped || self.feeds.iter().any(|progress| progress.entries >= progress.cap) {
            return Some(true);
        }
        let call =
            Call { script: &lua::READ, keys: vec![keys::feed_gap(self.namespace)], arguments: Vec::new() };
        let reply = self.store.run(&[call], self.deadline).await.pop()??;
        Some(reply.as_sequence()?.first()? != &Value::Nil)
    }

    /// What was found, oldest first.
    pub fn into_entries(mut self) -> Vec<FeedEntry> {
        self.matches.sort_by_key(|it| it.position);
        self.matches.into_iter().map(|it| it.entry).collect()
    }

    /// Reads the next stretch of one feed, and returns how many entries it had.
    async fn read_stretch(&mut self, index: usize) -> Option<u32> {
        let progress = &mut self.feeds[index];
        let texts = self.subjects.iter().map(Key::to_string).collect();
        let Stretch { now_ms, count, last, entries } =
            Stretch::read(self.store, &progress.key, &progress.start, texts, self.deadline).await?;
        if count > 0 {
            progress.start = format!("({last}");
            progress.entries = progress.entries.saturating_add(count);
        }
        let feed = progress.feed;
        for stored in entries {
            if let Some(entry) = stored.live(feed, now_ms) {
                self.add(stored.position, entry);
            }
        }
        self.drop_surplus();
        Some(count)
    }

    fn add(&mut self, position: Position, entry: FeedEntry) {
        let event = entry.event();
        let named = match &event {
            Some(event) => self.subjects.iter().filter(|subject| names(event, **subject)).count(),
            // A later release wrote it, and may be the one that asks. Redis found a subject in its text.
            None => 1,
        };
        if named == 0 {
            return;
        }
        let ban = event.and_then(FeedEvent::into_ban);
        if let Some(ban) = &ban {
            let latest_ms = self.latest_ms.entry(ban.entry).or_default();
            *latest_ms = ban.at_ms.max(*latest_ms);
        }
        self.matches.push(Match { position, entry, named, ban });
    }

    /// Cuts the matches to what a reply holds, as an account under attack is named in many bans.
    ///
    /// Those that name more of the customer are kept first. Then come those in force, so that each `unban`
    /// finds the ones that the last one left.
    fn drop_surplus(&mut self) {
        if self.matches.len() <= MAX_FOUND_ENTRIES {
            return;
        }
        let is_in_force = |it: &Match| match &it.ban {
            Some(ban) => {
                ban.left_ms(it.entry.ttl_ms) > 0 && self.latest_ms.get(&ban.entry) == Some(&ban.at_ms)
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
        FeedEvent::Override(entry) => entry.subjects.contains(&subject),
        FeedEvent::StreakEnd(end) => end.entry == subject,
        FeedEvent::Ban(ban) | FeedEvent::Order(OperatorOrder::Ban(ban) | OperatorOrder::Recall(ban)) => {
            ban.entry == subject || ban.subjects.contains(&subject)
        }
        FeedEvent::Order(OperatorOrder::Reset(key) | OperatorOrder::RecallTags(key)) => *key == subject,
    }
}
