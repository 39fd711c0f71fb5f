//! Looking clients up, from the policy that the Envoys announce.

use serde_json::{Value, json};

use super::{call, start};
use crate::support::envoy::SECRET;
use crate::support::limiter::Limiter;
use crate::support::process::{ADMIN_TOKEN, TOKEN, eventually};
use crate::support::site::times;

const KEY_SECRET: &str = "a-key-secret-for-tests-0123456789abc";
const PARTNERS_KEY: &str = "a-partners-api-key";

fn policy() -> Value {
    let account = json!({"name": "account", "key": [{"from": "query:user", "as": "email"}], "on_missing": "skip",
        "limit": 1, "window": "1h"});
    let phone = json!({"name": "phone", "key": [{"from": "query:to", "as": "phone", "country": "US"}],
        "on_missing": "skip", "limit": 1, "window": "1h"});
    let partner =
        json!({"name": "partner", "action": "allow", "when": {"from": "header:key", "in": [PARTNERS_KEY]}});
    json!({"namespace": "shop", "secrets": [SECRET], "key_secret": KEY_SECRET, "rules": [partner],
        "limits": [account, phone]})
}

#[tokio::test]
async fn an_account_and_a_phone_are_found_and_reset_though_redis_holds_no_secret_and_no_name() {
    let site = start(policy()).await;
    let redis = &site.redis[0];
    let with_secret = async |secret| {
        let limiter =
            Limiter::launch(|it| it.args(["--redis", &redis.url()]).env("NILGATE_KEY_SECRET", secret)).await;
        limiter.ready().await;
        limiter
    };
    let (right, wrong) = (with_secret(KEY_SECRET).await, with_secret(SECRET).await);
    let ask = async |limiter: &Limiter, name: &str, deed: Value| {
        let errand =
            json!({"site": "shop", "names": [name], "deed": deed, "operator": "Sam", "reason": "ticket 7"});
        call(limiter.address, "client", ADMIN_TOKEN, &errand).await
    };
    for (path, name, gate) in [
        ("/?user=ann@example.com", "Ann@Example.com", "account"),
        ("/?to=2025550143", "+1 202 555 0143", "phone"),
    ] {
        assert_eq!(times(2, || site.get(path)).await, [200, 429]);
        for (limiter, cause) in
            [(&site.limiters[0], "in NILGATE_KEY_SECRET"), (&wrong, "is not the policy's")]
        {
            let reply = ask(limiter, name, Value::Null).await;
            assert!(reply.status == 400 && reply.text().contains(cause), "{reply:?}");
        }
        let found = ask(&right, name, Value::Null).await.json();
        assert_eq!((&found["blocked"], &found["findings"][0]["gate"]), (&json!(true), &json!(gate)));
        assert_eq!(ask(&right, name, json!("reset")).await.json()["blocked"], false);
        eventually("it passes", async || site.get(path).status().await == 200).await;
    }
    let audited = r#""operator":"Sam (console)","detail":"ticket 7""#;
    eventually("both are audited", async || right.process.log().matches(audited).count() == 2).await;

    let mut stored = right.process.log();
    for key in redis.keys().await {
        let value: Vec<u8> = redis.try_run(&["GET", &key]).await.unwrap_or_default();
        stored.extend([key, String::from_utf8_lossy(&value).into()]);
    }
    assert!(stored.contains("partner"), "the policy's outline is among them");
    for private in [SECRET, KEY_SECRET, TOKEN, ADMIN_TOKEN, PARTNERS_KEY, "example.com", "5550143"] {
        assert!(!stored.contains(private), "{private}");
    }
}

#[tokio::test]
async fn mistakes_are_named() {
    let site = start(super::shop()).await;
    for (errand, cause) in [
        (json!({"site": "shop", "names": []}), "give an address"),
        (json!({"site": "shop", "names": ["192.0.2.0/24", "ann"]}), "a network by itself"),
        (json!({"site": "shop", "names": ["ann"], "deed": {"ban": "1h"}}), "add a lockout"),
        (json!({"site": "shop", "names": ["192.0.2.1"], "deed": {"ban": "900d"}}), "at most 180d"),
        (json!({"site": "shop", "names": ["192.0.2.1"], "deed": "unban", "reason": "a\nb"}), "one line"),
        (json!({"site": "other", "names": ["192.0.2.1"]}), "No Envoy has announced"),
        (json!({"site": "{a}", "names": ["192.0.2.1"]}), "must be a namespace"),
    ] {
        let reply = call(site.limiters[0].address, "client", ADMIN_TOKEN, &errand).await;
        assert!(reply.status == 400 && reply.text().contains(cause), "{errand}: {reply:?}");
    }
}
