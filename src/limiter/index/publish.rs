//! Adds new IDs to an index. Doing so twice is as doing so once.

use std::collections::BTreeMap;

use nilgate_engine::base::{Moment, timestamp};
use nilgate_engine::features::existence::id_key;
use nilgate_engine::id::is_plausible;
use nilgate_engine::index::{HEADER_BYTES, IndexPlan, Manifest, Part, Unplaced};
use nilgate_engine::protocol::TOMBSTONE_MS;
use serde::Serialize;
use serde_json::Value;
use tracing::warn;

use super::{Catalog, IndexName, Stream, expiry};
use crate::redis::keys;
use crate::redis::lua::index::Operation;

pub const MAX_PUBLISHED_IDS: usize = 1000;
/// The journal keeps the latest IDs for the next load, whose source may be older than they are.
pub const JOURNAL_IDS: u64 = 500_000;
pub const JOURNAL_MS: u64 = 86_400_000;
/// A publisher's watermark is held to the newest of this many IDs from the journal's end.
const LATEST_IDS: usize = 64;
/// How far a publisher's clock may be ahead.
const SKEW_MS: u64 = 5000;
/// Seconds since 1970 are below this, and milliseconds above.
const LEAST_UNIX_MS: i64 = 100_000_000_000;

#[derive(Default, Serialize)]
pub struct Published {
    /// Until the first load, IDs only wait in the journal.
    pub loaded: bool,
    /// The IDs that have no place in the index, with the cause.
    pub skipped: BTreeMap<String, Unplaced>,
    /// Why the watermark was not taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Catalog {
    /// Adds [plausible](is_plausible) IDs. With `watermark_ms` the caller says that it has sent every earlier one.
    pub async fn publish(
        &self,
        index: &IndexName,
        ids: &[String],
        watermark_ms: Option<u64>,
    ) -> anyhow::Result<Published> {
        // In this order: a load names its edition in the manifest and then reads the journal, so it misses nothing.
        if !ids.is_empty() {
            let arguments = (JOURNAL_IDS, JOURNAL_MS, ids.join("\n"));
            self.one::<()>(Operation::new("journal", self.journal(index).key, arguments)).await?;
        }
        // Before the bits are set, so that no request finds the ID and a miss of it too.
        self.end_misses(&index.namespace, ids).await?;
        let reading = self.manifest(index).await?;
        let now_ms = self.store.now_ms();
        let mut published = Published {
            loaded: reading.manifest.trusted(&reading.lineage).is_some(),
            ..Published::default()
        };
        for edition in reading.manifest.editions(now_ms) {
            published.skipped = self.add(index, &edition.plan, ids).await?;
        }
        // A load that ended meanwhile deleted the old edition's parts, and these writes may have made some again.
        if reading.manifest.next.is_some() {
            let latest = self.manifest(index).await?.manifest;
            self.discard(index, reading.manifest.live.as_ref(), &latest).await?;
        }
        match watermark_ms {
            // Its maker has a wrong clock, zone or unit, so no part of it can be believed.
            Some(watermark_ms) if watermark_ms > now_ms + SKEW_MS => {
                published.warning = Some(format!(
                    "the watermark {} lies in the future, and is ignored",
                    timestamp(watermark_ms)
                ));
            }
            Some(watermark_ms) => {
                let entries = self.journal(index).last(LATEST_IDS).await?;
                let latest = Vec::from_iter(entries.iter().flat_map(|entry| entry.values("id")));
                let vouch =
                    |manifest: &mut Manifest| manifest.vouch_for_published(watermark_ms, &latest, now_ms);
                self.amend_unless_reloaded(index, &reading.manifest, vouch).await?;
            }
            None => {}
        }
        Ok(published)
    }

    /// Changes the manifest, unless a load has finished since `manifest` was read.
    pub async fn amend_unless_reloaded(
        &self,
        index: &IndexName,
        manifest: &Manifest,
        change: impl Fn(&mut Manifest),
    ) -> anyhow::Result<()> {
        let amend = |latest: &mut Manifest, _: &str| {
            if latest.is_loaded && latest.loaded_ms == manifest.loaded_ms {
                change(latest);
            }
        };
        self.amend(index, amend).await
    }

    /// Leaves a tombstone in place of each ID's misses.
    pub async fn end_misses(&self, namespace: &str, ids: &[String]) -> anyhow::Result<()> {
        let bury = |id: &String| Operation::new("bury", keys::misses(namespace, id_key(id)), TOMBSTONE_MS);
        self.all::<()>(ids.iter().map(bury).collect()).await.map(drop)
    }

