//! Streaks of empty results, and who a tag covers.

use serde_json::{Value, json};

use crate::sim::{Call, SECRET, Sim, get, header};

pub fn policy(tag: Value) -> Value {
    json!({"secrets": [SECRET], "routes": [{"name": "items", "match": {"prefix": "/items"}, "empty": {"tag": tag}}]})
}

pub fn is_tagged(sim: &mut Sim, call: &Call) -> bool {
    header(&sim.exchange(call, 500).0, "x-nilgate-cache-only").is_some()
}

/// Returns the cookie that the answer sets.
pub fn miss(sim: &mut Sim, call: &Call) -> Option<String> {
    Some(header(&sim.exchange(call, 404).1, "set-cookie")?.split(';').next()?.to_owned())
}

fn miss_times(sim: &mut Sim, call: &Call, count: usize) -> Option<String> {
    (0..count).map(|_| miss(sim, call)).last()?
}

fn with(cookie: &str) -> Call {
    get("/items/0").header("cookie", cookie)
}

#[test]
fn a_tag_lasts_ten_minutes_and_misses_under_it_do_not_renew_it() {
    let mut sim = Sim::new(&policy(json!({})));
    let cookie = miss_times(&mut sim, &get("/items/0"), 3).unwrap();
    sim.wait_ms(599_000);
    assert_eq!(miss_times(&mut sim, &with(&cookie), 5), None);
    assert!(is_tagged(&mut sim, &with(&cookie)) && is_tagged(&mut sim, &get("/")));
    sim.wait_ms(1000);
    assert!(!is_tagged(&mut sim, &with(&cookie)) && !is_tagged(&mut sim, &get("/")));
    miss(&mut sim, &get("/items/0"));
    assert!(!is_tagged(&mut sim, &get("/")));
}

#[test]
fn a_route_that_is_off_skips_other_routes_tags_but_not_the_top_level_limits() {
    let mut policy = policy(json!({"action": "refuse"}));
    policy["routes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "pay", "match": {"path": "/pay"}, "mode": "off"}));
    policy["limits"] = json!([{"name": "site", "key": ["ip"], "limit": 4, "window": "1m"}]);
    let mut sim = Sim::new(&policy);
    miss_times(&mut sim, &get("/items/0"), 3);
    assert_eq!(sim.send_all(["/", "/pay", "/pay"].map(get)), ["tagged", "passed", "limit"]);
}

#[test]
fn misses_further_apart_than_within_are_no_streak() {
    let mut sim = Sim::new(&policy(json!({})));
    for _ in 0..10 {
        miss(&mut sim, &get("/items/0"));
        sim.wait_ms(151_000);
    }
    assert!(!is_tagged(&mut sim, &get("/")));
}

#[test]
fn replaying_an_early_cookie_sheds_nothing() {
    let mut sim = Sim::new(&policy(json!({})));
    let first = miss(&mut sim, &get("/items/0")).unwrap();
    miss(&mut sim, &with(&first).from(1));
    miss(&mut sim, &with(&first).from(2));
    assert!(is_tagged(&mut sim, &with(&first).from(3)));
}

#[test]
fn a_neighbour_with_a_cookie_of_its_own_is_not_tagged() {
    let mut sim = Sim::new(&policy(json!({})));
    let neighbour = miss(&mut sim, &get("/items/0")).unwrap();
    miss_times(&mut sim, &get("/items/0"), 3);
    assert!(is_tagged(&mut sim, &get("/")) && !is_tagged(&mut sim, &with(&neighbour)));
}

#[test]
fn a_browser_that_follows_three_dead_links_tags_only_its_cookie() {
    let mut sim = Sim::new(&policy(json!({})));
    let mut cookie = miss(&mut sim, &get("/items/0")).unwrap();
    for _ in 0..2 {
        cookie = miss(&mut sim, &with(&cookie)).unwrap();
    }
    miss(&mut sim, &get("/items/0"));
    assert!(is_tagged(&mut sim, &with(&cookie)) && !is_tagged(&mut sim, &get("/")));
}

#[test]
fn a_client_with_no_cookie_is_followed_by_its_address_and_user_agent() {
    let mut sim = Sim::new(&policy(json!({})));
    let [script, phone] = ["curl", "Safari"].map(|name| get("/items/0").header("user-agent", name));
    for call in [&script, &phone, &script, &phone, &script] {
        miss(&mut sim, call);
    }
    assert!(is_tagged(&mut sim, &script));
    assert!(!is_tagged(&mut sim, &phone) && !is_tagged(&mut sim, &script.from(1)));
}

#[test]
fn another_sites_page_cannot_tag_its_visitors() {
    let mut sim = Sim::new(&policy(json!({})));
    let image = get("/items/0").header("sec-fetch-site", "cross-site").header("sec-fetch-dest", "image");
    assert_eq!(miss_times(&mut sim, &image, 99), None);
    assert!(!is_tagged(&mut sim, &get("/")));
    miss(&mut sim, &image);
    assert!(is_tagged(&mut sim, &get("/")), "the address has reached `per_address`");
}

#[test]
fn distinct_counts_a_reloaded_page_once() {
    let mut sim = Sim::new(&policy(json!({"distinct": true})));
    miss_times(&mut sim, &get("/items/0"), 5);
    miss(&mut sim, &get("/items/1"));
    assert!(!is_tagged(&mut sim, &get("/")));
    miss(&mut sim, &get("/items/2"));
    assert!(is_tagged(&mut sim, &get("/")));
}

#[test]
fn scope_and_action_shape_the_tag() {
    let mut sim = Sim::new(&policy(json!({"scope": "route", "action": "refuse"})));
    miss_times(&mut sim, &get("/items/0"), 3);
    assert_eq!(sim.send_all([get("/items/1"), get("/")]), ["tagged", "passed"]);
}

#[test]
fn a_shadow_tag_changes_nothing_even_once_the_tag_is_enforced() {
    let mut sim = Sim::new(&policy(json!({"mode": "shadow"})));
    assert!((0..4).all(|_| sim.exchange(&get("/items/0"), 404).1 == Default::default()));
    assert!(!is_tagged(&mut sim, &get("/")));
    assert_eq!((sim.memory.count("shadow_tagged"), sim.memory.count("shadow_cache_only")), (1, 2));
    sim.reload(&policy(json!({})));
    assert!(!is_tagged(&mut sim, &get("/")));
}

#[test]
fn switching_the_tag_off_or_allowing_the_address_frees_a_client() {
    let mut allowing = policy(json!({}));
    allowing["allow"] = json!(["198.51.100.1"]);
    for next in [policy(json!({"mode": "off"})), allowing] {
        let mut sim = Sim::new(&policy(json!({})));
        let cookie = miss_times(&mut sim, &get("/items/0"), 3).unwrap();
        sim.reload(&next);
        assert!(!is_tagged(&mut sim, &with(&cookie)));
    }
}
