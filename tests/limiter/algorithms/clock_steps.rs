//! Redis's clock steps back. `agreement` shows that the Lua follows any step as the engine does.

use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::protocol::{StreakMiss, StreakReport, SyncRequest};

use crate::rig::{ALGORITHMS, Draw, Relay, Rig, START_MS, batch, key, meter};

const STEP_MS: u64 = 60_000;
const WINDOW_MS: u64 = 1000;

fn four_a_second(algorithm: Algorithm, client: u32) -> Draw {
    Draw::new("steps", Meter { window_ms: WINDOW_MS, ..meter(algorithm, 4) }, client)
}

/// Returns how many of `count` requests, each with an item of its own, were admitted.
async fn admitted(rig: &Rig, clock: &Relay, draw: &Draw, now_ms: u64, count: u32) -> usize {
    clock.set_clock(now_ms);
    let questions = Vec::from_iter((0..count).map(|index| vec![draw.item(now_ms as u32 + index)]));
    let verdicts = rig.caller.send(&batch("test", &[], &questions)).await.unwrap();
    let verdicts = Vec::from_iter(verdicts.into_iter().map(Option::unwrap));
    assert!(verdicts.iter().all(|it| it.delay_ms <= 750 && it.wait_ms(0) <= 1100), "{verdicts:?}");
    verdicts.iter().filter(|it| it.wait_ms(0) == 0).count()
}

#[tokio::test]
async fn a_client_at_half_its_limit_is_never_refused() {
    let (rig, clock) = Rig::with_clock().await;
    for algorithm in ALGORITHMS {
        let draw = four_a_second(algorithm, 0);
        for request in 0..16 {
            let now_ms = START_MS + request * 500 - if request < 4 { 0 } else { STEP_MS };
            assert_eq!(admitted(&rig, &clock, &draw, now_ms, 1).await, 1, "{algorithm:?} {request}");
        }
    }
}

#[tokio::test]
async fn an_abuser_gains_nothing_and_waits_one_window() {
    let (rig, clock) = Rig::with_clock().await;
    for algorithm in ALGORITHMS {
        for (client, step_ms) in (0..).zip([STEP_MS, 400 * 86_400_000]) {
            let (draw, mut counts) = (four_a_second(algorithm, client), Vec::new());
            for now_ms in [START_MS, START_MS - step_ms, START_MS - step_ms + 1100] {
                counts.push(admitted(&rig, &clock, &draw, now_ms, 6).await);
            }
            assert_eq!(counts, [4, 0, 4], "{algorithm:?} {step_ms}");
        }
    }
}

#[tokio::test]
async fn a_refusal_after_a_step_is_not_provisional() {
    let ((rig, clock), draw) = (Rig::with_clock().await, four_a_second(Algorithm::SlidingWindow, 0));
    assert_eq!(admitted(&rig, &clock, &draw, START_MS, 4).await, 4);
    let key = rig.redis.keys().await.into_iter().find(|key| key.contains(":sw:")).unwrap();
    let settled: Vec<u8> = rig.redis.run(&["GET", &key]).await;
    let unsettled = [&[242], &(START_MS + 250).to_be_bytes()[2..], &settled[1..]].concat();
    rig.redis.run::<()>(&[b"SET", key.as_bytes(), &unsettled]).await;
    assert!(rig.caller.ask(&[&draw]).await.provisional);
    clock.set_clock(START_MS - STEP_MS);
    let verdict = rig.caller.ask(&[&draw]).await;
    assert_eq!((verdict.wait_ms(0), verdict.provisional), (WINDOW_MS, false));
}

#[tokio::test]
async fn a_full_redis_refuses_for_one_window_too() {
    let ((rig, clock), draw) = (Rig::with_clock().await, four_a_second(Algorithm::SlidingWindow, 0));
    assert_eq!(admitted(&rig, &clock, &draw, START_MS, 4).await, 4);
    rig.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let mut refusals = Vec::new();
    for after_ms in [0, 500, 1000] {
        clock.set_clock(START_MS - STEP_MS + after_ms);
        let verdicts = rig.caller.send(&batch("test", &[], &[vec![draw.clone()]])).await.unwrap();
        refusals.push(verdicts[0].as_ref().is_some_and(|verdict| verdict.wait_ms(0) > 0));
    }
    assert_eq!(refusals, [true, true, false]);
}

#[tokio::test]
async fn streaks_complete_again_after_one_window() {
    let (rig, clock) = Rig::with_clock().await;
    let mut completed = Vec::new();
    for now_ms in [START_MS, START_MS - STEP_MS, START_MS - STEP_MS + WINDOW_MS] {
        clock.set_clock(now_ms);
        let report = StreakReport {
            name: "route".into(),
            key: key(0),
            after: 2,
            within_ms: WINDOW_MS,
            reset_us: 0,
            misses: [1, 2].map(|id| StreakMiss { at_us: now_ms * 1000 + u64::from(id), id }).into(),
            completes: true,
        };
        let response = rig.caller.sync(SyncRequest { streaks: vec![report], ..SyncRequest::default() }).await;
        completed.push(response.completed.len());
    }
    assert_eq!(completed, [1, 0, 1]);
}
