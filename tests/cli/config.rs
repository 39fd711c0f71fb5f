//! What `nilgate envoy` prints, and that Envoy accepts it.

use serde_json::{Value, json};

use crate::support::client;
use crate::support::envoy::{self, SECRET, manager};
use crate::support::process::{Process, TOKEN, free_address};
use crate::support::shell::{Outcome, Shell, limited, limited_by_body};

const ENVOY: &str = "envoy --policy policy.json --upstream 127.0.0.1:8080";

pub fn validate(shell: &Shell, yaml: &str) {
    shell.nilgate("wasm nilgate.wasm").succeeds();
    shell.write("envoy.yaml", yaml);
    let mut command = envoy::command(&shell.path("envoy.yaml"));
    command.args(["--mode", "validate"]).current_dir(shell.path(""));
    let outcome = Outcome::of(command.env("NILGATE_TOKEN", TOKEN).env("NILGATE_SECRET", SECRET)).succeeds();
    assert!(!outcome.stderr.contains("deprecated"), "{}", outcome.stderr);
}

fn plugins(bootstrap: &mut Value) -> Vec<Value> {
    let filters = manager(bootstrap)["http_filters"].as_array().unwrap();
    filters.iter().filter_map(|filter| filter["typed_config"].get("config")).cloned().collect()
}

fn with_limiter(cluster: &str) -> String {
    json!({"version": 1, "limiter": {"cluster": cluster, "token": {"env": "NILGATE_TOKEN"}}}).to_string()
}

#[test]
fn envoy_accepts_every_combination_of_flags() {
    let shell = Shell::with(limited(5).to_string());
    for flags in [
        "",
        "--limiter 127.0.0.1:7000 --limiter [::1]:7000 --trusted-hops 2 --listen [::1]:8000",
        "--limiter localhost:7000 --limiter 127.0.0.1:7001 --cache-upstream localhost:81 \
         --trusted-proxies 10.1.2.3/8 --trusted-proxies 2001:db8::/32,192.0.2.1",
        "--listen 0.0.0.0:8000 --trusted-proxies none --admin [::]:8001",
    ] {
        validate(&shell, &shell.nilgate(&format!("{ENVOY} {flags}")).succeeds().stdout);
    }
}

#[test]
fn it_bounds_memory_as_envoys_guide_for_edge_proxies_does() {
    for (policy, buffer, window) in
        [(limited(5), 32 << 10, 64 << 10), (limited_by_body(5), 128 << 10, 128 << 10)]
    {
        let mut config = Shell::with(policy.to_string()).nilgate(&format!("{ENVOY} --max-heap 512")).yaml();
        let resources = &config["static_resources"];
        assert_eq!(resources["listeners"][0]["per_connection_buffer_limit_bytes"], buffer);
        assert_eq!(resources["clusters"][0]["per_connection_buffer_limit_bytes"], 32 << 10);
        let heap = &config["overload_manager"]["resource_monitors"][1]["typed_config"];
        assert_eq!(heap["max_heap_size_bytes"], 512 << 20);
        let http2 = &manager(&mut config)["http2_protocol_options"];
        assert_eq!([&http2["max_concurrent_streams"], &http2["initial_stream_window_size"]], [100, window]);
    }
}

#[test]
fn everything_listens_on_loopback_by_default() {
    let config = Shell::with(limited(5).to_string()).nilgate(ENVOY).yaml();
    for listener in [&config["admin"], &config["static_resources"]["listeners"][0]] {
        assert_eq!(listener["address"]["socket_address"]["address"], "127.0.0.1");
    }
}

