//! One customer's own limit, and calendar quotas, on every Envoy.

use nilgate_engine::base::Span;
use nilgate_engine::protocol::{ACT_PATH, LookupResponse};
use nilgate_limiter::operator::{CustomerQuery, OperatorAction, OverrideRequest};
use serde_json::{Value, json};

use super::{Fleet, Setup, passed, per_ip, wait_ms};
use crate::sim::{get, header, parse};

const CUSTOMER: &str = "192.0.2.1";

async fn set_override(fleet: &Fleet, policy: &Value, size: u32, lasts: Option<Span>) {
    let policy = parse(&policy.to_string()).unwrap();
    let query = CustomerQuery::open(
        &policy,
        &[CUSTOMER.into()],
        &|_| Ok(LookupResponse::default()),
        fleet.clock.now().ms(),
    );
    let action =
        OperatorAction::Override(OverrideRequest { limit: "per-ip".into(), size: Some(size), lasts });
    let act = query.unwrap().plan(&action, "support", "").unwrap().act;
    assert_eq!(fleet.network.call(ACT_PATH, serde_json::to_vec(&act).unwrap(), 5000).await.0, 200);
}

#[test]
fn an_override_holds_everywhere_in_two_seconds_is_exact_and_costs_others_no_allowance() {
    let policy = per_ip(100, "1m");
    let customer = get("/").at(CUSTOMER);
    for (seed, size) in (0..12).zip([250, 30, 100].into_iter().cycle()) {
        let setup = Setup::random(seed, 12);
        setup.run(&policy, async |fleet| {
            wait_ms(1000).await;
            assert_eq!(passed(&fleet.burst(10, &customer).await), 10);
            set_override(fleet, &policy, size, None).await;
            fleet.join();
            wait_ms(2000).await;
            let before = fleet.count("waited");
            assert_eq!(passed(&fleet.burst(5, &customer).await), 5);
            assert_eq!(fleet.count("waited") - before, 5, "{setup:?}");
            assert_eq!(passed(&fleet.burst(300, &customer).await), size as usize - 15, "{setup:?}");
            wait_ms(1000).await;
            let before = fleet.count("waited");
            assert_eq!(
                (passed(&fleet.burst(1, &get("/")).await), fleet.count("waited")),
                (1, before),
                "{setup:?}"
            );
            assert_eq!(passed(&fleet.burst(200, &get("/")).await), 99, "{setup:?}");
        });
    }
}

#[test]
fn when_it_ends_no_allowance_lets_the_customer_past_the_usual_limit() {
    let policy = per_ip(100, "1m");
    let customer = get("/").at(CUSTOMER);
    Setup::default().run(&policy, async |fleet| {
        set_override(fleet, &policy, 500, Some(Span::seconds(10))).await;
        wait_ms(2000).await;
        assert_eq!(passed(&fleet.burst(95, &customer).await), 95);
        wait_ms(9000).await;
        assert_eq!(passed(&fleet.burst(60, &customer).await), 5);
        wait_ms(62_000).await;
        assert_eq!(passed(&fleet.burst(200, &customer).await), 100);
    });
}

#[test]
fn redis_starts_a_month_at_the_zones_midnight() {
    let mut policy = per_ip(50, "1mo");
    // The clock starts two minutes before the new year there.
    for (field, value) in
        [("algorithm", json!("fixed_window")), ("zone", json!("-00:02")), ("headers", json!(true))]
    {
        policy["limits"][0][field] = value;
    }
    Setup::default().run(&policy, async |fleet| {
        assert_eq!(
            header(&fleet.send(0, &get("/")).await.response, "ratelimit"),
            Some("\"per-ip\";r=49;t=120")
        );
        assert_eq!(passed(&fleet.burst(80, &get("/")).await), 49);
        wait_ms(118_500).await;
        assert_eq!(header(&fleet.send(fleet.join(), &get("/")).await.request, "retry-after"), Some("2"));
        wait_ms(2000).await;
        assert_eq!(passed(&fleet.burst(80, &get("/")).await), 50);
    });
}
