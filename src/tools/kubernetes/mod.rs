//! The resources that put the filter on a Kubernetes gateway, and the check of such resources.

mod check;
mod envoy_gateway;
mod istio;
mod names;

use std::path::PathBuf;

use anyhow::{bail, ensure};
use nilgate_engine::base::{Action, Networks};
use nilgate_engine::policy::{Envelope, ListSource, PlannedGate};
use nilgate_engine::request::SourceKind;
use serde_json::{Value, json};

pub use self::check::{Checked, policies_in};
use self::names::{LimiterService, dns_name, image};
use crate::envoy_config::Trust;
use crate::envoy_config::filter::on_plain_lines;
use crate::policy_file::PolicyFile;
use crate::{Output, lists};

/// `kubectl apply` keeps a copy of a resource in an annotation, and those may have 256 KiB.
const MAX_APPLIED_BYTES: usize = 200 << 10;

#[derive(clap::Args)]
pub struct KubernetesOptions {
    /// What runs the gateway
    #[arg(long = "for", value_enum)]
    platform: Platform,
    /// The policy, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The Gateway's name; for --target sidecar, the pods' `app` label
    #[arg(long, value_name = "NAME", value_parser = dns_name)]
    gateway: String,
    /// The Gateway's namespace
    #[arg(long, short, value_name = "NAME", default_value = "default", value_parser = dns_name)]
    namespace: String,
    /// The module's image, which `make dist` packs
    #[arg(long, value_name = "REF", value_parser = image)]
    image: String,
    /// The limiters' Service, to share counts; the chart's is named after its release
    #[arg(long, value_name = "SERVICE.NAMESPACE[:PORT]")]
    limiter: Option<LimiterService>,
    /// The Secret that holds the policy's variables, in the namespace of the Envoy pods [default: the Service's name, or nilgate]
    #[arg(long, value_name = "NAME", value_parser = dns_name)]
    secret: Option<String>,
    /// What Istio puts the filter on [default: waypoint if --gateway is so named, or else gateway]
    #[arg(long, value_enum)]
    target: Option<Target>,
    #[command(flatten)]
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Platform {
    EnvoyGateway,
    Istio,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    Gateway,
    Waypoint,
    Sidecar,
}

/// A resource, and what a reader should know of it.
type Commented = (String, Value);

/// Returns the resources, as YAML.
pub fn generate(options: &KubernetesOptions, output: &dyn Output) -> anyhow::Result<String> {
    let mut file = lists::put_in(PolicyFile::load(&options.policy)?, &options.policy, output)?;
    refuse_unserved(&file)?;
    options.check_target(&file)?;
    if let Some(limiter) = &options.limiter {
        let cluster = match options.platform {
            Platform::EnvoyGateway => envoy_gateway::limiter_cluster(options),
            Platform::Istio => istio::limiter_cluster(limiter),
        };
        file = file.with_limiter()?.edit(|fields| fields["limiter"]["cluster"] = json!(cluster))?;
    }
    ensure!(
        file.policy.limiter.is_none() || options.limiter.is_some(),
        "the policy has a `limiter` section: name its Service with --limiter SERVICE.NAMESPACE, or remove the section \
         to count in each pod"
    );
    file.require_key_secret()?;
    for line in
        [file.warnings(), file.unused_index_warnings(), one_entry_warnings(&file), options.notes(&file)]
            .concat()
    {
        output.note(&line);
    }
    let resources = match options.platform {
        Platform::EnvoyGateway => envoy_gateway::resources(options, &file)?,
        Platform::Istio => istio::resources(options, &file)?,
    };
    // kubectl reads YAML 1.1, in which these names are booleans.
    let booleans = regex_lite::Regex::new(r"(?m)(name|namespace|app): (y|n|yes|no|on|off)$")?;
    let document = |(comment, resource): &Commented| {
        let comment = String::from_iter(comment.lines().map(|line| format!("# {line}\n")));
        Ok(comment + &booleans.replace_all(&serde_norway::to_string(resource)?, "$1: '$2'"))
    };
    Ok(resources.iter().map(document).collect::<anyhow::Result<Vec<_>>>()?.join("---\n"))
}

impl KubernetesOptions {
    fn target(&self) -> Target {
        let is_waypoint = self.platform == Platform::Istio && self.gateway.contains("waypoint");
        self.target.unwrap_or(if is_waypoint { Target::Waypoint } else { Target::Gateway })
    }

    /// The chart gives its Secret and its Service one name.
    fn secret(&self) -> &str {
        self.secret
            .as_ref()
            .or(self.limiter.as_ref().map(|limiter| &limiter.name))
            .map_or("nilgate", |name| name)
    }

