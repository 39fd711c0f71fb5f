//! A Redis that invented keys have filled.

use nilgate_engine::meter::Meter;
use nilgate_engine::protocol::{Change, Feed, FeedEntry, Strike, SyncRequest};

use crate::rig::{Caller, Draw, HOUR_MS, Rig, batch, hourly, key};
use crate::support::process::eventually;
use crate::support::redis::Redis;

const FLOOD: u32 = 60_000;
/// Redis 8 evicts keys to make room for Lua's garbage, and gives up when a sample of the thinned table finds none.
/// So the room is large beside what one batch leaves behind.
const BATCH: u32 = 100;
const ROOM_BYTES: u64 = 3 << 20;
const FULL: &str = "nilgate_limiter_redis_full";

async fn with_little_room(policy: &str) -> Rig {
    // With the default five samples, eviction may never come upon the key that it should take first.
    let rig =
        Rig::on(Redis::start_with(&["--maxmemory-policy", policy, "--maxmemory-samples", "20"]).await, &[])
            .await;
    let most = rig.redis.info("used_memory").await.parse::<u64>().unwrap() + ROOM_BYTES;
    rig.redis.run::<()>(&["CONFIG", "SET", "maxmemory", &most.to_string()]).await;
    rig
}

/// Asks about [`FLOOD`] new clients, and returns how many got a verdict.
async fn flood(caller: &Caller, window_ms: u64) -> u32 {
    let (draw, mut answered) = (Draw::new("flood", Meter::sliding_window(5, window_ms), 0), 0);
    for first in (0..FLOOD).step_by(BATCH as usize) {
        let questions = Vec::from_iter((first..first + BATCH).map(|client| vec![draw.client(client)]));
        answered +=
            caller.send(&batch("test", &[], &questions)).await.unwrap().iter().flatten().count() as u32;
    }
    answered
}

#[tokio::test]
async fn under_noeviction_refusals_stand_and_the_rest_get_no_verdict() {
    let rig = with_little_room("noeviction").await;
    let (Rig { caller, limiter, redis }, abuser, customer) = (&rig, hourly("a", 1, 0), hourly("a", 5, 1));
    let entry = FeedEntry { feed: Feed::Tags, ttl_ms: HOUR_MS, body: "tag".into() };
    caller.sync(SyncRequest { publish: vec![entry.clone()], ..SyncRequest::default() }).await;
    assert!(caller.fits(&[&abuser, &customer]).await);
    assert!((1000..FLOOD / 2).contains(&flood(caller, HOUR_MS).await));

    // Just at its limit Redis is full or not by turns, as its buffers come and go.
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1mb"]).await;
    eventually("it is seen to be full", async || limiter.metric(FULL).await == 1).await;
    assert_eq!(limiter.get("/readyz").await.0, 200);
    let questions =
        [vec![customer.clone()], vec![abuser.clone(), customer.clone()], vec![customer.client(2)]];
    let verdicts = caller.send(&batch("test", &[], &questions)).await.unwrap();
    assert!(matches!(&verdicts[..], [None, Some(refusal), None] if refusal.wait_ms(0) > 0), "{verdicts:?}");
    let strikes = vec![Strike { name: "a".into(), key: key(0), after: 2, within_ms: HOUR_MS }];
    let sync =
        SyncRequest { strikes, publish: vec![entry], cursor: Some(String::new()), ..SyncRequest::default() };
    let response = caller.sync(sync).await;
    assert_eq!((response.marks.len(), response.marks_lost), (1, true));
    caller.settle(&abuser, Change::Reset).await;

    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!((caller.spent(&abuser).await, caller.spent(&customer).await), (0, 1));
    eventually("it is seen to have room", async || limiter.metric(FULL).await == 0).await;
    assert!(!limiter.process.log().contains("refuses a script"));
}

#[tokio::test]
async fn under_volatile_ttl_all_get_verdicts_and_the_shortest_windows_are_forgotten() {
    let rig = with_little_room("volatile-ttl").await;
    let [short, long] =
        [1, 100].map(|hours| Draw::new("a", Meter::sliding_window(1, hours * HOUR_MS), hours as u32));
    assert!(rig.caller.fits(&[&short, &long]).await);
    assert_eq!(flood(&rig.caller, 10 * HOUR_MS).await, FLOOD);
    assert!(rig.redis.run::<u32>(&["DBSIZE"]).await < FLOOD / 2);
    assert_eq!((rig.caller.spent(&short).await, rig.caller.spent(&long).await), (0, 1));
}
