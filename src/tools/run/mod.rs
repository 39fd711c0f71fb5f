//! Runs Envoy in front of an origin, and a limiter if there is a Redis.

mod admin;
mod changes;
mod counting;
mod followers;
mod limiter_flags;

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail};
use nilgate_limiter::KEY_SECRET_VARIABLE;
use nilgate_limiter::log_file::Rotations;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use self::changes::Changes;
use self::counting::Counting;
use self::followers::{Followers, names_tables};
pub(crate) use self::limiter_flags::LimiterFlags;
use crate::database::Database;
use crate::envoy_config::{Module, Proxy, bootstrap, limits, watched};
use crate::operate::ADMIN_TOKEN_VARIABLE;
use crate::policy_file::{self, PolicyFile, TOKEN_VARIABLE};
use crate::process::{Children, free_address, raise_descriptor_limit, supervise};
use crate::wasm;

const LIMITER: &str = "the limiter";
const GET_ENVOY: &str = "Install Envoy 1.36 or later (https://www.envoyproxy.io/docs/envoy/latest/start/install), \
                         or give its path with --envoy";

#[derive(clap::Args)]
#[command(mut_arg("upstream", |upstream| upstream.required(true)))]
pub struct RunOptions {
    /// The policy, a JSON file; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: PathBuf,
    // Before `proxy`, which takes `--limiter` out of the matches.
    #[command(flatten)]
    pub(crate) limiter_flags: LimiterFlags,
    #[command(flatten)]
    pub(crate) proxy: Proxy,
    /// Where the limiter that --redis starts listens, for the console, `inspect`, `ban` and its metrics [default: a free port on loopback]
    #[arg(long, value_name = "IP:PORT", requires = "redis", conflicts_with = "limiters")]
    pub(crate) limiter_listen: Option<SocketAddr>,
    /// Follow the tables that the policy's indexes name, at postgres:// or mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "NILGATE_DATABASE", hide_env_values = true)]
    pub(crate) database: Option<String>,
    /// The Envoy program
    #[arg(long, value_name = "PATH", env = "NILGATE_ENVOY", default_value = "envoy")]
    pub(crate) envoy: PathBuf,
    /// Envoy's worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) workers: Option<u16>,
    #[arg(skip)]
    pub(crate) hides_access_log: bool,
}

/// A running Envoy, and what is needed to give it a new policy.
pub(crate) struct Gateway {
    options: RunOptions,
    counting: Counting,
    /// Made up for this run, and given to the children beside this process's own environment.
    secrets: BTreeMap<&'static str, String>,
    changes: Changes,
    rotations: Rotations,
    folder: TempDir,
    /// The size of the listener's buffers, once Envoy runs. No reload changes it.
    buffer_bytes: Option<usize>,
    followers: Option<Followers>,
}

/// Serves with this Wasm module until a signal asks it to stop, or Envoy exits.
pub async fn serve(options: RunOptions, module: &[u8]) -> anyhow::Result<()> {
    supervise(async |children| Gateway::start(options, module, &[], children).await?.serve(children).await)
        .await
}

