//! Reserves, reports and leases on real Redis.

use nilgate_engine::meter::{Algorithm, Meter};
use nilgate_engine::protocol::{
    ACT_PATH, ActRequest, AdmissionReport, AuditEvent, Change, Closing, LEASE_PATH, Lease, LeasePoll,
    LeaseRequest, LeaseResponse, REPORT_PATH, ReportReceipt, ReportedAdmission, Reserve, WHOLE_SHARE,
};
use serde_json::json;

use crate::rig::{Caller, Draw, HOUR_MS, Relay, Rig, batch, hourly, key, meter};
use crate::support::client::request;
use crate::support::limiter::Limiter;
use crate::support::process::ADMIN_TOKEN;
use crate::support::redis::{Cluster, Redis, Sentinels};

/// Years from now, and the start of an hour.
const START_MS: u64 = 50_000 * 86_400_000;

/// Reports each draw with its age, and returns the indexes of those that are high.
async fn report(caller: &Caller, number: u32, admissions: &[(&Draw, u64)]) -> Vec<u16> {
    let mut report =
        AdmissionReport { namespace: caller.namespace.clone(), sender: key(1), number, ..Default::default() };
    for (counter, (draw, age_ms)) in (0..).zip(admissions) {
        report.counters.push(draw.counter.clone());
        let (key, cost) = (draw.charge.key, draw.charge.cost);
        report.admissions.push(ReportedAdmission { counter, key, cost, age_ms: *age_ms as u32 });
    }
    let receipt: ReportReceipt = caller.exchange(REPORT_PATH, &report).await.unwrap();
    assert!(receipt.is_stored);
    receipt.high
}

async fn poll(caller: &Caller, envoy: u32, poll: LeasePoll, closings: &[Closing]) -> Lease {
    let poll = Some(LeasePoll { envoy: key(envoy), terms: Some(key(0)), is_first: true, ..poll });
    let request = LeaseRequest { namespace: caller.namespace.clone(), closings: closings.into(), poll };
    caller.exchange::<LeaseResponse>(LEASE_PATH, &request).await.unwrap().lease.unwrap()
}

/// A limiter on a Redis whose clock the test sets.
async fn with_clock() -> (Redis, Relay, Limiter, Caller) {
    let redis = Redis::start().await;
    let clock = Relay::start(&redis).await;
    clock.set_clock(START_MS);
    let limiter = Limiter::start(&clock.url()).await;
    let caller = Caller::connect(&limiter).await;
    (redis, clock, limiter, caller)
}

#[tokio::test]
async fn a_kept_reserve_holds_what_fits_only_by_using_it() {
    let Rig { caller, .. } = &Rig::start().await;
    let (kept, other) = (hourly("a", 100, 1).reserve(Reserve::Kept), hourly("b", 1000, 1));
    assert!(caller.ask(&[&kept.cost(50)]).await.high.is_empty());
    assert_eq!(caller.ask(&[&kept.cost(25)]).await.high, [0]);
    let held = caller.ask(&[&other, &kept]).await;
    assert!(held.is_held && held.provisional && held.wait_ms(1) > 0);
    assert_eq!((caller.spent(&kept).await, caller.spent(&other).await), (75, 0));
    let refused = caller.ask(&[&kept.cost(26)]).await;
    assert!(!refused.is_held && refused.wait_ms(0) > 0);
    assert_eq!(caller.admitted(30, &[&kept.reserve(Reserve::Open)]).await, 25);
}

#[tokio::test]
async fn each_kind_of_redis_gives_a_lease_counts_a_report_once_and_names_the_high_keys() {
    let (redis, cluster) = (Redis::start().await, Cluster::start().await);
    let sentinels = Sentinels::start().await;
    let plain = |url| vec!["--redis".to_owned(), url];
    for arguments in [plain(redis.url()), plain(cluster.url()), sentinels.arguments()] {
        let limiter = Limiter::start_with(&arguments).await;
        let caller = Caller::connect(&limiter).await;
        let first = LeasePoll { number: 1, ..LeasePoll::default() };
        assert_eq!(poll(&caller, 1, first, &[]).await.share, WHOLE_SHARE);
        let draws = Vec::from_iter((0..20).map(|client| hourly("a", 100, client).cost(client + 32)));
        let admissions = Vec::from_iter(draws.iter().map(|draw| (draw, 5)));
        for _ in 0..2 {
            assert_eq!(report(&caller, 1, &admissions).await, [19]);
        }
        assert_eq!(report(&caller, 2, &[(&draws[0].cost(1), 9), (&draws[0].cost(2), 0)]).await, [0_u16; 0]);
        assert_eq!((caller.spent(&draws[0]).await, caller.spent(&draws[7]).await), (35, 39));
    }
}

