//! The page, in Chromium.

use std::time::Duration;

use serde_json::json;

use super::{shop, start, view_when};
use crate::support::browser::Browser;
use crate::support::process::{ADMIN_TOKEN, TOKEN, eventually};
use crate::support::site::{Backend, Site, times};

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=planted>";

async fn sign_in(browser: &mut Browser, token: &str) {
    browser.fill("[name=token]", token).await;
    browser.fill("[name=operator]", "Sam").await;
    browser.press("Enter", 13).await;
}

pub async fn open(site: &Site) -> Browser {
    let mut browser = Browser::start(site.limiters[1].address, "en").await;
    browser.open("/").await;
    sign_in(&mut browser, ADMIN_TOKEN).await;
    browser.shows("Are we under attack?").await;
    browser
}

#[tokio::test]
async fn support_signs_in_finds_a_banned_client_and_frees_it() {
    let site = start(shop()).await;
    let mut browser = Browser::start(site.limiters[1].address, "en").await;
    browser.open("/").await;
    sign_in(&mut browser, TOKEN).await;
    browser.shows("The token is missing or wrong.").await;
    browser.fits_phone_and_desktop("console-sign-in").await;
    sign_in(&mut browser, ADMIN_TOKEN).await;
    browser.shows("No requests in the last minute.").await;
    browser.fits_phone_and_desktop("console-empty").await;
    assert_eq!(
        browser.run(&format!("JSON.stringify(sessionStorage).includes('{ADMIN_TOKEN}')")).await,
        false
    );

    let visit = |path| site.envoys[0].get(path).from("198.51.100.7");
    assert_eq!(times(6, || visit("/login")).await, [200, 200, 429, 429, 429, 403]);
    assert_eq!(site.origin.count(), 2);
    browser.shows("3 refused").await;
    browser.click("[href='#/clients']").await;
    browser.click("[href='#/clients/198.51.100.7']").await;
    browser.shows("198.51.100.7 is blocked until").await;
    browser.shows("per-ip-ban\nbanned; refused").await;
    browser.fits_phone_and_desktop("console-client").await;

    browser.fill("[name=reason]", "ticket 4711").await;
    browser.click("[name=unban]").await;
    browser.shows("bans lifted: 1").await;
    eventually("its next request passes", async || visit("/").status().await == 200).await;
    browser.click("[name=reset]").await;
    browser.shows("198.51.100.7 is not blocked").await;
    // Until a remembered refusal has lapsed, a retry would earn the next ban.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    eventually("it may log in", async || visit("/login").status().await == 200).await;
    browser.click("[name=ban]").await;
    browser.shows("banned by an operator").await;
    eventually("it is shut out", async || visit("/").status().await == 403).await;
    let audit = || site.limiters[1].process.log();
    eventually("all three are audited", async || audit().matches("Sam (console)").count() == 3).await;
    assert!(audit().lines().any(|line| line.contains(r#""event":"unban""#) && line.contains("ticket 4711")));

    browser.click("#sign-out").await;
    browser.shows("Admin token").await;
    assert_eq!(browser.run("document.body.textContent.includes('198.51.100.7')").await, false);
}

#[tokio::test]
async fn markup_in_a_path_a_header_a_key_or_a_reason_stays_text() {
    let key = json!({"name": "key", "key": ["header:key"], "on_missing": "skip", "limit": 1, "window": "1h"});
    let policy =
        json!({"limits": [key], "routes": [{"name": "odd", "match": {"regex": "<i id=planted>|^/odd"}}]});
    let site =
        Site::start_small_with(Backend::Redis, policy, |it| it.edit(|it| it["node"]["id"] = json!(MARKUP)))
            .await;
    let request = || site.get("/odd%3Cb%20id=planted%3E").header("key", MARKUP).header("user-agent", MARKUP);
    assert_eq!(times(2, request).await, [200, 429]);
    view_when(&site.limiters[1], "it is counted", json!({}), |view| view["totals"]["refused"] == 1).await;
    let mut browser = open(&site).await;
    let shows_as_text = async |browser: &mut Browser, text: &str| {
        browser.shows(text).await;
        assert_eq!(browser.run("document.querySelectorAll('#planted, main img').length").await, 0);
    };
    shows_as_text(&mut browser, &format!("Envoy {MARKUP}")).await;
    browser.click("[href='#/routes']").await;
    shows_as_text(&mut browser, "<i id=planted>").await;
    browser.open("/#/routes/%3Cb%20id=planted%3E").await;
    shows_as_text(&mut browser, "<b id=planted>").await;

    browser.click("[href='#/clients']").await;
    browser.fill("[name=who]", &format!("{MARKUP}, 192.0.2.1")).await;
    browser.press("Enter", 13).await;
    shows_as_text(&mut browser, &format!("{MARKUP}, 192.0.2.1 is blocked")).await;
    browser.fill("[name=reason]", MARKUP).await;
    browser.click("[name=ban]").await;
    shows_as_text(&mut browser, &format!("banned by an operator: {MARKUP}")).await;
    browser.fits_phone_and_desktop("console-markup").await;
    let parse = "try { document.createElement('p').innerHTML = '<b>' } catch (error) { error.name }";
    assert_eq!(browser.run(parse).await, "TypeError", "the page's policy forbids parsing markup at all");
}

#[tokio::test]
async fn it_says_when_redis_or_the_limiter_is_gone_and_recovers() {
    let mut site = start(shop()).await;
    let mut browser = open(&site).await;
    site.redis[0].process.kill();
    browser.shows("Redis does not answer this limiter").await;
    browser.fits_phone_and_desktop("console-no-redis").await;
    site.redis[0].restart().await;
    browser.click("[href='#/routes']").await;
    browser.shows("/login").await;
    site.limiters[1].process.kill();
    browser.shows("The limiter does not answer. These figures are from").await;
    site.limiters[1].restart().await;
    browser.shows("Live").await;
}

#[tokio::test]
async fn an_ipv6_client_at_a_limit_has_one_name_and_is_pointed_from_unban_to_reset() {
    let (site, network) = (start(shop()).await, "2001:db8:0:a500::/64");
    let visit = || site.envoys[0].get("/login").from("2001:db8:0:a500:1:2:3:4");
    assert_eq!(times(3, visit).await, [200, 200, 429]);
    assert_eq!(site.origin.count(), 2);
    let mut browser = open(&site).await;
    browser.click("[href='#/clients']").await;
    browser.shows("Over its limit").await;
    let names = "Array.from(document.querySelectorAll('[data-steady] a[href^=\"#/clients/\"]'), it => it.textContent)";
    browser.shows("Most refused").await;
    let wider = "2001:db8::/48";
    assert_eq!(
        browser.run(&format!("{names}.join()")).await,
        [network, network, wider, wider, network].join(",")
    );

    browser.fill("[name=who]", network).await;
    browser.press("Enter", 13).await;
    browser.shows("2001:db8:0:a500:: is blocked until").await;
    browser.click("[name=unban]").await;
    browser.shows("Unban does not lift a limit. Use “Reset counts”.").await;
    assert_eq!(browser.run("document.body.textContent.includes('Done')").await, false);
    browser.click("[name=reset]").await;
    browser.shows("is not blocked").await;
}

#[tokio::test]
async fn a_rule_that_refuses_a_proxy_is_not_taken_for_good_news() {
    let rule = json!({"name": "access", "when": {"not": {"from": "ip", "cidr": ["192.0.2.0/24"]}}});
    let site = start(json!({"rules": [rule]})).await;
    assert_eq!(times(25, || site.get("/").from("10.0.0.5")).await, [403; 25]);
    assert_eq!(site.origin.count(), 0);
    let mut browser = open(&site).await;
    browser.shows("Check the refusals").await;
    browser.shows("went to the private address 10.0.0.5").await;
    browser.click("[href='#/clients']").await;
    browser.click("[href='#/clients/10.0.0.5']").await;
    browser.shows("10.0.0.5: no block found").await;
    browser.shows("-/access (a rule)").await;
}
