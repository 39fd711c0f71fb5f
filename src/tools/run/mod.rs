//! Runs Envoy in front of an origin, and a limiter if there is a Redis.

mod admin;
mod changes;
mod counting;
mod envoy;
mod followers;
mod handover;
mod limiter_flags;
mod lists;
mod ports;
mod systemd;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use nilgate_engine::base::Span;
use nilgate_limiter::KEY_SECRET_VARIABLE;
use nilgate_limiter::log_file::Rotations;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{Instant, sleep_until, timeout};

use self::admin::Admin;
use self::changes::Changes;
use self::counting::Counting;
use self::envoy::{ENVOY, Envoy};
use self::followers::{Followers, names_tables};
use self::handover::{Heirloom, Inheritance, Lineage, Offer, Predecessor};
pub(crate) use self::limiter_flags::LimiterFlags;
use self::lists::Lists;
use crate::database::Database;
use crate::envoy_config::{Module, Proxy, bootstrap, filter, limits, watched};
use crate::flags::parse_span;
use crate::operate::ADMIN_TOKEN_VARIABLE;
use crate::policy_file::{self, PolicyFile, TOKEN_VARIABLE};
use crate::process::{Children, free_address, raise_descriptor_limit, supervise};
use crate::wasm;

const LIMITER: &str = "the limiter";

#[derive(clap::Args)]
#[command(mut_arg("upstream", |upstream| upstream.required(true)))]
pub struct RunOptions {
    /// The policy, in JSON or YAML; reloaded when it changes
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
    /// Take over from the `nilgate run` at the first --listen, if there is one, and refuse no connection
    #[arg(long)]
    pub(crate) replace: bool,
    /// How long requests may take to end, after SIGTERM or a replacement
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = parse_span)]
    pub(crate) drain: Span,
    #[arg(skip)]
    pub(crate) hides_access_log: bool,
}

