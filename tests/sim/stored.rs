//! What users have stored with version 1. Later versions add fixtures, and never change these.

use nilgate_engine::edge::Output;
use nilgate_engine::features::adaptive::Series;
use nilgate_engine::protocol::{Batch, SeriesReport};
use serde_json::json;

use crate::sim::{DAY_MS, Sim, get};
use crate::tags;

pub const POLICY: &str = include_str!("fixtures/policy-v1.json");
const RESPONSE: &str = include_str!("fixtures/response-v1.json");
const PASS: &str = "BAGbdvYfQCb5yk5DrjPMVZtb6Ygyhisy6LHSjMaE.4";
/// Tags its holder for ten minutes from the start of the simulation.
pub const COOKIE: &str =
    "nilgate=AXro8SOr-Icwp_ZpV_Bd6h_An4-3tzP7lu2iBIOAgbGE6ZEDAAEFaXRlbXPAn4-3tzMAAAD1-KdcNzmQcuDej8SJFSc3";

#[test]
fn a_policy_with_every_field_still_works() {
    let mut policy: serde_json::Value = serde_json::from_str(POLICY).unwrap();
    policy.as_object_mut().unwrap().remove("limiter");
    let content = |id| get(format!("/content/{id}")).header(":authority", "shop.example");
    assert_eq!(Sim::new(&policy).send_all([content("7"), content("x")]), ["passed", "id_malformed"]);
}

#[test]
fn a_client_still_has_the_key_that_redis_knows_it_by() {
    let mut policy: serde_json::Value = serde_json::from_str(POLICY).unwrap();
    policy["limiter"]["allowances"] = false.into();
    let mut sim = Sim::new(&policy);
    let login =
        get("/login").header("cookie", "device=1").body("application/json", r#"{"user": "A@example.com"}"#);
    sim.begin(&login);
    let Some(Output::Call(call)) = sim.edge.poll(sim.now()) else { panic!("no callout") };
    let stored: Batch = serde_json::from_str(include_str!("fixtures/batch-v1.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Batch>(&call.body).unwrap(), stored);
}

#[test]
fn a_cookie_still_carries_its_tag() {
    let mut sim = Sim::new(&tags::policy(json!({})));
    assert!(tags::is_tagged(&mut sim, &get("/").header("cookie", COOKIE)));
}

#[test]
fn a_pass_is_still_good() {
    let mut sim = Sim::new(&serde_json::from_str(RESPONSE).unwrap());
    assert_eq!(
        sim.send_all([get("/members"), get("/members").header("nilgate-pass", PASS)]),
        ["rule", "passed"]
    );
}

#[test]
fn bans_in_redis_still_hold_and_end_on_time() {
    let mut policy: serde_json::Value = serde_json::from_str(RESPONSE).unwrap();
    policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "TOKEN"}});
    let mut sim = Sim::new(&policy);
    let Some(Output::Call(call)) = sim.edge.poll(sim.now()) else { panic!("no callout") };
    sim.edge.on_answer(call.id, Some(200), include_bytes!("fixtures/bans-v1.json"), sim.now());
    while sim.edge.poll(sim.now()).is_some() {}
    sim.wait_ms(599_000);
    assert_eq!(sim.send_all([get("/").from(1), get("/").from(2)]), ["banned", "passed"]);
    sim.wait_ms(2000);
    assert_eq!(sim.send_all([get("/").from(1), get("/pay").from(1)]), ["passed", "banned"]);
}

/// It learned four days of 100 and 140 requests a minute by turns, from clients that used 2 and 4.
#[test]
fn what_was_learned_is_still_known() {
    let inquiry = SeriesReport { name: "a".into(), period_ms: 60_000, sample: None };
    let outlook = Series::from_bytes(include_bytes!("fixtures/series-v1.bin")).absorb(&inquiry, 4 * DAY_MS);
    let norm = outlook.norms[1].unwrap();
    assert_eq!([norm.mean, norm.deviation, outlook.typical.unwrap()].map(f64::round), [120.0, 20.0, 3.0]);
}
