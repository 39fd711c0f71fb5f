//! The feeds of marks.

use nilgate_engine::protocol::{Feed, MAX_BODY_BYTES, MAX_MARK_BYTES, MAX_SYNC_ITEMS, Mark, Sync, Synced};

use crate::rig::{Caller, HOUR_MS, Rig};
use crate::support::process::eventually;

const TAGS: &str = "ng1:test:feed:tags:{test}";

fn mark(feed: Feed, body: impl ToString) -> Mark {
    Mark { feed, ttl_ms: HOUR_MS, body: body.to_string() }
}

async fn publish(caller: &Caller, marks: impl IntoIterator<Item = Mark>) {
    for marks in Vec::from_iter(marks).chunks(MAX_SYNC_ITEMS) {
        let synced = caller.sync(Sync { publish: marks.into(), ..Sync::default() }).await;
        assert_eq!(synced, Synced::default());
    }
}

async fn page(caller: &Caller, cursor: &mut String) -> Synced {
    let synced = caller.sync(Sync { cursor: Some(cursor.clone()), ..Sync::default() }).await;
    assert!(
        synced.marks.len() <= MAX_SYNC_ITEMS && serde_json::to_vec(&synced).unwrap().len() <= MAX_BODY_BYTES
    );
    *cursor = synced.cursor.clone().unwrap();
    synced
}

/// The bodies of all the marks after the cursor.
async fn catch_up(caller: &Caller, cursor: &mut String) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let Synced { marks, more, .. } = page(caller, cursor).await;
        bodies.extend(marks.into_iter().map(|mark| mark.body));
        if !more {
            return bodies;
        }
    }
}

#[tokio::test]
async fn a_reader_gets_each_mark_once_and_in_order() {
    let (Rig { caller, .. }, cursor) = (&Rig::start().await, &mut String::new());
    assert!(catch_up(caller, cursor).await.is_empty());
    for range in [0..1, 1..1500, 1500..1500, 1500..1756] {
        publish(caller, range.clone().map(|number| mark(Feed::Tags, number))).await;
        assert_eq!(catch_up(caller, cursor).await, Vec::from_iter(range.map(|number| number.to_string())));
    }
    assert_eq!(catch_up(caller, &mut String::new()).await.len(), 1756);
    assert!(catch_up(&caller.within("other"), &mut String::new()).await.is_empty());
}

#[tokio::test]
async fn a_mark_comes_with_the_life_that_it_has_left_and_not_after() {
    let Rig { caller, redis, .. } = &Rig::start().await;
    publish(caller, [Mark { ttl_ms: 50, ..mark(Feed::Tags, "brief") }, mark(Feed::Tags, "long")]).await;
    eventually("the brief mark ends", async || catch_up(caller, &mut String::new()).await == ["long"]).await;
    let life_ms = async || page(caller, &mut String::new()).await.marks[0].ttl_ms;
    eventually("the other has aged as much", async || (1..=HOUR_MS - 50).contains(&life_ms().await)).await;
    publish(caller, [Mark { ttl_ms: 1, ..mark(Feed::Tags, "later") }]).await;
    assert_eq!(redis.run::<u32>(&["XLEN", TAGS]).await, 2);
    assert!(redis.run::<u64>(&["PTTL", TAGS]).await > HOUR_MS / 2);
}

#[tokio::test]
async fn a_flood_of_one_kind_is_capped_and_holds_up_no_other() {
    let Rig { caller, redis, .. } = &Rig::start().await;
    publish(caller, (0..12_000).map(|number| mark(Feed::Resets, number))).await;
    publish(caller, [mark(Feed::Tags, "tag")]).await;
    assert!(page(caller, &mut String::new()).await.marks.iter().any(|mark| mark.body == "tag"));
    assert!((10_000..10_200).contains(&redis.run::<u32>(&["XLEN", "ng1:test:feed:resets:{test}"]).await));
}

#[tokio::test]
async fn marks_that_grow_in_json_still_fit_a_reply() {
    let (Rig { caller, .. }, body) = (&Rig::start().await, "\u{1}".repeat(MAX_MARK_BYTES));
    for feed in [Feed::Tags, Feed::Resets].repeat(3) {
        publish(caller, vec![mark(feed, &body); 100]).await;
    }
    assert_eq!(catch_up(caller, &mut String::new()).await, vec![body; 600]);
}

#[tokio::test]
async fn a_cursor_that_leads_nowhere_starts_again() {
    let (Rig { caller, redis, .. }, mut cursor) = (&Rig::start().await, String::new());
    publish(caller, [mark(Feed::Tags, "lost")]).await;
    assert_eq!(catch_up(caller, &mut cursor).await, ["lost"]);
    redis.run::<()>(&["SET", TAGS, "something else"]).await;
    assert!(catch_up(caller, &mut cursor.clone()).await.is_empty());
    publish(caller, [mark(Feed::Tags, "new")]).await;
    for mut cursor in [cursor, "nonsense".into(), "99999999999999-0,+,-".into(), "-".into()] {
        assert_eq!(catch_up(caller, &mut cursor).await, ["new"]);
        assert!(catch_up(caller, &mut cursor).await.is_empty());
    }
}
