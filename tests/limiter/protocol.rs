//! What a callout may hold, and the answer when it holds something else.

use nilgate_engine::meter::{Algorithm, MAX_ITEMS, MAX_LIMIT, MAX_WINDOW_MS};
use nilgate_engine::policy::MAX_STREAK;
use nilgate_engine::protocol::{
    BATCH_PATH, Change, MAX_BATCH_CHARGES, MAX_BODY_BYTES, MAX_ENTRY_BYTES, MAX_NAME_BYTES,
    MAX_QUESTION_CHARGES, MAX_REPORTED_MISSES, MAX_SYNC_ITEMS, SYNC_PATH, SyncRequest, Tally,
};
use serde_json::{Value, json};

use crate::rig::{Draw, HOUR_MS, Rig, batch, hourly, key, meter};
use crate::support::client::raw;
use crate::support::process::TOKEN;

fn one_question() -> Value {
    serde_json::to_value(batch("test", &[], &[vec![hourly("a", 1, 0)]])).unwrap()
}

fn one_of_each_report() -> Value {
    json!({
        "namespace": "test",
        "streaks": [{"name": "a", "key": key(0), "after": 3, "within_ms": 1000, "reset_us": 0,
                     "misses": [{"at_us": 1, "id": 1}], "completes": true}],
        "strikes": [{"name": "a", "key": key(0), "after": 3, "within_ms": 1000}],
        "publish": [{"feed": "tags", "ttl_ms": 1000, "body": "a"}],
        "tallies": [{"route": "a", "gate": "a", "outcome": "a", "count": 1}],
        "cursor": "",
    })
}

fn with(mut message: Value, pointer: &str, value: Value) -> String {
    *message.pointer_mut(pointer).unwrap() = value;
    message.to_string()
}

#[tokio::test]
async fn a_malformed_batch_gets_400_with_the_cause() {
    let rig = Rig::start().await;
    let meter = "/counters/0/meter";
    for (pointer, value, cause) in [
        ("", json!("text"), "invalid type"),
        ("/namespace", json!(""), "namespace"),
        ("/namespace", json!("a:{b}"), "namespace"),
        ("/counters/0/name", json!("a".repeat(MAX_NAME_BYTES + 1)), "name"),
        ("/counters/0/meter/limit", json!(0), "limit"),
        ("/counters/0/meter/limit", json!(MAX_LIMIT + 1), "limit"),
        ("/counters/0/meter/window_ms", json!(0), "window_ms"),
        ("/counters/0/meter/window_ms", json!(MAX_WINDOW_MS + 1), "window_ms"),
        (meter, json!({"algorithm": "token_bucket", "limit": 1, "window_ms": 1}), "burst"),
        (meter, json!({"algorithm": "distinct", "limit": MAX_ITEMS + 1, "window_ms": 1}), "limit"),
        (meter, json!({"algorithm": "guesswork", "limit": 1, "window_ms": 1}), "guesswork"),
        ("/questions/0/c/0/i", json!(1), "no counter 1"),
        ("/questions/0/c/0/k", json!("short"), "22 characters"),
        ("/questions/0/ms", json!(-1), "invalid value"),
    ] {
        let reply = rig.caller.post(BATCH_PATH, with(one_question(), pointer, value)).await;
        assert!(reply.status == 400 && reply.text().contains(cause), "{pointer}: {reply:?}");
    }
    for body in [&b""[..], b"<html>", b"{\"namespace\":\"\xff\"}", &[b'['; 100_000]] {
        assert_eq!(rig.caller.post(BATCH_PATH, body.to_vec()).await.status, 400);
    }
    assert!(rig.redis.keys().await.is_empty());
}

#[tokio::test]
async fn a_sync_is_taken_up_to_each_limit_and_refused_past_it() {
    let rig = Rig::start().await;
    let status = async |pointer: &str, value| {
        rig.caller.post(SYNC_PATH, with(one_of_each_report(), pointer, value)).await.status
    };
    let lists = ["/streaks", "/strikes", "/publish", "/tallies"].map(|list| (list, MAX_SYNC_ITEMS));
    for (past, too_large, malformed) in [(0, 200, 200), (1, 413, 400)] {
        for (list, most) in lists.into_iter().chain([("/streaks/0/misses", MAX_REPORTED_MISSES)]) {
            let item = one_of_each_report().pointer(list).unwrap()[0].clone();
            assert_eq!(status(list, json!(vec![item; most + past])).await, too_large, "{list}");
        }
        for (text, most) in [("/publish/0/body", MAX_ENTRY_BYTES), ("/cursor", 256)] {
            assert_eq!(status(text, json!("a".repeat(most + past))).await, too_large, "{text}");
        }
        for (number, most) in [
            ("/streaks/0/after", MAX_STREAK.into()),
            ("/streaks/0/within_ms", MAX_WINDOW_MS),
            ("/streaks/0/reset_us", 1 << 53),
            ("/strikes/0/after", MAX_LIMIT.into()),
            ("/publish/0/ttl_ms", MAX_WINDOW_MS),
        ] {
            assert_eq!(status(number, json!(most + past as u64)).await, malformed, "{number}");
        }
    }
    assert!(!rig.limiter.process.log().contains("refuses a script"));
}

