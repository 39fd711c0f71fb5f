//! Challenges in a real browser, on plain HTTP.

use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::envoy::Envoy;
use crate::support::process::{Process, eventually, free_address, nilgate};
use crate::support::site::{Backend, Site};

const MARKUP: &str = "<img src=x onerror=document.title='owned'> @@script@@ & \"more\"";

fn policy(challenge: Value) -> Value {
    let rule = json!({"name": "all", "when": {"from": "ip", "present": true}, "action": "challenge", "message": MARKUP});
    let route =
        json!({"name": "members", "match": {"prefix": "/members"}, "challenge": challenge, "rules": [rule]});
    json!({"secrets": [{"env": "NILGATE_SECRET"}], "routes": [route]})
}

async fn post_a_form(browser: &mut Browser) {
    browser.open("/").await;
    browser.shows("ok").await;
    let form = "<form method=post action=/members/save><input name=note value=hello></form>";
    browser.run(&format!("document.body.innerHTML = {form:?}; document.forms[0].submit()")).await;
    browser.shows("Your form has not been sent yet.").await;
}

#[tokio::test]
async fn the_proof_of_work_lands_on_the_original_url() {
    let site = Site::start(Backend::Embedded, policy(json!({}))).await;
    let mut browser = Browser::start(site.address(), "en").await;
    browser.open("/members//evil.example/?q=%3Cscript%3E#part").await;
    browser.shows("ok").await;
    eventually("the origin has it", async || {
        site.origin.seen().iter().any(|it| it.uri.path().starts_with("/members"))
    })
    .await;
    let landed = format!("{}/members//evil.example/?q=%3Cscript%3E#part", browser.site);
    assert_eq!(browser.run("[location.href, isSecureContext]").await, json!([landed, false]));
    browser.open("/members/next").await;
    eventually("the pass holds", async || {
        site.origin.seen().iter().any(|it| it.uri.path() == "/members/next")
    })
    .await;
    assert_eq!(site.decisions("all", "challenged").await, 1);
}

#[tokio::test]
async fn the_page_shows_progress_in_two_languages_and_markup_stays_text() {
    let site = Site::start(Backend::Embedded, policy(json!({"difficulty": 28}))).await;
    for (language, title) in [("en", "A quick check"), ("zh-CN", "安全验证")] {
        let mut browser = Browser::start(site.address(), language).await;
        // Else one page in a hundred would be solved while it is looked at.
        browser.call("Page.enable", json!({})).await;
        browser
            .call("Page.addScriptToEvaluateOnNewDocument", json!({"source": "Math.clz32 = () => 0"}))
            .await;
        browser.open("/members").await;
        browser.shows(MARKUP).await;
        eventually("the bar moves", async || browser.run("bar.value > 0").await == true).await;
        assert_eq!(browser.run("[document.title, document.images.length]").await, json!([title, 0]));
        let tree = browser.call("Accessibility.getFullAXTree", json!({})).await;
        let node = |role: &str| {
            tree["nodes"].as_array().unwrap().iter().find(|it| it["role"]["value"] == role).cloned()
        };
        assert_eq!(node("heading").unwrap()["name"]["value"], title);
        assert!(node("status").is_some() && node("progressbar").unwrap()["name"]["value"] != "");
        browser.fits_phone_and_desktop(&format!("work-{language}")).await;
    }
    assert_eq!(site.origin.count(), 0);
}

#[tokio::test]
async fn a_challenged_form_is_sent_whole_when_its_user_says_so() {
    let site = Site::start(Backend::Embedded, policy(json!({"difficulty": 8}))).await;
    let mut browser = Browser::start(site.address(), "en").await;
    post_a_form(&mut browser).await;
    browser.shows("Send the form").await;
    browser.fits_phone_and_desktop("form").await;
    let saved =
        || Vec::from_iter(site.origin.seen().into_iter().filter(|it| it.uri.path() == "/members/save"));
    assert!(saved().is_empty());
    browser.press("Enter", 13).await;
    eventually("the origin has the form", async || !saved().is_empty()).await;
    assert_eq!(Vec::from_iter(saved().iter().map(|it| &it.body[..])), [b"note=hello"]);
}

#[tokio::test]
async fn the_demos_slider_earns_a_pass_by_keyboard() {
    let origin = free_address();
    let mut process = Process::spawn(nilgate().args(["demo-origin", "--listen", &origin.to_string()]));
    process.listening(origin).await;
    let envoy = Envoy::builder(&policy(json!({"url": "/captcha"})), origin).start().await;
    let mut browser = Browser::start(envoy.address, "en").await;
    post_a_form(&mut browser).await;
    browser.shows("in a new tab").await;
    browser.fits_phone_and_desktop("form-page").await;

    browser.open("/members?page=2&sort=a%20b").await;
    browser.shows("Slide to continue").await;
    browser.run("document.querySelector('input').focus()").await;
    browser.press("Enter", 13).await;
    browser.shows("That missed").await;
    browser.fits_phone_and_desktop("slider").await;
    let gap = browser
        .run("document.querySelector('input').focus(), document.querySelector('rect').x.baseVal.value")
        .await;
    for _ in 0..gap.as_u64().unwrap() {
        browser.press("ArrowRight", 39).await;
    }
    browser.press("Enter", 13).await;
    let back = json!([format!("{}/members?page=2&sort=a%20b", browser.site), "ok\n"]);
    eventually("it is back", async || browser.run("[location.href, document.body.innerText]").await == back)
        .await;
}

/// The figure in the manual: `cargo test --test e2e -- --ignored --nocapture solving_time`.
#[tokio::test]
#[ignore = "a measurement"]
async fn solving_time() {
    let site = Site::start(Backend::Embedded, policy(json!({"per_address": 1000}))).await;
    let (mut browser, mut times) = (Browser::start(site.address(), "en").await, Vec::new());
    for visit in 0..40 {
        browser.run("sessionStorage.clear()").await;
        browser.call("Network.clearBrowserCookies", json!({})).await;
        let (path, start) = (format!("/members/{visit}"), std::time::Instant::now());
        browser.open(&path).await;
        eventually("it lands", async || site.origin.seen().iter().any(|it| it.uri.path() == path)).await;
        times.push(start.elapsed());
        browser.shows("ok").await;
    }
    assert_eq!(site.decisions("all", "challenged").await, 40);
    times.sort();
    println!("median {:.0?}, nine in ten {:.0?}, slowest {:.0?}", times[20], times[35], times[39]);
}
