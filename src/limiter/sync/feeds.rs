//! The feeds: one capped Redis Stream for each feed and namespace.
//!
//! A reader that has no place in a feed starts at its end. From there it follows the new entries, and reads the
//! backlog newest first, because the latest bans are those of the attack in progress.

use nilgate_engine::protocol::{
    Feed, FeedEntry, MAX_BANS, MAX_BODY_BYTES, MAX_ORDERS, MAX_SYNC_ITEMS, SyncRequest, SyncResponse,
};
use redis::Value;
use tokio::time::Instant;

use super::overrides;
use crate::redis::lua::{self, Call};
use crate::redis::{Store, keys};

/// How long look-ups are told of a count that only an Envoy has. Each refusal on one starts it again.
const LOST_COUNT_GAP_MS: u64 = 60_000;
/// Each feed's name in keys, and about how many entries it keeps. A cursor lists them in this order, so
/// a new one goes last.
pub const FEEDS: &[(Feed, &str, u32)] = &[
    (Feed::Tags, "tags", 100_000),
    (Feed::Resets, "resets", 10_000),
    (Feed::Bans, "bans", MAX_BANS),
    (Feed::Orders, "orders", MAX_ORDERS),
    (Feed::Overrides, overrides::FEED, overrides::MAX_ENTRIES),
];
/// The most entries of one feed in a reply. Each has its own share, so a backlog in one does not delay another.
const PAGE_ENTRIES: usize = MAX_SYNC_ITEMS / FEEDS.len();
/// The same in bytes. It leaves room for the rest of the reply, and for each entry's other fields.
const PAGE_BYTES: usize = (MAX_BODY_BYTES - (64 << 10)) / FEEDS.len();
/// Between the feeds of a cursor.
const SEPARATOR: &str = ",";
/// Between a feed's newest ID that has been read, and the ID at which its backlog goes on. A limiter that does not
/// read backlogs finds no such ID and starts the feed again, so nothing is skipped.
const BACKLOG: char = '<';

/// The two halves of an entry's ID; the first is when it was published.
pub type Position = (u64, u64);

/// A feed entry as its stream holds it.
pub struct StoredEntry {
    pub id: String,
    pub position: Position,
    life_ms: u64,
    body: String,
}

/// One feed's share of a reply.
#[derive(Default)]
struct Page {
    entries: Vec<(Position, FeedEntry)>,
    taken: usize,
    bytes: usize,
    /// The newest ID that the reader has passed.
    newest: String,
    /// The newest entry of the backlog that it has not.
    backlog: Option<StoredEntry>,
    more: bool,
}

/// Publishes a sync's entries, and answers its poll. Only the feeds' fields are set. `None` if Redis failed.
pub async fn exchange(store: &Store, sync: &SyncRequest, deadline: Instant) -> Option<SyncResponse> {
    if sync.cursor.is_none() && sync.publish.is_empty() {
        return Some(SyncResponse::default());
    }
    let reply = store.run(&[call(sync)], deadline).await.pop()??;
    let [Value::Int(now_ms), Value::Array(pages), Value::Int(lost)] = reply.as_sequence()? else {
        return None;
    };

    let mut response = SyncResponse { marks_lost: *lost != 0, ..SyncResponse::default() };
    let mut entries = Vec::new();
    let mut cursors = Vec::new();
    let mut unread_order = Position::default();
    // Orders first: a ban is held back until every later order has been read, as one of those may lift it.
    for (&(feed, ..), reply) in FEEDS.iter().zip(pages).rev() {
        let floor = if feed == Feed::Bans { unread_order } else { Position::default() };
        let page = Page::read(feed, reply, floor, *now_ms as u64)?;
        if let (Feed::Orders, Some(unread)) = (feed, &page.backlog) {
            unread_order = unread.position;
        }
        cursors.insert(0, page.cursor());
        response.more |= page.more;
        entries.extend(page.entries);
    }
    entries.sort_by_key(|(position, _)| *position);
    response.marks = entries.into_iter().map(|(_, entry)| entry).collect();
    if sync.cursor.is_some() {
        response.cursor = Some(cursors.join(SEPARATOR).trim_end_matches(SEPARATOR).into());
    }
    Some(response)
}

