//! The feeds of entries.

use nilgate_engine::base::Key;
use nilgate_engine::protocol::{
    BanEntry, Feed, FeedEntry, FeedEvent, FeedHorizon, LOOKUP_PATH, LookupResponse, MAX_BANS, MAX_BODY_BYTES,
    MAX_ENTRY_BYTES, MAX_FOUND_ENTRIES, MAX_SYNC_ITEMS, OperatorOrder, SyncRequest, SyncResponse,
};
use serde_json::json;

use crate::rig::{Caller, HOUR_MS, Rig, key};
use crate::support::client::request;
use crate::support::limiter::Limiter;
use crate::support::process::{ADMIN_TOKEN, eventually};
use crate::support::redis::Redis;

const TAGS: &str = "ng1:test:feed:tags:{test}";
const BANS: &str = "ng1:test:feed:bans:{test}";

fn entry(feed: Feed, body: impl ToString) -> FeedEntry {
    FeedEntry { feed, ttl_ms: HOUR_MS, body: body.to_string() }
}

async fn publish(caller: &Caller, marks: impl IntoIterator<Item = FeedEntry>) {
    for marks in Vec::from_iter(marks).chunks(MAX_SYNC_ITEMS) {
        let response = caller.sync(SyncRequest { publish: marks.into(), ..SyncRequest::default() }).await;
        assert_eq!(response, SyncResponse::default());
    }
}

async fn page(caller: &Caller, cursor: &mut String) -> SyncResponse {
    let response = caller.sync(SyncRequest { cursor: Some(cursor.clone()), ..SyncRequest::default() }).await;
    assert!(
        response.marks.len() <= MAX_SYNC_ITEMS
            && serde_json::to_vec(&response).unwrap().len() <= MAX_BODY_BYTES
    );
    *cursor = response.cursor.clone().unwrap();
    response
}

/// The bodies of all the entries after the cursor.
async fn catch_up(caller: &Caller, cursor: &mut String) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let SyncResponse { marks, more, .. } = page(caller, cursor).await;
        bodies.extend(marks.into_iter().map(|entry| entry.body));
        if !more {
            return bodies;
        }
    }
}

fn numbers(response: &SyncResponse) -> Vec<u32> {
    response.marks.iter().map(|entry| entry.body.parse().unwrap()).collect()
}

pub async fn look_up(limiter: &Limiter, subjects: &[Key]) -> LookupResponse {
    let call = request(limiter.address, "POST", LOOKUP_PATH)
        .header("authorization", format!("Bearer {ADMIN_TOKEN}"));
    let reply = call.json(&json!({"batch": {"namespace": "test"}, "subjects": subjects})).send().await;
    assert_eq!(reply.status, 200, "{}", reply.text());
    serde_json::from_slice(&reply.body).unwrap()
}

/// Adds entries as a limiter does, but quickly, and past the cap too.
async fn fill(redis: &Redis, feed: &str, count: u32) {
    let script =
        "for _ = 1, ARGV[1] do redis.call('XADD', KEYS[1], '*', 'life', 3600000, 'body', 'other') end";
    for _ in 0..count / 10_000 {
        redis.run::<()>(&["EVAL", script, "1", feed, "10000"]).await;
    }
}

#[tokio::test]
async fn a_new_reader_gets_the_newest_first_and_new_entries_before_the_backlog() {
    let (Rig { caller, .. }, cursor) = (&Rig::start().await, &mut String::new());
    publish(caller, (0..1000).map(|number| entry(Feed::Bans, number))).await;
    let mut seen = numbers(&page(caller, cursor).await);
    assert_eq!(seen, Vec::from_iter(898..1000));
    publish(caller, (1000..1200).map(|number| entry(Feed::Bans, number))).await;
    let second = numbers(&page(caller, cursor).await);
    assert_eq!(second, Vec::from_iter(1000..1102));
    seen.extend(second);
    seen.extend(catch_up(caller, cursor).await.iter().map(|body| body.parse::<u32>().unwrap()));
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..1200));
}

#[tokio::test]
async fn a_new_reader_gets_no_ban_before_the_orders_that_came_after_it() {
    let Rig { caller, redis, .. } = &Rig::start().await;
    redis.run::<()>(&["XADD", BANS, "1-0", "life", &u64::MAX.to_string(), "body", "ban"]).await;
    publish(caller, (0..1000).map(|number| entry(Feed::Orders, number))).await;
    let bodies = catch_up(caller, &mut String::new()).await;
    let place = bodies.iter().position(|body| body == "ban").unwrap();
    assert!(bodies.len() == 1001 && place > 1000 - 102, "{place}: it is not in the last page");
}

