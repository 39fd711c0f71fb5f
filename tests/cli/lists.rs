//! Named lists and GeoIP databases, in every command.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};

use crate::support::client::get;
use crate::support::envoy::metric;
use crate::support::geoip::database;
use crate::support::origin::{self, Origin};
use crate::support::process::{Process, eventually, free_address};
use crate::support::shell::{Shell, logged};
use crate::support::site::{EVENTS, in_turn, times};

const PRINT: &str = "envoy --policy policy.json --upstream 127.0.0.1:1";

fn blocking(list: impl AsRef<[u8]>) -> Shell {
    let rule = json!({"name": "blocked", "when": {"from": "ip", "list": "bad"}});
    let shell = Shell::with(json!({"lists": {"bad": {"file": "bad.txt"}}, "rules": [rule]}).to_string());
    shell.write("bad.txt", list);
    shell
}

/// `count` networks, from 11.0.0.0/24 on, of which no two touch.
fn many(count: u32) -> String {
    String::from_iter((0..count).map(|n| format!("{}/24\n", Ipv4Addr::from_bits((11 << 24) + (n << 9)))))
}

async fn run(shell: &Shell, origin: &Origin) -> (Process, SocketAddr, SocketAddr) {
    let [listen, admin] = [free_address(), free_address()];
    let flags = format!(
        "--upstream {} --listen {listen} --admin {admin} --workers 1 --trusted-hops 1",
        origin.address
    );
    (shell.run(&flags).await, listen, admin)
}

#[test]
fn a_list_as_people_save_it_is_the_clean_one() {
    let clean = "192.0.2.0/24\n198.51.100.7\n2001:db8::/32\n";
    let expected = blocking(clean).nilgate(PRINT).succeeds();
    assert!(
        expected.stdout.contains("198.51.100.7")
            && expected.stderr.contains("it is put in as it is now, with 3 ranges")
    );
    let utf16 = Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    let saved: [&[u8]; 8] = [
b"[Blocklist]\n192.0.2.0/24\n198.51.100.7\n2001:db8::/32",
        b"\xef\xbb\xbfBlocked addresses, 2026\r\n\r\n192.0.2.0/24 # scraper\r\n  198.51.100.7\t\r\n2001:DB8::/32",
        b"; caf\xe9\r192.0.2.0/24 ; SBL1\r198.51.100.7 // two\r2001:db8::/32\r",
        b"ip,why\n\"192.0.2.0/24\",spam\n198.51.100.7,3\n2001:db8::/32,\n,\n",
        br#"{"creationTime": "2026-01-05T15:46:00.000000", "prefixes": [{"ipv4Prefix": "192.0.2.0/24"},
            {"ipv4Prefix": "198.51.100.7/32"}, {"ipv6Prefix": "2001:db8::/32"}]}"#,
        br#"{"WEBHOOKS": ["192.0.2.0/24", "198.51.100.7", "2001:db8::/32"]}"#,
        b"{\"cidr\": \"192.0.2.0/24\"}\n{\"cidr\": \"198.51.100.7\"}\n{\"cidr\": \"2001:db8::/32\"}\n{\"terms\": \"https://a.example/\"}",
        &utf16,
    ];
    for list in saved {
        assert_eq!(
            blocking(list).nilgate(PRINT).succeeds().stdout,
            expected.stdout,
            "{}",
            String::from_utf8_lossy(list)
        );
    }
}

