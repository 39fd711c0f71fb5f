//! Who may call the limiter, and how it signs in to Redis.

use nilgate_engine::protocol::{BATCH_PATH, SYNC_PATH};

use crate::behaviour;
use crate::rig::{Rig, batch, hourly};
use crate::support::client::request;
use crate::support::limiter::Limiter;
use crate::support::process::{TOKEN, eventually, nilgate};
use crate::support::redis::{Cluster, Redis};

const MANUAL: &str = include_str!("../../docs/limiter.md");

#[tokio::test]
async fn a_callout_without_the_token_costs_redis_nothing() {
    let rig = Rig::start().await;
    let body = serde_json::to_value(batch("test", &[], &[vec![hourly("a", 1, 0)]])).unwrap();
    let post = |path| request(rig.limiter.address, "POST", path).json(&body);
    let wrong =
        ["Bearer ".into(), TOKEN.into(), format!("Bearer {TOKEN}x"), format!("Bearer {}", &TOKEN[1..])];
    for path in [BATCH_PATH, SYNC_PATH] {
        let reply = post(path).send().await;
        assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some("Bearer")));
        for offered in wrong.iter().map(String::as_bytes).chain([&b"Bearer \xff"[..]]) {
            assert_eq!(post(path).header("authorization", offered).status().await, 401);
        }
    }
    assert!(rig.redis.keys().await.is_empty());
    assert_eq!(post(BATCH_PATH).header("authorization", format!("bearer {TOKEN}")).status().await, 200);
    assert_eq!(rig.redis.keys().await.len(), 1);
}

#[tokio::test]
async fn an_empty_token_switches_the_routes_off() {
    let redis = Redis::start().await;
    let limiter = Limiter::launch(|it| it.env("NILGATE_REDIS", redis.url()).env("NILGATE_TOKEN", "")).await;
    limiter.ready().await;
    for path in [BATCH_PATH, SYNC_PATH] {
        let callout = request(limiter.address, "POST", path).header("authorization", "Bearer ").body("{}");
        assert_eq!(callout.status().await, 404);
    }
    eventually("it says why", async || limiter.process.log().contains("NILGATE_TOKEN is not set")).await;
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_explained_and_never_logged() {
    let redis = Redis::start_with(&["--requirepass", "open-sesame"]).await;
    for (login, cause) in [(":open-barley@", "WRONGPASS"), ("", "NOAUTH")] {
        let url = format!("redis://{login}{}", redis.address);
        let limiter = Limiter::launch(|it| it.args(["--redis", &url])).await;
        eventually("the cause is logged", async || limiter.process.log().contains(cause)).await;
        assert_eq!(limiter.get("/readyz").await.0, 503);
        assert!(!limiter.process.log().contains("barley"));
    }
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    let output = nilgate().args(["limiter", "--redis", "http://:open-sesame@127.0.0.1"]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(complaint.contains("Redis URL number 1") && !complaint.contains("sesame"), "{complaint}");
}

#[tokio::test]
async fn the_acl_user_in_the_manual_can_do_everything() {
    let cluster = Cluster::start().await;
    let command = MANUAL.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    for primary in &cluster.primaries {
        primary.run::<()>(&Vec::from_iter(command.split(' '))).await;
    }
    let url = format!("redis://nilgate:PASSWORD@{}", cluster.primaries[0].address);
    behaviour::check(&["--redis".into(), url], &Vec::from_iter(&cluster.primaries)).await;
    for primary in &cluster.primaries {
        assert_eq!(primary.run::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    }
}

#[tokio::test]
async fn the_url_chooses_the_database() {
    let redis = Redis::start().await;
    let limiter = Limiter::start(&format!("{}/3", redis.url())).await;
    assert!(crate::rig::Caller::connect(&limiter).await.fits(&[&hourly("a", 1, 0)]).await);
    assert!(redis.info("db3").await.starts_with("keys=1,"));
}
