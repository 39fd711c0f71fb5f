//! Fills an existence index, and reports on it.

mod file;
mod load;
mod sorter;
mod spool;
mod sync;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use nilgate_engine::index::IndexPlan;
use nilgate_engine::policy::{Index, Policy};
use nilgate_limiter::index::{Catalog, IndexName, Status};
use nilgate_limiter::now_ms;

pub(crate) use self::file::IdFile;
pub(crate) use self::load::GatheredIds;
pub use self::load::{LoadOptions, load};
pub(crate) use self::sync::{Pace, follow};
pub use self::sync::{SyncOptions, sync};
use crate::Output;
use crate::database::Unfit;
use crate::flags::choose;
use crate::policy_file::PolicyFile;
use crate::redis_options::RedisOptions;

#[derive(clap::Args)]
#[command(after_help = "Where limiters have --index-redis, give that Redis.")]
pub struct IndexOptions {
    /// The policy that the Envoys run
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    /// One of its `indexes` [default: the only one]
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    #[command(flatten)]
    redis: RedisOptions,
}

/// One index of a policy, in Redis.
pub(crate) struct OpenIndex {
    pub catalog: Arc<Catalog>,
    pub index: IndexName,
    pub plan: IndexPlan,
    pub settings: Index,
}

/// Reads an index's state, and measures its fill.
pub async fn status(options: IndexOptions, output: &dyn Output) -> anyhow::Result<(IndexName, Status)> {
    let OpenIndex { catalog, index, plan, .. } = options.open().await?;
    let mut status = catalog.status(&index).await?;
    catalog.measure(&mut status).await?;
    if catalog.manifest(&index).await?.manifest.live.is_some_and(|live| !live.plan.stems_from(&plan)) {
        output.note(
            "warning: the policy has changed since the last load, and the index keeps its old shape until the next"
        );
    }
    Ok((index, status))
}

impl IndexOptions {
    async fn open(self) -> anyhow::Result<OpenIndex> {
        OpenIndex::open(&PolicyFile::load(&self.policy)?.policy, self.index.as_deref(), self.redis).await
    }
}

impl OpenIndex {
    pub async fn open(policy: &Policy, name: Option<&str>, redis: RedisOptions) -> anyhow::Result<Self> {
        let settings = choose("--index", "index", policy.indexes.values(), |index| &index.name, name)?;
        let name = settings.name.clone();
        let plan = (policy.index_plan(&name)).with_context(|| {
            format!("no route has \"index\": \"{name}\" in its `id`, so the IDs' format is not known")
        })?;
        let index = IndexName { namespace: policy.namespace.clone(), name };
        Ok(Self { catalog: redis.catalog().await?, index, plan, settings: settings.clone() })
    }

    /// The error for IDs that do not fit the format. An index that judges `newest` of them would refuse real ones, so it goes.
    async fn refuse(&self, cause: &str, newest: &str) -> anyhow::Result<Unfit> {
        let reading = self.catalog.manifest(&self.index).await?;
        let mut outcome = "Nothing is changed";
        if let Some(live) = &reading.manifest.live
            && live.plan.find(newest, now_ms()).is_some_and(|(spot, _)| spot.part.period >= live.first_period)
        {
            self.catalog.withdraw(&self.index).await?;
            outcome = "The index that was there is deleted, so every ID passes";
        }
        Ok(Unfit(format!(
            "the IDs do not fit the policy's format: {cause}. {outcome}. If the format is right, add --force"
        )))
    }
}
