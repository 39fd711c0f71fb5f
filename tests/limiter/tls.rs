//! TLS to Redis, with certificates on both sides.

use rustix::process::Signal;

use crate::behaviour;
use crate::rig::{Caller, hourly};
use crate::support::limiter::Limiter;
use crate::support::process::eventually;
use crate::support::redis::{PRIMARY_NAME, Redis, SLOTS, node_address};
use crate::support::tls;

/// With a certificate for each of 127.0.0.1 and localhost.
struct Certificates(tls::Certificates);

impl Certificates {
    fn new() -> Self {
        let certificates = tls::Certificates::new();
        certificates.issue("node", "IP:127.0.0.1");
        certificates.issue("named", "DNS:localhost");
        Self(certificates)
    }

    fn path(&self, name: &str) -> String {
        self.0.path(name)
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

    /// For [`Self::server`], in place of the certificate for 127.0.0.1.
    fn for_localhost(&self) -> String {
        format!("tls-cert-file {}\ntls-key-file {}\n", self.path("named.pem"), self.path("named.key"))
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

/// A cluster of one node, with its TLS port.
async fn cluster_node(certificates: &Certificates, more: &str) -> (Redis, u16) {
    let (node, port) =
        certificates.server(&format!("cluster-enabled yes\ntls-cluster yes\n{more}"), &[]).await;
    let words = ["CLUSTER".into(), "ADDSLOTS".into()].into_iter().chain((0..SLOTS).map(|it| it.to_string()));
    node.run::<()>(&Vec::from_iter(words)).await;
    (node, port)
}

#[tokio::test]
async fn a_cluster_node() {
    let certificates = Certificates::new();
    let (node, port) = cluster_node(&certificates, "").await;
    assert_counts(&certificates.arguments(&format!("rediss://127.0.0.1:{port}"), "authority.pem"), &node)
        .await;
}

#[tokio::test]
async fn a_node_that_announces_its_address_is_verified_against_the_urls_host() {
    let certificates = Certificates::new();
    let announcing = format!("{}cluster-announce-ip 127.0.0.1\n", certificates.for_localhost());
    let (node, port) = cluster_node(&certificates, &announcing).await;
    assert_counts(&certificates.arguments(&format!("rediss://localhost:{port}"), "authority.pem"), &node)
        .await;
}

/// The seed has a certificate for the URL's host, and announces another server.
#[tokio::test]
async fn an_announced_node_may_have_a_certificate_for_what_is_announced_but_for_nothing_else() {
    let certificates = Certificates::new();
    let (by_address, by_name) = (String::new(), certificates.for_localhost());
    for (url_host, seeds, announced, nodes, is_accepted) in [
        ("localhost", &by_name, "127.0.0.1", &by_address, true),
        ("127.0.0.1", &by_address, "localhost", &by_name, true),
        ("127.0.0.1", &by_address, "127.0.0.1", &by_name, false),
    ] {
        let (node, node_port) = certificates.server(nodes, &[]).await;
        let announcing = format!(
            "{seeds}cluster-announce-ip {announced}\ncluster-announce-tls-port {node_port}\n\
             cluster-announce-port {node_port}\n"
        );
        let (_seed, port) = cluster_node(&certificates, &announcing).await;
        let arguments = certificates.arguments(&format!("rediss://{url_host}:{port}"), "authority.pem");
        if is_accepted {
            assert_counts(&arguments, &node).await;
        } else {
            let limiter = Limiter::launch(|it| it.args(&arguments)).await;
            eventually("it says why", async || limiter.get("/readyz").await.1.contains("certificate")).await;
        }
    }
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
