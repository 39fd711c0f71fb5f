//! The whole stack on loopback, with the example policy.

mod attack;
pub(crate) mod origin;
mod slider;
mod tour;

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use nilgate_engine::base::Span;
use nilgate_limiter::now_ms;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

pub use self::origin::{OriginOptions, serve_origin};
use crate::Output;
use crate::envoy_config::{Proxy, Trust};
use crate::ids::{GatheredIds, OpenIndex};
use crate::operate::ADMIN_TOKEN_VARIABLE;
use crate::policy_file::PolicyFile;
use crate::process::{Children, free_address, supervise};
use crate::redis_options::RedisOptions;
use crate::run::{Gateway, LimiterFlags, RunOptions};

pub(crate) const EXAMPLE: &str = include_str!("../../../envoy/policy.json");
const GET_REDIS: &str = "Install Redis or Valkey, or give its path with --redis-server";

#[derive(clap::Args)]
pub struct DemoOptions {
    /// A policy in place of the example; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Play a mixed attack on the demo until it stops, to watch in the console; there is then no access log
    #[arg(long)]
    attack: bool,
    /// Where clients connect
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10000")]
    listen: SocketAddr,
    /// Envoy's admin interface and metrics
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901")]
    admin: SocketAddr,
    /// The Envoy program
    #[arg(long, value_name = "PATH", env = "NILGATE_ENVOY", default_value = "envoy")]
    envoy: PathBuf,
    /// The Redis or Valkey program
    #[arg(long, value_name = "PATH", env = "NILGATE_REDIS_SERVER", default_value = "redis-server")]
    redis_server: PathBuf,
}

/// Serves with this Wasm module until a signal asks it to stop, or its terminal closes.
pub async fn serve(options: DemoOptions, module: &[u8], output: &dyn Output) -> anyhow::Result<()> {
    let DemoOptions { policy, attack, listen, admin, envoy, redis_server } = options;
    let folder = TempDir::with_prefix("nilgate-demo-")?;
    let example = folder.path().join("policy.json");
    fs::write(&example, EXAMPLE)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    // The drill makes up its clients' addresses.
    let trust = Trust::of_range(IpAddr::from(Ipv4Addr::LOCALHOST).into());
    let proxy = Proxy::plain(listener.local_addr()?, listen, admin, trust);
    tokio::spawn(origin::serve(listener));

    // Unlike `run`, a demo ends with its terminal.
    let mut hangup = signal(SignalKind::hangup())?;

    supervise(async |children| {
        let redis = start_redis(&redis_server, folder.path(), children).await?;
        let policy = policy.unwrap_or(example);
        load_indexes(&policy, &redis, output).await?;
        let options = RunOptions {
            policy,
            proxy,
            limiter_flags: LimiterFlags::for_redis(&redis),
            limiter_listen: None,
            database: None,
            envoy,
            workers: Some(2),
            hides_access_log: attack,
            replace: false,
            drain: Span { ms: 0 },
        };
        let gateway =
            Gateway::start(options, module, &["NILGATE_SECRET", ADMIN_TOKEN_VARIABLE], children).await?;
        output.print(&tour::tour(listen, now_ms()))?;
        output.print(&tour::console(&gateway.console_link().unwrap_or_default(), attack))?;
        tokio::select! {
            outcome = gateway.serve(children) => outcome,
            outcome = attack::play(listen, output), if attack => outcome.context("the attack failed"),
            _ = hangup.recv() => Ok(()),
        }
    })
    .await
}

async fn load_indexes(policy: &Path, redis: &str, output: &dyn Output) -> anyhow::Result<()> {
    let policy = PolicyFile::load(policy)?.policy;
    for name in policy.indexes.keys().filter(|name| policy.index_plan(name).is_some()) {
        let target =
            OpenIndex::open(&policy, Some(name), RedisOptions::default().at(vec![redis.into()], None))
                .await?;
        let mut gathered = GatheredIds::new(&target, output)?;
        origin::articles(now_ms()).try_for_each(|id| gathered.add(&id.to_string()))?;
        gathered.swap_in(now_ms(), true).await?;
    }
    Ok(())
}

/// Starts a Redis, and returns its URL.
async fn start_redis(program: &Path, folder: &Path, children: &mut Children) -> anyhow::Result<String> {
    let address = free_address()?;
    let mut command = Command::new(program);
    command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
    command.args(["--loglevel", "warning", "--dir"]).arg(folder).stdout(Stdio::null());
    children.start("Redis", &mut command, address, GET_REDIS).await?;
    Ok(format!("redis://{address}"))
}
