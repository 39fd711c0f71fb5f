//! The feeds of marks: one capped Redis Stream for each feed and namespace.

use nilgate_engine::protocol::{Feed, MAX_BODY_BYTES, MAX_SYNC_ITEMS, Mark, Sync, Synced};
use redis::Value;
use tokio::time::Instant;

use crate::limiter::keys;
use crate::limiter::lua::{self, Call};
use crate::limiter::store::Store;

/// Each feed's name in keys, and about how many marks it keeps. A cursor lists them in this order, so
/// a new one goes last.
const FEEDS: &[(Feed, &str, u32)] = &[
    (Feed::Tags, "tags", 100_000),
    (Feed::Resets, "resets", 10_000),
    (Feed::Bans, "bans", 200_000),
    (Feed::Orders, "orders", 100_000),
];
/// Each feed has its own share of a reply, so that a backlog in one does not delay another.
const PAGE_MARKS: usize = MAX_SYNC_ITEMS / FEEDS.len();
/// Leaves room for the rest of the reply, and for each mark's other fields.
const PAGE_BYTES: usize = (MAX_BODY_BYTES - (64 << 10)) / FEEDS.len();
const SEPARATOR: &str = ",";

struct Entry {
    id: String,
    /// The two halves of `id`; the first is when it was published.
    order: (u64, u64),
    life_ms: u64,
    body: String,
}

/// Fills in `marks_lost`, and for a poll `marks`, `cursor` and `more`. `None` if Redis failed.
pub async fn exchange(store: &Store, sync: &Sync, deadline: Instant) -> Option<Synced> {
    if sync.cursor.is_none() && sync.publish.is_empty() {
        return Some(Synced::default());
    }
    let reply = store.run(&[call(sync)], deadline).await.pop()??;
    let [Value::Int(now_ms), Value::Array(pages), Value::Int(lost)] = reply.as_sequence()? else {
        return None;
    };

    let (mut marks, mut cursors, mut more) = (Vec::new(), Vec::new(), false);
    for (&(feed, ..), page) in FEEDS.iter().zip(pages) {
        let [start, Value::Array(entries)] = page.as_sequence()? else { return None };
        let (mut cursor, mut bytes) = (text(start), 0);
        more |= entries.len() > PAGE_MARKS;
        for Entry { id, order, life_ms, body } in entries.iter().take(PAGE_MARKS).filter_map(Entry::read) {
            let ttl_ms = order.0.saturating_add(life_ms).saturating_sub(*now_ms as u64).min(life_ms);
            if ttl_ms > 0 {
                bytes += serde_json::to_string(&body).map_or(0, |quoted| quoted.len());
                if bytes > PAGE_BYTES {
                    more = true;
                    break;
                }
                marks.push((order, Mark { feed, ttl_ms, body }));
            }
            cursor = id;
        }
        cursors.push(cursor);
    }
    marks.sort_by_key(|(order, _)| *order);
    let marks = marks.into_iter().map(|(_, mark)| mark).collect();
    Some(Synced {
        marks,
        cursor: sync.cursor.is_some().then(|| cursors.join(SEPARATOR).trim_end_matches(SEPARATOR).into()),
        more,
        marks_lost: *lost != 0,
        ..Synced::default()
    })
}

fn call(sync: &Sync) -> Call {
    // One entry beyond the page tells whether more wait.
    let mut arguments = vec![sync.cursor.as_ref().map_or(0, |_| PAGE_MARKS + 1).to_string()];
    let mut cursors = sync.cursor.as_deref().unwrap_or_default().split(SEPARATOR);
    for (feed, _, cap) in FEEDS {
        let marks = || sync.publish.iter().filter(|mark| mark.feed == *feed && mark.ttl_ms > 0);
        arguments.extend([
            cap.to_string(),
            cursors.next().unwrap_or_default().into(),
            marks().count().to_string(),
        ]);
        arguments.extend(marks().flat_map(|mark| [mark.ttl_ms.to_string(), mark.body.clone()]));
    }
    Call {
        script: &lua::FEEDS,
        keys: FEEDS.iter().map(|(_, name, _)| keys::feed(&sync.namespace, name)).collect(),
        arguments: arguments.into_iter().map(String::into_bytes).collect(),
    }
}

impl Entry {
    /// An entry of another shape reads as one with no life, so that the cursor passes it.
    fn read(entry: &Value) -> Option<Self> {
        let [id, Value::Array(fields)] = entry.as_sequence()? else { return None };
        let (id, field) = (text(id), |index: usize| fields.get(index).map(text).unwrap_or_default());
        let (at_ms, sequence) = id.split_once('-')?;
        let order = (at_ms.parse().ok()?, sequence.parse().ok()?);
        Some(Self { order, life_ms: field(1).parse().unwrap_or(0), body: field(3), id })
    }
}

fn text(value: &Value) -> String {
    redis::from_redis_value_ref(value).unwrap_or_default()
}
