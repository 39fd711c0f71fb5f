//! `nilgate limiter`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tracing::Level;

use super::operate::ADMIN_TOKEN_VARIABLE;
use super::policy_file::TOKEN_VARIABLE;
use super::redis_options::RedisOptions;
use nilgate_limiter::log_file::Rotations;
use nilgate_limiter::{self, KEY_SECRET_VARIABLE, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "Filters must present NILGATE_TOKEN, operators NILGATE_ADMIN_TOKEN, and applications that publish IDs \
                  NILGATE_PUBLISH_TOKEN. An unset one turns its routes off.\n\n\
                  The console is at /, and takes the admin token. If the policy has a `key_secret`, it looks \
                  clients up only with that in NILGATE_KEY_SECRET."
)]
pub struct Arguments {
    /// Where to serve HTTP/1.1 and HTTP/2
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    #[command(flatten)]
    storage: Storage,
    /// Answer 503 while this many callouts are in progress
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..1 << 24))]
    max_in_flight: u32,
    /// After SIGTERM, keep serving for this long while not ready
    #[arg(long, value_name = "MS", default_value_t = 2000)]
    drain_ms: u64,
    /// One thread costs least for each decision
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZeroUsize,
}

/// Where a limiter keeps things. `run` takes these flags too.
#[derive(clap::Args)]
pub struct Storage {
    #[command(flatten)]
    redis: RedisOptions,
    /// Keep indexes and remembered misses in this Redis, not with the counts. It repeats as --redis does
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ' ',
        env = "NILGATE_INDEX_REDIS",
        hide_env_values = true
    )]
    index_redis: Vec<String>,
    /// As --sentinel, for --index-redis
    #[arg(long, value_name = "NAME", requires = "index_redis")]
    index_sentinel: Option<String>,
    /// Append bans, anomalies and operators' acts to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    super::log_to_stderr(Level::INFO);
    raise_descriptor_limit();
    let storage = arguments.storage;
    let has_index_redis = storage.index_redis.iter().any(|url| !url.is_empty());
    let index_redis = storage.redis.at(storage.index_redis, storage.index_sentinel);
    let token = |name| std::env::var(name).ok().filter(|token| !token.is_empty());
    let settings = Settings {
        listen: arguments.listen,
        token: token(TOKEN_VARIABLE),
        admin_token: token(ADMIN_TOKEN_VARIABLE),
        publish_token: token("NILGATE_PUBLISH_TOKEN"),
        key_secrets: key_secrets(),
        audit_log: storage.audit_log,
        max_in_flight: arguments.max_in_flight as usize,
        drain: Duration::from_millis(arguments.drain_ms),
        index_redis: has_index_redis.then(|| index_redis.settings()).transpose()?,
        redis: storage.redis.settings()?,
    };
    let runtime = match arguments.threads.get() {
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let outcome = runtime.block_on(async {
        let mut rotations = Rotations::listen()?;
        tokio::spawn(async move {
            loop {
                rotations.next().await;
            }
        });
        nilgate_limiter::serve(settings).await
    });
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// For this process and those that it starts. The usual soft limit, 1,024, is within a small flood's reach.
pub fn raise_descriptor_limit() {
    /// macOS has no hard limit, but may refuse a soft one above this.
    const OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(OPEN_MAX);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

fn key_secrets() -> Vec<String> {
    let named =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(KEY_SECRET_VARIABLE));
    named.filter_map(|(_, value)| value.into_string().ok()).filter(|value| !value.is_empty()).collect()
}
