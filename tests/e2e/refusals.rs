//! What people and programs are told when they are refused.

use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::process::eventually;
use crate::support::shell::Shell;
use crate::support::site::{Backend, Site};

const MARKUP: &str = "\"</p><script>document.title='run'</script> {{reference}} @@nonce@@ \\";

fn limited(message: &str) -> Value {
    json!({"name": "search", "match": {"path": "/search"}, "limits": [
        {"name": "per-client", "key": ["ip"], "limit": 1, "window": "15m", "message": message},
    ]})
}

#[tokio::test]
async fn a_person_reads_why_and_until_when_and_gets_a_reference_that_is_in_the_log() {
    let site = Site::start_small(Backend::Embedded, json!({"routes": [limited("")]})).await;
    for (language, wait) in [("en", "You can try again in"), ("zh-CN", "分钟后重试")] {
        let mut browser = Browser::start(site.address(), language).await;
        browser.open("/search").await;
        browser.open("/search").await;
        browser.shows(wait).await;
        let reference = browser.run("document.querySelector('code').innerText").await;
        let line = format!("reason=limit reference={}", reference.as_str().unwrap());
        eventually("it is logged", async || site.log().contains(&line)).await;
        assert_eq!(browser.run("document.querySelector('time').innerText.includes('UTC')").await, false);
        browser.fits_phone_and_desktop(&format!("refusal-{language}")).await;
    }
    assert_eq!(site.get("/search").send().await.json()["reason"], "limit");
}

#[tokio::test]
async fn values_stay_text_in_every_body() {
    let mut own = limited(MARKUP);
    own["refusal"] = json!({"page": "<style>a{}</style><p title='{{ detail }}'>{{status}} {{language}}"});
    let mut plain = limited(MARKUP);
    plain["name"] = json!("plain");
    plain["match"]["path"] = json!("/plain");
    let body = json!({"code": "{{status}}", "wait": "{{retry_after}}", "error": {"text": "No: {{detail}}", "{{status}}": "{{status}}!"}});
    let site =
        Site::start_small(Backend::Embedded, json!({"refusal": {"json": body}, "routes": [own, plain]}))
            .await;
    for path in ["/search", "/plain"] {
        assert_eq!(site.get(path).status().await, 200);
        let page = site.get(path).header("accept", "text/html").send().await;
        assert_eq!((page.status, page.header("content-type")), (429, Some("text/html; charset=utf-8")));
        assert!(
            page.text().contains("&lt;script&gt;document.title=&#x27;run&#x27;")
                && page.text().contains("{{reference}} @@nonce@@")
        );
        assert_eq!(page.text().ends_with("'>429 en"), path == "/search");
        let reply = site.get(path).send().await;
        let wait: u64 = reply.header("retry-after").unwrap().parse().unwrap();
        assert_eq!(
            reply.json(),
            json!({"code": 429, "wait": wait, "error": {"text": format!("No: {MARKUP}"), "429": "429!"}})
        );
    }
}

#[tokio::test]
async fn pages_can_be_turned_off_and_a_mistyped_value_is_an_error() {
    let site =
        Site::start_small(Backend::Embedded, json!({"refusal": {"page": false}, "deny": ["192.0.2.1"]}))
            .await;
    assert_eq!(
        site.get("/").from("192.0.2.1").header("accept", "text/html").send().await.json()["reason"],
        "listed"
    );
    Shell::with(json!({"refusal": {"page": "{{referense}}"}}).to_string())
        .nilgate("check policy.json")
        .fails(1, "did you mean `reference`");
}
