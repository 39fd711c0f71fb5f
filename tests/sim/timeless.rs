//! IDs that hold no time: integers, UUIDs and text.

use nilgate_engine::id::Format;
use nilgate_engine::index::{IndexPlan, Shape};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{START_MS, Sim, get, parse};

fn policy(id: Value) -> Value {
    json!({"indexes": {"a": {"capacity": 1000}}, "routes": [{"name": "a", "match": {"path": "/{id}"}, "id": merged(json!({"from": "path:id"}), id)}]})
}

fn plan(format: &str) -> IndexPlan {
    parse(&policy(json!({"format": format, "index": "a"})).to_string()).unwrap().index_plan("a").unwrap()
}

#[test]
fn the_check_refuses_only_what_is_malformed() {
    let uuid = "0B9F2C1E-7D43-0A8E-0C55-3F1A6E2D8B70";
    let (bare, longest) = (uuid.replace('-', ""), "%C3%A9".repeat(255));
    for (format, good, bad) in [
        (
            json!("integer"),
            vec!["0", "007", "18446744073709551615", "7.json"],
            vec!["-1", "1e3", "18446744073709551616", "7.php"],
        ),
        (json!("uuid"), vec![uuid, &bare], vec![&uuid[1..], "7"]),
        (json!("text"), vec!["a%20b", "7", &longest], vec!["a%09b", &*format!("{longest}a")]),
        (json!(["integer", "uuid"]), vec!["7", uuid], vec!["seven"]),
    ] {
        let mut sim = Sim::new(&policy(json!({"format": format, "except": ["me", "new"]})));
        for id in good.into_iter().chain(["me", "NEW", "me.json"]) {
            assert_eq!(sim.send(&get(format!("/{id}"))), "passed", "{format} {id}");
        }
        for id in bad {
            assert_eq!(sim.send(&get(format!("/{id}"))), "id_malformed", "{format} {id}");
        }
    }
}

#[test]
fn what_needs_a_time_is_an_error() {
    for (id, cause) in [
        (
            json!({"format": "integer", "max_age": "90d"}),
            "routes[0].id.max_age: `integer`, `uuid` and `text` IDs hold no time",
        ),
        (json!({"format": ["ulid", "uuid"], "max_future": "1m"}), "max_future"),
        (json!({"format": "integer", "fields": [{"shift": 0, "bits": 1, "in": [0]}]}), "fields"),
        (json!({"format": ["integer", "uuid"], "index": "a"}), "stands alone"),
    ] {
        let error = parse(&policy(id).to_string()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(
        parse(&policy(json!({"format": "text", "index": "a"})).to_string())
            .unwrap()
            .warnings(START_MS)
            .is_empty()
    );
}

#[test]
fn text_keeps_apart_what_every_database_does() {
    let fold = |text| Format::Text.canonical(text).into_owned();
    for (one, other) in [
        ("Crème", "CRE\u{300}ME  "),
        ("ΟΔΌΣ", "οδος"),
        ("パーティ", "はーてい"),
        ("한", "\u{1112}\u{1161}\u{11ab}"),
        ("🍣x", "🍺x"),
        ("a.md", "a.md.json"),
        ("hello", "hello.rss"),
        ("hello", "hello .json"),
        ("a;b", "a"),
    ] {
        assert_eq!(fold(one), fold(other));
    }
    for (one, other) in
        [("a-1", "a-2"), ("a-b", "ab"), ("中文", "中国"), ("мир", "мор"), ("كتاب", "كاتب"), ("한", "할")]
    {
        assert_ne!(fold(one), fold(other));
    }
}

#[test]
fn stored_parts_keep_their_names_and_bits() {
    let found = |plan: IndexPlan, id: &str| {
        let (spot, _) = plan.find(id, START_MS).unwrap();
        (plan.tag, spot.part.period, spot.part.slot, spot.seed)
    };
    let dense = || plan("integer").fitted(900, Some(1..=1000), 0.0001);
    let all = [
        found(plan("text"), "Crème"),
        found(plan("uuid"), &"a".repeat(32)),
        found(dense(), "7"),
        found(dense(), "5000000"),
    ];
    let expected = [
        ("cf1ecbca", 0, 1_815_953_942_141_750_552),
        ("6ea3acc2", 0, 16_662_596_977_388_043_295),
        ("1aaa465e", 0, 7),
        ("1aaa465e", 1, 983_789),
    ];
    assert_eq!(all, expected.map(|(tag, slot, seed)| (tag.to_owned(), 0, slot, seed)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn every_integer_has_a_place_and_dense_ones_have_their_own(first: u64, count in 1..50_000_000u64, any: u64) {
        let first = first.min(u64::MAX - 2 * count);
        let plan = plan("integer").fitted(count, Some(first..=first + count), 0.0001);
        prop_assert!(matches!(plan.shape, Shape::Dense { .. }), "not dense");
        let spot = |number: u64| plan.find(&number.to_string(), START_MS).unwrap().0;
        let within = first + any % (2 * count - 1);
        prop_assert!(spot(within) < spot(within + 1) && !plan.shape.is_overflow(spot(within + 1).part.slot));
        prop_assert!(plan.shape.slots().contains(&spot(any).part.slot) && plan.shape.block(spot(any).seed).end <= plan.shape.part_bytes());
    }
}