#[tokio::test]
async fn a_batch_is_taken_up_to_each_limit_and_refused_past_it() {
    let rig = Rig::start().await;
    let draws =
        |count: usize| (0..count as u32).map(|it| hourly(&format!("{it:0>MAX_NAME_BYTES$}"), 9 + it, it));
    for (past, expected) in [(0, Ok(true)), (1, Err(413))] {
        let questions = Vec::from_iter(draws(MAX_BATCH_CHARGES + past).map(|draw| vec![draw]));
        let settlements =
            Vec::from_iter(draws(MAX_BATCH_CHARGES + past - 1).map(|draw| (draw, Change::Spend)));
        for batch in [
            batch("test", &[], &questions),
            batch("test", &settlements, &questions[..1]),
            batch("test", &[], &[draws(MAX_QUESTION_CHARGES + past).collect()]),
        ] {
            assert_eq!(rig.caller.send(&batch).await.map(|it| it.iter().all(Option::is_some)), expected);
        }
    }
}

#[tokio::test]
async fn a_body_is_taken_up_to_its_limit_and_refused_past_it() {
    let rig = Rig::start().await;
    let padded = format!("{{}}{}", " ".repeat(MAX_BODY_BYTES - 2));
    assert_eq!(rig.caller.post(BATCH_PATH, padded.clone()).await.status, 200);
    let (head, size) =
        (format!("POST {BATCH_PATH} HTTP/1.1\r\nauthorization: Bearer {TOKEN}"), MAX_BODY_BYTES + 1);
    for rest in [
        format!("content-length: {size}\r\n\r\n"),
        format!("transfer-encoding: chunked\r\n\r\n{size:x}\r\n{padded} "),
    ] {
        let reply = raw(rig.limiter.address, format!("{head}\r\nconnection: close\r\n{rest}")).await;
        assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
    }
}

#[tokio::test]
async fn unknown_fields_and_feeds_are_ignored() {
    let rig = Rig::start().await;
    let mut batch = one_question();
    for pointer in ["", "/counters/0", "/counters/0/meter", "/questions/0", "/questions/0/c/0"] {
        batch.pointer_mut(pointer).unwrap()["later"] = json!([{"a": 1}]);
    }
    assert_eq!(rig.caller.post(BATCH_PATH, batch.to_string()).await.json(), json!({"verdicts": [{}]}));
    let sync = with(one_of_each_report(), "/publish/0/feed", json!("later"));
    assert_eq!(rig.caller.post(SYNC_PATH, sync).await.json()["marks"], json!([]));
}

#[tokio::test]
async fn a_question_may_name_a_counter_twice_but_spend_from_it_once() {
    let (rig, _clock) = Rig::with_clock().await;
    let (wide, narrow) = (hourly("shared", 5, 0), hourly("shared", 2, 0));
    for twice in [[&wide, &wide], [&wide, &narrow]] {
        assert_eq!(rig.caller.try_ask(&twice).await, Err(400));
    }
    assert_eq!(rig.caller.admitted(4, &[&wide, &narrow.peek(), &wide.peek()]).await, 2);
    assert_eq!(rig.caller.ask(&[&wide.peek(), &narrow]).await.waits_ms, [0, HOUR_MS]);
    assert_eq!(rig.caller.spent(&wide).await, 2);
    let other_algorithm = Draw::new("shared", meter(Algorithm::FixedWindow, 1), 0);
    assert!(rig.caller.fits(&[&wide, &wide.client(1), &other_algorithm]).await);
}

#[tokio::test]
async fn a_question_whose_time_is_up_is_dropped_unspent() {
    let (rig, draw) = (Rig::start().await, hourly("a", 5, 0));
    let mut batch =
        batch("test", &[(draw.clone(), Change::Spend)], &[vec![draw.cost(2)], vec![draw.clone()], vec![]]);
    batch.questions[0].patience_ms = 0;
    batch.questions[1].patience_ms = u32::MAX;
    let fits = Some(Default::default());
    assert_eq!(rig.caller.send(&batch).await.unwrap(), [None, fits.clone(), fits]);
    assert_eq!(rig.caller.spent(&draw).await, 2);
}

#[tokio::test]
async fn metrics_hold_no_client_and_a_bounded_number_of_series() {
    let rig = Rig::start().await;
    let lines = async || rig.limiter.get("/metrics").await.1.lines().count();
    assert_eq!(rig.caller.admitted(3, &[&hourly("a", 1, 0)]).await, 1);
    assert_eq!(rig.limiter.metric(r#"nilgate_limiter_questions_total{answer="over"}"#).await, 2);
    let before = lines().await;
    rig.caller.ask_all((1..1000).map(|client| vec![hourly("a", 1, client)])).await;
    assert_eq!(lines().await, before);

    let tally =
        |route: String| Tally { route: route.into(), gate: "a\"\n".into(), outcome: "b".into(), count: 2 };
    for round in 0..6 {
        let tallies = (0..500).map(|route| tally(format!("r{round}-{route}"))).collect();
        rig.caller.sync(SyncRequest { tallies, ..SyncRequest::default() }).await;
    }
    let series = |labels| format!("nilgate_decisions_total{{{labels}}}");
    assert_eq!(
        rig.limiter.metric(&series(r#"namespace="test",route="r0-0",gate="a__",outcome="b""#)).await,
        2
    );
    let overflow = series(r#"namespace="_other",route="_other",gate="_other",outcome="_other""#);
    assert_eq!(rig.limiter.metric(&overflow).await, 2000);
    assert!(lines().await < before + 2010);
}
