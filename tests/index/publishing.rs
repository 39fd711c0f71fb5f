//! Filling an index, and what it then answers.

use serde_json::json;

use crate::support::client;
use crate::support::envoy::Envoy;
use crate::support::index::{Desk, Layout, publish, refused, start, start_small, tweet};
use crate::support::limiter::Limiter;
use crate::support::origin::Origin;
use crate::support::process::{ADMIN_TOKEN, TOKEN, eventually};
use crate::support::redis::Redis;
use crate::support::site::{Answer, Backend, Site, per_ip, times, unix_ms, with_limiter};

#[tokio::test]
async fn only_what_is_proved_absent_is_refused() {
    for (backend, layout, kind) in
        [(Backend::Redis, Layout::Days, "bitmap"), (Backend::Cluster, Layout::Snowflake, "bloom")]
    {
        // Small enough that `status` counts a whole Bloom filter: a sample's error would change with the date.
        let (site, desk) = start_small(backend, layout.policy(json!({"capacity": 4000}))).await;
        let (real, guesses) = (layout.ids(0..10), layout.ids(10..20));
        assert_eq!(refused(&site, &guesses).await, 0, "before any load");
        assert_eq!(site.decisions("index", "unknown").await, 200);
        assert_eq!(desk.status()["state"], "not_loaded");

        assert!(desk.load(&real).stdout.starts_with("loaded 203 IDs"));
        assert_eq!([refused(&site, &real).await, refused(&site, &guesses).await], [0, 200]);
        assert_eq!(refused(&site, &[layout.id(25, 1)]).await, 1, "a day with no ID");
        assert_eq!(site.get(&format!("/content/{:020}", real[0])).status().await, 200);
        assert_eq!(site.request("PUT", &format!("/content/{}", guesses[0])).status().await, 200);

        let status = desk.status();
        assert_eq!([&status["state"], &status["kind"]], ["whole", kind]);
        assert!((180..220).contains(&status["ids"].as_u64().unwrap()), "{status}");
        for redis in &site.redis {
            let parts = Vec::from_iter(redis.keys().await.into_iter().filter(|key| key.contains(":part:")));
            assert!(!parts.is_empty(), "the parts are spread");
            let life_ms: i64 = redis.run(&["PTTL", &parts[0]]).await;
            assert!((1..33 * 86_400_000).contains(&life_ms), "{life_ms}");
        }
    }
}

#[tokio::test]
async fn todays_ids_wait_for_the_watermark_unless_fresh_ones_are_checked() {
    let (site, desk) = start_small(Backend::Redis, Layout::Snowflake.policy(json!({}))).await;
    desk.load(&Layout::Snowflake.ids(0..1));
    let now_ms = unix_ms();
    let (real, guess, later) = (tweet(now_ms - 2000), tweet(now_ms - 2000) + 1, tweet(now_ms));
    assert_eq!(refused(&site, &[real, guess]).await, 0);
    let reply = publish(site.limiters[0].address, json!({"ids": [real], "watermark": now_ms - 1000})).await;
    assert_eq!(reply.json(), json!({"loaded": true, "skipped": {}}));
    assert_eq!([refused(&site, &[real, later]).await, refused(&site, &[guess]).await], [0, 1]);

    let (site, desk) = start_small(Backend::Redis, Layout::Days.policy(json!({"fresh": "check"}))).await;
    desk.load(&[Layout::Days.id(0, 1)]);
    assert_eq!(refused(&site, &[Layout::Days.id(0, 1), Layout::Days.id(0, 2)]).await, 1);
}

