//! Seeded damage to the fixtures, through a real limiter and Redis. `PROPTEST_CASES` runs more.

use nilgate_engine::meter::{MAX_LIMIT, MAX_WINDOW_MS};
use nilgate_engine::protocol::{BATCH_PATH, Batch, SYNC_PATH, Verdicts};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::compatibility::{BATCH, SYNC, Stored};
use crate::rig::{Rig, for_all, runtime};

const CASES: u32 = 1000;

/// Whatever the limiter accepts, it must answer in full: a script that fails gives no verdict.
async fn call(rig: &Rig, path: &str, body: Vec<u8>) -> Result<u16, TestCaseError> {
    let reply = rig.caller.post(path, body.clone()).await;
    prop_assert!([200, 400, 413].contains(&reply.status), "{:?}", reply);
    if reply.status == 200 && path == BATCH_PATH {
        let (batch, answer): (Batch, Verdicts) =
            (serde_json::from_slice(&body)?, serde_json::from_slice(&reply.body)?);
        prop_assert_eq!(batch.questions.len(), answer.verdicts.len());
        for (question, verdict) in batch.questions.iter().zip(answer.verdicts) {
            prop_assert!(verdict.is_some() || question.patience_ms < 60_000, "{}", rig.limiter.process.log());
        }
    }
    let log = rig.limiter.process.log();
    prop_assert!(!log.contains("refuses a script") && !log.contains("panicked"), "{}", log);
    Ok(reply.status)
}

fn pointers(value: &Value, here: String, found: &mut Vec<(String, bool)>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| pointers(it, format!("{here}/{name}"), found))
        }
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, it)| pointers(it, format!("{here}/{at}"), found))
        }
        _ => {}
    }
    found.push((here, value.is_u64()));
}

/// Most of the changes keep the type, so that they get past the parser.
fn damaged(fixture: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let (message, mut found) = (serde_json::from_str::<Value>(fixture).unwrap(), Vec::new());
    pointers(&message, String::new(), &mut found);
    // A short patience is a real timeout, after which Redis may count as down.
    found.retain(|(pointer, _)| !pointer.ends_with("/ms"));
    let numbers = Vec::from_iter(found.iter().filter(|it| it.1).map(|it| it.0.clone()));
    let anywhere = Vec::from_iter(found.into_iter().map(|it| it.0));
    let edges = [1000, MAX_LIMIT.into(), MAX_WINDOW_MS, u32::MAX.into(), 1 << 48, 1 << 53, u64::MAX - 1];
    let number =
        prop_oneof![0..8u64, (select(edges.to_vec()), 0..3u64).prop_map(|(edge, off)| edge - 1 + off)];
    let odd =
        vec![json!(null), json!(-1), json!(0.5), json!(true), json!(""), json!("{é}"), json!([]), json!({})];
    let change = prop_oneof![8 => (select(numbers), number.prop_map(Value::from)), 1 => (select(anywhere), select(odd))];
    let cut = proptest::option::weighted(0.1, any::<Index>());
    (vec(change, 1..4), cut).prop_map(move |(changes, cut)| {
        let mut message = message.clone();
        for (pointer, value) in changes {
            message.pointer_mut(&pointer).into_iter().for_each(|place| *place = value.clone());
        }
        let mut text = message.to_string().into_bytes();
        text.truncate(cut.map_or(usize::MAX, |cut| cut.index(text.len())));
        text
    })
}

#[test]
fn damaged_callouts_are_answered_or_refused() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    for (path, fixture) in [(BATCH_PATH, BATCH), (SYNC_PATH, SYNC)] {
        let (mut answered, mut refused) = (0, 0);
        for_all(CASES, damaged(fixture), |body| {
            *if runtime.block_on(call(&rig, path, body))? == 200 { &mut answered } else { &mut refused } += 1;
            Ok(())
        });
        assert!(answered * 10 > refused && refused * 10 > answered, "{answered} answered, {refused} refused");
    }
}

/// One script decides a whole batch, so one bad key that failed it would cost every client its verdict.
#[test]
fn damaged_data_fails_no_script() {
    let (runtime, stored) = (runtime(), Stored::read());
    let (rig, clock) = runtime.block_on(Rig::with_clock());
    let mut redis = runtime.block_on(rig.redis.connect()).unwrap();
    clock.set_clock(stored.now_ms);
    let byte = prop_oneof![Just(0), Just(255), any::<u8>()];
    let damage = (vec((any::<Index>(), byte), 0..4), prop_oneof![4 => Just(0), 1 => -16..16isize]);
    for_all(CASES / 4, vec(damage, stored.strings().count()), |damages| {
        let mut restore = redis::pipe();
        restore.cmd("FLUSHALL");
        for ((key, mut value), (bytes, growth)) in stored.strings().zip(damages) {
            bytes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut value) = byte);
            value.resize(value.len().saturating_add_signed(growth), 0);
            restore.set(key, value);
        }
        runtime.block_on(async {
            restore.exec_async(&mut redis).await?;
            prop_assert_eq!(call(&rig, BATCH_PATH, BATCH.into()).await?, 200);
            prop_assert_eq!(call(&rig, SYNC_PATH, SYNC.into()).await?, 200);
            Ok(())
        })
    });
}