    fn check_target(&self, file: &PolicyFile) -> anyhow::Result<()> {
        let target = self.target();
        ensure!(target == Target::Gateway || self.platform == Platform::Istio, "--target is for Istio");
        ensure!(
            target != Target::Waypoint || self.limiter.is_none(),
            "a waypoint has no cluster for the limiter; leave out --limiter, or use the ingress gateway"
        );
        self.trust.check(&[])?;
        let ranges = self.trust.ranges();
        ensure!(
            ranges.is_empty() || self.platform == Platform::EnvoyGateway,
            "Istio trusts proxies by their number, and not by their ranges; give --trusted-hops"
        );
        if target != Target::Gateway {
            refuse_address(file, "on a waypoint or a sidecar")?;
        } else if Networks::from_iter(ranges).covers_most() {
            refuse_address(file, "where most addresses are trusted proxies")?;
        }
        Ok(())
    }

    fn notes(&self, file: &PolicyFile) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.trust.is_stated() && file.policy.gate_on_address().is_some() {
            notes.push(
                "note: `ip` is what the gateway takes for the client. Behind a load balancer, keep the address with \
                 `externalTrafficPolicy: Local`, or give --trusted-hops. Otherwise all clients share one limit."
                    .into(),
            );
        }
        if !file.variables.is_empty() {
            let keys = Vec::from_iter(file.variables.iter().map(String::as_str)).join(", ");
            notes.push(format!(
                "note: the Secret `{}` must have {keys}, or every request passes unchecked",
                self.secret()
            ));
        }
        if file.text.len() > MAX_APPLIED_BYTES {
            notes.push("note: a policy this large needs `kubectl apply --server-side`".into());
        }
        notes
    }

    fn resource(&self, api_version: &str, kind: &str, name: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace}})
    }

    /// The name of each resource that is for this gateway alone.
    fn name(&self) -> String {
        format!("nilgate-{}", self.gateway)
    }

    fn gateway_reference(&self) -> Value {
        json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": self.gateway})
    }

    /// The Envoy container's variables. They are optional, so that a pod starts though the Secret is missing.
    fn variables(&self, file: &PolicyFile) -> Vec<Value> {
        let from_secret = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.secret(), "key": name, "optional": true}}});
        file.variables.iter().map(from_secret).collect()
    }

    /// The comment for the resource that the Gateway must name as its parameters.
    fn how_to_attach(&self, group: &str, kind: &str) -> String {
        let reference = json!({"group": group, "kind": kind, "name": self.name()});
        let patch = json!({"spec": {"infrastructure": {"parametersRef": reference}}});
        format!(
            "If the Gateway has no parameters yet, attach these. Otherwise add them to those that it has.\n\
             kubectl patch gateway {} -n {} --type merge -p '{patch}'",
            self.gateway, self.namespace
        )
    }
}

/// Fails if the policy needs what only `nilgate run` or `nilgate envoy` gives the filter.
fn refuse_unserved(file: &PolicyFile) -> anyhow::Result<()> {
    let policy = &file.policy;
    ensure!(
        !policy.reads(&SourceKind::Country) && !policy.reads(&SourceKind::Asn),
        "a gateway gives the filter no `country` or `asn`"
    );
    if let Some((name, _)) = policy.list_sources.iter().find(|(_, source)| **source != ListSource::Policy) {
        bail!("lists.{name}: a gateway reads no file or URL; `nilgate kubernetes` puts the list in");
    }
    Ok(())
}

/// Fails if the policy rests on an address that clients can choose in this `place`.
fn refuse_address(file: &PolicyFile, place: &str) -> anyhow::Result<()> {
    if let Some(gate) = file.policy.gate_on_address() {
        bail!(
            "{} relies on `ip`, and {place} a client chooses its own, through X-Forwarded-For. Use the ingress \
             gateway, or a key such as a verified `jwt:` claim",
            gate.id.path().unwrap_or_else(|| format!("`{}`", gate.name))
        );
    }
    Ok(())
}

/// A line for each gate that would act on the headers after the origin has them.
fn one_entry_warnings(file: &PolicyFile) -> Vec<String> {
    let gates =
        file.policy.declared_gates().map(|(_, planned)| planned).filter(|planned| planned.reads_body());
    let too_late = gates
        .filter_map(PlannedGate::gate)
        .filter(|it| matches!(it.action, Action::Flag | Action::CacheOnly) || it.action.spares());
    let warning = |path| {
        format!(
            "warning: {path}: on a gateway the headers go before the body is read, so this one cannot change what they meet or carry"
        )
    };
    too_late.filter_map(|gate| gate.id.path()).map(warning).collect()
}

fn plugin_configuration(file: &PolicyFile) -> Value {
    let policy = on_plain_lines(file.text.trim_start_matches('\u{feff}')).replace("\r\n", "\n");
    json!(Envelope { fail_open: true, policy })
}
