//! Envoy's configuration for a policy.

mod access_log;
mod admin;
mod bootstrap;
mod cluster;
mod endpoint;
mod filter;
pub(crate) mod limits;
mod listener;
mod routes;
mod snippet;
mod trust;
pub(crate) mod watched;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

pub(crate) use self::bootstrap::bootstrap;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::filter::Module;
pub(crate) use self::trust::Trust;
use crate::Output;
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
#[command(mut_arg("upstream", |upstream| upstream.required_unless_present("snippet")))]
pub struct ConfigOptions {
    /// The policy, a JSON file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    #[command(flatten)]
    proxy: Proxy,
    /// Where Envoy will find the module that `nilgate wasm` writes
    #[arg(long, value_name = "PATH", default_value = "nilgate.wasm")]
    wasm: String,
    /// Print only the parts to paste into an existing configuration
    #[arg(long)]
    snippet: bool,
    /// Put the policy in files in this folder, which Envoy watches; run again to reload it
    #[arg(long, value_name = "DIR")]
    watch_dir: Option<PathBuf>,
}

/// What surrounds the filter.
#[derive(clap::Args)]
pub(crate) struct Proxy {
    /// The origin
    #[arg(long, value_name = "HOST:PORT")]
    pub upstream: Option<Endpoint>,
    /// Where tagged clients' reads go in place of the origin
    #[arg(long, value_name = "HOST:PORT")]
    pub cache_upstream: Option<Endpoint>,
    /// Where clients connect; beyond loopback, it needs --trusted-proxies or --trusted-hops
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10000")]
    pub listen: SocketAddr,
    /// Envoy's admin interface; beyond loopback it serves only metrics and /ready
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901")]
    pub admin: SocketAddr,
    /// A running `nilgate limiter` (repeats)
    #[arg(long = "limiter", value_name = "HOST:PORT")]
    pub limiters: Vec<Endpoint>,
    #[command(flatten)]
    pub trust: Trust,
    /// Near this much heap, Envoy answers new requests with 503; set it below the memory that Envoy may have
    #[arg(long, value_name = "MIB", default_value_t = limits::DEFAULT_MAX_HEAP_MIB, value_parser = clap::value_parser!(u32).range(64..))]
    pub max_heap: u32,
}

/// Returns the configuration, or with `--snippet` its parts, as YAML.
pub fn generate(options: ConfigOptions, output: &dyn Output) -> anyhow::Result<String> {
    let ConfigOptions { policy, proxy, wasm, snippet, watch_dir } = options;
    if let Some(warning) = proxy.trust.check(proxy.listen)? {
        output.note(&warning);
    }
    let mut file = PolicyFile::load(&policy)?;
    if !proxy.limiters.is_empty() {
        file = file.with_limiter()?;
    }
    ensure!(
        snippet || file.policy.limiter.is_none() || !proxy.limiters.is_empty(),
        "the policy has a `limiter` section: say where the limiter is with --limiter HOST:PORT, \
         or remove the section to count inside Envoy"
    );
    file.require_key_secret()?;
    for warning in [file.warnings(), file.unused_index_warnings(), file.unset_variable_warnings()].concat() {
        output.note(&warning);
    }
    if snippet && !proxy.trust.is_stated() {
        output.note(&format!(
            "note: these parts take the connection's peer for the client. Say what is in front of your listener \
             with one of:\n{}",
            trust::CHOICES
        ));
    }

    let module = Module { path: &wasm, trust: &proxy.trust };
    let filters = match &watch_dir {
        Some(folder) => watched::publish(folder, &file, &module)
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        None => filter::entries(&file, &module),
    };
    if snippet {
        return snippet::snippet(&proxy, &file, filters);
    }
    let buffer_bytes = limits::buffer_bytes(&file.policy, watch_dir.is_some());
    Ok(serde_norway::to_string(&bootstrap(&proxy, &file, filters, buffer_bytes)?)?)
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// The URL that names a message of Envoy's API, for `@type`.
fn type_url(message: &str) -> String {
    format!("type.googleapis.com/{message}")
}

/// A named extension whose configuration is that message.
fn extension(name: &str, message: &str, config: Value) -> Value {
    json!({"name": name, "typed_config": typed(message, config)})
}

fn typed(message: &str, mut config: Value) -> Value {
    if let Some(fields) = config.as_object_mut() {
        fields.shift_insert(0, "@type".into(), type_url(message).into());
    }
    config
}