#[tokio::test]
async fn ids_arrive_by_route_by_header_and_by_stream() {
    let layout = Layout::Days;
    let (site, desk) = start(Backend::Redis, layout.policy(json!({"fresh": "check"}))).await;
    let ([early, posted, named, streamed, retried], redis) =
        ([1, 2, 3, 4, 5].map(|n| layout.id(0, n)), &site.redis[0]);
    let limiter = site.limiters[0].address;
    assert_eq!(publish(limiter, json!({"ids": [early]})).await.json()["loaded"], false);
    desk.load(&layout.ids(0..1));
    assert_eq!(refused(&site, &[early, posted, named, streamed, retried]).await, 4);

    for _ in 0..2 {
        assert_eq!(publish(limiter, json!({"ids": [posted.to_string()]})).await.status, 200);
    }
    let created = site.envoys[0]
        .post("/new")
        .answered_with("x-nilgate-publish", &format!("content={named}"))
        .send()
        .await;
    assert_eq!(created.header("x-nilgate-publish"), None);
    assert_eq!(
        site.envoys[0].get(&format!("/content/{named}")).status().await,
        200,
        "at once on its own Envoy"
    );
    let inbox = "ng1:default:inbox:content";
    redis.run::<()>(&["XADD", inbox, "*", "id", "not an ID"]).await;
    redis.run::<()>(&["XADD", inbox, "*", "id", &streamed.to_string()]).await;
    eventually("all arrive", async || refused(&site, &[posted, posted, named, named, streamed]).await == 0)
        .await;

    let (logs, before) = (
        || String::from_iter(site.limiters.iter().map(|it| it.process.log())),
        desk.status()["watermark_ms"].clone(),
    );
    redis
        .run::<()>(&["XADD", inbox, "*", "ids", &retried.to_string(), "watermark", &unix_ms().to_string()])
        .await;
    eventually("the misspelt field is named", async || logs().contains("ids is no field")).await;
    assert!(before.is_u64() && desk.status()["watermark_ms"] == before);

    let add = format!(
        "redis.call('XADD', '{inbox}', '*', 'id', '{retried}') redis.call('SET', KEYS[1], 'in the way')"
    );
    redis.run::<()>(&["EVAL", &add, "1", "ng1:default:index:{content}:journal"]).await;
    eventually("the stream meets the failure", async || logs().contains("will keep trying")).await;
    assert_eq!(publish(limiter, json!({"ids": [retried]})).await.status, 503);
    redis.run::<()>(&["DEL", "ng1:default:index:{content}:journal"]).await;
    eventually("it is retried", async || refused(&site, &[retried]).await == 0).await;
    eventually("the stream is emptied", async || redis.run::<u64>(&["XLEN", inbox]).await == 0).await;
}

#[tokio::test]
async fn only_the_publishers_token_publishes_and_bad_notices_say_why() {
    let (site, desk) = start_small(Backend::Redis, Layout::Days.policy(json!({}))).await;
    let (limiter, id) = (site.limiters[0].address, Layout::Days.id(3, 99));
    desk.load(&Layout::Days.ids(0..1));
    for token in [TOKEN, ADMIN_TOKEN, ""] {
        let request = client::request(limiter, "POST", "/v1/ids/default/content").json(&json!({"ids": [id]}));
        assert_eq!(request.header("authorization", format!("Bearer {token}")).status().await, 401);
    }
    site.post("/new").header("x-nilgate-publish", id.to_string()).send().await;
    for (notice, status, cause) in [
        (json!({"id": id}), 400, "unknown field"),
        (json!({"ids": [id, 1.23e18]}), 400, "is not an ID"),
        (json!({"ids": [id], "watermark": 1_767_225_600}), 400, "not seconds"),
        (json!({"ids": vec![id; 1001]}), 413, "the most is 1000"),
        (json!({"ids": [Layout::Days.id(99, 0)]}), 200, "too_old"),
    ] {
        let reply = publish(limiter, notice).await;
        assert!(reply.status == status && reply.text().contains(cause), "{} {}", reply.status, reply.text());
    }
    assert_eq!(refused(&site, &[id]).await, 1);
}

#[tokio::test]
async fn a_refused_guess_spends_nothing_of_a_shared_limit_and_shares_its_callout() {
    let mut policy = Layout::Days.policy(json!({}));
    policy["routes"][0]["limits"] = json!([{"name": "all", "key": [], "limit": 2, "window": "1h"}]);
    let (site, desk) = start_small(Backend::Cluster, policy).await;
    desk.load(&Layout::Days.ids(0..1));
    let get = |n| site.get(&format!("/content/{}", Layout::Days.id(3, n)));
    assert_eq!(times(3, || get(1)).await, [404; 3]);
    assert_eq!(times(3, || get(0)).await, [200, 200, 429]);
    assert_eq!(site.events("batch").await, 6);
}