impl Gateway {
    /// Starts the children. Each variable in `invent` that is unset gets a random value.
    pub async fn start(
        options: RunOptions,
        module: &[u8],
        invent: &[&'static str],
        children: &mut Children,
    ) -> anyhow::Result<Self> {
        let rotations = Rotations::listen()?;
        if let Some(warning) = options.proxy.trust.check(options.proxy.listen)? {
            say!("{warning}");
        }
        let counting = if !options.proxy.limiters.is_empty() {
            Counting::OtherLimiters
        } else if options.limiter_flags.has_redis() {
            Counting::OwnLimiter
        } else {
            Counting::Embedded
        };
        let mut secrets = BTreeMap::new();
        let mut needed = invent.to_vec();
        if counting == Counting::OwnLimiter {
            needed.push(TOKEN_VARIABLE);
        }
        for name in needed {
            if std::env::var_os(name).is_none() {
                secrets.insert(name, random_secret()?);
            }
        }
        let path = options.policy.display().to_string();
        let text = policy_file::read(&options.policy).context(path.clone())?;
        let changes = Changes::since(options.policy.clone(), text.clone());
        let folder = TempDir::with_prefix("nilgate-")?;
        let mut gateway = Self {
            options,
            counting,
            secrets,
            changes,
            rotations,
            folder,
            buffer_bytes: None,
            followers: None,
        };

        let (file, filters) = gateway.publish(text).context(path)?;
        wasm::write(module, &gateway.module_path())?;
        gateway.check_ports()?;
        gateway.followers = gateway.start_followers(&file)?;
        raise_descriptor_limit();
        if counting == Counting::OwnLimiter {
            gateway.start_limiter(&file, children).await?;
        }
        let buffer_bytes = limits::buffer_bytes(&file.policy, true);
        gateway
            .start_envoy(&bootstrap(&gateway.options.proxy, &file, filters, buffer_bytes)?, children)
            .await?;
        gateway.buffer_bytes = Some(buffer_bytes);

        let Proxy { listen, admin, .. } = gateway.options.proxy;
        children.listening(admin).await?;
        admin::ensure_filter_loaded(admin).await?;
        say!("listening on http://{listen}, counting {}", counting.place());
        say!("metrics at http://{admin}/stats/prometheus");
        if counting == Counting::OwnLimiter
            && let [limiter] = gateway.options.proxy.limiters.as_slice()
        {
            say!("the limiter is at {limiter}");
            match gateway.console_link() {
                Some(link) => say!("the console is at {link}"),
                None => say!("for the console, set {ADMIN_TOKEN_VARIABLE}"),
            }
        }
        Ok(gateway)
    }

    /// Reloads the policy whenever it changes, and reopens the logs when asked, until a child exits.
    pub async fn serve(mut self, children: &mut Children) -> anyhow::Result<()> {
        loop {
            let text = tokio::select! {
                text = self.changes.next() => text,
                () = self.rotations.next() => {
                    children.signal(LIMITER, Signal::USR1);
                    continue;
                }
                error = children.exit() => return Err(error),
            };
            let path = self.options.policy.display();
            match text.and_then(|text| self.publish(text)) {
                Ok((file, _)) => {
                    if let Some(followers) = &mut self.followers {
                        followers.reload(&file);
                    }
                    say!("reloaded {path}");
                }
                Err(error) => say!("error: {path}: {error:#}; the previous policy stays in force"),
            }
        }
    }

    fn publish(&self, text: String) -> anyhow::Result<(PolicyFile, Vec<Value>)> {
        let file = self.counting.fit(PolicyFile::parse(text)?)?;
        if self.buffer_bytes.is_some_and(|bytes| file.policy.max_body > bytes) {
            bail!("max_body: more than Envoy's buffers hold; restart to raise it this far");
        }
        match file.unset_variables().find(|name| !self.secrets.contains_key(name)) {
            Some(TOKEN_VARIABLE) => {
                bail!("{TOKEN_VARIABLE} is not set; give it the value that the limiter has")
            }
            Some(name) => {
                bail!("{name} is not set; make a value with: export {name}=$(openssl rand -hex 32)")
            }
            None => {}
        }
        for warning in [file.warnings(), file.unused_index_warnings()].concat() {
            say!("{warning}");
        }
        let path = self.module_path();
        let module = Module { path: &path.to_string_lossy(), trust: &self.options.proxy.trust };
        let filters = watched::publish(self.folder.path(), &file, &module)?;
        Ok((file, filters))
    }

    /// The console's URL. A token that was made up for this run is in the link, as nobody could know it otherwise.
    pub fn console_link(&self) -> Option<String> {
        let limiter = self.options.proxy.limiters.first()?;
        let is_set = std::env::var(ADMIN_TOKEN_VARIABLE).is_ok_and(|token| !token.is_empty());
        match self.secrets.get(ADMIN_TOKEN_VARIABLE) {
            Some(token) => Some(format!("http://{limiter}/#token={token}")),
            None if is_set => Some(format!("http://{limiter}/ (sign in with {ADMIN_TOKEN_VARIABLE})")),
            None => None,
        }
    }

    /// The policy's `key_secret`, which the console needs to look clients up.
    fn key_secret(&self, file: &PolicyFile) -> Option<String> {
        let Some(name) = file.key_secret_variable() else {
            return file.document().ok()?["key_secret"].as_str().map(Into::into);
        };
        self.secrets.get(&*name).cloned().or_else(|| std::env::var(name).ok())
    }

    fn module_path(&self) -> PathBuf {
        self.folder.path().join("nilgate.wasm")
    }

    /// Fails if a port is taken. Envoy would share a busy port with another Envoy, and say nothing.
    fn check_ports(&self) -> anyhow::Result<()> {
        let Proxy { listen, admin, .. } = self.options.proxy;
        let mut held = Vec::new();
        for (flag, address) in [("--listen", listen), ("--admin", admin)] {
            if address.port() == 0 {
                bail!("{flag} needs a port other than 0");
            }
            let bound = TcpListener::bind(address);
            held.push(
                bound.with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?,
            );
        }
        Ok(())
    }

    fn start_followers(&self, file: &PolicyFile) -> anyhow::Result<Option<Followers>> {
        let url = self.options.database.as_deref().filter(|url| !url.is_empty());
        let has_tables = names_tables(&file.policy);
        match (url, self.options.limiter_flags.index_redis()) {
            (Some(url), Some(redis)) => {
                if !has_tables {
                    say!("note: no index of the policy names a `table`, so --database is not used");
                }
                Followers::start(file, Database::parse(url)?, redis).map(Some)
            }
            (Some(_), None) if has_tables => {
                bail!("--database needs --redis; beside --limiter, run `nilgate ids sync`")
            }
            (None, _) if has_tables => {
                say!(
                    "note: with no --database, the indexes' tables are followed only if `nilgate ids sync` runs"
                );
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    async fn start_limiter(&mut self, file: &PolicyFile, children: &mut Children) -> anyhow::Result<()> {
        let address = self.options.limiter_listen.map_or_else(free_address, Ok)?;
        TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address} (--limiter-listen)"))?;
        let mut command = Command::new(std::env::current_exe()?);
        // Envoy stops first, so there is nothing to drain.
        command.args(["limiter", "--drain-ms=0", &format!("--listen={address}")]).envs(&self.secrets);
        if let Some(secret) = self.key_secret(file) {
            command.env(KEY_SECRET_VARIABLE, secret);
        }
        self.options.limiter_flags.add_to(&mut command);
        self.options.proxy.limiters.push(address.into());
        children.start(LIMITER, &mut command, address, "Was nilgate moved while it ran?").await?;
        children.revive(LIMITER, command);
        Ok(())
    }

    async fn start_envoy(&self, bootstrap: &Value, children: &mut Children) -> anyhow::Result<()> {
        let config = self.folder.path().join("envoy.json");
        fs::write(&config, bootstrap.to_string())?;
        let mut command = Command::new(&self.options.envoy);
        command.args(["--disable-hot-restart", "--log-level", "warn", "--file-flush-interval-msec", "200"]);
        command.arg("--config-path").arg(config).envs(&self.secrets);
        command.stdout(if self.options.hides_access_log {
            Stdio::null()
        } else {
            children.relayed_stdout()?
        });
        if let Some(workers) = self.options.workers {
            command.args(["--concurrency", &workers.to_string()]);
        }
        children.start("Envoy", &mut command, self.options.proxy.listen, GET_ENVOY).await
    }
}

fn random_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}
