//! The resources for Envoy Gateway.

use serde_json::json;

use super::names::LimiterService;
use super::{Commented, KubernetesOptions, plugin_configuration};
use crate::envoy_config::cluster::MAX_IN_FLIGHT;
use crate::envoy_config::{access_log, limits, stats_config};
use crate::policy_file::PolicyFile;

const GROUP: &str = "gateway.envoyproxy.io";
const API: &str = "gateway.envoyproxy.io/v1alpha1";
/// No text is both at a word's edge and not.
const NEVER: &str = r"\b\B";
const DEFAULT_WINDOW_BYTES: usize = 64 << 10;

/// The cluster that Envoy Gateway makes for the limiter's route.
pub fn limiter_cluster(options: &KubernetesOptions) -> String {
    format!("httproute/{}/{}/rule/0", options.namespace, route_name(options))
}

pub fn resources(options: &KubernetesOptions, file: &PolicyFile) -> anyhow::Result<Vec<Commented>> {
    let mut resources = vec![plugin(options, file), proxy(options, file)?];
    resources.extend(client_traffic(options, file));
    if let Some(limiter) = &options.limiter {
        resources.extend(limiter_route(options, limiter));
    }
    Ok(resources)
}

fn plugin(options: &KubernetesOptions, file: &PolicyFile) -> Commented {
    let mut wasm = json!({
        "name": "nilgate",
        "code": {"type": "Image", "image": {"url": options.image}},
        "failOpen": true,
    });
    if !file.variables.is_empty() {
        wasm["env"] = json!({"hostKeys": file.variables});
    }
    wasm["config"] = plugin_configuration(file);
    let mut resource = options.resource(API, "EnvoyExtensionPolicy", &options.name());
    resource["spec"] = json!({"targetRefs": [options.gateway_reference()], "wasm": [wasm]});
    (
        "The filter. A route with an EnvoyExtensionPolicy of its own loses it, unless that sets mergeType."
            .into(),
        resource,
    )
}

fn proxy(options: &KubernetesOptions, file: &PolicyFile) -> anyhow::Result<Commented> {
    let stdout = json!([{"type": "File", "file": {"path": "/dev/stdout"}}]);
    let line = access_log::line_format(access_log::ENVOYS_CLIENT, access_log::NOTE);
    // Any setting replaces the usual log, so the first keeps that.
    let logs = json!([
        {"sinks": stdout},
        {"type": "Route", "matches": [access_log::HAS_NOTE], "format": {"type": "Text", "text": line}, "sinks": stdout},
    ]);
    let labels = serde_norway::to_string(&json!({"stats_config": stats_config()}))?;
    let mut resource = options.resource(API, "EnvoyProxy", &options.name());
    resource["spec"] = json!({"bootstrap": {"type": "Merge", "value": labels}, "telemetry": {"accessLog": {"settings": logs}}});
    if !file.variables.is_empty() {
        let container = json!({"env": options.variables(file)});
        resource["spec"]["provider"] =
            json!({"type": "Kubernetes", "kubernetes": {"envoyDeployment": {"container": container}}});
    }
    let how = options.how_to_attach(GROUP, "EnvoyProxy");
    Ok((format!("The secrets, the metrics' labels and the log line.\n{how}"), resource))
}

fn client_traffic(options: &KubernetesOptions, file: &PolicyFile) -> Option<Commented> {
    let mut spec = json!({"targetRefs": [options.gateway_reference()]});
    if file.policy.reads_body() {
        let bytes = limits::buffer_bytes(&file.policy, false);
        spec["connection"] = json!({"bufferLimit": bytes.to_string()});
        spec["http2"] = json!({"initialStreamWindowSize": bytes.max(DEFAULT_WINDOW_BYTES).to_string()});
    }
    let ranges = options.trust.ranges();
    if !ranges.is_empty() {
        spec["clientIPDetection"] = json!({"xForwardedFor": {"trustedCIDRs": Vec::from_iter(ranges.iter().map(ToString::to_string))}});
    } else if options.trust.hops() > 0 {
        spec["clientIPDetection"] = json!({"xForwardedFor": {"numTrustedHops": options.trust.hops()}});
    } else if !file.policy.reads_body() {
        return None;
    }
    let mut resource = options.resource(API, "ClientTrafficPolicy", &options.name());
    resource["spec"] = spec;
    Some((
        "A Gateway takes one ClientTrafficPolicy. If yours has one, put these fields there.".into(),
        resource,
    ))
}

fn limiter_route(options: &KubernetesOptions, limiter: &LimiterService) -> Vec<Commented> {
    let name = route_name(options);
    let mut route = options.resource("gateway.networking.k8s.io/v1", "HTTPRoute", &name);
    route["spec"] = json!({
        "parentRefs": [{"name": options.gateway}],
        "rules": [{
            "matches": [{
                "path": {"type": "Exact", "value": "/nilgate-limiter"},
                "headers": [{"type": "RegularExpression", "name": "x-nilgate-never", "value": NEVER}],
            }],
            "backendRefs": [{"name": limiter.name, "namespace": limiter.namespace, "port": limiter.port}],
        }],
    });
    let mut bounds = options.resource(API, "BackendTrafficPolicy", &name);
    bounds["spec"] = json!({
        "targetRefs": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name}],
        "circuitBreaker": {"maxConnections": MAX_IN_FLIGHT, "maxPendingRequests": MAX_IN_FLIGHT, "maxParallelRequests": MAX_IN_FLIGHT},
    });
    let mut resources = vec![
        ("This route only gives Envoy a cluster for the limiter. No request can match it.".to_owned(), route),
        ("Past the usual 1,024 callouts, a flood would get no verdicts.".to_owned(), bounds),
    ];
    if limiter.namespace != options.namespace {
        let name = format!("nilgate-from-{}", options.namespace);
        let mut grant = options.resource("gateway.networking.k8s.io/v1beta1", "ReferenceGrant", &name);
        grant["metadata"]["namespace"] = json!(limiter.namespace);
        grant["spec"] = json!({
            "from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": options.namespace}],
            "to": [{"group": "", "kind": "Service", "name": limiter.name}],
        });
        resources.push(("Lets that route name a Service of another namespace.".to_owned(), grant));
    }
    resources
}

fn route_name(options: &KubernetesOptions) -> String {
    options.name() + "-limiter"
}
