//! Starts the limiter service from its flags and the environment.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use nilgate_limiter::log_file::Rotations;
use nilgate_limiter::tls::CertificateFiles;
use nilgate_limiter::{self, KEY_SECRET_VARIABLE, Settings};
use tokio::runtime::Builder;

use crate::operate::{ADMIN_TOKEN_VARIABLE, READ_TOKEN_VARIABLE};
use crate::policy_file::TOKEN_VARIABLE;
use crate::process::raise_descriptor_limit;
use crate::redis_options::RedisOptions;

#[derive(clap::Args)]
#[command(
    after_help = "Filters must present NILGATE_TOKEN, operators NILGATE_ADMIN_TOKEN, and applications that publish IDs \
                  NILGATE_PUBLISH_TOKEN. An unset one turns its routes off.\n\n\
                  The console is at /, and takes the admin token, or NILGATE_READ_TOKEN only to look. If the policy has a `key_secret`, it looks \
                  clients up only with that in NILGATE_KEY_SECRET."
)]
pub struct LimiterOptions {
    /// Where to serve HTTP/1.1 and HTTP/2
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    /// Serve HTTPS with this PEM certificate and its chain; a renewal applies by itself
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// For `run`, whose successor's limiter listens beside this one
    #[arg(long, hide = true)]
    share_port: bool,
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
pub(crate) struct Storage {
    #[command(flatten)]
    pub redis: RedisOptions,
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

impl Storage {
    /// The Redis for indexes and misses, if it is not that for the counts.
    pub fn index_redis(&self) -> Option<RedisOptions> {
        if self.index_redis.iter().all(String::is_empty) {
            return None;
        }
        Some(self.redis.at(self.index_redis.clone(), self.index_sentinel.clone()))
    }
}

/// Serves until a signal asks it to stop.
pub fn serve(options: LimiterOptions) -> anyhow::Result<()> {
    raise_descriptor_limit();
    let storage = options.storage;
    let index_redis = storage.index_redis();
    let token = |name| std::env::var(name).ok().filter(|token| !token.is_empty());
    let settings = Settings {
        listen: options.listen,
        shares_port: options.share_port,
        certificate: options
            .tls_cert
            .zip(options.tls_key)
            .map(|(chain, key)| CertificateFiles { chain, key }),
        read_token: token(READ_TOKEN_VARIABLE),
        token: token(TOKEN_VARIABLE),
        admin_token: token(ADMIN_TOKEN_VARIABLE),
        publish_token: token("NILGATE_PUBLISH_TOKEN"),
        key_secrets: key_secrets(),
        audit_log: storage.audit_log,
        max_in_flight: options.max_in_flight as usize,
        drain: Duration::from_millis(options.drain_ms),
        index_redis: index_redis.map(RedisOptions::settings).transpose()?,
        redis: storage.redis.settings()?,
    };
    let runtime = match options.threads.get() {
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

fn key_secrets() -> Vec<String> {
    let named =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(KEY_SECRET_VARIABLE));
    named.filter_map(|(_, value)| value.into_string().ok()).filter(|value| !value.is_empty()).collect()
}
