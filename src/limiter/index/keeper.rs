//! Every limiter looks after every index: its inbox, its rollover, its suspects and its status. Doing so twice does no harm.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nilgate_engine::protocol::is_name;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::stream::PAGE_ENTRIES;
use super::{Catalog, IndexName, MAX_INDEXES, Reading, expiry};
use crate::redis::keys;
use crate::redis::lua::index::Operation;
use crate::{lock, now_ms};

const DISCOVER_EVERY: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_millis(100);
/// How often the status is read, and the rollover done again, as a part may have been lost.
const REVIEW_EVERY: Duration = Duration::from_secs(15);

impl Catalog {
    pub async fn keep(self: Arc<Self>) {
        let mut keepers = BTreeSet::new();
        loop {
            // The list may have been lost, but filters still name their indexes.
            let asked: Vec<_> = lock(&self.manifests)
                .iter()
                .filter(|(_, (_, manifest))| manifest.is_loaded)
                .map(|(index, _)| index.clone())
                .collect();
            for index in self.listed().await.unwrap_or_default().into_iter().chain(asked) {
                if keepers.len() < MAX_INDEXES && keepers.insert(index.clone()) {
                    tokio::spawn(self.clone().tend(index));
                }
            }
            sleep(DISCOVER_EVERY).await;
        }
    }

    pub(super) async fn register(&self, index: &IndexName) -> anyhow::Result<()> {
        if self.listed().await?.contains(index) {
            return Ok(());
        }
        self.one(Operation::new("APPEND", keys::indexes(), format!("{}:{} ", index.namespace, index.name)))
            .await
    }

    /// The indexes that have been loaded. It uses MGET, so a site with no index needs no further right.
    pub(super) async fn listed(&self) -> anyhow::Result<Vec<IndexName>> {
        let (list,): (Option<String>,) = self.one(Operation::bare("MGET", keys::indexes())).await?;
        let names = list.iter().flat_map(|list| list.split(' ')).filter_map(|it| it.split_once(':'));
        let names = names.filter(|(namespace, name)| is_name(namespace) && is_name(name));
        Ok(names
            .map(|(namespace, name)| IndexName { namespace: namespace.into(), name: name.into() })
            .collect())
    }

    /// Looks after one index for ever. If it is gone, its status stays as not loaded, which can raise an alert.
    async fn tend(self: Arc<Self>, index: IndexName) {
        let mut reviewed: Option<(Instant, _)> = None;
        let mut has_failed = false;
        loop {
            let round = async {
                let reading = self.manifest(&index).await?;
                let manifest = &reading.manifest;
                let due = manifest.editions(now_ms()).map(|it| *it.plan.rollover(now_ms()).end()).max();
                let state = (due, manifest.loaded_ms, manifest.mended, reading.lineage.clone());
                if reviewed.as_ref().is_none_or(|(at, known)| at.elapsed() >= REVIEW_EVERY || *known != state)
                {
                    let rolled = self.roll_over(&index, &reading).await;
                    let status = self.status(&index).await?;
                    lock(&self.statuses).insert(index.clone(), status);
                    reviewed = Some((Instant::now(), state));
                    rolled?;
                }
                self.send_suspects(&index).await?;
                self.empty_inbox(&index).await
            };
            match round.await {
                Ok(PAGE_ENTRIES) => continue,
                Ok(_) => has_failed = false,
                Err(error) if !has_failed => {
                    has_failed = true;
                    warn!("cannot look after the index `{}`, and will keep trying: {error:#}", index.name);
                }
                Err(_) => {}
            }
            sleep(TEND_EVERY).await;
        }
    }

    async fn roll_over(&self, index: &IndexName, reading: &Reading) -> anyhow::Result<()> {
        let manifest = &reading.manifest;
        let now_ms = now_ms();
        let mut operations = Vec::new();
        for plan in manifest.editions(now_ms).map(|edition| &edition.plan) {
            operations.extend(plan.parts(plan.rollover(now_ms)).map(|part| {
                let arguments = (&manifest.seal, plan.opens_ms(part.period), expiry(plan, part));
                Operation::new("roll_over", index.part_key(plan, part), arguments)
            }));
        }
        self.all::<()>(operations).await.map(drop)
    }
}
