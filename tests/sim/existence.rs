//! Remembered misses and their controller on a virtual clock, and the arithmetic of the index.

use nilgate_engine::index::{Plan, Shape};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{Call, DAY_MS, START_MS, Sim, call, get, parse, reason};

const REMEMBERED: &str = "remembered_miss";
const ID: u64 = (START_MS - DAY_MS) << 16 | 5;

fn policy(remember: Value) -> Value {
    json!({"routes": [
        {"name": "things", "match": {"prefix": "/things"}, "id": {"from": "path:2", "format": ["mastodon", "ulid"]},
         "empty": {"remember": remember}},
        {"name": "pages", "match": {"prefix": "/pages"}, "empty": {"status": [410], "remember": {}}},
    ]})
}

fn thing() -> Call {
    get(format!("/things/{ID}"))
}

/// What `second` gets after `first` was not found.
fn after_miss(remember: Value, first: &Call, second: &Call) -> &'static str {
    let mut sim = Sim::new(&policy(remember));
    assert_eq!(reason(&sim.exchange(first, 404).0), "passed");
    sim.send(second)
}

#[test]
fn a_miss_is_remembered_for_its_time_and_an_error_is_not() {
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&thing(), 503);
    assert_eq!(reason(&sim.exchange(&thing(), 404).0), "passed");
    sim.wait_ms(4990);
    assert_eq!(
        sim.send_all([thing(), call("HEAD", format!("/things/{ID}")), call("POST", format!("/things/{ID}"))]),
        [REMEMBERED, REMEMBERED, "passed"]
    );
    sim.wait_ms(10);
    assert_eq!(sim.send(&thing()), "passed");

    sim.exchange(&get("/pages/a?b"), 410);
    assert_eq!(sim.exchange(&get("/pages/a?b"), 200).0.reply.unwrap().status, 410);
    assert_eq!(sim.send(&get("/pages/a?c")), "passed");
}

#[test]
fn a_plain_miss_answers_every_spelling_but_an_odd_one_hides_nothing() {
    let odd = [format!("/things/0{ID}"), format!("/things/{ID}?page=99"), format!("/things/{ID}?page={ID}")];
    for target in &odd {
        assert_eq!(after_miss(json!({}), &thing(), &get(target)), REMEMBERED, "{target}");
    }
    let other = [
        format!("/THINGS/{ID}"),
        format!("//things/{ID}"),
        format!("/things/{ID}/x"),
        format!("/things/{ID};x"),
    ];
    for target in odd.iter().chain(&other) {
        assert_eq!(after_miss(json!({}), &get(target), &thing()), "passed", "{target}");
        assert_eq!(after_miss(json!({}), &get(target), &get(target)), REMEMBERED, "{target}");
    }
    for first in [thing().header(":authority", "other"), call("HEAD", format!("/things/{ID}"))] {
        assert_eq!(after_miss(json!({}), &first, &thing()), "passed");
    }
    let ulid = "/things/01KDQ0000000000000000000AB";
    assert_eq!(after_miss(json!({}), &get(ulid), &get(ulid.to_lowercase())), REMEMBERED);
}

