//! Certificates, the plain port, and TLS to the servers behind.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{listening, named};
use crate::config::validate;
use crate::support::client::get;
use crate::support::envoy::{Envoy, output, program};
use crate::support::origin::Origin;
use crate::support::process::{ADMIN_TOKEN, Process, TOKEN, eventually, free_address};
use crate::support::redis::Redis;
use crate::support::shell::{Outcome, Shell, limited, logged};
use crate::support::tls::Certificates;

#[tokio::test]
async fn each_name_gets_its_certificate_and_only_a_good_renewal_applies() {
    let certificates = Certificates::new();
    let shop = certificates.issue("shop", "DNS:shop.test");
    certificates.issue("first", "DNS:*.api.test");
    certificates.issue("second", "DNS:*.api.test");
    certificates.link("first.pem", "first.key");
    let live = format!("--tls-cert {0}.pem --tls-key {0}.key", certificates.path("live"));
    let origin = Origin::start().await;
    let mut policy = limited(1);
    policy["routes"][0]["limits"][0]["key"] = json!(["tls:ja4"]);
    policy["routes"][0]["limits"][0]["on_missing"] = json!("reject");
    let shell = Shell::with(policy.to_string());
    let (listen, flags) = listening();
    let mut run = shell.run(&format!("{flags} --upstream {} {shop} {live}", origin.address)).await;

    let ask = || get(listen, "/limited").https("shop.test", &certificates);
    assert_eq!([ask().status().await, ask().status().await], [200, 429]);
    assert_eq!(ask().http2().status().await, 200, "another fingerprint");
    assert_eq!(origin.last().header("x-forwarded-proto"), Some("https"));
    assert!(certificates.is_shown("first.pem", listen, "v1.api.test").await);

    certificates.link("second.pem", "first.key");
    logged(&mut run, "is not the key of the first certificate").await;
    assert!(certificates.is_shown("first.pem", listen, "v1.api.test").await);
    let weak = "req -x509 -newkey rsa:1024 -nodes -subj /CN=weak -keyout weak.key -out weak.pem";
    output(Command::new("openssl").args(weak.split(' ')).current_dir(certificates.path("")));
    certificates.link("weak.pem", "weak.key");
    logged(&mut run, "Envoy cannot serve").await;
    certificates.link("second.pem", "second.key");
    eventually("it is renewed", async || certificates.is_shown("second.pem", listen, "v1.api.test").await)
        .await;
    assert!(certificates.is_shown("shop.pem", listen, "shop.test").await);
}

#[tokio::test]
async fn the_plain_port_redirects_and_serves_only_acmes_challenges() {
    let certificates = Certificates::new();
    let tls = certificates.issue("shop", "DNS:shop.test");
    let origin = Origin::start().await;
    let shell = Shell::with("{}");
    let (listen, flags) = listening();
    let plain = free_address();
    let flags = format!("{flags} --upstream {} {tls} --redirect-listen {plain}", origin.address);
    let version = output(Command::new(program()).arg("--version"));
    if version.contains("/1.36.") {
        return shell
            .nilgate(&format!("run --policy policy.json {flags} --acme-dir ."))
            .fails(1, "file server");
    }
    let _run = shell.run(&format!("{flags} --acme-dir .")).await;

    let reply = get(plain, "/a?b=%20").header("host", "shop.test:81").send().await;
    let location = format!("https://shop.test:{}/a?b=%20", listen.port());
    assert_eq!((reply.status, reply.header("location")), (301, Some(&*location)));
    fs::create_dir_all(shell.path(".well-known/acme-challenge")).unwrap();
    shell.write(".well-known/acme-challenge/a-B_1", "proof");
    assert_eq!(get(plain, "/.well-known/acme-challenge/a-B_1").send().await.text(), "proof");
    for (path, status) in
        [("gone", 404), ("../../policy.json", 301), ("..%2f..%2fpolicy.json", 301), ("", 301)]
    {
        assert_eq!(
            get(plain, &format!("/.well-known/acme-challenge/{path}")).status().await,
            status,
            "{path}"
        );
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn an_https_upstream_is_verified_by_its_name_and_its_authority() {
    let certificates = Certificates::new();
    let tls = certificates.issue("app", "DNS:localhost");
    let origin = named("app").await;
    let shell = Shell::with("{}");
    let (app, flags) = listening();
    let _app = shell.run(&format!("{flags} --upstream {} {tls}", origin.address)).await;
    let port = app.port();
    for (authority, by_name) in [("authority.pem", 200), ("stranger.pem", 503)] {
        let envoy = Envoy::builder(&json!({}), free_address())
            .flag("--upstream", format!("/name=https://localhost:{port}/"))
            .flag("--upstream", format!("/address=https://127.0.0.1:{port}"))
            .flag("--upstream-ca", certificates.path(authority))
            .start()
            .await;
        assert_eq!([envoy.get("/name").status().await, envoy.get("/address").status().await], [by_name, 503]);
    }
}

#[tokio::test]
async fn a_limiter_serves_tls_to_envoy_and_to_operators_and_renews() {
    let certificates = Certificates::new();
    certificates.issue("first", "DNS:localhost");
    certificates.issue("second", "DNS:localhost");
    certificates.link("first.pem", "first.key");
    let redis = Redis::start().await;
    let mut policy = limited(1);
    policy["limiter"] =
        json!({"cluster": "c", "token": {"env": "NILGATE_TOKEN"}, "timeout": "20s", "on_failure": "refuse"});
    let shell = Shell::with(policy.to_string());
    let address = free_address();
    let live = certificates.path("live");
    let mut command = shell.command(&format!(
        "limiter --listen {address} --redis {} --tls-cert {live}.pem --tls-key {live}.key",
        redis.url()
    ));
    let mut limiter =
        Process::spawn(command.env("NILGATE_TOKEN", TOKEN).env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN));
    limiter.listening(address).await;
    let url = format!("https://localhost:{}", address.port());

    let origin = Origin::start().await;
    for (authority, status, code) in [("stranger.pem", 503, 1), ("authority.pem", 200, 0)] {
        let authority = certificates.path(authority);
        let envoy = Envoy::builder(&policy, origin.address)
            .flag("--limiter", &url)
            .flag("--limiter-ca", &authority)
            .start()
            .await;
        eventually("it answers so", async || {
            envoy.get("/limited").from("192.0.2.1").status().await == status
        })
        .await;
        let mut inspect = shell.command(&format!(
            "inspect 192.0.2.2 --policy policy.json --limiter {url} --limiter-ca {authority}"
        ));
        assert_eq!(Outcome::of(inspect.env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN)).code, Some(code));
    }
    assert_eq!(origin.count(), 1);
    assert!(get(address, "/").https("localhost", &certificates).send().await.text().contains("<html"));
    certificates.link("second.pem", "second.key");
    eventually("it is renewed", async || certificates.is_shown("second.pem", address, "localhost").await)
        .await;
}

