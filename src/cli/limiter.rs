//! `nilgate limiter`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Builder;

use super::operate::ADMIN_TOKEN_VARIABLE;
use super::policy_file::TOKEN_VARIABLE;
use crate::limiter::{self, RedisSettings, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "Filters must present NILGATE_TOKEN, and operators NILGATE_ADMIN_TOKEN. An unset one turns its routes off."
)]
pub struct Arguments {
    /// Where to serve HTTP/1.1 and HTTP/2
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8470")]
    listen: SocketAddr,
    /// redis:// or rediss://[USER:PASSWORD@]HOST:PORT. Repeat it for more cluster nodes or Sentinels
    #[arg(long, value_name = "URL", required = true, value_delimiter = ' ')]
    #[arg(env = "NILGATE_REDIS", hide_env_values = true)]
    redis: Vec<String>,
    /// Take the URLs to be Sentinels, and follow the primary that they know by this name
    #[arg(long, value_name = "NAME")]
    sentinel: Option<String>,
    /// The Sentinels' password, where it differs from the one in the URL
    #[arg(long, value_name = "PASSWORD", env = "NILGATE_SENTINEL_PASSWORD", hide_env_values = true)]
    sentinel_password: Option<String>,
    /// Trust these PEM certificates for rediss://, in place of the system's
    #[arg(long, value_name = "FILE")]
    redis_ca: Option<PathBuf>,
    /// Present this PEM certificate to Redis
    #[arg(long, value_name = "FILE", requires = "redis_key")]
    redis_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "redis_cert")]
    redis_key: Option<PathBuf>,
    /// Append bans, anomalies and operators' acts to this file [default: standard output]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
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

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let _ = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).try_init();
    let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("reading {}", path.display()));
    let token = |name| std::env::var(name).ok().filter(|token| !token.is_empty());
    let settings = Settings {
        listen: arguments.listen,
        token: token(TOKEN_VARIABLE),
        admin_token: token(ADMIN_TOKEN_VARIABLE),
        audit_log: arguments.audit_log,
        max_in_flight: arguments.max_in_flight as usize,
        drain: Duration::from_millis(arguments.drain_ms),
        redis: RedisSettings {
            urls: arguments.redis,
            sentinel: arguments.sentinel,
            sentinel_password: arguments.sentinel_password,
            authorities: arguments.redis_ca.map(read).transpose()?,
            identity: arguments
                .redis_cert
                .map(read)
                .transpose()?
                .zip(arguments.redis_key.map(read).transpose()?),
        },
    };
    let runtime = match arguments.threads.get() {
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let outcome = runtime.block_on(limiter::serve(settings));
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
