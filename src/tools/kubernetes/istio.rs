//! The resources for Istio.

use serde_json::{Value, json};

use super::names::LimiterService;
use super::{Commented, KubernetesOptions, Target, plugin_configuration};
use crate::envoy_config::listener::MANAGER;
use crate::envoy_config::{Trust, access_log, stats_config, typed};
use crate::policy_file::PolicyFile;

/// Envoy's default, which holds twice the largest `max_body`. Only Istio's EDGE profile sets less.
const BUFFER_BYTES: usize = 1 << 20;
const LABELS_FOLDER: &str = "/etc/istio/nilgate";

pub fn limiter_cluster(limiter: &LimiterService) -> String {
    format!("outbound|{}||{}.{}.svc.cluster.local", limiter.port, limiter.name, limiter.namespace)
}

pub fn resources(options: &KubernetesOptions, file: &PolicyFile) -> anyhow::Result<Vec<Commented>> {
    let mut resources = vec![plugin(options, file)];
    // An EnvoyFilter does not apply to a waypoint.
    if options.target() != Target::Waypoint {
        resources.push(listener_patches(options, file));
    }
    if options.target() != Target::Sidecar {
        resources.extend(parameters(options, file)?);
    }
    Ok(resources)
}

/// A WasmPlugin, which Istio takes both before 1.30 and since.
fn plugin(options: &KubernetesOptions, file: &PolicyFile) -> Commented {
    let mut comment = "The filter, after Istio's authentication and authorization.".to_owned();
    let mut spec = if options.target() == Target::Sidecar {
        if !file.variables.is_empty() {
            comment += "\nSet its variables on each pod's istio-proxy container.";
        }
        json!({"selector": {"matchLabels": {"app": options.gateway}}, "match": [{"mode": "SERVER"}]})
    } else {
        json!({"targetRefs": [options.gateway_reference()]})
    };
    spec["url"] = json!(format!("oci://{}", options.image));
    spec["phase"] = json!("STATS");
    // FAIL_RELOAD would answer 503 while the image cannot be pulled.
    spec["failStrategy"] = json!("FAIL_OPEN");
    if !file.variables.is_empty() {
        let variables = file.variables.iter().map(|name| json!({"name": name, "valueFrom": "HOST"}));
        spec["vmConfig"] = json!({"env": Value::from_iter(variables)});
    }
    spec["pluginConfig"] = plugin_configuration(file);
    let mut resource = options.resource("extensions.istio.io/v1alpha1", "WasmPlugin", &options.name());
    resource["spec"] = spec;
    (comment, resource)
}

fn listener_patches(options: &KubernetesOptions, file: &PolicyFile) -> Commented {
    let (context, mut spec) = match options.target() {
        Target::Sidecar => {
            ("SIDECAR_INBOUND", json!({"workloadSelector": {"labels": {"app": options.gateway}}}))
        }
        _ => ("GATEWAY", json!({"targetRefs": [options.gateway_reference()]})),
    };
    let manager = json!({"name": "envoy.filters.network.http_connection_manager"});
    let logs = typed(MANAGER, json!({"access_log": access_log::of_decisions(&Trust::default())}));
    let mut patches = vec![json!({
        "applyTo": "NETWORK_FILTER",
        "match": {"context": context, "listener": {"filterChain": {"filter": manager}}},
        "patch": {"operation": "MERGE", "value": {"typed_config": logs}},
    })];
    if file.policy.reads_body() {
        patches.push(json!({
            "applyTo": "LISTENER",
            "match": {"context": context},
            "patch": {"operation": "MERGE", "value": {"per_connection_buffer_limit_bytes": BUFFER_BYTES}},
        }));
    }
    spec["configPatches"] = patches.into();
    let mut resource = options.resource("networking.istio.io/v1alpha3", "EnvoyFilter", &options.name());
    resource["spec"] = spec;
    ("The log line, and a buffer for the bodies that the policy reads.".into(), resource)
}

/// The patch for the Deployment that Istio makes for a Gateway, and the file that it mounts.
fn parameters(options: &KubernetesOptions, file: &PolicyFile) -> anyhow::Result<[Commented; 2]> {
    let labels_name = options.name() + "-labels";
    let mut labels = options.resource("v1", "ConfigMap", &labels_name);
    labels["data"] = json!({"bootstrap.json": format!("{:#}\n", json!({"stats_config": stats_config()}))});

    let mut variables = options.variables(file);
    variables.push(
        json!({"name": "ISTIO_BOOTSTRAP_OVERRIDE", "value": format!("{LABELS_FOLDER}/bootstrap.json")}),
    );
    let mut template = json!({"spec": {
        "containers": [{"name": "istio-proxy", "env": variables, "volumeMounts": [{"name": "nilgate", "mountPath": LABELS_FOLDER}]}],
        "volumes": [{"name": "nilgate", "configMap": {"name": labels_name}}],
    }});
    if options.trust.hops() > 0 {
        let topology = json!({"gatewayTopology": {"numTrustedProxies": options.trust.hops()}});
        template["metadata"] = json!({"annotations": {"proxy.istio.io/config": topology.to_string()}});
    }
    let mut patch = options.resource("v1", "ConfigMap", &options.name());
    patch["data"] = json!({"deployment": serde_norway::to_string(&json!({"spec": {"template": template}}))?});
    let how = options.how_to_attach("", "ConfigMap");
    Ok([
        ("The metrics' labels.".into(), labels),
        (format!("Gives the pods the secrets and those labels.\n{how}"), patch),
    ])
}
