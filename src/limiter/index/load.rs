//! Swaps a load's parts in, one at a time. Old or new, each part is whole, so a load may be killed at any moment.

use anyhow::{Context, bail, ensure};
use nilgate_engine::index::{Edition, Export, IndexPlan, Manifest, Part};

use super::publish::{JOURNAL_IDS, JOURNAL_MS};
use super::stream::PAGE_ENTRIES;
use super::{Catalog, IndexName, State, Stream, expiry};
use crate::now_ms;
use crate::redis::keys;
use crate::redis::lua::index::Operation;

/// The most bytes of parts that are sent together. Redis serves requests between.
const BURST_BYTES: usize = 1 << 20;
const BURST_OPERATIONS: usize = 512;

pub struct Load<'a> {
    catalog: &'a Catalog,
    index: &'a IndexName,
    edition: Edition,
    seal: String,
    number: u64,
    export: Export,
    /// Where to read on in the journal.
    cursor: String,
    has_caught_up: bool,
    burst: Vec<Operation>,
    burst_bytes: usize,
}

impl<'a> Load<'a> {
    /// Starts a load. From now on, published IDs go to `edition` too.
    pub async fn begin(
        catalog: &'a Catalog,
        index: &'a IndexName,
        edition: Edition,
        export: Export,
    ) -> anyhow::Result<Self> {
        if let Some(fault) = catalog.store.index_fault() {
            bail!("{fault}; keep the index in another Redis, which the limiters get as --index-redis");
        }
        let number = getrandom::u64().map_err(anyhow::Error::msg)?;
        let is_whole = catalog.status(index).await?.state == State::Whole;
        let begin = |manifest: &mut Manifest, lineage: &str| {
            let abandoned = manifest.next.clone();
            manifest.begin(lineage, edition.clone(), number, &export, is_whole, now_ms());
            (manifest.clone(), abandoned)
        };
        let (manifest, abandoned) = catalog.amend(index, begin).await?;
        catalog.register(index).await?;
        let load = Self {
            catalog,
            index,
            edition: manifest.next.clone().context("the load was not recorded")?,
            seal: manifest.seal.clone(),
            number,
            cursor: published_since_ms(&export).to_string(),
            export,
            has_caught_up: false,
            burst: Vec::new(),
            burst_bytes: 0,
        };
        catalog.discard(index, abandoned.as_ref(), &manifest).await?;
        load.ensure_no_gap().await?;
        Ok(load)
    }

    pub fn edition(&self) -> &Edition {
        &self.edition
    }

    /// The next of the IDs that were published lately; `None` once it has caught up.
    pub async fn read_journal(&mut self) -> anyhow::Result<Option<Vec<String>>> {
        if std::mem::take(&mut self.has_caught_up) {
            return Ok(None);
        }
        let entries = self.journal().page(&self.cursor).await?;
        if let Some(last) = entries.last() {
            self.cursor = format!("({}", last.id);
        }
        self.has_caught_up = entries.len() < PAGE_ENTRIES;
        Ok(Some(entries.iter().flat_map(|entry| entry.values("id")).collect()))
    }

    /// Swaps one part in. `bytes` has room for the header, and ends there if the part has no ID.
    pub async fn put(&mut self, part: Part, bytes: &[u8]) -> anyhow::Result<()> {
        let plan = self.plan();
        let export = &self.export;
        let key = self.index.part_key(plan, part);
        let scratch = keys::scratch(&key);
        let arguments =
            (&scratch, &self.seal, expiry(plan, part), published_since_ms(export), export.as_of_ms, bytes);
        // A script may use only the keys that its call names.
        let pair = [Operation::bare("EXISTS", scratch.clone()), Operation::new("swap_in", key, arguments)];
        self.burst.extend(pair);
        self.burst_bytes += bytes.len();
        if self.burst_bytes >= BURST_BYTES || self.burst.len() >= BURST_OPERATIONS {
            self.send().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, ids: u64) -> anyhow::Result<()> {
        self.send().await?;
        // A shard that failed over before its parts were swapped may have lost these.
        while let Some(published) = self.read_journal().await? {
            self.catalog.add(self.index, self.plan(), &published).await?;
        }
        while self.catalog.empty_inbox(self.index).await? == PAGE_ENTRIES {}
        let finish = |manifest: &mut Manifest, lineage: &str| {
            let replaced = manifest.live.clone();
            if manifest.finish(lineage, self.number, ids, &self.export, now_ms()) {
                Some((manifest.clone(), replaced))
            } else {
                None
            }
        };
        let (manifest, replaced) = (self.catalog.amend(self.index, finish).await?).context(
            "another load began, or Redis lost data, during this one; export the IDs again, and load them",
        )?;
        self.catalog.discard(self.index, replaced.as_ref(), &manifest).await
    }

    /// Fails if the journal has lost IDs published since the export, and no parts were there to get them.
    async fn ensure_no_gap(&self) -> anyhow::Result<()> {
        let is_trimmed = self.journal().length().await? >= JOURNAL_IDS;
        let oldest_ms = self.journal().page("-").await?.first().map_or(0, |entry| entry.added_ms());
        let as_of_ms = self.export.as_of_ms;
        ensure!(
            !is_trimmed || oldest_ms <= as_of_ms || self.edition.since_ms <= as_of_ms,
            "more than {JOURNAL_IDS} IDs have been published since these were exported, and some would be lost. \
             From now on none is: wait two minutes, export the IDs again, and load them"
        );
        Ok(())
    }

    async fn send(&mut self) -> anyhow::Result<()> {
        self.burst_bytes = 0;
        self.catalog.all::<()>(std::mem::take(&mut self.burst)).await.map(drop)
    }

    fn plan(&self) -> &IndexPlan {
        &self.edition.plan
    }

    fn journal(&self) -> Stream<'a> {
        self.catalog.journal(self.index)
    }
}

/// The time from which published IDs are kept. It is never 0, which stands for a part that got none.
fn published_since_ms(export: &Export) -> u64 {
    export.watermark_ms.saturating_sub(JOURNAL_MS).max(1)
}

impl Catalog {
    /// Deletes an index, so that every ID passes until the next load.
    pub async fn withdraw(&self, index: &IndexName) -> anyhow::Result<()> {
        let Manifest { live, next, .. } = self.amend(index, |manifest, _| std::mem::take(manifest)).await?;
        self.discard(index, live.as_ref(), &Manifest::default()).await?;
        self.discard(index, next.as_ref(), &Manifest::default()).await
    }

    /// Deletes an edition's parts, unless one in `manifest` shares them.
    pub(super) async fn discard(
        &self,
        index: &IndexName,
        edition: Option<&Edition>,
        manifest: &Manifest,
    ) -> anyhow::Result<()> {
        let Some(old) = edition else { return Ok(()) };
        if manifest.live.iter().chain(&manifest.next).any(|it| it.plan.tag == old.plan.tag) {
            return Ok(());
        }
        let parts: Vec<_> = old.plan.parts(old.periods_with_rollover(now_ms())).collect();
        for parts in parts.chunks(BURST_OPERATIONS) {
            let unlink = |part: &Part| Operation::bare("UNLINK", index.part_key(&old.plan, *part));
            self.all::<()>(parts.iter().map(unlink).collect()).await?;
        }
        Ok(())
    }
}
