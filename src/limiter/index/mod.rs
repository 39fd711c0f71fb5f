//! Existence indexes and remembered misses in Redis, for the limiter and for the commands that fill them.

mod existence;
mod keeper;
mod load;
mod misses;
mod moves;
mod publish;
mod refusals;
mod rounds;
mod status;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use nilgate_engine::index::{IndexPlan, Manifest, Part};
use redis::FromRedisValue;
use tokio::time::Instant;

pub use self::load::Load;
pub(crate) use self::publish::read_id;
pub use self::publish::{MAX_PUBLISHED_IDS, Published, read_watermark};
use self::refusals::Refusals;
pub use self::status::{Follower, State, Status};
pub use self::stream::Stream;
use crate::lock;
use crate::redis::lua::index::Operation;
use crate::redis::{Store, keys};

/// How long to wait for Redis where no request waits.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most indexes that a limiter looks after.
const MAX_INDEXES: usize = 1024;
const MAX_ATTEMPTS: usize = 32;

type Known = (Vec<u8>, Arc<Manifest>);

/// All the indexes and misses of one Redis.
pub struct Catalog {
    pub store: Arc<Store>,
    /// Each manifest as it was last read, with its text. No answer rests on one that was not read again with it.
    manifests: Mutex<HashMap<IndexName, Known>>,
    statuses: Mutex<BTreeMap<IndexName, Status>>,
    refusals: Mutex<HashMap<IndexName, Refusals>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

/// A manifest, and the lineage of the Redis that gave it.
pub struct Reading {
    pub manifest: Manifest,
    pub lineage: String,
    text: Vec<u8>,
}

impl Catalog {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            manifests: Mutex::default(),
            statuses: Mutex::default(),
            refusals: Mutex::default(),
        })
    }

    /// Each index's status, as [`Self::keep`] last found it.
    pub fn statuses(&self) -> BTreeMap<IndexName, Status> {
        lock(&self.statuses).clone()
    }

    pub async fn manifest(&self, index: &IndexName) -> anyhow::Result<Reading> {
        let (lineage, text): (_, Vec<u8>) =
            self.one(Operation::bare("manifest", index.own_key("manifest"))).await?;
        Ok(Reading { manifest: parse(&text), lineage, text })
    }

    /// Changes a manifest atomically. `change` also gets Redis's lineage, and may run more than once.
    async fn amend<T>(
        &self,
        index: &IndexName,
        mut change: impl FnMut(&mut Manifest, &str) -> T,
    ) -> anyhow::Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            let Reading { manifest: before, lineage, text } = self.manifest(index).await?;
            let mut manifest = before.clone();
            let outcome = change(&mut manifest, &lineage);
            let replace =
                Operation::new("replace", index.own_key("manifest"), (text, serde_json::to_vec(&manifest)?));
            if manifest == before || self.one(replace).await? {
                return Ok(outcome);
            }
        }
        bail!("too many others are changing the index")
    }

    async fn one<T: FromRedisValue>(&self, operation: Operation) -> anyhow::Result<T> {
        self.all(vec![operation]).await?.pop().context("Redis did not answer")
    }

    /// Runs operations, and fails if any does.
    async fn all<T: FromRedisValue>(&self, operations: Vec<Operation>) -> anyhow::Result<Vec<T>> {
        let replies = self.store.perform(operations, Instant::now() + PATIENCE).await;
        replies.into_iter().map(|reply| reply.read()).collect()
    }
}

impl IndexName {
    /// The stream to which applications add IDs.
    pub fn inbox(&self) -> String {
        keys::inbox(&self.namespace, &self.name)
    }

    fn own_key(&self, what: &str) -> String {
        keys::index(&self.namespace, &self.name, what)
    }

    fn part_key(&self, plan: &IndexPlan, part: Part) -> String {
        keys::part(&self.namespace, &self.name, &plan.tag, part)
    }
}

/// Reads a manifest. One that cannot be read counts as none.
fn parse(text: &[u8]) -> Manifest {
    serde_json::from_slice(text).unwrap_or_default()
}

/// When a part expires, as the script takes it: empty for never.
fn expiry(plan: &IndexPlan, part: Part) -> String {
    plan.expires_ms(part.period).map(|at_ms| at_ms.to_string()).unwrap_or_default()
}