#[tokio::test]
async fn a_redis_user_that_may_not_read_backwards_gets_every_entry_oldest_first() {
    let (Rig { caller, redis, .. }, cursor) = (&Rig::start().await, &mut String::new());
    publish(caller, (0..300).map(|number| entry(Feed::Bans, number))).await;
    page(caller, cursor).await;
    redis.run::<()>(&["ACL", "SETUSER", "default", "-xrevrange"]).await;
    for cursor in [cursor, &mut String::new()] {
        assert_eq!(catch_up(caller, cursor).await, Vec::from_iter((0..300).map(|number| number.to_string())));
    }
}

#[tokio::test]
async fn a_lookup_takes_few_calls_and_says_when_the_cap_has_trimmed_bans() {
    let Rig { caller, limiter, redis } = &Rig::start().await;
    publish(caller, [entry(Feed::Bans, key(1))]).await;
    fill(redis, BANS, 190_000).await;
    redis.run::<()>(&["CONFIG", "RESETSTAT"]).await;
    let found = look_up(limiter, &[key(1)]).await;
    assert_eq!((found.marks.len(), found.is_partial), (1, false));
    let stats = redis.info("cmdstat_xrange").await;
    let calls: u32 = stats.split([',', '=']).nth(1).unwrap().parse().unwrap();
    assert!(calls < 100, "{stats}");

    fill(redis, BANS, MAX_BANS + 10_000 - 190_000).await;
    publish(caller, [entry(Feed::Bans, "one more")]).await;
    // As when the entries that were left have ended.
    redis.run::<()>(&["XTRIM", BANS, "MAXLEN", "1"]).await;
    let found = look_up(limiter, &[key(1)]).await;
    assert_eq!((found.marks.len(), found.is_partial), (0, true));
}

#[tokio::test]
async fn a_lost_place_makes_lookups_partial_only_if_the_reader_holds_entries() {
    let (Rig { caller, limiter, redis }, cursor) = (&Rig::start().await, &mut String::new());
    publish(caller, [entry(Feed::Bans, "lost")]).await;
    catch_up(caller, cursor).await;
    let is_partial_after = async |held: &[FeedHorizon]| {
        caller
            .sync(SyncRequest { cursor: Some(cursor.clone()), held: held.into(), ..SyncRequest::default() })
            .await;
        look_up(limiter, &[key(1)]).await.is_partial
    };
    let held = [FeedHorizon { feed: Feed::Bans, ttl_ms: HOUR_MS }];
    assert!(!is_partial_after(&held).await);
    redis.run::<()>(&["FLUSHALL"]).await;
    assert!(!is_partial_after(&[]).await);
    assert!(is_partial_after(&held).await);
    assert!((1..=HOUR_MS).contains(&redis.run(&["PTTL", "ng1:test:feed:gap:{test}"]).await));
}

#[tokio::test]
async fn of_too_many_bans_on_one_account_the_customers_own_and_those_in_force_are_found() {
    let Rig { caller, limiter, .. } = &Rig::start().await;
    let account = key(1_000_000);
    let ban = |at| BanEntry {
        entry: key(at),
        subjects: vec![account, key(at)],
        at_ms: 1,
        count: 1,
        ..BanEntry::default()
    };
    publish(caller, (0..1500).map(|at| entry(Feed::Bans, json!(ban(at))))).await;
    let entries = |found: &LookupResponse| {
        Vec::from_iter(found.marks.iter().map(|it| it.event().and_then(FeedEvent::into_ban).unwrap().entry))
    };

    let found = look_up(limiter, &[account, key(0)]).await;
    assert!(found.is_partial && found.marks.len() == MAX_FOUND_ENTRIES && entries(&found).contains(&key(0)));

    let lift = |at| OperatorOrder::Ban(BanEntry { at_ms: 2, count: 0, ..ban(at) }).into_entry(HOUR_MS);
    publish(caller, (500..1500).map(lift)).await;
    let left = entries(&look_up(limiter, &[account]).await);
    assert!((0..500).all(|at| left.contains(&key(at))));
}