#[tokio::test]
async fn a_late_report_counts_only_in_its_own_window() {
    let (_redis, clock, _limiter, caller) = with_clock().await;
    let minute = |algorithm| Draw::new("a", Meter { window_ms: 60_000, ..meter(algorithm, 100) }, 1);
    let (sliding, fixed) = (minute(Algorithm::SlidingWindow), minute(Algorithm::FixedWindow));
    clock.set_clock(START_MS + 10_000);
    assert!(caller.fits(&[&sliding, &fixed]).await);
    for (number, draw) in (1..).zip([&sliding, &fixed]) {
        let ages = [
            (&draw.cost(2), 70_000),
            (&draw.cost(4), 30_000),
            (&draw.cost(8), 5000),
            (&draw.cost(16), 50_000),
        ];
        report(&caller, number, &ages).await;
    }
    assert_eq!((caller.spent(&sliding).await, caller.spent(&fixed).await), (29, 9));
    for (at_ms, count) in [(19_999, 29), (20_000, 13), (40_000, 9), (65_000, 1), (70_000, 0)] {
        clock.set_clock(START_MS + at_ms);
        assert_eq!(caller.spent(&sliding).await, count);
    }
}

#[tokio::test]
async fn a_reset_drops_the_reports_of_earlier_admissions() {
    let (_redis, clock, limiter, caller) = with_clock().await;
    let (freed, other) = (hourly("a", 100, 1), hourly("a", 100, 2));
    let batch = batch(&caller.namespace, &[(freed.clone(), Change::Reset)], &[]);
    let act = ActRequest { batch, publish: Vec::new(), event: AuditEvent::new("reset", START_MS) };
    let call = request(limiter.address, "POST", ACT_PATH).json(&json!(act));
    assert_eq!(call.header("authorization", format!("Bearer {ADMIN_TOKEN}")).status().await, 200);
    clock.set_clock(START_MS + 1000);
    report(&caller, 1, &[(&freed.cost(5), 2000), (&other.cost(5), 2000), (&freed, 500)]).await;
    assert_eq!((caller.spent(&freed).await, caller.spent(&other).await), (1, 5));
}

#[tokio::test]
async fn shares_never_add_up_to_more_than_the_reserve_and_a_closing_waits_for_each() {
    let (redis, clock, _limiter, caller) = with_clock().await;
    let first = poll(&caller, 1, LeasePoll { number: 1, ..LeasePoll::default() }, &[]).await;
    assert!(first.share == WHOLE_SHARE && first.agreed_ms > HOUR_MS);
    let again = |number, using, read| LeasePoll {
        number,
        using,
        epoch: first.epoch,
        cursor: read,
        acknowledged: read,
        ..LeasePoll::default()
    };
    assert_eq!(poll(&caller, 2, again(1, 0, 0), &[]).await.share, 0);
    assert_eq!(poll(&caller, 1, again(2, WHOLE_SHARE, 0), &[]).await.share, WHOLE_SHARE / 2);
    assert_eq!(poll(&caller, 2, again(2, 0, 0), &[]).await.share, 0);
    poll(&caller, 1, again(3, WHOLE_SHARE / 2, 0), &[]).await;

    let closing = Closing { entry: key(9), ttl_ms: HOUR_MS, position: 0 };
    let lease = poll(&caller, 2, again(3, 0, 0), &[closing]).await;
    assert_eq!((lease.share, lease.settled), (WHOLE_SHARE / 2, 0));
    assert_eq!(lease.closings, [Closing { position: 1, ..closing }]);
    assert_eq!(poll(&caller, 1, again(4, WHOLE_SHARE / 2, 1), &[]).await.settled, 1);

    clock.set_clock(START_MS + 3000);
    assert_eq!(poll(&caller, 2, again(4, WHOLE_SHARE / 2, 1), &[]).await.share, WHOLE_SHARE);
    redis.run::<()>(&["DEL", "ng1:test:allowance:closings:{test}"]).await;
    assert_eq!(poll(&caller, 3, again(1, 0, 0), &[]).await.blind_ms, HOUR_MS - 3000);
    // As after a failover.
    redis.run::<()>(&["REPLICAOF", "127.0.0.1", "1"]).await;
    redis.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    caller.recovered(&hourly("a", 1, 1)).await;
    let lease = poll(&caller, 2, again(5, WHOLE_SHARE, 1), &[]).await;
    assert!(lease.epoch != first.epoch && (lease.share, lease.settled, lease.agreed_ms) == (0, 0, 0));
}
