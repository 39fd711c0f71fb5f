//! TLS to Redis, with certificates on both sides.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::behaviour;
use crate::rig::{Caller, hourly};
use crate::support::limiter::Limiter;
use crate::support::process::eventually;
use crate::support::redis::{PRIMARY_NAME, Redis, SLOTS, node_address};

/// An authority, a certificate for 127.0.0.1 that it signed, and an authority that signed nothing.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let signed = "-CA authority.pem -CAkey authority.key \
                      -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        for (name, options) in [("authority", ""), ("stranger", ""), ("node", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
            );
            let made =
                Command::new("openssl").args(arguments.split_whitespace()).current_dir(&folder).output();
            assert!(made.as_ref().unwrap().status.success(), "{made:?}");
        }
        Self(folder)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Also returns its TLS port. The plain one stays open for the test's own commands.
    async fn server(&self, more: &str, arguments: &[&str]) -> (Redis, u16) {
        let [authority, certificate, key] = ["authority.pem", "node.pem", "node.key"].map(|it| self.path(it));
        let port = node_address().port();
        let configuration = format!(
            "tls-port {port}\ntls-ca-cert-file {authority}\ntls-cert-file {certificate}\ntls-key-file {key}\n{more}"
        );
        (Redis::start_configured(&configuration, arguments).await, port)
    }

    fn arguments(&self, url: &str, authority: &str) -> Vec<String> {
        let [authority, certificate, key] = [authority, "node.pem", "node.key"].map(|it| self.path(it));
        ["--redis", url, "--redis-ca", &authority, "--redis-cert", &certificate, "--redis-key", &key]
            .map(String::from)
            .into()
    }
}

async fn assert_counts(arguments: &[String], redis: &Redis) {
    let limiter = Limiter::start_with(arguments).await;
    assert_eq!(Caller::connect(&limiter).await.admitted(5, &[&hourly("a", 2, 0)]).await, 2);
    assert_eq!(redis.keys().await.len(), 1);
}

#[tokio::test]
async fn standalone() {
    let certificates = Certificates::new();
    let (redis, port) = certificates.server("", &["--requirepass", "open-sesame"]).await;
    let url = format!("rediss://:open-sesame@127.0.0.1:{port}");
    behaviour::check(&certificates.arguments(&url, "authority.pem"), &[&redis]).await;
}

#[tokio::test]
async fn a_sentinel_and_the_primary_that_it_names() {
    let certificates = Certificates::new();
    let (primary, port) = certificates.server("", &["--requirepass", "open-sesame"]).await;
    let watch = format!(
        "tls-replication yes\nsentinel monitor {PRIMARY_NAME} 127.0.0.1 {port} 1\n\
         sentinel auth-pass {PRIMARY_NAME} open-sesame\n"
    );
    for (own_password, flags) in [("", &[][..]), ("requirepass other\n", &["--sentinel-password", "other"])] {
        let (_sentinel, port) = certificates.server(&format!("{watch}{own_password}"), &["--sentinel"]).await;
        let mut arguments =
            certificates.arguments(&format!("rediss://:open-sesame@127.0.0.1:{port}"), "authority.pem");
        arguments.extend(["--sentinel", PRIMARY_NAME].iter().chain(flags).map(|it| it.to_string()));
        assert_counts(&arguments, &primary).await;
        primary.run::<()>(&["FLUSHALL"]).await;
    }
}

#[tokio::test]
async fn a_cluster_node() {
    let certificates = Certificates::new();
    let (node, port) = certificates.server("cluster-enabled yes\ntls-cluster yes\n", &[]).await;
    let words = ["CLUSTER".into(), "ADDSLOTS".into()].into_iter().chain((0..SLOTS).map(|it| it.to_string()));
    node.run::<()>(&Vec::from_iter(words)).await;
    assert_counts(&certificates.arguments(&format!("rediss://127.0.0.1:{port}"), "authority.pem"), &node)
        .await;
}

#[tokio::test]
async fn a_certificate_from_another_authority_or_for_another_name_is_refused() {
    let certificates = Certificates::new();
    let (redis, port) = certificates.server("", &[]).await;
    for (host, authority) in [("127.0.0.1", "stranger.pem"), ("localhost", "authority.pem")] {
        let arguments = certificates.arguments(&format!("rediss://{host}:{port}"), authority);
        redis.process.signal(Signal::STOP);
        let limiter = Limiter::launch(|it| it.args(&arguments)).await;
        eventually("a timeout comes first", async || limiter.process.log().contains("no answer")).await;
        redis.process.signal(Signal::CONT);
        eventually("the cause is logged", async || limiter.process.log().contains("certificate")).await;
        assert_eq!(limiter.get("/readyz").await.0, 503);
    }
}
