//! `nilgate ids`: fills an existence index, and reports on it.

pub mod file;
pub mod load;
mod sorter;
mod status;
mod sync;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use nilgate_engine::index::IndexPlan;
use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::{Existence, ExistenceQuery, QueryTarget};
use tokio::time::Instant;

use super::database::{PATIENCE, Unfit};
use super::policy_file::PolicyFile;
use super::redis_options::RedisOptions;
use nilgate_limiter::index::{Catalog, IndexName};
use nilgate_limiter::now_ms;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build an index from every ID that exists, and swap it in
    Load(load::Arguments),
    /// Keep an index up to date with a MySQL or MariaDB table
    Sync(sync::Arguments),
    /// Show an index's parts, fill, watermark and false-positive rate
    Status(status::Arguments),
}

#[derive(clap::Args)]
#[command(after_help = "Where limiters have --index-redis, give that Redis.")]
struct Which {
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
pub struct Target {
    pub catalog: Arc<Catalog>,
    pub index: IndexName,
    pub plan: IndexPlan,
    checks_fresh: bool,
}

pub async fn main(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Load(arguments) => load::main(arguments).await,
        Command::Sync(arguments) => sync::main(arguments).await,
        Command::Status(arguments) => status::main(arguments).await,
    }
}

impl Which {
    async fn open(self) -> anyhow::Result<Target> {
        Target::open(&PolicyFile::load(&self.policy)?.policy, self.index.as_deref(), self.redis).await
    }
}

impl Target {
    pub async fn open(policy: &Policy, name: Option<&str>, redis: RedisOptions) -> anyhow::Result<Self> {
        let name = super::choose("--index", "index", policy.indexes.keys(), |name| name, name)?.clone();
        let plan = (policy.index_plan(&name)).with_context(|| {
            format!("no route has \"index\": \"{name}\" in its `id`, so the IDs' format is not known")
        })?;
        let checks_fresh = policy.indexes.get(&name).is_some_and(|index| index.checks_fresh);
        let index = IndexName { namespace: policy.namespace.clone(), name };
        Ok(Self { catalog: redis.catalog().await?, index, plan, checks_fresh })
    }

    /// What the index holds of each ID, however new it is.
    async fn look(&self, ids: &[impl AsRef<str>]) -> Vec<Existence> {
        let about = |id: &str| QueryTarget::Index {
            name: self.index.name.clone(),
            id: id.into(),
            checks_fresh: true,
        };
        let looks = Vec::from_iter(ids.iter().map(|id| ExistenceQuery {
            question: 0,
            refuses: false,
            about: about(id.as_ref()),
        }));
        let answers = self.catalog.look(&self.index.namespace, &looks, Instant::now() + PATIENCE).await;
        answers.into_iter().map(|(existence, _)| existence).collect()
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
