//! Streaks and strikes, merged from reports that arrive in any order.

use nilgate_engine::policy::MAX_STREAK;
use nilgate_engine::protocol::{StreakMiss, StreakReport, Strike, SyncRequest};

use crate::rig::{Rig, START_MS, key};
use Outcome::{Completed, Ended, Nothing};

const WITHIN_MS: u64 = 60_000;

#[derive(Debug, PartialEq)]
enum Outcome {
    Nothing,
    Completed,
    Ended,
}

/// Times are seconds, and each miss is of another resource.
fn report(reset: Option<u32>, misses: &[u32]) -> StreakReport {
    let at_us = |second: u32| (START_MS + u64::from(second) * 1000) * 1000;
    StreakReport {
        name: "route".into(),
        key: key(0),
        after: 3,
        within_ms: WITHIN_MS,
        reset_us: reset.map_or(0, at_us),
        misses: misses.iter().map(|&second| StreakMiss { at_us: at_us(second), id: second }).collect(),
        completes: !misses.is_empty(),
    }
}

fn misses(seconds: &[u32]) -> StreakReport {
    report(None, seconds)
}

fn hit(second: u32) -> StreakReport {
    report(Some(second), &[])
}

fn bystander(seconds: &[u32]) -> StreakReport {
    StreakReport { completes: false, ..misses(seconds) }
}

async fn send(rig: &Rig, namespace: &str, streaks: &[StreakReport]) -> Vec<Outcome> {
    let response = rig
        .caller
        .within(namespace)
        .sync(SyncRequest { streaks: streaks.into(), ..SyncRequest::default() })
        .await;
    let outcome = |index| match (response.completed.contains(&index), response.ended.contains(&index)) {
        (false, false) => Nothing,
        (true, false) => Completed,
        (false, true) => Ended,
        (true, true) => panic!("{response:?}"),
    };
    (0..streaks.len() as u16).map(outcome).collect()
}

/// The outcomes are the same whether the reports come one by one or together.
async fn check<const N: usize>(steps: [(StreakReport, Outcome); N]) {
    let rig = Rig::start().await;
    let (reports, expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    let mut outcomes = Vec::new();
    for report in reports.chunks(1) {
        outcomes.extend(send(&rig, "apart", report).await);
    }
    assert_eq!(outcomes, expected);
    assert_eq!(send(&rig, "together", &reports).await, expected);
}

#[tokio::test]
async fn the_third_miss_completes_a_streak_once() {
    check([
        (misses(&[1]), Nothing),
        (misses(&[1, 3]), Nothing),
        (misses(&[2]), Completed),
        (misses(&[1, 2, 3]), Nothing),
        (misses(&[4, 5]), Nothing),
        (misses(&[6]), Completed),
    ])
    .await;
}

#[tokio::test]
async fn a_hit_ends_a_streak_once() {
    check([
        (misses(&[1, 2]), Nothing),
        (hit(3), Ended),
        (hit(3), Nothing),
        (hit(4), Nothing),
        (misses(&[1, 2, 5]), Nothing),
    ])
    .await;
}

#[tokio::test]
async fn a_hit_ends_a_streak_though_misses_follow_it() {
    check([
        (misses(&[1, 2]), Nothing),
        (report(Some(3), &[4]), Ended),
        (report(Some(5), &[6, 7, 8]), Completed),
    ])
    .await;
}

#[tokio::test]
async fn a_late_miss_completes_the_run_before_a_hit() {
    check([(misses(&[1, 3]), Nothing), (hit(4), Ended), (misses(&[5]), Nothing), (misses(&[2]), Completed)])
        .await;
}

#[tokio::test]
async fn a_report_completes_only_a_run_that_holds_its_own_miss() {
    check([
        (bystander(&[1, 2, 3]), Nothing),
        (hit(5), Ended),
        (misses(&[6]), Nothing),
        (StreakReport { completes: true, ..hit(7) }, Ended),
        (bystander(&[10, 11, 12]), Nothing),
        (hit(9), Nothing),
        (misses(&[8]), Nothing),
        (misses(&[4]), Completed),
        (misses(&[13]), Completed),
    ])
    .await;
}

#[tokio::test]
async fn old_misses_do_not_count() {
    check([
        (misses(&[1, 2]), Nothing),
        (misses(&[61]), Nothing),
        (misses(&[1]), Nothing),
        (misses(&[60]), Completed),
    ])
    .await;
}

#[tokio::test]
async fn a_repeated_resource_counts_once() {
    let again = |second| {
        let mut report = misses(&[second]);
        report.misses[0].id = 1;
        report
    };
    check([(misses(&[1, 2]), Nothing), (again(3), Nothing), (again(4), Nothing), (misses(&[5]), Completed)])
        .await;
}

#[tokio::test]
async fn a_client_that_never_misses_gets_no_key() {
    let rig = Rig::start().await;
    assert_eq!(send(&rig, "test", &[hit(1), hit(2)]).await, [Nothing, Nothing]);
    assert!(rig.redis.keys().await.is_empty());
}

#[tokio::test]
async fn the_longest_streak_completes_and_an_endless_one_stays_small() {
    let rig = Rig::start().await;
    let long = |first: u32, completes| StreakReport {
        after: MAX_STREAK,
        within_ms: 100 * WITHIN_MS,
        completes,
        ..misses(&Vec::from_iter(first..first + 8))
    };
    for first in (0..3000).step_by(8) {
        let outcome = send(&rig, "test", &[long(first, first < MAX_STREAK)]).await.remove(0);
        assert_eq!(outcome, if first + 8 == MAX_STREAK { Completed } else { Nothing });
    }
    let key = rig.redis.keys().await.remove(0);
    assert!(rig.redis.run::<usize>(&["STRLEN", &key]).await < 16 << 10);
}

#[tokio::test]
async fn strikes_are_out_from_the_last_one_allowed_until_they_age() {
    let (rig, clock) = Rig::with_clock().await;
    for (at_ms, after, count, out) in
        [(0, 3, 4, &[2, 3][..]), (999, 3, 1, &[0]), (1000, 3, 2, &[1]), (5000, 1, 1, &[0])]
    {
        clock.set_clock(START_MS + at_ms);
        let strikes = vec![Strike { name: "route".into(), key: key(0), after, within_ms: 1000 }; count];
        assert_eq!(
            rig.caller.sync(SyncRequest { strikes, ..SyncRequest::default() }).await.struck_out,
            out,
            "at {at_ms}"
        );
    }
}
