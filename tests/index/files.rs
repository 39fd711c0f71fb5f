//! `ids load` on files as people really have them.

use serde_json::json;

use crate::support::index::{Desk, Layout};
use crate::support::redis::Redis;
use crate::support::shell::Outcome;

/// Every part's bits.
async fn contents(redis: &Redis) -> Vec<(String, Vec<u8>)> {
    let mut parts = Vec::new();
    for key in redis.keys().await.into_iter().filter(|key| key.contains(":part:")) {
        parts.push((key.clone(), redis.run(&["GETRANGE", &key, "48", "-1"]).await));
    }
    parts
}

fn fill(template: &str) -> String {
    let ids = [0, 1, 2].map(|n| Layout::Days.id(3, n).to_string());
    template.replace('A', &ids[0]).replace('B', &ids[1]).replace('C', &ids[2])
}

#[tokio::test]
async fn every_usual_export_loads_as_a_plain_list_does() {
    let redis = Redis::start().await;
    let desk = Desk::new(&Layout::Days.policy(json!({})), &redis.url());
    desk.shell.write("export", fill("A\nB\nC\n"));
    desk.run("ids load export").succeeds();
    let expected = contents(&redis).await;
    let utf16 = Vec::from_iter(
        fill("\u{feff}id\tt\r\nA\tx\r\nB\tx\r\nC\tx").encode_utf16().flat_map(u16::to_le_bytes),
    );
    let exports = [
        ("", "A\r\nB\r\n\r\nC"),
        ("", "A\rB\rC\r"),
        ("", "\u{feff}\"ID\",\"title\"\r\n\"A\",\"one, two\"\r\n,\r\n\"B\",\"two\nlines\"\r\nC,\r\n"),
        ("", "sep=;\ntitle;price;Id\nx;1,50;A\ny;2,50;B\nz;3,50;C\n"),
        ("", "Our articles, all of them\n2026-01-01\n\narticle\n A \n'B\n=\"C\"\n"),
        ("", " id | title\n----+------\n A | x, y\n B | y\n C | z\n(3 rows)\n"),
        ("", "+----+\n| id |\n+----+\n| A |\n| B |\n| C |\n+----+\n"),
        ("--column Key", "id,key\n1,A\n2,B\n3,C\n"),
        ("--column 2", "x\tA\tit's \"so\"\ny\tB\t\nz\tC\t\n"),
    ];
    let exports = exports.map(|(flags, text)| (flags, fill(text).into_bytes()));
    for (flags, bytes) in exports.into_iter().chain([("", utf16)]) {
        redis.run::<()>(&["FLUSHALL"]).await;
        desk.shell.write("export", &bytes);
        let input = std::fs::File::open(desk.shell.path("export")).unwrap();
        Outcome::of(desk.command(&format!("ids load {flags} -")).stdin(input)).succeeds();
        assert!(contents(&redis).await == expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[tokio::test]
async fn a_doubtful_file_is_refused_by_its_line_and_changes_nothing() {
    let redis = Redis::start().await;
    let desk = Desk::new(&Layout::Days.policy(json!({})), &redis.url());
    desk.load(&Layout::Days.ids(0..600));
    let before = (contents(&redis).await, desk.status());
    let long_row = format!("A\n{}", "1".repeat(17 << 20));
    for (text, cause) in [
        ("id\r\nA\r\n\r\n1.23E+18\r\nB\r\n", "line 4: \"1.23E+18\" has been rounded"),
        ("1.23e+18\nA\n", "line 1: \"1.23e+18\" has been rounded"),
        ("id\nA\n1,23E+18\n", "line 3: \"1,23E+18\" has been rounded"),
        ("18446742974197900000\n18446742974197800000\n18446742974197700000\n", "line 1: this ID and 2 more"),
        ("2131564603524131000\n2131564603524232200\n2131564603524333600\n", "line 1: this ID and 2 more"),
        ("2131564603524131072\n2131564603524131328\n2131564603524131584\n", "line 1: this ID and 2 more"),
        ("id,t\nA,\"x\ny\"\nNULL,y\n", "line 4: \"NULL\" is not an ID"),
        ("Ax\nB\n", "line 1: "),
        ("one,other\nA,B\n", "line 2: say which column holds the IDs"),
        ("id\tt\nA\t\"x\nB\ty\nC\tz\n", "line 2: a quotation mark"),
        ("\u{1f}\u{8b}\0\0", "not a text file"),
        ("id\n", "there is no ID to load"),
        ("1\n2\n", "2 older than `max_age`"),
        ("A\nB\n", "only 2 IDs, where the last load had 12003"),
        (&long_row, "line 2: a row is longer than 16 MiB"),
    ] {
        desk.shell.write("export", fill(text));
        desk.run("ids load export").fails(1, cause);
    }
    assert!((contents(&redis).await, desk.status()) == before);
    desk.shell.write("export", fill("A\nB\n"));
    desk.run("ids load export --force").succeeds();
    assert_eq!(desk.status()["ids"], 2);
}

#[tokio::test]
async fn an_old_export_into_an_empty_redis_gets_a_warning_if_fresh_ids_are_checked() {
    let redis = Redis::start().await;
    let desk = Desk::new(&Layout::Days.policy(json!({"fresh": "check"})), &redis.url());
    desk.write(&Layout::Days.ids(0..1));
    let warns =
        || desk.run("ids load ids.txt --as-of 2020-01-01").succeeds().stderr.contains("Redis may lack");
    assert_eq!([warns(), warns()], [true, false]);
}

#[tokio::test]
async fn check_foretells_the_memory_and_status_measures_the_false_positives() {
    let (redis, layout) = (Redis::start().await, Layout::Snowflake);
    let desk = Desk::new(&layout.policy(json!({"capacity": 20_000, "false_positive": 0.001})), &redis.url());
    let printed = desk.shell.nilgate("check policy.json").succeeds().stdout;
    assert!(
        printed.contains("a Bloom filter; of Redis's memory it takes up to 40.16 KiB a day, 1.25 MiB in all"),
        "{printed}"
    );
    desk.load(&Vec::from_iter((0..20_000).map(|n| layout.id(3, n))));
    let mut largest = 0;
    for key in redis.keys().await {
        largest = redis.run::<u64>(&["MEMORY", "USAGE", &key]).await.max(largest);
    }
    assert!((36 << 10..=41_120).contains(&largest), "{largest}");
    let status = desk.status();
    assert!((0.0007..0.0012).contains(&status["false_positive"].as_f64().unwrap()), "{status}");
    assert!((0.95..1.05).contains(&status["fill"].as_f64().unwrap()), "{status}");
}