#[test]
fn envoy_takes_every_flag_of_the_edge_with_a_watched_folder_or_without() {
    let certificates = Certificates::new();
    let tls = certificates.issue("shop", "DNS:shop.test");
    let shell = Shell::with(limited(1).to_string());
    let flags = format!(
        "envoy --policy policy.json {tls} --listen 0.0.0.0:443 --listen [::]:443 --redirect-listen 0.0.0.0:80 \
         --upstream *.shop.test/a*=unix:a.sock --upstream *.shop.test/a*=10.0.0.1:80 --upstream-ca {} \
         --upstream /b/=https://b.test --trusted-proxies 10.0.0.0/8 --proxy-protocol --client-header X-Real-IP \
         --cors-origin *,https://app.test --access-log access.log",
        certificates.path("authority.pem")
    );
    for more in ["", "--watch-dir watched"] {
        validate(&shell, &shell.nilgate(&format!("{flags} {more}")).succeeds().stdout);
    }
    let parts = shell.nilgate(&format!("{flags} --snippet")).yaml();
    assert_eq!(parts["listener_filters"].as_array().unwrap().len(), 2);
}

#[test]
fn a_mistake_is_named_before_anything_listens() {
    let certificates = Certificates::new();
    certificates.issue("a", "DNS:a.test");
    let shell = Shell::with("{}");
    let pem = fs::read_to_string(certificates.path("a.pem")).unwrap();
    shell.write("cut.pem", &pem[..pem.len() / 2]);
    let [cert, key, other] = ["a.pem", "a.key", "stranger.key"].map(|name| certificates.path(name));
    let (_, listen) = listening();
    for (flags, code, cause) in [
        (format!("--tls-cert {cert}"), 1, "needs its --tls-key"),
        (format!("--tls-cert {cert} --tls-key {other}"), 1, "is not the key"),
        (format!("--tls-cert {key} --tls-key {cert}"), 1, "holds no certificate"),
        (format!("--tls-cert {cert} --tls-key {cert}"), 1, "holds no private key"),
        (format!("--tls-cert cut.pem --tls-key {key}"), 1, "cut.pem is cut short"),
        (format!("--tls-cert gone.pem --tls-key {key}"), 1, "cannot read gone.pem"),
        (format!("--upstream-ca {key}"), 1, "--upstream-ca"),
        ("--redirect-listen 127.0.0.1:80".into(), 2, "--tls-cert"),
        ("--proxy-protocol".into(), 1, "only from --trusted-proxies"),
        ("--client-header X-Real-IP --trusted-hops 1".into(), 1, "only from --trusted-proxies"),
        ("--cors-origin app.test".into(), 2, "a scheme and a host"),
        ("--access-log gone/log".into(), 1, "--access-log: cannot write"),
        ("--upstream shop.test:443=a:80".into(), 2, "a host with no port"),
        ("--upstream /a%20b=a:80".into(), 2, "a prefix has only"),
        ("--upstream /a=https://a.test/b".into(), 2, "no path"),
        ("--upstream unix:a.sock".into(), 1, "a pool cannot have both"),
    ] {
        let line =
            format!("run --policy policy.json --upstream app:80 --envoy ./never-started {listen} {flags}");
        shell.nilgate(&line).fails(code, cause);
    }
}
