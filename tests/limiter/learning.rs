//! Series in Redis, which every Envoy's workers report into.

use futures_util::future::join_all;
use nilgate_engine::features::adaptive::Series;
use nilgate_engine::protocol::{MINUTE_MS, Outlook, SeriesReport, SeriesSample, SyncRequest};

use crate::rig::Rig;

const KEY: &str = "ng1:test:series:search";

fn report(minute: u64, count: u64) -> SeriesReport {
    let sample = SeriesSample { period: minute, counts: vec![count], ..SeriesSample::default() };
    SeriesReport { name: "search".into(), period_ms: MINUTE_MS, sample: Some(sample) }
}

fn this_minute() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60
}

async fn send(rig: &Rig, report: SeriesReport) -> Outlook {
    rig.caller
        .sync(SyncRequest { reports: vec![report], ..SyncRequest::default() })
        .await
        .outlooks
        .remove(0)
        .unwrap()
}

#[tokio::test]
async fn concurrent_reports_add_up() {
    let (rig, minute) = (Rig::start().await, this_minute());
    join_all((1..=5).map(|count| send(&rig, report(minute, count)))).await;
    let mut expected = Series::default();
    expected.absorb(&report(minute, 15), minute * MINUTE_MS);
    assert_eq!(rig.redis.run::<Vec<u8>>(&["GET", KEY]).await, expected.to_bytes());
    assert!(rig.redis.run::<i64>(&["TTL", KEY]).await > 86_400);
}

#[tokio::test]
async fn what_was_learned_is_told_to_a_new_envoy_and_an_anomaly_to_one_report() {
    let (rig, now, mut series) = (Rig::start().await, this_minute(), Series::default());
    for minute in now - 4 * 1440..now - 5 {
        series
            .absorb(&report(minute, if minute < now - 10 { 100 } else { 900 }), minute * MINUTE_MS + 50_000);
    }
    rig.redis.run::<()>(&[&b"SET"[..], KEY.as_bytes(), &series.to_bytes()]).await;
    let outlook = send(&rig, SeriesReport { sample: None, ..report(0, 0) }).await;
    assert_eq!(outlook.baseline(MINUTE_MS, 3.0, now * MINUTE_MS).map(f64::round), Some(142.0));

    let outlooks = join_all((0..4).map(|_| send(&rig, report(now, 1)))).await;
    assert!(outlooks.iter().all(|outlook| outlook.anomalous == [true]));
    assert_eq!(outlooks.iter().map(|outlook| outlook.onsets.len()).sum::<usize>(), 1);
}