#[test]
fn one_users_404_is_never_served_to_another() {
    let with = |name: &str, value: &str| thing().header(name, value);
    let cases = [
        (json!({}), "authorization", ["a", "b"], "passed"),
        (json!({}), "cookie", ["session=a", "nilgate=x; session=b"], "passed"),
        (json!({}), "cookie", ["a", "b"], "passed"),
        (json!({"vary": ["cookie:theme"]}), "cookie", ["theme=1; session=a", "theme=1; session=b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "x-key", ["a", "b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "authorization", ["a", "b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "cookie", ["session=a", "session=b"], "passed"),
        (json!({"vary": ["header:Authorization"]}), "authorization", ["a", "b"], REMEMBERED),
        (json!({"vary": ["cookie:session"]}), "cookie", ["session=a", "session=b"], REMEMBERED),
        (json!({"vary": ["header:x-key"], "credentials": ["header:x-key"]}), "x-key", ["a", "b"], REMEMBERED),
    ];
    for (remember, name, [one, other], own_repeat) in cases {
        let (one, other) = (with(name, one), with(name, other));
        for (first, second) in [(&one, &other), (&one, &thing()), (&thing(), &one)] {
            assert_eq!(
                after_miss(remember.clone(), first, second),
                "passed",
                "{remember} {first:?} {second:?}"
            );
        }
        assert_eq!(after_miss(remember.clone(), &one, &one), own_repeat, "{remember}");
    }
    assert_eq!(after_miss(json!({}), &thing(), &with("cookie", "nilgate=x")), REMEMBERED);
    assert_eq!(
        after_miss(json!({"credentials": ["cookie:session"]}), &thing(), &with("cookie", "_ga=1")),
        REMEMBERED
    );
}

#[test]
fn a_miss_that_varies_by_a_header_that_the_policy_omits_is_not_remembered() {
    for (remember, vary, repeat) in [
        (json!({}), "Accept-Encoding, X-Key", "passed"),
        (json!({}), "*", "passed"),
        (json!({}), "Accept-Encoding, Origin", REMEMBERED),
        (json!({"credentials": ["header:x-key"]}), "X-Key", REMEMBERED),
    ] {
        let mut sim = Sim::new(&policy(remember));
        sim.exchange_with(&thing(), 404, &[("vary", vary)]);
        assert_eq!(sim.send(&thing()), repeat, "{vary}");
    }
}

#[test]
fn the_origins_header_ends_a_miss_and_shadow_only_counts() {
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&thing(), 404);
    sim.exchange_with(&call("POST", "/new"), 201, &[("x-nilgate-publish", &format!("{ID}, nowhere=1"))]);
    assert_eq!(reason(&sim.exchange(&thing(), 404).0), "passed");
    assert_eq!((sim.send(&thing()), sim.memory.count("bad_publish")), ("passed", 1));

    let mut sim = Sim::new(&policy(json!({"mode": "shadow"})));
    sim.exchange(&thing(), 404);
    assert_eq!(sim.send(&thing()), "passed");
    assert_eq!(["shadow_refused", "wrongly_absent"].map(|outcome| sim.memory.count(outcome)), [1, 1]);
    sim.reload(&policy(json!({})));
    assert_eq!(sim.send(&thing()), "passed");
}

/// A site with 100 hits a second, and bots that ask for each of their IDs again as soon as it is forgotten.
/// Returns the remembered time, the empty share and the load, for each minute of each stage.
fn control(stages: &[(u32, u64, f64)]) -> Vec<Vec<(f64, f64, f64)>> {
    let remember = json!({"adaptive": {}});
    let policy = parse(&policy(remember).to_string()).unwrap();
    let control = policy.routes[0].remember().unwrap().control.as_ref().unwrap();
    let (mut controller, mut now_ms, mut until) =
        (nilgate_engine::existence::Controller::default(), START_MS, Vec::new());
    let mut lasts_ms = 30_000;
    let mut minute = |ids: u64, base_load: f64| {
        let (mut misses, mut loads) = (0.0, 0.0);
        until.resize(ids as usize, 0);
        for _ in 0..60 {
            now_ms += 1000;
            let forgotten = until.iter_mut().filter(|until_ms| **until_ms <= now_ms).take(50);
            let empty = forgotten.map(|until_ms| *until_ms = now_ms + lasts_ms).count() as f64;
            let (count, load) = (100.0 + empty, base_load + 10.0 * empty);
            let results =
                nilgate_engine::existence::Results { count, empty, reports: count, load: load * count };
            lasts_ms = controller.absorb(results, control, 30_000, now_ms);
            (misses, loads) = (misses + empty, loads + load);
        }
        (lasts_ms as f64 / 1000.0, misses / (6000.0 + misses), loads / 60.0)
    };
    stages.iter().map(|&(minutes, ids, load)| (0..minutes).map(|_| minute(ids, load)).collect()).collect()
}

#[test]
fn the_controller_settles_after_each_step_and_keeps_off_its_ends() {
    let stages = control(&[(15, 0, 20.0), (40, 100, 20.0), (40, 100, 45.0), (40, 30, 20.0), (20, 0, 20.0)]);
    assert_eq!([stages[0][14].0, stages[4][19].0], [5.0, 5.0]);
    for stage in &stages[1..4] {
        let settled = &stage[15..];
        let mean =
            |part: fn(&(f64, f64, f64)) -> f64| settled.iter().map(part).sum::<f64>() / settled.len() as f64;
        let (lasts, empty, load) = (mean(|it| it.0), mean(|it| it.1), mean(|it| it.2));
        assert!(empty < 0.02 && load < 60.0, "{stage:.3?}");
        assert!(settled.iter().all(|it| (0.7 * lasts..1.3 * lasts).contains(&it.0)), "{stage:.3?}");
        assert!(stage.iter().all(|it| it.0 > 5.0 && it.0 < 300.0), "{stage:.3?}");
    }
}

#[test]
fn the_load_that_the_origin_reports_lengthens_the_time() {
    let remembered_after_20_s = |load: &str| {
        let mut sim = Sim::new(&policy(json!({"for": "10s", "local": "60s", "adaptive": {}})));
        for _ in 0..120 {
            sim.wait_ms(1000);
            sim.exchange_with(&thing(), 200, &[("x-nilgate-load", load)]);
        }
        sim.exchange(&thing(), 404);
        sim.wait_ms(20_000);
        sim.send(&thing())
    };
    assert_eq!(["30", "95%"].map(remembered_after_20_s), ["passed", REMEMBERED]);
}

fn plan(id: Value, capacity: u64) -> Plan {
    let check = merged(json!({"from": "path:1", "max_age": "90d", "index": "a"}), id);
    let policy = json!({"indexes": {"a": {"capacity": capacity}}, "routes": [{"name": "a", "id": check}]});
    parse(&policy.to_string()).unwrap().index_plan("a").unwrap()
}

fn days() -> Value {
    json!({"format": {"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": 0}, "fields": [{"shift": 40, "bits": 24, "in": [7, 9]}]})
}

#[test]
fn stored_parts_keep_their_names_and_bits() {
    let found = |plan: Plan, id: u64| {
        let (spot, _) = plan.find(&id.to_string(), START_MS).unwrap();
        (
            plan.tag,
            spot.part.period,
            spot.part.slot,
            plan.shape.block(spot.seed).start,
            Vec::from_iter(plan.shape.bits(spot.seed)),
        )
    };
    assert_eq!(
        found(plan(days(), 1), 9 << 40 | 20_453 << 16 | 83),
        ("724515a5".into(), 20_453, 9, 10, vec![3])
    );
    let bits = vec![1743, 812, 1260, 341, 1381, 178, 1096, 894, 615, 1942, 1426, 1219, 1328];
    assert_eq!(
        found(plan(json!({"format": "mastodon"}), 80_000_000), ID),
        ("8fa98795".into(), 20_453, 77, 280_064, bits)
    );
}

#[test]
fn an_id_that_two_formats_make_live_has_no_answer() {
    let layout = |epoch: u64| json!({"time_shift": 16, "time_bits": 48, "unit": "1ms", "epoch": epoch});
    let plan = plan(json!({"format": [layout(0), layout(50 * DAY_MS)]}), 1000);
    let id = ID.to_string();
    assert!(plan.find(&id, START_MS).is_some());
    assert!(plan.find(&id, START_MS + 60 * DAY_MS).is_none());
}

#[test]
fn mistakes_in_indexes_are_named() {
    let route = |name: &str, format: &str| json!({"name": name, "id": {"from": "path:1", "format": format, "index": "content"}});
    for (policy, cause) in [
        (
            json!({"indexes": {"contents": {}}, "routes": [route("a", "ulid")]}).to_string(),
            "routes[0].id.index: `indexes` has no `content`; did you mean `contents`?",
        ),
        (
            json!({"indexes": {"content": {}}, "routes": [route("a", "ulid"), route("b", "ksuid")]})
                .to_string(),
            "routes[1].id: shares the index",
        ),
        (json!({"indexes": {"a": {"capacity": 0}}}).to_string(), "indexes.a.capacity: must be from 1"),
        (r#"{"indexes": {"a": {}, "a": {}}}"#.into(), "indexes.a: is given twice"),
        (policy(json!({"adaptive": {"min": "1h"}})).to_string(), "routes[0].empty.remember.adaptive.min: "),
        (policy(json!({"vary": ["path:x"]})).to_string(), "routes[0].empty.remember.vary[0]: "),
    ] {
        let error = parse(&policy).err().unwrap().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_full_filter_holds_every_id_and_keeps_to_its_rate(capacity in 2000..20_000u64, digits in 1..4i32, first: u32) {
        let rate = 10f64.powi(-digits);
        let shape = Shape::bloom(capacity, rate);
        let mut part = vec![0; shape.part_bytes() as usize];
        let seeds = Vec::from_iter((0..capacity).map(|n| shape.place(&(u64::from(first) + n).to_string()).unwrap().1));
        seeds.iter().for_each(|seed| shape.add(&mut part, *seed));
        prop_assert!(seeds.iter().all(|seed| shape.holds(&part[shape.block(*seed).start as usize..], *seed)));
        let measured = shape.measure(&part, 200_000);
        prop_assert!(measured < 1.3 * rate && measured > 0.3 * rate, "{measured}");
    }

    #[test]
    fn no_two_ids_share_a_bit_of_a_bitmap(one in (0..2u64, 0..80u64, 0..65_536u64), other in (0..2u64, 0..80u64, 0..65_536u64)) {
        let plan = plan(days(), 1);
        let spot = |(line, age, sequence): (u64, u64, u64)| {
            plan.find(&((7 + 2 * line) << 40 | (START_MS / DAY_MS - age) << 16 | sequence).to_string(), START_MS).unwrap().0
        };
        for other in [(other.0, one.1, one.2), (one.0, other.1, one.2), (one.0, one.1, other.2)] {
            prop_assert_eq!(spot(one) == spot(other), one == other);
        }
    }
}
