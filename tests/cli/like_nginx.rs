//! The generated Envoy beside a real nginx: it finds the same client, and serves the same requests.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use serde_json::json;
use tempfile::TempDir;

use crate::support::client::{self, Request};
use crate::support::envoy::Envoy;
use crate::support::nginx::{around, nginx};
use crate::support::origin::Origin;
use crate::support::process::{Process, eventually, free_address};
use crate::support::shell::limited;

/// Each is an X-Forwarded-For, in which `|` starts another line. 10.0.0.0/8 and 2001:db8:1::/48 are proxies.
const FORWARDED_FOR: [&str; 22] = [
    "",
    "198.51.100.7",
    "198.51.100.7:50001",
    "[2001:db8:2::7]:443",
    "2001:db8:2::7",
    "::ffff:198.51.100.7",
    "[::ffff:198.51.100.7]:443",
    "192.0.2.1, 198.51.100.7:50001",
    "192.0.2.1:1|198.51.100.7:2",
    "192.0.2.1:1|198.51.100.7:2, 10.0.0.1:3|[2001:db8:1::1]:4",
    "192.0.2.1, 198.51.100.7, 10.0.0.1:80",
    "192.0.2.1, 198.51.100.7, ::ffff:10.0.0.1",
    "192.0.2.1, 198.51.100.7:1, ::ffff:10.0.0.1",
    "192.0.2.1 198.51.100.7 10.0.0.1",
    "192.0.2.1 ,, 198.51.100.7:1  ,",
    "unknown, [, 198.51.100.7:1",
    "192.0.2.1, unknown",
    "192.0.2.1, unknown, 10.0.0.1",
    "192.0.2.1, 198.51.100.7:http",
    "192.0.2.1, 198.51.100.7:99999",
    "10.0.0.2:1, 10.0.0.1:2",
    ",,,,,,,,,,,,,,,,,,,,,,,,,é,192.0.2.1:1,198.51.100.7:2",
];

struct Nginx {
    address: SocketAddr,
    _server: (Process, TempDir),
}

impl Nginx {
    /// `server` is the inside of that block.
    async fn start(server: &str) -> Self {
        let address = free_address();
        let folder = TempDir::new().unwrap();
        let http = format!("server {{ listen {address}; {server} }}");
        fs::write(folder.path().join("nginx.conf"), around(&http)).unwrap();
        let mut process = Process::spawn(&mut nginx(&folder));
        process.listening(address).await;
        Self { address, _server: (process, folder) }
    }
}

fn forwarded(server: SocketAddr, case: usize) -> Request {
    let lines = FORWARDED_FOR[case].split('|').filter(|line| !line.is_empty());
    lines.fold(client::get(server, &format!("/{case}")), Request::from)
}

/// Each case has a route that denies only the address that nginx found.
async fn finds_the_same_clients(directives: &str, flag: &str, value: &str) {
    let nginx = Nginx::start(&format!("{directives} location / {{ return 200 $remote_addr; }}")).await;
    let mut clients = Vec::new();
    let mut routes = Vec::new();
    for case in 0..FORWARDED_FOR.len() {
        let client: IpAddr = forwarded(nginx.address, case).send().await.text().parse().unwrap();
        clients.push(client.to_canonical());
        routes.push(
            json!({"name": format!("r{case}"), "match": {"path": format!("/{case}")}, "deny": [client]}),
        );
    }
    let origin = Origin::start().await;
    let builder = Envoy::builder(&json!({"routes": routes}), origin.address).workers(1);
    let envoy = builder.trusting_nobody().flag(flag, value).start().await;

    for (case, header) in FORWARDED_FOR.iter().enumerate() {
        assert_eq!(forwarded(envoy.address, case).status().await, 403, "{header}: not {}", clients[case]);
    }
    assert_eq!(origin.count(), 0);
    let lines = || envoy.process.log().matches(" 403 route=").count();
    eventually("each is logged once", async || lines() == FORWARDED_FOR.len()).await;
    let log = envoy.process.log();
    for (case, header) in FORWARDED_FOR.iter().enumerate() {
        let line = log.lines().find(|line| line.contains(&format!(" GET /{case} "))).unwrap();
        let logged: IpAddr = line.split(' ').nth(1).unwrap().parse().unwrap();
        assert_eq!(logged.to_canonical(), clients[case], "{header}");
    }

    assert_eq!(envoy.get("/").from("198.51.100.7:50001").status().await, 200);
    assert!(origin.last().header("x-forwarded-for").unwrap().starts_with("198.51.100.7:50001,"));
}

#[tokio::test]
async fn behind_ranges_it_finds_the_client_of_a_recursive_search() {
    let ranges = ["127.0.0.0/8", "10.0.0.0/8", "2001:db8:1::/48"];
    let directives =
        ranges.map(|range| format!("set_real_ip_from {range};")).concat() + "real_ip_recursive on;";
    finds_the_same_clients(&directives, "--trusted-proxies", &ranges.join(",")).await;
}

#[tokio::test]
async fn behind_one_hop_it_finds_the_client_of_a_plain_search() {
    finds_the_same_clients("", "--trusted-hops", "1").await;
}

#[tokio::test]
async fn it_serves_the_requests_that_nginx_serves() {
    let origin = Origin::start().await;
    let nginx = Nginx::start(&format!("location / {{ proxy_pass http://{}; }}", origin.address)).await;
    let envoy = Envoy::builder(&limited(1), origin.address).workers(1).start().await;
    let head =
        |line: &str, more: &str| format!("{line} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{more}\r\n");

    let mut requests = vec![
        "GET /a HTTP/1.0\r\n\r\n".to_owned(),
        head("BAN /a", ""),
        head("GET http://b/a?c", ""),
        head("GET /a|{b}?c=|{d}", ""),
        head("GET /a?b#c", ""),
        head("GET /a", &format!("cookie: {}\r\n", "a".repeat(8000)).repeat(3)),
    ];
    for protocol in ["TLS/1.2", "TLS/1.0, TLS/1.1", "h2c", "h2", "web", "websockets", "SPDY/3.10"] {
        let offer = format!("connection: upgrade\r\nupgrade: {protocol}\r\ncontent-length: 2\r\n");
        requests.push(head("POST /a", &offer) + "hi");
    }
    for request in requests {
        let mut arrived = Vec::new();
        for server in [nginx.address, envoy.address] {
            let reply = client::raw(server, &request).await;
            assert_eq!(reply.get(9..12), Some("200"), "{request:.80}: {reply}");
            let seen = origin.last();
            arrived.push((seen.method, seen.uri, seen.headers.contains_key("upgrade"), seen.body));
        }
        assert_eq!(arrived[0], arrived[1], "{request:.80}");
    }

    // The tests' origin takes only 100 headers, so these go to nginx.
    let plain = Nginx::start(&format!("{} return 200;", "add_header set-cookie a=1;".repeat(150))).await;
    let before_nginx = Envoy::builder(&limited(1), plain.address).workers(1).start().await;
    let reply = client::raw(before_nginx.address, head("GET /a", &"a: 1\r\n".repeat(900))).await;
    assert_eq!(reply.matches("set-cookie").count(), 150, "{reply}");

    // None of it gets round a limit.
    assert_eq!(envoy.get("/limited").status().await, 200);
    let upgrade = head("GET /limited", "connection: upgrade\r\nupgrade: TLS/1.2\r\n");
    for request in ["GET /limited HTTP/1.0\r\n\r\n".into(), head("BAN /limited#/../a", ""), upgrade] {
        assert_eq!(client::raw(envoy.address, &request).await.get(9..12), Some("429"), "{request}");
    }
}
