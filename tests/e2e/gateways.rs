//! The printed resources, in the shape that each gateway gives Envoy.

use std::fs;
use std::net::SocketAddr;

use axum::Router;
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::client::{self, Request};
use crate::support::envoy::{self, SECRET, metric};
use crate::support::index::{Desk, Layout};
use crate::support::origin;
use crate::support::process::{Process, TOKEN, eventually, free_address};
use crate::support::shell::Shell;
use crate::support::site::{Answer, Backend, Site, in_turn, times};

const ENVOY_GATEWAY: &str = "envoy-gateway";
const ISTIO: &str = "istio";
/// What Envoy Gateway sets by default, and Istio's EDGE profile.
const SMALL_BUFFER: u64 = 32 << 10;

/// One pod of a gateway.
struct Pod {
    address: SocketAddr,
    admin: SocketAddr,
    process: Process,
    _shell: Shell,
}

fn typed(message: &str, mut fields: Value) -> Value {
    fields["@type"] = json!(format!("type.googleapis.com/{message}"));
    fields
}

fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}

/// Plain HTTP/1.1, with Envoy's defaults.
fn cluster(name: &str, address: SocketAddr) -> Value {
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": socket(address)}}]}]);
    json!({"name": name, "connect_timeout": "10s", "load_assignment": {"cluster_name": name, "endpoints": endpoints}})
}

fn printed(platform: &str, policy: &Value, flags: &str) -> Vec<Value> {
    let line = format!(
        "kubernetes --for {platform} --policy policy.json --gateway edge -n shop --image a/b:1 {flags}"
    );
    let yaml = Shell::with(policy.to_string()).nilgate(&line).succeeds().stdout;
    yaml.split("\n---\n").map(|text| serde_norway::from_str(text).unwrap()).collect()
}

fn of_kind<'a>(resources: &'a [Value], kind: &str) -> &'a Value {
    resources.iter().find(|it| it["kind"] == kind).unwrap_or(&Value::Null)
}

fn wasm(name: &str, vm: Value, configuration: &Value, fails_open: bool) -> Value {
    let configuration = typed("google.protobuf.StringValue", json!({"value": configuration.to_string()}));
    let policy = if fails_open { "FAIL_OPEN" } else { "FAIL_CLOSED" };
    let plugin =
        json!({"name": name, "vm_config": vm, "configuration": configuration, "failure_policy": policy});
    typed("envoy.extensions.filters.http.wasm.v3.Wasm", json!({"config": plugin}))
}

