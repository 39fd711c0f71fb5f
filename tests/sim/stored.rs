//! What users have stored with version 1. Later versions add fixtures, and never change these.

use nilgate_engine::edge::Output;
use nilgate_engine::protocol::Batch;
use serde_json::json;

use crate::sim::{Sim, get};
use crate::tags;

pub const POLICY: &str = include_str!("fixtures/policy-v1.json");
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
    let mut sim = Sim::new(&serde_json::from_str(POLICY).unwrap());
    let login =
        get("/login").header("cookie", "device=1").body("application/json", r#"{"user": "A@example.com"}"#);
    sim.begin(&login);
    let Some(Output::Call(call)) = sim.edge.poll(sim.now_us) else { panic!("no callout") };
    let stored: Batch = serde_json::from_str(include_str!("fixtures/batch-v1.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Batch>(&call.body).unwrap(), stored);
}

#[test]
fn a_cookie_still_carries_its_tag() {
    let mut sim = Sim::new(&tags::policy(json!({})));
    assert!(tags::is_tagged(&mut sim, &get("/").header("cookie", COOKIE)));
}