/// A running Envoy, and what is needed to give it a new policy.
pub(crate) struct Gateway {
    options: RunOptions,
    counting: Counting,
    /// Made up for this run, and given to the children beside this process's own environment.
    secrets: BTreeMap<String, String>,
    changes: Changes,
    rotations: Rotations,
    folder: TempDir,
    /// The size of the listener's buffers, once Envoy runs. No reload changes it.
    buffer_bytes: Option<usize>,
    followers: Option<Followers>,
    lists: Lists,
    offer: Offer,
    heirloom: Heirloom,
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
        for warning in options.proxy.check()? {
            say!("{warning}");
        }
        options.proxy.check_access_log()?;
        let listen = *options.proxy.listen.first().context("--listen is required")?;
        let predecessor = if options.replace { Predecessor::find(listen).await? } else { None };
        let inherited = predecessor.as_ref().map(|it| &it.inheritance);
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
                let known = inherited.and_then(|it| it.secrets.get(name)).cloned();
                secrets.insert(name.to_owned(), known.map_or_else(random_secret, Ok)?);
            }
        }
        let path = options.policy.display().to_string();
        let text = policy_file::read(&options.policy).context(path.clone())?;
        let changes = Changes::since(options.policy.clone(), text.clone());
        let folder = tempfile::Builder::new()
            .prefix("nilgate-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let mut gateway = Self {
            options,
            counting,
            secrets,
            changes,
            rotations,
            folder,
            buffer_bytes: None,
            followers: None,
            lists: Lists::default(),
            offer: Offer::default(),
            heirloom: Heirloom::of(None),
        };

        let (file, filters) = gateway.publish(text).await.context(path)?;
        wasm::write(module, &gateway.module_path())?;
        let mut addresses = gateway.options.proxy.addresses();
        addresses.extend(gateway.options.limiter_listen.map(|address| ("--limiter-listen", address)));
        ports::ensure_free(&addresses, inherited.map_or(&[], |it| &it.addresses))?;
        let limiter = if counting == Counting::OwnLimiter { Some(gateway.place_limiter()?) } else { None };
        gateway.validate(&file, inherited.is_some()).await?;
        gateway.followers = gateway.start_followers(&file)?;
        raise_descriptor_limit();
        if let Some(address) = limiter {
            gateway.start_limiter(address, &file, children).await?;
        }
        let lineage = inherited.map(|it| it.lineage.clone()).or_else(Lineage::begin);
        if inherited.is_none() {
            gateway.heirloom = Heirloom::of(lineage.clone());
        }
        gateway.start_envoy(&file, filters, lineage.as_ref(), children).await?;
        systemd::notify_ready().await;
        if let Some(predecessor) = predecessor {
            predecessor.dismiss().await;
            gateway.heirloom = Heirloom::of(lineage.clone());
            say!("took over from the previous run");
        }
        if let Some(lineage) = lineage {
            let addresses = addresses.into_iter().map(|(_, address)| address).collect();
            match Offer::make(listen, Inheritance { lineage, secrets: gateway.secrets.clone(), addresses }) {
                Ok(offer) => gateway.offer = offer,
                Err(error) => say!("warning: this run cannot be replaced with --replace: {error}"),
            }
        }

        let Proxy { admin, tls, .. } = &gateway.options.proxy;
        say!(
            "listening on {}://{listen}, counting {}",
            if tls.is_on() { "https" } else { "http" },
            counting.place()
        );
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

    /// Reloads the policy whenever it changes, and reopens the logs when asked, until a child exits or it is replaced.
    pub async fn serve(mut self, children: &mut Children) -> anyhow::Result<()> {
        loop {
            let text = tokio::select! {
                text = self.changes.next() => text,
                () = self.lists.changed() => {
                    if let Err(error) = self.publish_lists() {
                        say!("error: cannot hand Envoy the lists: {error}");
                    }
                    continue;
                }
                () = self.rotations.next() => {
                    children.signal(LIMITER, Signal::USR1);
                    children.signal(ENVOY, Signal::USR1);
                    continue;
                }
                () = self.offer.taken() => return self.retire(children).await,
                error = children.exit() => return Err(error),
            };
            let published = match text {
                Ok(text) => self.publish(text).await,
                Err(error) => Err(error),
            };
            let path = self.options.policy.display();
            match published {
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

    /// Gives the requests in progress their time. Envoy's admin interface is the successor's now, and cannot say more.
    async fn retire(mut self, children: &mut Children) -> anyhow::Result<()> {
        self.heirloom.pass_on();
        self.followers = None;
        say!("replaced by a new run; draining");
        let until = Instant::now() + Duration::from_millis(self.options.drain.ms);
        children.drain_by(sleep_until(until));
        children.unless_one_exits(sleep_until(until)).await
    }

    async fn publish(&mut self, text: String) -> anyhow::Result<(PolicyFile, Vec<Value>)> {
        let file = self.counting.fit(PolicyFile::parse_file(&self.options.policy, text)?)?;
        let file = self.options.proxy.with_pools(file)?;
        self.options.proxy.geoip.check_policy(&file.policy)?;
        if self.buffer_bytes.is_some_and(|bytes| file.policy.max_body > bytes) {
            bail!("max_body: more than Envoy's buffers hold; restart to raise it this far");
        }
        match file.unset_variables().find(|name| !self.secrets.contains_key(*name)) {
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
        // The lists go first, so that the policy finds them.
        self.lists.adopt(&file.policy, &self.options.policy).await?;
        let mut filters = vec![self.publish_lists()?];
        let path = self.module_path();
        let module = Module { path: &path.to_string_lossy(), trust: &self.options.proxy.header_trust() };
        filters.extend(watched::publish(self.folder.path(), &file, &module)?);
        Ok((file, filters))
    }

    /// Returns the entry for `http_filters`.
    fn publish_lists(&mut self) -> std::io::Result<Value> {
        let module = self.module_path();
        let config =
            self.lists.package().map(|package| filter::lists_config(&package, &module.to_string_lossy()));
        watched::publish_lists(self.folder.path(), config)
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

    /// Chooses where the limiter will listen.
    fn place_limiter(&mut self) -> anyhow::Result<SocketAddr> {
        let address = self.options.limiter_listen.map_or_else(free_address, Ok)?;
        self.options.proxy.limiters.push(address.into());
        Ok(address)
    }

    async fn start_limiter(
        &self,
        address: SocketAddr,
        file: &PolicyFile,
        children: &mut Children,
    ) -> anyhow::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        // Envoy stops first, so there is nothing to drain.
        command
            .args(["limiter", "--drain-ms=0", "--share-port", &format!("--listen={address}")])
            .envs(&self.secrets);
        if let Some(secret) = self.key_secret(file) {
            command.env(KEY_SECRET_VARIABLE, secret);
        }
        self.options.limiter_flags.add_to(&mut command);
        children.start(LIMITER, &mut command, address, "Was nilgate moved while it ran?").await?;
        children.revive(LIMITER, command);
        Ok(())
    }

    fn envoy(&self) -> Envoy<'_> {
        Envoy { options: &self.options, folder: self.folder.path(), secrets: &self.secrets }
    }

    /// Has Envoy try the configuration. Compiling the module takes a second, so only a replacement tries that too: it
    /// would take the site from a run that works.
    async fn validate(&self, file: &PolicyFile, with_module: bool) -> anyhow::Result<()> {
        let proxy = &self.options.proxy;
        let path = self.module_path();
        let module = Module { path: &path.to_string_lossy(), trust: &proxy.header_trust() };
        let filters = if with_module { filter::entries(file, &module) } else { Vec::new() };
        self.envoy().validate(&bootstrap(proxy, file, filters, None)?).await
    }

    /// Returns once Envoy serves.
    async fn start_envoy(
        &mut self,
        file: &PolicyFile,
        filters: Vec<Value>,
        lineage: Option<&Lineage>,
        children: &mut Children,
    ) -> anyhow::Result<()> {
        let proxy = &self.options.proxy;
        let folder = self.folder.path();
        watched::publish_certificates(folder, proxy)?;
        for (position, files) in proxy.tls.certificates().into_iter().enumerate() {
            self.envoy().follow_certificate(position, files)?;
        }
        self.envoy().start(&bootstrap(proxy, file, filters, Some(folder))?, lineage, children)?;
        self.buffer_bytes = Some(limits::buffer_bytes(&file.policy, true));

        let admin = Admin(proxy.admin);
        children.unless_one_exits(admin.serving(lineage.map_or(0, |it| it.epoch))).await?;
        admin.ensure_filter_loaded().await?;
        let patience = Duration::from_millis(self.options.drain.ms);
        if !patience.is_zero() {
            children.drain_by(async move {
                say!("draining");
                match timeout(patience, admin.drain()).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => say!("error: cannot drain: {error:#}"),
                    Err(_) => say!("warning: requests are still in progress after --drain, and are cut"),
                }
            });
        }
        Ok(())
    }
}

fn random_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}