    pub fn inbox(&self, index: &IndexName) -> Stream<'_> {
        Stream { catalog: self, key: index.inbox() }
    }

    pub fn journal(&self, index: &IndexName) -> Stream<'_> {
        Stream { catalog: self, key: index.own_key("journal") }
    }

    /// Publishes one page of an index's inbox, and returns its number of entries.
    pub(super) async fn empty_inbox(&self, index: &IndexName) -> anyhow::Result<usize> {
        let entries = self.inbox(index).page("-").await?;
        if entries.is_empty() {
            return Ok(0);
        }
        let mut ids = Vec::new();
        let mut watermark_ms = None;
        let mut faults = Vec::new();
        for entry in &entries {
            let known = ids.len();
            for id in entry.values("id") {
                match read_id(&id.into()) {
                    Ok(id) => ids.push(id),
                    Err(fault) => faults.push(fault),
                }
            }
            // It may be a misspelt `id`, for which the watermark must not vouch.
            if let Some(name) = entry.names().find(|name| name != "id" && name != "watermark") {
                faults.push(format!("{name:.40} is no field; give `id` or `watermark`"));
                continue;
            }
            match entry.values("watermark").next().map(|time| read_watermark(time.into())) {
                Some(Ok(vouched_ms)) => watermark_ms = watermark_ms.max(Some(vouched_ms)),
                Some(Err(fault)) => faults.push(fault),
                None if ids.len() == known => faults.push("an entry has no `id` and no `watermark`".into()),
                None => {}
            }
        }
        for ids in ids.chunks(MAX_PUBLISHED_IDS) {
            let skipped = self.publish(index, ids, None).await?.skipped;
            faults.extend(skipped.iter().map(|(id, cause)| format!("{id} is {cause}")));
        }
        if let Some(warning) = self.publish(index, &[], watermark_ms).await?.warning {
            faults.push(warning);
        }
        self.inbox(index).delete(&entries).await?;
        if let Some(first) = faults.first() {
            warn!("skipped {} in {}; the first: {first}", faults.len(), index.inbox());
        }
        Ok(entries.len())
    }

    /// Sets the bits of `ids`, and returns those that have no place.
    pub(super) async fn add(
        &self,
        index: &IndexName,
        plan: &IndexPlan,
        ids: &[String],
    ) -> anyhow::Result<BTreeMap<String, Unplaced>> {
        let mut by_part = BTreeMap::<Part, Vec<u8>>::new();
        let mut skipped = BTreeMap::new();
        let now_ms = self.store.now_ms();
        for id in ids {
            let placed = plan.spots(id, now_ms, |spot, _| {
                let first = (HEADER_BYTES + plan.shape.block(spot.seed).start) * 8;
                let offsets = plan.shape.bits(spot.seed).flat_map(|bit| (first + bit).to_be_bytes());
                by_part.entry(spot.part).or_default().extend(offsets);
            });
            if let Err(cause) = placed {
                skipped.insert(id.clone(), cause);
            }
        }
        let add = |(part, bits)| {
            let arguments = (HEADER_BYTES + plan.shape.part_bytes(), expiry(plan, part), bits);
            Operation::new("add", index.part_key(plan, part), arguments)
        };
        self.all::<()>(by_part.into_iter().map(add).collect()).await?;
        Ok(skipped)
    }
}

/// Reads an ID, given as a string or a whole number.
pub fn read_id(given: &Value) -> Result<String, String> {
    let text = match given {
        Value::String(text) => Some(text.trim().to_owned()),
        _ => given.as_u64().map(|number| number.to_string()),
    };
    match text {
        Some(text) if is_plausible(&text) => Ok(text),
        _ => Err(format!("{:.60} is not an ID", given.to_string())),
    }
}

/// Reads a watermark, given as a policy gives a time.
pub fn read_watermark(given: Value) -> Result<u64, String> {
    let number = given.as_str().and_then(|text| text.trim().parse::<i64>().ok());
    let unix_ms = Moment::try_from(number.map_or(given, Value::from))?.unix_ms;
    if unix_ms < LEAST_UNIX_MS {
        return Err(format!("{unix_ms} is too early for a watermark: give milliseconds, not seconds"));
    }
    Ok(unix_ms as u64)
}
