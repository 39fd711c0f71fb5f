//! The Redis Streams that carry IDs. An entry is deleted only once it has been dealt with, so a failure is retried.

use super::Catalog;
use crate::redis::lua::index::Operation;

pub const PAGE_ENTRIES: usize = 1000;

pub struct Stream<'a> {
    pub catalog: &'a Catalog,
    pub key: String,
}

pub struct StreamEntry {
    pub id: String,
    /// Names and values in turn.
    fields: Vec<Vec<u8>>,
}

impl Stream<'_> {
    /// Reads from `start`, which is an entry's ID or time, `(` and an ID for those after it, or `-`.
    pub async fn page(&self, start: &str) -> anyhow::Result<Vec<StreamEntry>> {
        self.read(Operation::new("XRANGE", self.key.clone(), (start, "+", "COUNT", PAGE_ENTRIES))).await
    }

    /// The last `count` entries, newest first.
    pub async fn last(&self, count: usize) -> anyhow::Result<Vec<StreamEntry>> {
        self.read(Operation::new("XREVRANGE", self.key.clone(), ("+", "-", "COUNT", count))).await
    }

    pub async fn delete(&self, entries: &[StreamEntry]) -> anyhow::Result<()> {
        let ids: Vec<_> = entries.iter().map(|entry| &entry.id).collect();
        self.catalog.one(Operation::new("XDEL", self.key.clone(), ids)).await
    }

    pub async fn length(&self) -> anyhow::Result<u64> {
        self.catalog.one(Operation::bare("XLEN", self.key.clone())).await
    }

    /// Makes it if there is none, and has it expire after `life_ms`.
    pub async fn keep(&self, life_ms: u64) -> anyhow::Result<()> {
        self.catalog.one(Operation::new("keep_stream", self.key.clone(), life_ms)).await
    }

    async fn read(&self, range: Operation) -> anyhow::Result<Vec<StreamEntry>> {
        let entries: Vec<redis::Value> = self.catalog.one(range).await?;
        let entry =
            |entry| Ok(redis::from_redis_value(entry).map(|(id, fields)| StreamEntry { id, fields })?);
        entries.into_iter().map(entry).collect()
    }
}

impl StreamEntry {
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.fields.iter().step_by(2).map(|name| String::from_utf8_lossy(name).to_ascii_lowercase())
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = String> {
        let named =
            self.fields.as_chunks().0.iter().filter(|[field, _]| field.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|[_, value]| String::from_utf8_lossy(value).into_owned())
    }

    pub fn added_ms(&self) -> u64 {
        self.id.split('-').next().and_then(|ms| ms.parse().ok()).unwrap_or(0)
    }
}
