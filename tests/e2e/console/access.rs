//! Who may use it.

use nilgate_engine::protocol::{ACT_PATH, BATCH_PATH, LOOKUP_PATH};
use serde_json::json;

use super::{call, shop, start};
use crate::support::client::{get, request};
use crate::support::limiter::Limiter;
use crate::support::process::{ADMIN_TOKEN, PUBLISH_TOKEN, TOKEN};
use crate::support::redis::Redis;
use crate::support::shell::{Outcome, Shell};

#[tokio::test]
async fn only_the_admin_token_or_its_session_reads_or_changes_anything() {
    let site = start(shop()).await;
    let [one, other] = [site.limiters[0].address, site.limiters[1].address];
    let ban = json!({"site": "shop", "names": ["192.0.2.1"], "deed": {"ban": "1h"}});
    for name in ["session", "view", "client"] {
        for token in [TOKEN, PUBLISH_TOKEN] {
            let reply = call(one, name, token, &ban).await;
            assert_eq!((reply.status, reply.text().trim()), (401, "the token is missing or wrong"));
        }
    }
    let signed_in = call(other, "session", ADMIN_TOKEN, &json!({})).await;
    assert_eq!(signed_in.header("set-cookie"), None);
    let session = signed_in.json()["session"].as_str().unwrap().to_owned();
    let look = json!({"site": "shop", "names": ["192.0.2.1"]});
    assert_eq!(call(one, "client", &session, &look).await.json()["blocked"], false, "on any limiter");

    assert_eq!(call(other, "view", &format!("9{session}"), &json!({})).await.status, 401);
    for path in ["/v1/console/session", BATCH_PATH, ACT_PATH] {
        let call = request(other, "POST", path).header("authorization", format!("Bearer {session}"));
        assert_eq!(call.json(&json!({})).status().await, 401, "{path}");
    }
}

#[tokio::test]
async fn guesses_are_limited_on_every_route_and_shut_nobody_out_who_is_in() {
    let redis = Redis::start().await;
    let limiter = Limiter::start(&redis.url()).await;
    let (address, nothing) = (limiter.address, json!({}));
    for _ in 0..20 {
        // All that another site's page can make a browser send.
        let form = request(address, "POST", "/v1/console/session").header("origin", "http://other.test");
        assert_eq!(form.body("token=guess").status().await, 401);
    }
    let session = call(address, "session", ADMIN_TOKEN, &nothing).await.json()["session"].clone();
    let is_in = async || call(address, "view", session.as_str().unwrap(), &nothing).await.status == 200;
    assert!(is_in().await);

    let paths = ["/v1/console/session", "/v1/console/view", "/v1/console/client", LOOKUP_PATH, ACT_PATH];
    let offer =
        |path, token| request(address, "POST", path).header("authorization", format!("Bearer {token}"));
    for path in paths.repeat(2) {
        assert_eq!(offer(path, "guess").status().await, 401);
    }
    for path in paths {
        let reply = offer(path, ADMIN_TOKEN).send().await;
        assert!(reply.status == 429 && reply.header("retry-after").is_some(), "{path}: {reply:?}");
    }
    assert!(is_in().await);
}

#[tokio::test]
async fn no_other_site_may_call_frame_or_script_it() {
    let redis = Redis::start().await;
    let limiter = Limiter::start(&redis.url()).await;
    let preflight = request(limiter.address, "OPTIONS", "/v1/console/client")
        .header("origin", "http://other.test")
        .header("access-control-request-method", "POST");
    assert_eq!(preflight.send().await.header("access-control-allow-origin"), None);
    for path in ["/", "/console/main.js", "/console/icon.svg"] {
        let reply = get(limiter.address, path).send().await;
        let policy = reply.header("content-security-policy").unwrap();
        assert!(reply.status == 200 && !policy.contains("unsafe") && !policy.contains('*'), "{policy}");
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    }
}

#[tokio::test]
async fn with_no_admin_token_it_is_off_and_says_so() {
    let redis = Redis::start().await;
    let limiter =
        Limiter::launch(|it| it.args(["--redis", &redis.url()]).env("NILGATE_ADMIN_TOKEN", "")).await;
    let (status, text) = limiter.get("/").await;
    assert!(status == 404 && text.contains("NILGATE_ADMIN_TOKEN"), "{text}");
    assert_eq!(call(limiter.address, "view", "", &json!({})).await.status, 404);
}

#[tokio::test]
async fn the_read_only_token_and_its_session_look_and_change_nothing() {
    const READ_TOKEN: &str = "a-read-token-for-tests-0123456789ab";
    let site = start(shop()).await;
    let url = site.redis[0].url();
    let limiter =
        Limiter::launch(|it| it.args(["--redis", &url]).env("NILGATE_READ_TOKEN", READ_TOKEN)).await;
    limiter.ready().await;
    let signed_in = call(limiter.address, "session", READ_TOKEN, &json!({})).await.json();
    assert_eq!(signed_in["read_only"], true);
    let ban = json!({"site": "shop", "names": ["192.0.2.1"], "deed": {"ban": "1h"}});
    for token in [READ_TOKEN, signed_in["session"].as_str().unwrap()] {
        assert_eq!(call(limiter.address, "client", token, &ban).await.status, 403);
        assert_eq!(call(limiter.address, "view", token, &json!({})).await.status, 200);
    }
    let shell = Shell::with("{}");
    let command = |name: &str| {
        let mut command =
            shell.command(&format!("{name} 192.0.2.1 --policy policy.json --limiter {}", limiter.address));
        Outcome::of(command.env("NILGATE_READ_TOKEN", READ_TOKEN))
    };
    command("ban").fails(1, "change nothing");
    assert!(command("inspect").succeeds().stdout.contains("not blocked"));

    let entry = json!({"feed": "bans", "ttl_ms": 1000, "body": "{}"});
    let smuggled = json!({"batch": {"namespace": "shop"}, "recalls": [entry]});
    let lookup =
        request(limiter.address, "POST", LOOKUP_PATH).header("authorization", format!("Bearer {READ_TOKEN}"));
    assert!(lookup.json(&smuggled).send().await.text().contains("may change nothing"));
}
