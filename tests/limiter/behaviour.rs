//! One suite, on every way of running Redis. Two limiters take turns to answer.

use std::time::Duration;

use futures_util::future::join_all;
use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::protocol::{Change, Feed, FeedEntry, StreakMiss, StreakReport, Strike, SyncRequest};

use crate::rig::{ALGORITHMS, Caller, Draw, HOUR_MS, hourly, key, meter};
use crate::support::limiter::Limiter;
use crate::support::redis::{Cluster, Redis, Sentinels};

#[tokio::test]
async fn standalone() {
    let redis = Redis::start_with(&["--requirepass", "open-sesame"]).await;
    check(&["--redis".into(), redis.url()], &[&redis]).await;
}

#[tokio::test]
async fn sentinel() {
    let sentinels = Sentinels::start().await;
    check(&sentinels.arguments(), &[&sentinels.primary]).await;
}

#[tokio::test]
async fn cluster() {
    let cluster = Cluster::start().await;
    check(&["--redis".into(), cluster.url()], &Vec::from_iter(&cluster.primaries)).await;
}

/// `arguments` lead a limiter to `primaries`.
pub async fn check(arguments: &[String], primaries: &[&Redis]) {
    let threaded = [arguments, &["--threads".into(), "2".into()]].concat();
    let limiters = [Limiter::start_with(arguments).await, Limiter::start_with(&threaded).await];
    let (one, other) = (&Caller::connect(&limiters[0]).await, &Caller::connect(&limiters[1]).await);
    a_race_admits_exactly_the_limit(one, other).await;
    a_race_for_two_limits_is_never_lenient(one, other).await;
    every_algorithm_refuses_and_refunds(one, other).await;
    a_refused_request_spends_nothing(one, other).await;
    a_retry_on_time_passes(one, other).await;
    a_shadow_limit_only_observes(one).await;
    settlements_come_before_questions(one, other).await;
    namespaces_and_names_keep_counts_apart(one).await;
    flushed_scripts_are_loaded_again(one, primaries).await;
    reports_reach_the_other_limiter(one, other).await;
    for primary in primaries {
        every_key_is_versioned_and_expires(primary).await;
    }
    for limiter in &limiters {
        assert!(!limiter.process.log().contains("refuses a script"));
    }
}

async fn race(one: &Caller, other: &Caller, count: usize, draws: &[&Draw]) -> u32 {
    let answers = join_all([one, other].into_iter().cycle().take(count).map(|it| it.fits(draws))).await;
    answers.into_iter().map(u32::from).sum()
}

async fn a_race_admits_exactly_the_limit(one: &Caller, other: &Caller) {
    assert_eq!(race(one, other, 640, &[&hourly("race", 100, 0)]).await, 100);
}

async fn a_race_for_two_limits_is_never_lenient(one: &Caller, other: &Caller) {
    let (narrow, wide) = (hourly("narrow", 20, 1), hourly("wide", 30, 2));
    let admitted = race(one, other, 200, &[&narrow, &wide]).await;
    assert!(admitted <= 20);
    assert_eq!((one.spent(&narrow).await, other.spent(&wide).await), (admitted, admitted));
}

async fn every_algorithm_refuses_and_refunds(one: &Caller, other: &Caller) {
    for algorithm in ALGORITHMS {
        let draw = Draw::new("each", Meter { refundable: true, ..meter(algorithm, 3) }, 0);
        let verdicts = one.ask_all((0..5).map(|item| vec![draw.item(item)])).await;
        let fit: Vec<_> = verdicts.iter().map(|verdict| verdict.waits_ms.is_empty()).collect();
        assert_eq!(fit, [true, true, true, false, false], "{algorithm:?}");
        assert_eq!(verdicts[2].delay_ms > 0, algorithm == Algorithm::LeakyBucket);
        other.settle(&draw.item(2), Change::Refund(verdicts[2].at_ms[0])).await;
        assert!(one.fits(&[&draw.item(5)]).await, "{algorithm:?}");
        assert!(!other.fits(&[&draw.item(6)]).await, "{algorithm:?}");
    }
}

async fn a_refused_request_spends_nothing(one: &Caller, other: &Caller) {
    for (client, user_first) in [(10, true), (20, false)] {
        let (user, organisation) = (hourly("user", 5, client), hourly("organisation", 100, client + 1));
        let draws = if user_first { [&user, &organisation] } else { [&organisation, &user] };
        assert_eq!(one.admitted(100, &draws).await, 5);
        assert_eq!(other.spent(&organisation).await, 5);
    }
    let exhausted = hourly("user", 5, 10);
    for algorithm in ALGORITHMS {
        let draw = Draw::new("spared", meter(algorithm, 1), 11);
        assert!(!one.fits(&[&draw.item(1), &exhausted]).await);
        assert!(other.fits(&[&draw.item(2)]).await, "{algorithm:?}");
    }
}