impl Pod {
    /// Does a controller's work on `resources`, and starts Envoy with these of the Secret's values.
    async fn start(resources: &[Value], site: &Site, secrets: &[(&str, &str)]) -> Self {
        let shell = Shell::with("");
        shell.nilgate("wasm plugin.wasm").succeeds();
        let [address, admin] = [free_address(), free_address()];
        let mut clusters = vec![cluster("app", site.origin.address)];
        let mut route = json!({"match": {"prefix": "/"}, "route": {"cluster": "app"}});
        let mut buffer = SMALL_BUFFER;
        let (filter, limiter_cluster, labels, logs, variables);

        if resources[0]["kind"] == "EnvoyExtensionPolicy" {
            let entry = &resources[0]["spec"]["wasm"][0];
            let module = Bytes::from(fs::read(shell.path("plugin.wasm")).unwrap());
            let sha256 = String::from_iter(Sha256::digest(&module).iter().map(|byte| format!("{byte:02x}")));
            clusters.push(cluster("wasm_cluster", origin::serve(Router::new().fallback(module)).0));
            let uri = json!({"uri": "http://controller/a.wasm", "cluster": "wasm_cluster", "timeout": "60s"});
            let name = "envoyextensionpolicy/shop/nilgate-edge/wasm/0";
            let vm = json!({"vm_id": name, "runtime": "envoy.wasm.runtime.v8", "code": {"remote": {"http_uri": uri, "sha256": sha256}},
                "environment_variables": {"host_env_keys": entry["env"]["hostKeys"]}});
            filter = json!({"name": name, "disabled": true, "typed_config": wasm("nilgate", vm, &entry["config"], entry["failOpen"] == true)});
            route["typed_per_filter_config"] =
                json!({name: typed("envoy.config.route.v3.FilterConfig", json!({"config": {}}))});
            let metadata = &of_kind(resources, "HTTPRoute")["metadata"];
            let [namespace, name] =
                ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
            limiter_cluster = format!("httproute/{namespace}/{name}/rule/0");
            let limit =
                of_kind(resources, "ClientTrafficPolicy")["spec"]["connection"]["bufferLimit"].as_str();
            buffer = limit.map_or(buffer, |it| it.parse().unwrap());
            let proxy = &of_kind(resources, "EnvoyProxy")["spec"];
            labels = proxy["bootstrap"]["value"].clone();
            let setting = &proxy["telemetry"]["accessLog"]["settings"][1];
            let test = typed(
                "envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter",
                json!({"expression": setting["matches"][0]}),
            );
            let format =
                json!({"log_format": {"text_format_source": {"inline_string": setting["format"]["text"]}}});
            logs = json!([{"name": "log", "filter": {"extension_filter": {"name": "cel", "typed_config": test}},
                "typed_config": typed("envoy.extensions.access_loggers.stream.v3.StdoutAccessLog", format)}]);
            variables = proxy["provider"]["kubernetes"]["envoyDeployment"]["container"]["env"].clone();
        } else {
            let spec = &resources[0]["spec"];
            let names = Value::from_iter(
                spec["vmConfig"]["env"].as_array().into_iter().flatten().map(|it| it["name"].clone()),
            );
            let vm = json!({"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": shell.path("plugin.wasm")}},
                "environment_variables": {"host_env_keys": names}});
            let name = "extensions.istio.io/wasmplugin/shop.nilgate-edge";
            let config =
                wasm("shop.nilgate-edge", vm, &spec["pluginConfig"], spec["failStrategy"] == "FAIL_OPEN");
            let source = json!({"path_config_source": {"path": shell.path("ecds.json")}});
            filter = json!({"name": name, "config_discovery": {"config_source": source, "type_urls": [config["@type"]]}});
            let resource = typed(
                "envoy.config.core.v3.TypedExtensionConfig",
                json!({"name": name, "typed_config": config}),
            );
            shell.write("ecds.json", json!({"resources": [resource]}).to_string());
            limiter_cluster = "outbound|8470||nilgate.limits.svc.cluster.local".into();
            let patches = &of_kind(resources, "EnvoyFilter")["spec"]["configPatches"];
            logs = patches[0]["patch"]["value"]["typed_config"]["access_log"].clone();
            buffer =
                patches[1]["patch"]["value"]["per_connection_buffer_limit_bytes"].as_u64().unwrap_or(buffer);
            labels = of_kind(resources, "ConfigMap")["data"]["bootstrap.json"].clone();
            let patch: Value =
                serde_norway::from_str(resources.last().unwrap()["data"]["deployment"].as_str().unwrap())
                    .unwrap();
            variables = patch["spec"]["template"]["spec"]["containers"][0]["env"].clone();
        }

        clusters.extend(site.limiters.first().map(|limiter| cluster(&limiter_cluster, limiter.address)));
        let router = json!({"name": "router", "typed_config": typed("envoy.extensions.filters.http.router.v3.Router", json!({}))});
        let manager = json!({
            "stat_prefix": "http", "use_remote_address": true, "xff_num_trusted_hops": 1, "normalize_path": true,
            "access_log": logs, "http_filters": [filter, router],
            "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        });
        let manager = typed(
            "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            manager,
        );
        let listener = json!({"address": socket(address), "per_connection_buffer_limit_bytes": buffer,
            "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]});
        let bootstrap = json!({"node": {"id": "pod", "cluster": "edge"}, "admin": {"address": socket(admin)},
            "static_resources": {"listeners": [listener], "clusters": clusters}});
        shell.write("envoy.json", bootstrap.to_string());

        let mut command = envoy::command(&shell.path("envoy.json"));
        command.args(["--concurrency", "1", "--config-yaml", labels.as_str().unwrap()]);
        let is_given = |name: &str| variables.as_array().into_iter().flatten().any(|it| it["name"] == name);
        let mut process =
            Process::spawn(command.envs(secrets.iter().copied().filter(|(name, _)| is_given(name))));
        process.listening(admin).await;
        eventually("it is ready", async || client::get(admin, "/ready").status().await == 200).await;
        process.listening(address).await;
        Self { address, admin, process, _shell: shell }
    }

    fn get(&self, path: &str) -> Request {
        client::get(self.address, path)
    }

    fn login(&self, user: &str, padding: usize) -> Request {
        client::request(self.address, "POST", "/login")
            .json(&json!({"user": user, "pad": " ".repeat(padding)}))
    }
}

#[tokio::test]
async fn the_defences_a_body_limit_and_shared_counts_hold_on_both_gateways() {
    let mut policy = Layout::Days.policy(json!({}));
    policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
    policy["routes"][0]["empty"] = json!({"status": [404], "tag": {"after": 3, "action": "refuse"}});
    let account =
        json!({"name": "account", "key": ["json:/user"], "on_missing": "reject", "limit": 3, "window": "1h"});
    policy["routes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "login", "match": {"path": "/login"}, "limits": [account]}));
    let site = Site::without_envoys(Backend::Redis, policy).await;
    let real = Layout::Days.ids(1..7);
    Desk::new(&site.policy, &site.redis[0].url()).load(&real);

    let secrets = [("NILGATE_TOKEN", TOKEN), ("NILGATE_SECRET", SECRET)];
    let mut pods = Vec::new();
    for (platform, guesser) in [(ENVOY_GATEWAY, "192.0.2.1"), (ISTIO, "192.0.2.2")] {
        let mut resources = printed(platform, &site.policy, "--limiter nilgate.limits");
        let pod = Pod::start(&resources, &site, &secrets).await;
        let content = |id: u64| pod.get(&format!("/content/{id}"));
        assert_eq!(in_turn([content(real[0]), pod.get("/content/abc")]).await, [200, 400]);
        let guess = |n: u64| content(Layout::Days.id(9, 100 + n)).from(guesser).answered(404).send();
        eventually("the index answers", async || {
            guess(7).await.header("x-nilgate-reason") == Some("id_absent")
        })
        .await;
        for n in 0..3 {
            guess(n).await;
        }
        eventually("the guesser is tagged", async || content(real[0]).from(guesser).status().await == 403)
            .await;

        assert_eq!(in_turn([pod.login(platform, 60_000), pod.login(platform, 70_000)]).await, [200, 413]);
        eventually("it is logged", async || {
            pod.process.log().contains("POST /login 413 route=login gate=account")
        })
        .await;
        assert_eq!(
            metric(pod.admin, "nilgate_decisions_total", &[("route", "login"), ("outcome", "refused")]).await,
            1
        );
        assert_eq!(metric(pod.admin, "nilgate_unprotected", &[]).await, 0);
        pods.push(pod);
        if platform == ENVOY_GATEWAY {
            resources.retain(|it| it["kind"] != "ClientTrafficPolicy");
            pods.push(Pod::start(&resources, &site, &secrets).await);
        }
    }
    let logins = pods.iter().chain(&pods).map(|pod| pod.login("ann", 20_000));
    assert_eq!(in_turn(logins).await, [200, 200, 200, 429, 429, 429]);
    assert_eq!(site.origin.seen().iter().filter(|seen| seen.body.ends_with(b"}")).count(), 5);
}

#[tokio::test]
async fn with_a_bad_policy_or_a_missing_secret_a_new_pod_serves_and_says_that_it_is_unprotected() {
    let policy = json!({"secrets": [{"env": "NILGATE_SECRET"}], "deny": ["0.0.0.0/0"]});
    let site = Site::without_envoys(Backend::Embedded, policy).await;
    for platform in [ENVOY_GATEWAY, ISTIO] {
        let good = printed(platform, &site.policy, "");
        let mistyped: Vec<Value> =
            serde_json::from_str(&json!(good).to_string().replace("deny", "dny")).unwrap();
        for (resources, secrets, cause) in
            [(&mistyped, &[("NILGATE_SECRET", SECRET)][..], "dny"), (&good, &[], "NILGATE_SECRET")]
        {
            let pod = Pod::start(resources, &site, secrets).await;
            assert_eq!(times(2, || pod.get("/")).await, [200; 2]);
            assert_eq!(metric(pod.admin, "nilgate_unprotected", &[]).await, 1);
            assert!(
                pod.process
                    .log()
                    .lines()
                    .any(|line| line.contains("passes unchecked") && line.contains(cause))
            );
        }
    }
}
