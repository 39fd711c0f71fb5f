//! The command that takes nginx's place.

use std::fs;
use std::process::Command;

use crate::guide::examples;
use crate::import::{Import, ZONE, folder};
use crate::pair::Pair;
use crate::support::client::get;
use crate::support::envoy::{output, program};
use crate::support::nginx::{around, nginx};
use crate::support::origin::Origin;
use crate::support::process::{Process, free_address};
use crate::support::shell::{Shell, logged};
use crate::support::tls::Certificates;

/// The guide's own configuration and commands, with this machine's ports and files in place of the guide's.
#[tokio::test]
async fn the_guide_takes_a_real_nginx_to_nilgate_alone() {
    let certificates = Certificates::new();
    certificates.issue("shop", "DNS:shop.example");
    certificates.issue("api", "DNS:api.example");
    let mut origins = Vec::new();
    let [secure, plain] = [free_address(), free_address()];
    let mut config = examples("nginx")[0]
        .replace("listen 443", &format!("listen {secure}"))
        .replace("listen 80", &format!("listen {plain}"))
        .replace("/etc/ssl/", &certificates.path(""))
        .replace("rate=10r/s", "rate=1r/m");
    for (name, address) in [
        ("web", "10.0.1.1:8000"),
        ("web", "10.0.1.2:8000"),
        ("api", "10.0.2.1:9000"),
        ("api", "10.0.2.2:9000"),
    ] {
        origins.push(Origin::with(move |_| async move { name }).await);
        config = config.replace(address, &origins.last().unwrap().address.to_string());
    }
    let folder = folder(&[("nginx.conf", around(&config))]);

    let answers = async || {
        let mut asks = vec![("api.example", "/login", "192.0.2.1"); 23];
        asks.extend([("shop.example", "/login", "192.0.2.1"); 4]);
        for client in ["192.0.2.2", "10.1.2.3"] {
            for path in [
                "/",
                "/admin/a",
                "/%61dmin",
                "/x/../admin",
                "/api/a",
                "//api/a",
                "/api",
                "/apiary",
                "/.env",
                "/.well-known/a",
            ] {
                asks.extend([("shop.example", path, client), ("api.example", path, client)]);
            }
        }
        let mut answers = Vec::new();
        for (host, path, client) in asks {
            let reply = get(secure, path).https(host, &certificates).from(client).send().await;
            let reached = if reply.status == 200 { reply.text() } else { String::new() };
            answers.push(format!("{client} {host}{path}: {} {reached}", reply.status));
        }
        answers.push(get(plain, "/").header("host", "shop.example").status().await.to_string());
        answers
    };
    let mut real = Process::spawn(&mut nginx(&folder));
    real.listening(secure).await;
    let by_nginx = answers().await;
    for kind in ["200 web", "200 api", "301", "403", "429"] {
        assert!(by_nginx.iter().any(|answer| answer.contains(kind)), "{kind}");
    }

    let dump = folder.path().join("dump");
    fs::write(&dump, output(nginx(&folder).arg("-T"))).unwrap();
    let import = Import::run(folder.path(), "dump");
    let shell = Shell::with(&import.text);
    shell.nilgate("check policy.json").succeeds();
    real.kill();
    let printed = import.report.split("place:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let script = format!("exec {} --admin {}", printed.replacen("nilgate", "\"$0\"", 1), free_address());
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_nilgate")]).current_dir(shell.path(""));
    let mut run = Process::spawn(command.env("NILGATE_ENVOY", program()).env("TMPDIR", shell.path("")));
    logged(&mut run, "metrics at").await;
    assert_eq!(answers().await, by_nginx);
}

