//! A fleet that loses its limiter or its Redis, and gets it back.

use std::sync::atomic::Ordering;

use super::network::Weather;
use super::{Fleet, Setup, passed, per_ip, wait_ms};
use crate::sim::get;

fn survives(set_failed: impl Fn(&Fleet, bool)) {
    Setup::default().run(&per_ip(4, "1h"), async |fleet| {
        let (abuser, regular) = (get("/").from(1), get("/").from(2));
        assert_eq!(passed(&fleet.burst(30, &abuser).await), 4);
        for _ in 0..3 {
            assert_eq!(fleet.send(0, &regular).await.reason, "passed");
        }

        set_failed(fleet, true);
        // Past the second for which a refusal is remembered, and until every Envoy has stopped waiting.
        for innocent in 100..160 {
            assert_eq!(passed(&fleet.burst(1, &get("/").from(innocent)).await), 1);
            wait_ms(50).await;
        }
        assert_eq!(passed(&fleet.burst(30, &abuser).await), 0);
        assert_eq!(
            [fleet.send(0, &regular).await.reason, fleet.send(0, &regular).await.reason],
            ["passed", "limit"]
        );
        let newcomer = fleet.burst(60, &get("/").from(3)).await;
        assert_eq!(passed(&newcomer), 3 * 4, "each Envoy counts by itself");
        assert!(newcomer.iter().all(|request| request.decided_at.ms() == request.sent_at.ms()));

        set_failed(fleet, false);
        wait_ms(1000).await;
        assert_eq!(passed(&fleet.burst(60, &get("/").from(4)).await), 4);
        assert_eq!(passed(&fleet.burst(30, &abuser).await), 0);
    });
}

#[test]
fn the_limiters_are_killed() {
    survives(|fleet, is_refused| fleet.network.weather.update(|weather| Weather { is_refused, ..weather }));
}

#[test]
fn the_limiters_are_frozen() {
    survives(|fleet, is_frozen| {
        fleet.network.weather.update(|weather| Weather { loss: f64::from(is_frozen), ..weather })
    });
}

#[test]
fn redis_is_down() {
    survives(|fleet, is_down| fleet.redis.is_up.store(!is_down, Ordering::Relaxed));
}

#[test]
fn a_rolling_restart_keeps_the_limit_exact() {
    Setup::default().run(&per_ip(50, "1h"), async |fleet| {
        let mut served = Vec::new();
        for envoy in 0..3 {
            served.extend(fleet.burst(15, &get("/")).await);
            fleet.join();
            fleet.stop(envoy);
            wait_ms(300).await;
        }
        assert_eq!(passed(&served), 45);
        assert_eq!((passed(&fleet.burst(15, &get("/")).await), fleet.count("no_verdict")), (5, 0));
    });
}