fn call(sync: &SyncRequest) -> Call {
    // One entry beyond the page tells whether more wait.
    let page_size = if sync.cursor.is_some() { PAGE_ENTRIES + 1 } else { 0 };
    let mut arguments = vec![page_size.to_string()];
    let mut cursors = sync.cursor.as_deref().unwrap_or_default().split(SEPARATOR);
    let mut keys = Vec::new();
    for (feed, name, cap) in FEEDS {
        let entries = || sync.publish.iter().filter(|entry| entry.feed == *feed && entry.ttl_ms > 0);
        let cursor = cursors.next().unwrap_or_default();
        let (newest, backlog) = cursor.split_once(BACKLOG).unwrap_or((cursor, ""));
        let held_ms = sync.held.iter().find(|held| held.feed == *feed).map_or(0, |held| held.ttl_ms);
        keys.push(keys::feed(&sync.namespace, name));
        arguments.extend([
            cap.to_string(),
            u8::from(Feed::ON_RECORD.contains(feed)).to_string(),
            newest.into(),
            backlog.into(),
            held_ms.to_string(),
            entries().count().to_string(),
        ]);
        arguments.extend(entries().flat_map(|entry| [entry.ttl_ms.to_string(), entry.body.clone()]));
    }
    keys.push(keys::feed_gap(&sync.namespace));
    arguments.push(if sync.holds_lost_count { LOST_COUNT_GAP_MS } else { 0 }.to_string());
    Call { script: &lua::FEEDS, keys, arguments: arguments.into_iter().map(String::into_bytes).collect() }
}

impl Page {
    /// Takes the new entries, and then those of the backlog down to `floor`, while they fit.
    fn read(feed: Feed, reply: &Value, floor: Position, now_ms: u64) -> Option<Self> {
        let [newest, Value::Array(new), Value::Array(backlog)] = reply.as_sequence()? else { return None };
        let mut page = Self { newest: text(newest), ..Self::default() };
        for stored in new.iter().filter_map(StoredEntry::read) {
            if !page.add(feed, &stored, now_ms) {
                page.more = true;
                break;
            }
            page.newest = stored.id;
        }
        for stored in backlog.iter().filter_map(StoredEntry::read) {
            if stored.position < floor || !page.add(feed, &stored, now_ms) {
                page.more = true;
                page.backlog = Some(stored);
                break;
            }
        }
        Some(page)
    }

    /// Adds an entry if it is live. Returns false if the page is full.
    fn add(&mut self, feed: Feed, stored: &StoredEntry, now_ms: u64) -> bool {
        let entry = stored.live(feed, now_ms);
        let quoted = entry.as_ref().and_then(|entry| serde_json::to_string(&entry.body).ok());
        self.taken += 1;
        self.bytes += quoted.map_or(0, |quoted| quoted.len());
        if self.taken > PAGE_ENTRIES || self.bytes > PAGE_BYTES {
            return false;
        }
        if let Some(entry) = entry {
            self.entries.push((stored.position, entry));
        }
        true
    }

    fn cursor(&self) -> String {
        match &self.backlog {
            Some(stored) => format!("{}{BACKLOG}{}", self.newest, stored.id),
            None => self.newest.clone(),
        }
    }
}

impl StoredEntry {
    /// Reads one item of `XRANGE`. One of another shape gets no life, so that the cursor passes it.
    pub fn read(stored: &Value) -> Option<Self> {
        let [id, Value::Array(fields)] = stored.as_sequence()? else { return None };
        let id = text(id);
        let field = |index: usize| fields.get(index).map(text).unwrap_or_default();
        let (at_ms, sequence) = id.split_once('-')?;
        let position = (at_ms.parse().ok()?, sequence.parse().ok()?);
        Some(Self { position, life_ms: field(1).parse().unwrap_or(0), body: field(3), id })
    }

    /// The entry with the life that it has left; `None` once that is over.
    pub fn live(&self, feed: Feed, now_ms: u64) -> Option<FeedEntry> {
        let ttl_ms = self.position.0.saturating_add(self.life_ms).saturating_sub(now_ms).min(self.life_ms);
        if ttl_ms == 0 {
            return None;
        }
        Some(FeedEntry { feed, ttl_ms, body: self.body.clone() })
    }
}

pub fn text(value: &Value) -> String {
    redis::from_redis_value_ref(value).unwrap_or_default()
}