#[test]
fn a_listener_beyond_loopback_must_be_told_what_is_in_front() {
    let shell = Shell::with(limited(5).to_string());
    for listen in ["0.0.0.0:80", "[::]:80", "10.0.0.5:80", "[::ffff:10.0.0.5]:80"] {
        for line in [ENVOY, "envoy --policy policy.json --snippet"] {
            shell.nilgate(&format!("{line} --listen {listen}")).fails(1, "--trusted-proxies none");
        }
    }
    let told = |flags: &str| manager(&mut shell.nilgate(&format!("{ENVOY} {flags}")).yaml()).take();
    let trusting_nobody = told("");
    for flags in [
        "--listen 0.0.0.0:80 --trusted-proxies none",
        "--listen 0.0.0.0:80 --trusted-proxies None",
        "--listen [::]:80 --trusted-hops 0",
        "--listen 127.0.0.2:80",
        "--listen [::1]:80",
    ] {
        assert_eq!(told(flags), trusting_nobody, "{flags}");
    }
    for flags in ["--trusted-proxies 10.0.0.0/8", "--trusted-hops 1"] {
        assert_ne!(told(&format!("--listen 0.0.0.0:80 {flags}")), trusting_nobody);
    }
    for mixed in ["none,10.0.0.0/8", "10.0.0.0/8 --trusted-proxies none"] {
        shell.nilgate(&format!("{ENVOY} --trusted-proxies {mixed}")).fails(1, "not both");
    }
}

#[test]
fn trust_that_may_be_a_mistake_is_pointed_out() {
    let shell = Shell::with(limited(5).to_string());
    let said =
        |flags| shell.nilgate(&format!("envoy --policy policy.json --snippet {flags}")).succeeds().stderr;
    assert!(said("").contains("--trusted-proxies CIDR"));
    assert!(said("--trusted-proxies 0.0.0.0/0").contains("each can choose its address"));
    assert_eq!(said("--trusted-proxies none"), "");
}

#[test]
fn a_limiter_flag_adds_the_section_and_keeps_the_token_out() {
    let shell = Shell::with(limited(5).to_string());
    let mut command = shell.command(&format!("{ENVOY} --limiter 127.0.0.1:7000"));
    let mut config = Outcome::of(command.env("NILGATE_TOKEN", TOKEN)).yaml();
    assert!(!config.to_string().contains(TOKEN));

    let [plugin] = &plugins(&mut config)[..] else { panic!("expected one entry") };
    let policy: Value = serde_json::from_str(plugin["configuration"]["value"].as_str().unwrap()).unwrap();
    assert_eq!(policy["routes"], limited(5)["routes"]);
    assert_eq!(policy["limiter"]["cluster"], config["static_resources"]["clusters"][2]["name"]);
    assert_eq!(plugin["vm_config"]["environment_variables"]["host_env_keys"], json!(["NILGATE_TOKEN"]));
}