#[tokio::test]
async fn an_id_that_was_found_waits_for_nothing_until_the_origin_loses_it() {
    let mut policy = Layout::Days.policy(json!({}));
    policy["routes"][0]["empty"] = json!({"remember": {}});
    let (site, desk) = start_small(Backend::Redis, policy).await;
    desk.load(&Layout::Days.ids(0..1));
    let get = |n| site.get(&format!("/content/{}", Layout::Days.id(3, n)));
    assert_eq!((times(5, || get(0)).await, site.decisions("-", "waited").await), (vec![200; 5], 1));
    assert_eq!((times(2, || get(1)).await, site.decisions("-", "waited").await), (vec![404; 2], 3));
    eventually("the miss is remembered", async || {
        get(0).answered(404).send().await.header("x-nilgate-reason") == Some("remembered_miss")
    })
    .await;
}

#[tokio::test]
async fn the_index_may_have_its_own_redis_and_limits_hold_without_it() {
    let (counts, mut indexes, origin) = (Redis::start().await, Redis::start().await, Origin::start().await);
    let mut policy = Layout::Days.policy(json!({}));
    policy["routes"][0]["limits"] = json!([per_ip(2, "1h")]);
    Desk::new(&policy, &indexes.url()).load(&Layout::Days.ids(0..1));
    let limiter = Limiter::start_with(&["--redis", &counts.url(), "--index-redis", &indexes.url()]).await;
    let envoy = Envoy::builder(&with_limiter(policy), origin.address).limiter(limiter.address).start().await;
    let guess = || envoy.get(&format!("/content/{}", Layout::Days.id(3, 1)));
    assert_eq!(guess().status().await, 404);
    indexes.process.kill();
    assert_eq!(times(2, guess).await, [200, 429], "the first guess spent its client's limit too");
    assert!(counts.keys().await.iter().any(|key| key.contains(":sw:")));
    assert!(!counts.keys().await.iter().any(|key| key.contains("index") || key.contains(":part:")));
}

#[tokio::test]
async fn a_shadow_index_blocks_nothing_and_counts_each_disagreement() {
    let mut policy = Layout::Days.policy(json!({}));
    policy["indexes"]["next"] = json!({});
    policy["routes"][0]["id"]["shadow_index"] = json!("next");
    let (site, desk) = start_small(Backend::Redis, policy).await;
    let [both, only_live, only_shadow, deleted] = [0, 1, 2, 3].map(|n| Layout::Days.id(3, n));
    desk.load(&[both, only_live, deleted]);
    desk.write(&[both, only_shadow]);
    desk.run("ids load --index next ids.txt").succeeds();

    assert_eq!([refused(&site, &[both, only_live]).await, refused(&site, &[only_shadow]).await], [0, 1]);
    assert_eq!(site.get(&format!("/content/{deleted}")).answered(404).send().await.text(), "ok");
    let counts = async |site: &Site, gate| {
        [site.decisions(gate, "wrongly_absent").await, site.decisions(gate, "false_positive").await]
    };
    assert_eq!([counts(&site, "index").await, counts(&site, "shadow_index").await], [[0, 1], [1, 0]]);
    assert_eq!(site.decisions("shadow_index", "overruled").await, 1);
    eventually("the ID is logged", async || site.log().contains(&format!("would refuse id={only_live}")))
        .await;
}

#[tokio::test]
async fn the_acl_user_in_the_manual_can_fill_and_ask_an_index() {
    let (redis, origin) = (Redis::start().await, Origin::start().await);
    for command in include_str!("../../docs/limiter.md").lines().filter(|it| it.starts_with("ACL SETUSER")) {
        redis.run::<()>(&Vec::from_iter(command.split(' '))).await;
    }
    let (url, layout) = (format!("redis://nilgate:PASSWORD@{}", redis.address), Layout::Snowflake);
    let mut policy = layout.policy(json!({}));
    policy["routes"][0]["empty"]["remember"] = json!({});
    let (limiter, desk) = (Limiter::start(&url).await, Desk::new(&policy, &url));
    let envoy = Envoy::builder(&with_limiter(policy), origin.address).limiter(limiter.address).start().await;
    let status = async |n| envoy.get(&format!("/content/{}", layout.id(3, n))).status().await;
    desk.load(&layout.ids(0..1));
    assert_eq!(publish(limiter.address, json!({"ids": [layout.id(3, 1)]})).await.status, 200);
    redis.run::<()>(&["XADD", "ng1:default:inbox:content", "*", "id", &layout.id(3, 2).to_string()]).await;
    eventually("the stream is read", async || status(2).await == 200).await;
    desk.load(&layout.ids(0..1));
    assert_eq!([status(0).await, status(1).await, status(3).await], [200, 200, 404]);
    assert_eq!(desk.status()["state"], "whole");
    assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}
