//! Policies in YAML.

use serde_json::{Value, json};

use crate::support::client::get;
use crate::support::envoy::manager;
use crate::support::origin::Origin;
use crate::support::process::{Process, eventually, free_address};
use crate::support::shell::{Outcome, Shell, logged};

const POLICY: &str = "# The shop
version: 1
routes:
  - name: no  # Norway
    match: {path: /a}
    limits:
      - &usual
        name: 1e3
        key: [ip]
        limit: 5
        window: 1m
        message: |
          Wait.
      - <<: *usual
        name: 007
        when: {from: 'query:v', in: [1.10, no, null]}
";

fn command(line: &str, yaml: impl AsRef<[u8]>) -> Outcome {
    let shell = Shell::with("");
    shell.write("policy.yaml", yaml);
    shell.nilgate(line)
}

#[test]
fn however_it_is_saved_the_filter_gets_the_same_json() {
    let usual = json!({"name": "1e3", "key": ["ip"], "limit": 5, "window": "1m", "message": "Wait.\n"});
    let mut second = usual.clone();
    second["name"] = json!("007");
    second["when"] = json!({"from": "query:v", "in": ["1.10", "no", "null"]});
    let wanted =
        json!({"version": 1, "routes": [{"name": "no", "match": {"path": "/a"}, "limits": [usual, second]}]});
    let windows = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [
        POLICY.into(),
        format!("\n---\n{POLICY}\n\n---\n").into(),
        POLICY.replace('\n', "\r").into(),
        windows.into_bytes(),
        utf16,
    ] {
        let mut config = command("envoy --policy policy.yaml --upstream a:80", text).yaml();
        let json =
            manager(&mut config)["http_filters"][0]["typed_config"]["config"]["configuration"]["value"]
                .take();
        assert_eq!(serde_json::from_str::<Value>(json.as_str().unwrap()).unwrap(), wanted);
    }
}

#[test]
fn an_error_names_its_line() {
    let bomb = String::from_iter((1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
    for (from, to, error) in [
        ("window: 1m", "widow: 1m", "line 11: routes[0].limits[0].widow: unknown field"),
        ("window: 1m", "window: 60", "line 11: routes[0].limits[0].window"),
        ("limit: 5", "limit: 0", "line 10: routes[0].limits[0].limit"),
        ("limit: 5", "limit: 1e3", "line 10: routes[0].limits[0].limit"),
        ("name: no ", "name: 404 ", "put it in quotes"),
        ("limit: 5", "limit: 5\n        limit: 6", "line 11: `limit` is repeated"),
        ("        limit: 5", "\tlimit: 5", "line 10: this is not YAML"),
        ("match: {path: /a}", "inherit: no", "line 5: routes[0].inherit"),
        ("match: {path: /a}", "match:\n      prefix: #/a", "line 6: routes[0].match.prefix: has no value"),
        ("routes:", "---\nroutes:", "line 4: a second document"),
        ("version: 1", &format!("a0: &a0 x\n{bomb}"), "aliases come to over"),
        ("version: 1", &format!("a: {}", "[".repeat(100_000)), "line 2"),
    ] {
        command("check policy.yaml", POLICY.replace(from, to)).fails(1, error);
    }
}

#[tokio::test]
async fn run_reloads_it() {
    let origin = Origin::start().await;
    let shell = Shell::with("");
    shell.write("policy.yml", "deny: [192.0.2.0/24]");
    let listen = free_address();
    let line = format!(
        "run --policy policy.yml --upstream {} --listen {listen} --admin {}",
        origin.address,
        free_address()
    );
    let mut run = Process::spawn(&mut shell.command(&line));
    logged(&mut run, "metrics at").await;
    shell.write("policy.yml", "deny:\n- 127.0.0.0/8\n");
    eventually("it applies", async || get(listen, "/").status().await == 403).await;
}