#[test]
fn a_server_with_work_that_only_nginx_does_stays_behind() {
    for (lines, job) in [
        ("location /static/ { root /srv; }", "static files"),
        (r"location ~ \.php$ { fastcgi_pass 127.0.0.1:9000; }", "FastCGI"),
        ("location /a { auth_basic a; proxy_pass http://app; }", "authentication"),
        ("location /a/ { proxy_pass http://app/; }", "rewrites"),
        ("location /b { internal; alias /srv; }", "static files"),
        ("rewrite ^/old /new permanent;", "rewrites"),
        ("location ~ ^/a { proxy_pass http://other; }", "by a pattern"),
        ("location /a { proxy_pass http://sticky; }", "one server"),
    ] {
        let import = Import::of(format!(
            "upstream sticky {{ ip_hash; server a:8080; }} server {{ location / {{ proxy_pass http://app; }} }}
             server {{ server_name a.test; location / {{ proxy_pass http://app; }} {lines} }}"
        ));
        assert!(import.section("Must stay behind nilgate").contains(job), "{}", import.report);
        assert!(
            import.command().contains("--upstream app:80 --upstream a.test=127.0.0.1:8081 "),
            "{}",
            import.report
        );
    }
}

#[test]
fn the_command_has_each_kind_of_port_and_target_and_values_stay_one_word() {
    let import = Import::of(
        r#"set_real_ip_from 10.0.0.0/8; real_ip_header CF-Connecting-IP;
        server { listen 127.0.0.1:81; server_name admin; location / { proxy_pass http://admin; } }
        upstream app { server unix:/run/app.sock; server 10.0.0.1 down; }
        server { listen 80; location /.well-known/acme-challenge/ { root /srv/acme; } location / { return 301 https://$host$request_uri; } }
        server { listen 443 ssl; listen [::]:443 ssl; ssl_certificate "/a b;c.pem"; ssl_certificate_key /k.pem;
            location / { proxy_pass http://app; } location /same { proxy_pass http://app; } location /v { proxy_pass https://v.test; } }"#,
    );
    assert_eq!(
        import.command(),
        "nilgate run --policy policy.json --listen 0.0.0.0:443 --listen '[::]:443' --tls-cert '/a b;c.pem' \
         --tls-key /k.pem --redirect-listen 0.0.0.0:80 --acme-dir /srv/acme --upstream unix:/run/app.sock \
         --upstream '/v*=https://v.test:443' --trusted-proxies 10.0.0.0/8 --client-header cf-connecting-ip"
    );
}

#[tokio::test]
async fn common_shapes_answer_as_in_nginx() {
    let pair = Pair::start(&format!(
        r#"{ZONE}
        map $request $line {{ default $binary_remote_addr; "~^GET /line/feed" ""; }}
        map $query_string $query {{ default $binary_remote_addr; ~contact= ""; "~a{{b" ""; }}
        limit_req_zone $line zone=line:1m rate=1r/m; limit_req_zone $query zone=query:1m rate=1r/m;
        server {{ LISTEN;
            location / {{ PASS; }}
            location /t/ {{ try_files $uri @app; }} location @app {{ limit_req zone=z; PASS; }}
            location ~ /\.(?!well-known|w2\.x) {{ deny all; }}
            location /line {{ limit_req zone=line; PASS; }} location /query {{ limit_req zone=query; PASS; }}
        }}"#
    ))
    .await;
    pair.expect(&[
        ("11.0.0.1 GET /t/1", &[200, 503]),
        ("11.0.0.1 GET /.env", &[403]),
        ("11.0.0.1 GET /.well", &[403]),
        ("11.0.0.1 GET /.well-known/.a", &[403]),
        ("11.0.0.1 GET /.well-known/a", &[200]),
        ("11.0.0.1 GET /.w2.xy", &[200]),
        ("11.0.0.1 GET /line/feed", &[200, 200]),
        ("11.0.0.1 POST /line/feed", &[200, 503]),
        ("11.0.0.1 GET /query?contact=1", &[200, 200]),
        ("11.0.0.1 GET /query?a{b", &[200, 200]),
        ("11.0.0.1 GET /query", &[200, 503]),
    ])
    .await;
}
