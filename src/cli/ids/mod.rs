//! `nilgate ids`: fills an existence index, and reports on it.

pub mod file;
pub mod load;
mod sorter;
mod status;
mod sync;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use nilgate_engine::index::Plan;
use nilgate_engine::policy::Policy;

use super::policy_file::PolicyFile;
use super::redis_options::RedisOptions;
use crate::limiter::index::{Catalog, IndexName};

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
    pub plan: Plan,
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
        let index = IndexName { namespace: policy.namespace.clone(), name };
        Ok(Self { catalog: redis.catalog().await?, index, plan })
    }
}
