//! Integers, UUIDs and text, loaded from a file and published.

use std::collections::BTreeMap;

use nilgate_engine::id::Format;
use serde_json::json;

use crate::support::database::Database;
use crate::support::index::{Desk, policy_of, publish, refused, start_small};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::site::{Answer, Backend, Site};

async fn statuses<const N: usize>(site: &Site, ids: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, id) in statuses.iter_mut().zip(ids) {
        *status = site.get(&format!("/content/{id}")).status().await;
    }
    statuses
}

#[tokio::test]
async fn integers_are_exact_and_those_near_or_above_the_highest_pass() {
    let (site, desk) = start_small(Backend::Redis, policy_of("integer", json!({}))).await;
    let real = Vec::from_iter((1..=1000).map(|n| 2 * n).chain([999_999_999_999]));
    desk.load(&real);
    assert_eq!(desk.status()["kind"], "bitmap");
    assert_eq!([refused(&site, &real).await, refused(&site, &[1999, 2001, 5_000_000]).await], [0, 0]);
    assert_eq!(refused(&site, &Vec::from_iter((0..900).map(|n| 2 * n + 1))).await, 900);

    // An export from the highest down may have been cut short.
    desk.load(&Vec::from_iter(real[500..].iter().rev()));
    assert_eq!([refused(&site, &real[..500]).await, refused(&site, &[1501]).await], [0, 1]);

    let sparse = Vec::from_iter((1..=1000).map(|n| n << 40));
    desk.load(&sparse);
    assert_eq!(desk.status()["kind"], "bloom");
    assert_eq!([refused(&site, &sparse).await, refused(&site, &[3 << 39]).await], [0, 1]);
}

#[tokio::test]
async fn text_is_refused_only_under_check_and_never_in_a_spelling_that_the_origin_may_find() {
    let policy = |fresh: &str| {
        let mut policy = policy_of("text", json!({"fresh": fresh}));
        policy["routes"][0]["id"]["except"] = json!(["me"]);
        policy
    };
    let site = Site::start_small_with(Backend::Redis, policy("pass"), |envoy| envoy.reloadable()).await;
    let desk = Desk::new(&policy("pass"), &site.redis[0].url());
    assert!(desk.load(&["Café au lait", "straße"]).stdout.contains("none is refused"));
    assert_eq!(statuses(&site, ["tea"]).await, [200]);

    site.reload(policy("check")).await;
    assert_eq!(statuses(&site, ["CAFE%20AU%20LAIT%20", "strasse", "strase", "ME"]).await, [200; 4]);
    assert_eq!(
        statuses(&site, ["tea", "green%20tea", "%E8%8C%B6", "a%01", &"a".repeat(256)]).await,
        [404, 404, 404, 400, 400]
    );
    assert_eq!(publish(site.limiters[0].address, json!({"ids": ["Green Tea"]})).await.status, 200);
    site.post("/new").answered_with("x-nilgate-publish", "content=%E8%8C%B6").send().await;
    eventually("both are stored", async || desk.status()["ids"] == 4).await;
    // The journal keeps them whole for the next load.
    site.redis[0].run::<()>(&["DEL", "ng1:default:index:{content}:manifest"]).await;
    desk.load(&["straße"]);
    assert_eq!(statuses(&site, ["tea", "green%20tea", "%E8%8C%B6"]).await, [404, 200, 200]);
}

#[tokio::test]
async fn every_usual_export_of_text_loads_as_a_plain_list_does() {
    let redis = Redis::start().await;
    let desk = Desk::new(&policy_of("text", json!({"column": "slug"})), &redis.url());
    let load = async |flags: &str, text: &[u8]| {
        redis.run::<()>(&["FLUSHALL"]).await;
        desk.shell.write("export", text);
        desk.run(&format!("ids load export {flags}"))
    };
    let bits = async || {
        let part = redis.keys().await.into_iter().find(|key| key.contains(":part:")).unwrap();
        redis.run::<Vec<u8>>(&["GETRANGE", &part, "48", "-1"]).await
    };
    load("", "one\n2nd-one\ntrès bien\n".as_bytes()).await.succeeds();
    let expected = bits().await;
    for (flags, text) in [
        ("", "\u{feff}Slug\r\none\r\n\r\n2nd-one\r\ntrès bien"),
        ("", "id,slug\n1,one\n2,2nd-one\n3,\n4,\"très bien\"\n"),
        ("", "Our articles, all of them\n\ntitle;slug\nOne, two;one\nx;2nd-one\ny;très bien\n"),
        ("", " slug \n------\n one\n 2nd-one\n très bien\n(3 rows)\n"),
        ("", "+------+\n| slug |\n+------+\n| one |\n| 2nd-one |\n| très bien |\n+------+\n"),
        ("--column handle", "handle\tslug\none\ta\n2nd-one\tb\ntrès bien\tc\n"),
        ("--column 2", "a,one\nb,2nd-one\nc,très bien\n"),
    ] {
        load(flags, text.as_bytes()).await.succeeds();
        assert!(bits().await == expected, "{text}");
    }
    load("", b"id,handle\n1,one\n").await.fails(1, "say which column");
    load("", b"one\ntwo, three\n").await.fails(1, "line 2: the row has 2 columns");
    load("", b"one\ntr\xe8s\n").await.fails(1, "save the file as UTF-8");
}

#[tokio::test]
async fn letters_that_mariadb_takes_for_one_another_fold_alike() {
    let database = Database::start().await;
    let mut apart = Vec::new();
    for collation in ["general_ci", "unicode_ci", "unicode_520_ci", "uca1400_ai_ci"] {
        let query = format!(
            "select concat(seq, ' ', hex(weight_string(convert(char(seq using utf32) using utf8mb4) collate utf8mb4_{collation}))) \
             from seq_33_to_65532 where seq not between 0xd800 and 0xdfff and seq not between 127 and 159 and seq != 0x214d"
        );
        let rows = database.column(&query).await;
        // MariaDB has the last collation from 10.10 on.
        assert!(!rows.is_empty() || collation == "uca1400_ai_ci");
        let mut first_of = BTreeMap::new();
        for row in &rows {
            let (code, weight) = row.split_once(' ').unwrap();
            let letter = char::from_u32(code.parse().unwrap()).unwrap();
            let folded = Format::Text.canonical(&format!("s{letter}z")).into_owned();
            // A few marks are small letters, as scribes wrote them above others. They are dropped as any mark is.
            if ["sz", "s z"].contains(&&*folded) && !weight.is_empty() {
                continue;
            }
            let (first, expected) = first_of.entry(weight).or_insert((letter, folded.clone()));
            if *expected != folded {
                apart.push(format!("{:x}{first}={:x}{letter}", u32::from(*first), u32::from(letter)));
            }
        }
    }
    apart.sort();
    apart.dedup();
    assert!(apart.is_empty(), "{}", apart.join(" "));
}
