//! An attack from one hosting company, on the console.

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::page::open;
use super::view_when;
use crate::support::geoip::database;
use crate::support::process::eventually;
use crate::support::shell::Shell;
use crate::support::site::{Backend, Site, client, per_ip, times};

const CRAWLER: &str = "198.18.31.7";
const CUSTOMER: &str = "192.0.2.7";

#[tokio::test]
async fn five_thousand_addresses_of_one_asn_share_a_limit_and_their_network_is_banned_in_one_step() {
    let shell = Shell::with("");
    shell.write(
        "geo.mmdb",
        database(&[
            ("198.18.0.0/20", "NL", 64500),
            ("198.18.16.0/20", "US", 64500),
            ("192.0.2.0/24", "DE", 64501),
        ]),
    );
    let policy = json!({
        "lists": {"crawlers": {"cidr": [CRAWLER]}},
        "rules": [
            {"name": "crawler", "action": "exempt", "when": {"from": "ip", "list": "crawlers"}},
            {"name": "embargo", "when": {"from": "country", "in": ["aq"]}},
        ],
        "limits": [per_ip(50, "1h"), {"name": "hosting", "key": ["asn"], "on_missing": "skip", "limit": 100, "window": "1h",
            "when": {"from": "asn", "in": ["AS64500"]}}],
        "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [
            {"name": "account", "key": ["json:/user"], "on_missing": "reject", "limit": 1, "window": "1h"}]}],
    });
    let site = Site::start_small_with(Backend::Redis, policy, |envoy| {
        envoy.flag("--geoip", shell.path("geo.mmdb").display())
    })
    .await;
    let forged = |address: &str| {
        site.get("/").from(address).header("x-nilgate-asn", "64501").header("x-nilgate-country", "AQ")
    };
    let attack =
        stream::iter(0..5000).map(|n| forged(&client(n)).status()).buffer_unordered(16).collect::<Vec<_>>();
    let (attack, crawled, bought) =
        tokio::join!(attack, times(200, || forged(CRAWLER)), times(20, || forged(CUSTOMER)));
    assert_eq!([200, 429].map(|status| attack.iter().filter(|it| **it == status).count()), [100, 4900]);
    assert_eq!([crawled, bought].concat(), [200; 220]);
    assert_eq!(forged("203.0.113.1").status().await, 200);
    assert_eq!(site.origin.last().header("x-nilgate-country"), None);
    assert_eq!(
        times(2, || site.post("/login").from(CUSTOMER).json(&json!({"user": "ann"}))).await,
        [200, 429]
    );

    view_when(&site.limiters[0], "all is reported", json!({}), |view| {
        view["groups"]["asns"]["heavy"] == json!([["AS64500", 5200], ["AS64501", 22]])
    })
    .await;
    let mut browser = open(&site).await;
    browser.click("[href='#/clients']").await;
    for text in ["AS64500", "Netherlands", "198.18.1.0/24", "exempt"] {
        browser.shows(text).await;
    }
    browser.fill("[name=who]", "198.18.0.0/15").await;
    browser.press("Enter", 13).await;
    browser.shows("at least 100 of the 322 requests that passed").await;
    browser.fits_phone_and_desktop("console-network").await;
    browser.click("[name=ban]").await;
    browser.shows("banned by an operator, with all of 198.18.0.0/15").await;
    eventually("it is shut out", async || forged("198.19.9.9").status().await == 403).await;
    assert_eq!(forged(CRAWLER).status().await, 200);

    browser.click(&format!("[href='#/clients/{CUSTOMER}']")).await;
    browser.shows("21 of 50 used").await;
    browser.fill("[name=size]", "500").await;
    browser.click("[name=set]").await;
    browser.shows("has its own limit of 500 in place of 50").await;
    browser.fits_phone_and_desktop("console-override").await;
}