async fn a_retry_on_time_passes(one: &Caller, other: &Caller) {
    let draw = Draw::new("retry", Meter::sliding_window(1, 200), 0);
    let verdicts = one.ask_all([vec![draw.clone()], vec![draw.clone()]]).await;
    assert_eq!(verdicts[1].waits_ms, [200]);
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(other.fits(&[&draw]).await);
}

async fn a_shadow_limit_only_observes(caller: &Caller) {
    let (enforced, shadow) = (hourly("enforced", 3, 1), hourly("shadow", 1, 2).group(1));
    let flagging = hourly("flagging", 10, 3).group(2);
    let mut over = [0; 3];
    for _ in 0..5 {
        let verdict = caller.ask(&[&enforced, &shadow, &flagging]).await;
        (0..3).for_each(|charge| over[charge] += u32::from(verdict.wait_ms(charge) > 0));
    }
    assert_eq!(over, [2, 4, 0]);
    assert_eq!(caller.spent(&flagging).await, 3);
}

async fn settlements_come_before_questions(one: &Caller, other: &Caller) {
    let draw = hourly("settled", 2, 0);
    assert_eq!(one.admitted(5, &[&draw.peek()]).await, 5);
    for (change, fits) in [(Change::Spend, false), (Change::Reset, true)] {
        let batch = crate::rig::batch(&one.namespace, &[(draw.cost(3), change)], &[vec![draw.clone()]]);
        assert_eq!(one.send(&batch).await.unwrap().remove(0).unwrap().waits_ms.is_empty(), fits);
    }
    assert_eq!(other.spent(&draw).await, 1);
}

async fn namespaces_and_names_keep_counts_apart(caller: &Caller) {
    for (namespace, name) in [("a", "b/c"), ("a/b", "c"), ("a", "c")] {
        assert_eq!(caller.within(namespace).admitted(3, &[&hourly(name, 2, 0)]).await, 2);
    }
}

async fn flushed_scripts_are_loaded_again(caller: &Caller, primaries: &[&Redis]) {
    let draws = [&hourly("flushed", 10, 1), &hourly("flushed", 10, 2)];
    for _ in 0..3 {
        join_all(primaries.iter().map(|primary| primary.run::<()>(&["SCRIPT", "FLUSH"]))).await;
        assert!(caller.fits(&draws).await);
    }
    assert_eq!((caller.spent(draws[0]).await, caller.spent(draws[1]).await), (3, 3));
}

/// Each report is about twenty clients, so on a cluster it spans the shards.
async fn reports_reach_the_other_limiter(one: &Caller, other: &Caller) {
    let entry = FeedEntry { feed: Feed::Tags, ttl_ms: HOUR_MS, body: "tagged".into() };
    let report = |id: u32| {
        let strike =
            |client| Strike { name: "misses".into(), key: key(client), after: 2, within_ms: HOUR_MS };
        let streak = |client| StreakReport {
            name: "misses".into(),
            key: key(client),
            after: 2,
            within_ms: HOUR_MS,
            reset_us: 0,
            misses: vec![StreakMiss { at_us: id.into(), id }],
            completes: true,
        };
        SyncRequest {
            streaks: (0..20).map(streak).collect(),
            strikes: (0..20).map(strike).collect(),
            ..SyncRequest::default()
        }
    };
    let first = one.sync(SyncRequest { publish: vec![entry.clone()], ..report(1) }).await;
    assert_eq!((first.completed, first.struck_out), (vec![], vec![]));
    let second = other.sync(SyncRequest { cursor: Some(String::new()), ..report(2) }).await;
    assert_eq!((second.completed, second.struck_out), ((0..20).collect(), (0..20).collect()));
    assert_eq!(Vec::from_iter(second.marks.into_iter().map(|it| it.body)), [entry.body]);
}

async fn every_key_is_versioned_and_expires(redis: &Redis) {
    let keys = redis.keys().await;
    assert!(!keys.is_empty());
    for key in keys {
        assert!(key.starts_with("ng1:"), "{key}");
        assert_ne!(redis.run::<i64>(&["PTTL", &key]).await, -1, "{key}");
    }
}