#[tokio::test]
async fn a_lookup_finds_a_ban_by_its_keys_and_not_by_its_note() {
    let Rig { caller, limiter, .. } = &Rig::start().await;
    let ban = |subject, note| {
        let ban = BanEntry { entry: key(9), subjects: vec![subject], note, count: 1, ..BanEntry::default() };
        OperatorOrder::Ban(ban).into_entry(HOUR_MS)
    };
    let own = ban(key(1), String::new());
    publish(caller, [own.clone(), ban(key(2), format!("like {}", key(1)))]).await;
    let found = look_up(limiter, &[key(1)]).await;
    assert_eq!(Vec::from_iter(found.marks.iter().map(FeedEntry::event)), [own.event()]);
}

#[tokio::test]
async fn a_reader_gets_each_entry_once_and_in_order() {
    let (Rig { caller, .. }, cursor) = (&Rig::start().await, &mut String::new());
    assert!(catch_up(caller, cursor).await.is_empty());
    for range in [0..1, 1..1500, 1500..1500, 1500..1756] {
        publish(caller, range.clone().map(|number| entry(Feed::Tags, number))).await;
        assert_eq!(catch_up(caller, cursor).await, Vec::from_iter(range.map(|number| number.to_string())));
    }
    assert_eq!(catch_up(caller, &mut String::new()).await.len(), 1756);
    assert!(catch_up(&caller.within("other"), &mut String::new()).await.is_empty());
}

#[tokio::test]
async fn an_entry_comes_with_the_life_that_it_has_left_and_not_after() {
    let Rig { caller, redis, .. } = &Rig::start().await;
    publish(caller, [FeedEntry { ttl_ms: 50, ..entry(Feed::Tags, "brief") }, entry(Feed::Tags, "long")])
        .await;
    eventually("the brief mark ends", async || catch_up(caller, &mut String::new()).await == ["long"]).await;
    let life_ms = async || page(caller, &mut String::new()).await.marks[0].ttl_ms;
    eventually("the other has aged as much", async || (1..=HOUR_MS - 50).contains(&life_ms().await)).await;
    publish(caller, [FeedEntry { ttl_ms: 1, ..entry(Feed::Tags, "later") }]).await;
    assert_eq!(redis.run::<u32>(&["XLEN", TAGS]).await, 2);
    assert!(redis.run::<u64>(&["PTTL", TAGS]).await > HOUR_MS / 2);
}

#[tokio::test]
async fn a_flood_of_one_kind_is_capped_and_holds_up_no_other() {
    let Rig { caller, redis, .. } = &Rig::start().await;
    publish(caller, (0..12_000).map(|number| entry(Feed::Resets, number))).await;
    publish(caller, [entry(Feed::Tags, "tag")]).await;
    assert!(page(caller, &mut String::new()).await.marks.iter().any(|entry| entry.body == "tag"));
    assert!((10_000..10_200).contains(&redis.run::<u32>(&["XLEN", "ng1:test:feed:resets:{test}"]).await));
}

#[tokio::test]
async fn entries_that_grow_in_json_still_fit_a_reply() {
    let (Rig { caller, .. }, body) = (&Rig::start().await, "\u{1}".repeat(MAX_ENTRY_BYTES));
    for feed in [Feed::Tags, Feed::Resets].repeat(3) {
        publish(caller, vec![entry(feed, &body); 100]).await;
    }
    assert_eq!(catch_up(caller, &mut String::new()).await, vec![body; 600]);
}

#[tokio::test]
async fn a_cursor_that_leads_nowhere_starts_again() {
    let (Rig { caller, redis, .. }, mut cursor) = (&Rig::start().await, String::new());
    publish(caller, [entry(Feed::Tags, "lost")]).await;
    assert_eq!(catch_up(caller, &mut cursor).await, ["lost"]);
    redis.run::<()>(&["SET", TAGS, "something else"]).await;
    assert!(catch_up(caller, &mut cursor.clone()).await.is_empty());
    publish(caller, [entry(Feed::Tags, "new")]).await;
    for mut cursor in [cursor, "nonsense".into(), "99999999999999-0,+,-".into(), "-".into()] {
        assert_eq!(catch_up(caller, &mut cursor).await, ["new"]);
        assert!(catch_up(caller, &mut cursor).await.is_empty());
    }
}
