//! The flags that say where Redis is.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use nilgate_limiter::index::Catalog;
use nilgate_limiter::{RedisSettings, Store};
use tokio::time::timeout;

const FIRST_CONTACT: Duration = Duration::from_secs(3);

#[derive(Clone, Default, clap::Args)]
pub struct RedisOptions {
    /// redis:// or rediss://[USER:PASSWORD@]HOST:PORT. Repeat it for more cluster nodes or Sentinels
    #[arg(long, value_name = "URL", required = true, value_delimiter = ' ')]
    #[arg(env = "NILGATE_REDIS", hide_env_values = true)]
    pub redis: Vec<String>,
    /// Take the URLs to be Sentinels, and follow the primary that they know by this name
    #[arg(long, value_name = "NAME")]
    pub sentinel: Option<String>,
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
}

impl RedisOptions {
    /// Another Redis, reached with the same certificates.
    pub fn at(&self, redis: Vec<String>, sentinel: Option<String>) -> Self {
        Self { redis, sentinel, ..self.clone() }
    }

    pub fn settings(self) -> anyhow::Result<RedisSettings> {
        let read = |path: Option<PathBuf>| {
            path.map(|path| std::fs::read(&path).with_context(|| format!("reading {}", path.display())))
                .transpose()
        };
        Ok(RedisSettings {
            urls: self.redis,
            sentinel: self.sentinel,
            sentinel_password: self.sentinel_password,
            authorities: read(self.redis_ca)?,
            identity: read(self.redis_cert)?.zip(read(self.redis_key)?),
        })
    }

    /// Connects to the indexes. It fails at once if Redis is not there, as a command should.
    pub async fn catalog(self) -> anyhow::Result<Arc<Catalog>> {
        let store = Store::open(self.settings()?)?;
        let _ = timeout(FIRST_CONTACT, store.settled()).await;
        if let Err(cause) = store.readiness() {
            bail!("cannot use Redis; check --redis: {cause}");
        }
        let catalog = Catalog::new(store);
        tokio::spawn(catalog.clone().doubt_after_moves());
        Ok(catalog)
    }
}