#[test]
fn a_repeated_field_is_refused_before_the_section_is_added() {
    let shell = Shell::with(r#"{"version": 1, "deny": ["192.0.2.0/24"], "deny": []}"#);
    shell.nilgate(&format!("{ENVOY} --limiter 127.0.0.1:7000")).fails(1, "deny");
}

#[test]
fn a_limiter_section_needs_an_address_and_a_name_of_its_own() {
    Shell::with(with_limiter("counts")).nilgate(ENVOY).fails(1, "--limiter HOST:PORT");
    let clash = Shell::with(with_limiter("origin")).nilgate(&format!("{ENVOY} --limiter 127.0.0.1:7000"));
    clash.fails(1, "limiter.cluster");
}

#[test]
fn an_index_with_no_limiter_gets_a_warning() {
    let id = json!({"from": "path:id", "format": "twitter", "max_age": "30d", "index": "posts"});
    let route = json!({"name": "post", "match": {"path": "/posts/{id}"}, "id": id});
    let policy = json!({"version": 1, "indexes": {"posts": {"capacity": 1000}}, "routes": [route]});
    let shell = Shell::with(policy.to_string());
    let warns = |flags: &str| {
        let outcome = shell.nilgate(&format!("envoy --policy policy.json --snippet {flags}")).succeeds();
        outcome.stderr.contains("indexes.posts: with no limiter")
    };
    assert_eq!([warns(""), warns("--limiter 127.0.0.1:7000")], [true, false]);
}

#[test]
fn a_policy_that_reads_bodies_gets_a_second_entry() {
    let shell = Shell::with(limited_by_body(5).to_string());
    let [first, second] = &plugins(&mut shell.nilgate(ENVOY).yaml())[..] else {
        panic!("expected two entries")
    };
    let mut expected = first.clone();
    expected["name"] = json!("nilgate-body");
    expected["root_id"] = json!("body");
    expected["allow_on_headers_stop_iteration"] = json!(true);
    assert_eq!(*second, expected);
    validate(&shell, &shell.nilgate(ENVOY).stdout);
}

#[test]
fn bad_flags_say_what_was_expected() {
    let shell = Shell::with(limited(5).to_string());
    for upstream in ["ftp://app:80", "app", "app:0", "app:65536", ":80", "::1:80", "a\"b:80"] {
        shell.nilgate(&format!("envoy --policy policy.json --upstream {upstream}")).fails(2, "HOST:PORT");
    }
    shell.nilgate("envoy --policy policy.json").fails(2, "--upstream");
    shell.nilgate(&format!("{ENVOY} --trusted-proxies 10.0.0.0/33")).fails(2, "a range such as");
    shell
        .nilgate(&format!("{ENVOY} --trusted-proxies 10.0.0.0/8 --trusted-hops 1"))
        .fails(2, "cannot be used");
}

#[test]
fn the_snippet_pasted_into_a_plain_configuration_is_valid() {
    let shell = Shell::with(with_limiter("counts"));
    shell.nilgate("envoy --policy policy.json --snippet").succeeds();
    let snippet = shell.nilgate("envoy --policy policy.json --snippet --limiter 127.0.0.1:7000").yaml();

    let mut config = json!({"static_resources": {"listeners": [{
        "address": {"socket_address": {"address": "127.0.0.1", "port_value": 8000}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            "stat_prefix": "mine",
            "route_config": {},
        }}]}],
    }]}});
    for (name, part) in snippet.as_object().unwrap() {
        let place = match name.as_str() {
            "clusters" => &mut config["static_resources"],
            "stats_config" | "layered_runtime" => &mut config,
            _ => manager(&mut config),
        };
        place[name] = part.clone();
    }
    manager(&mut config)["http_filters"].as_array_mut().unwrap().push(json!({
        "name": "router",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"},
    }));
    assert_eq!(config["static_resources"]["clusters"][0]["name"], "counts");
    validate(&shell, &config.to_string());
}

/// Through Envoy's own YAML parser, which is not the library that wrote the file.
#[tokio::test]
async fn markup_in_a_policy_stays_text() {
    let message = "'\"\n--- #x: {a} &b *c !!d | %REQ(e)% <b> $(f) \\ 请稍候 \u{85}\u{2028}\u{2029} end";
    let mut policy = limited(1);
    policy["routes"][0]["limits"][0]["message"] = json!(message);
    for text in
        [format!("{policy}"), format!("{policy:#}"), format!("\u{feff}{policy:#}").replace('\n', "\r\n")]
    {
        let shell = Shell::with(text);
        let listen = free_address();
        let admin = free_address();
        let line = format!("envoy --policy policy.json --upstream {admin} --listen {listen} --admin {admin}");
        let module = shell.path("a #b: 'c.wasm");
        Outcome::of(shell.command("wasm").arg(&module)).succeeds();
        shell.write(
            "envoy.yaml",
            Outcome::of(shell.command(&line).arg("--wasm").arg(module)).succeeds().stdout,
        );
        let mut process = Process::spawn(&mut envoy::command(&shell.path("envoy.yaml")));
        process.listening(listen).await;

        client::get(listen, "/limited").send().await;
        let refusal = client::get(listen, "/limited").send().await;
        assert_eq!((refusal.status, refusal.json()["detail"].as_str()), (429, Some(message)));
    }
}
