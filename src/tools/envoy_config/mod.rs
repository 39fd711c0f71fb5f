//! Envoy's configuration for a policy.

pub(crate) mod access_log;
pub(crate) mod admin;
mod bootstrap;
pub(crate) mod cluster;
mod cors;
mod endpoint;
pub(crate) mod filter;
mod geoip;
pub(crate) mod limits;
pub(crate) mod listener;
mod proxy;
mod redirect;
mod routes;
mod snippet;
pub(crate) mod tls;
mod trust;
mod upstream;
pub(crate) mod watched;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

pub(crate) use self::bootstrap::{bootstrap, stats_config};
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::filter::Module;
pub(crate) use self::proxy::Proxy;
pub(crate) use self::trust::Trust;
pub(crate) use self::upstream::{Share, Target};
use crate::policy_file::PolicyFile;
use crate::{Output, lists};

#[derive(clap::Args)]
#[command(mut_arg("upstream", |upstream| upstream.required_unless_present("snippet")))]
pub struct ConfigOptions {
    /// The policy, in JSON or YAML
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
    /// Keep files in this folder, which Envoy watches; run again to reload the policy and the certificates
    #[arg(long, value_name = "DIR")]
    watch_dir: Option<PathBuf>,
}

/// Returns the configuration, or with `--snippet` its parts, as YAML.
pub fn generate(options: ConfigOptions, output: &dyn Output) -> anyhow::Result<String> {
    let ConfigOptions { policy, proxy, wasm, snippet, watch_dir } = options;
    for warning in proxy.check()? {
        output.note(&warning);
    }
    let mut file = proxy.with_pools(lists::put_in(PolicyFile::load(&policy)?, &policy, output)?)?;
    proxy.geoip.check_policy(&file.policy)?;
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

    let module = Module { path: &wasm, trust: &proxy.header_trust() };
    let watched = watch_dir.as_deref();
    let filters = match watched {
        Some(folder) => watched::publish_certificates(folder, &proxy)
            .and_then(|()| watched::publish(folder, &file, &module))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        None => filter::entries(&file, &module),
    };
    if snippet {
        return snippet::snippet(&proxy, &file, filters, watched);
    }
    Ok(serde_norway::to_string(&bootstrap(&proxy, &file, filters, watched)?)?)
}

pub(crate) fn is_loopback(address: SocketAddr) -> bool {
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

pub(crate) fn typed(message: &str, mut config: Value) -> Value {
    if let Some(fields) = config.as_object_mut() {
        fields.shift_insert(0, "@type".into(), type_url(message).into());
    }
    config
}
