//! The arithmetic of the index.

use nilgate_engine::index::{IndexPlan, Shape};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::json::merged;
use crate::misses::{ID, policy};
use crate::sim::{DAY_MS, START_MS, parse};

fn plan(id: Value, capacity: u64) -> IndexPlan {
    let check = merged(json!({"from": "path:1", "max_age": "90d", "index": "a"}), id);
    let policy = json!({"indexes": {"a": {"capacity": capacity}}, "routes": [{"name": "a", "id": check}]});
    parse(&policy.to_string()).unwrap().index_plan("a").unwrap()
}

fn days() -> Value {
    json!({"format": {"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": 0}, "fields": [{"shift": 40, "bits": 24, "in": [7, 9]}]})
}

#[test]
fn stored_parts_keep_their_names_and_bits() {
    let found = |plan: IndexPlan, id: u64| {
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
        (policy(json!({"ignore": ["cookie:x"]})).to_string(), "routes[0].empty.remember.ignore[0]: "),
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