#[test]
fn a_bad_list_is_refused_with_its_cause() {
    for (list, cause) in [
        ("192.0.2.1\r\n\r\n192.0.2.300\r\n", "bad.txt: line 3: `192.0.2.300` is not an address"),
        ("192.0.2.0/33\n192.0.2.1\n", "line 1: `192.0.2.0/33`"),
        ("192.0.2.1,192.0.2.9\n", "line 1: it has two addresses"),
        ("<html>\n<body>Sign in", "line 2"),
        ("192.0.2.1;192.0.2.9", "line 1: it has two addresses"),
        (r#"["192.0.2.1", "192.0.2.888"]"#, "`192.0.2.888` is not an address"),
        ("Not Found", "line 1: it is no address"),
        (r#"{"prefixes": ["192.0.2.0/24""#, "it is not JSON"),
        (r#"{"error": "quota"}"#, "has no address"),
        ("0.0.0.0/1\n128.0.0.0/8\n", "covers most of the internet"),
        ("::/0\n", "covers most of the internet"),
        (&"::1\n".repeat(1_000_001), "at most 1,000,000 entries"),
        (&" ".repeat((64 << 20) + 1), "at most 64 MiB"),
    ] {
        blocking(list).nilgate("check policy.json").fails(1, cause);
    }
    blocking(many(70_000)).nilgate(PRINT).fails(1, "only `nilgate run` serves a list this large");
}

#[test]
fn explain_and_replay_read_lists_and_places() {
    let shell = blocking("192.0.2.1");
    let status = |flags: &str| {
        let text = shell.nilgate(&format!("explain --json --policy policy.json {flags} /")).succeeds().stdout;
        serde_json::from_str::<Value>(&text).unwrap()["status"].clone()
    };
    assert_eq!([status("--ip 192.0.2.1"), status("--ip 192.0.2.2")], [json!(403), Value::Null]);

    let when = json!({"all": [{"from": "country", "in": ["de"]}, {"from": "asn", "in": [64500]}]});
    shell.write("policy.json", json!({"rules": [{"name": "there", "when": when}]}).to_string());
    shell.write("geo.mmdb", database(&[("192.0.2.0/25", "DE", 64500), ("192.0.2.128/25", "FR", 64500)]));
    assert_eq!(
        [status("--geoip geo.mmdb --ip 192.0.2.1"), status("--geoip geo.mmdb --ip 192.0.2.129")],
        [json!(403), Value::Null]
    );
    let line = |address| {
        format!("{address} - - [01/Jan/2026:00:00:00 +0000] \"GET / HTTP/1.1\" 200 1 \"-\" \"a\"\n")
    };
    shell.write("access.log", ["192.0.2.1", "192.0.2.129", "2001:db8::1"].map(line).concat());
    let replay = |flags: &str| {
        shell.nilgate(&format!("replay --json --policy policy.json access.log {flags}")).succeeds().stdout
    };
    assert_eq!(serde_json::from_str::<Value>(&replay("--geoip geo.mmdb")).unwrap()["refused"], 1);
    assert!(replay("").contains("the log has no country"));

    shell.nilgate(PRINT).fails(1, "reads `country`: give --geoip");
    shell.write("geo.mmdb", "not a database");
    shell.nilgate(&format!("{PRINT} --geoip geo.mmdb")).fails(2, "not in MaxMind's format");
}

#[tokio::test]
async fn a_file_is_refreshed_with_no_reload_and_the_last_good_one_stays() {
    let shell = blocking(many(100_000));
    let origin = Origin::start().await;
    let (mut process, listen, admin) = run(&shell, &origin).await;
    let from = |address: &str| get(listen, "/").from(address);
    assert_eq!(in_turn([from("11.0.0.1"), from("11.0.1.1"), from("192.0.2.1")]).await, [403, 200, 200]);
    shell.write("bad.txt", many(100_000) + "192.0.2.1\n");
    eventually("the new one holds", async || from("192.0.2.1").status().await == 403).await;

    for (list, cause) in [
        (many(10), "shrunk from 100,001 entries to 10"),
        (many(60_000) + "0.0.0.0/0", "covers most"),
        ("a\nb".into(), "line 2"),
    ] {
        shell.write("bad.txt", list);
        logged(&mut process, cause).await;
    }
    eventually("it is counted", async || metric(admin, EVENTS, &[("event", "list_stale")]).await > 0).await;
    assert!(!process.log().contains("reloaded"));
    let rule = json!({"name": "blocked", "status": 451, "when": {"from": "ip", "list": "bad"}});
    shell.write("policy.json", json!({"lists": {"bad": {"file": "bad.txt"}}, "rules": [rule]}).to_string());
    eventually("the policy is reloaded", async || {
        let status = from("192.0.2.1").status().await;
        assert_ne!(status, 200);
        status == 451
    })
    .await;
    assert_eq!(from("11.0.1.1").status().await, 200);
}

#[tokio::test]
async fn the_crawlers_recipe_blocks_no_crawler_even_while_its_list_cannot_be_had() {
    const GOOGLE: &str = "203.0.113.1";
    const STRIPE: &str = "203.0.113.200";
    let is_up = Arc::new(Mutex::new(false));
    let serves_google = is_up.clone();
    let (publisher, _server) =
        origin::serve(Router::new().fallback(async move |uri: Uri| match uri.path() {
            "/google" => Redirect::permanent("/moved").into_response(),
            "/moved" if *serves_google.lock().unwrap() => {
                r#"{"prefixes": [{"ipv4Prefix": "203.0.113.0/27"}]}"#.into_response()
            }
            "/moved" => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            "/bing" => r#"{"prefixes": [{"ipv4Prefix": "203.0.113.64/27"}]}"#.into_response(),
            _ => json!({"WEBHOOKS": [STRIPE]}).to_string().into_response(),
        }));
    let mut policy: Value = serde_json::from_str(include_str!("../../envoy/recipes/crawlers.json")).unwrap();
    for (name, list) in policy["lists"].as_object_mut().unwrap() {
        *list = json!({"url": format!("http://{publisher}/{name}"), "every": "1s"});
    }
    policy["limits"][0] = json!({"name": "per-ip", "key": ["ip"], "limit": 3, "window": "1h"});
    let shell = Shell::with(policy.to_string());
    let origin = Origin::start().await;
    let (mut process, listen, admin) = run(&shell, &origin).await;
    let crawl =
        |address: &str, path: &str| get(listen, path).from(address).header("user-agent", "Googlebot/2.1");
    logged(&mut process, "lists.google: cannot fetch it: the server answers 503").await;
    assert_eq!(crawl(GOOGLE, "/").status().await, 200);
    eventually("it is counted", async || metric(admin, EVENTS, &[("event", "list_missing")]).await > 0).await;

    *is_up.lock().unwrap() = true;
    eventually("a false one is refused", async || crawl("198.51.100.1", "/").status().await == 403).await;
    assert_eq!(times(5, || crawl(GOOGLE, "/")).await, [200; 5]);
    assert_eq!(crawl(GOOGLE, "/admin").status().await, 403);
    let hook = || get(listen, "/webhooks/stripe").from(STRIPE);
    eventually("webhooks have no limit", async || times(5, hook).await == [200; 5]).await;
    assert_eq!(times(4, || get(listen, "/").from(STRIPE)).await[3], 429);

    *is_up.lock().unwrap() = false;
    policy["lists"]["google"]["every"] = json!("1h");
    shell.write("policy.json", policy.to_string());
    logged(&mut process, "reloaded").await;
    assert_eq!(crawl("198.51.100.1", "/").status().await, 403);
}

#[tokio::test]
async fn a_site_that_admits_only_a_list_does_not_start_without_it() {
    let (publisher, _server) = origin::serve(Router::new().fallback(async || ""));
    let rule = json!({"name": "outside", "when": {"not": {"from": "ip", "list": "office"}}});
    let policy = json!({"lists": {"office": {"url": format!("http://{publisher}/")}}, "rules": [rule]});
    let line = format!(
        "run --policy policy.json --upstream {publisher} --listen {} --admin {}",
        free_address(),
        free_address()
    );
    let outcome = tokio::task::spawn_blocking(move || Shell::with(policy.to_string()).nilgate(&line));
    outcome.await.unwrap().fails(1, "lists.office: the server sent no address");
}
