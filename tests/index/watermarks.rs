//! The index vouches for no more than it has seen, whatever the clock, a flag or a publisher says.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::index::{DAY_MS, Desk, Layout, policy_of, publish, refused, start_small, tweet};
use crate::support::process::{Process, eventually};
use crate::support::redis::Redis;
use crate::support::shell::logged;
use crate::support::site::{Backend, unix_ms};

const HOUR_MS: u64 = 3_600_000;

/// One a minute, oldest first.
fn tweets(until_ms: u64) -> Vec<u64> {
    (0..300).rev().map(|back| tweet(until_ms - back * 60_000)).collect()
}

fn lines(ids: &[u64]) -> String {
    ids.iter().map(|id| format!("{id}\n")).collect()
}

fn rows(ids: &[u64]) -> String {
    Vec::from_iter(ids.iter().map(|id| format!("({id})"))).join(",")
}

/// Leaves the manifest as the first release would have: with a watermark from the clock.
async fn vouch_by_the_clock(redis: &Redis) {
    let key = "ng1:default:index:{content}:manifest";
    let mut manifest: Value = serde_json::from_str(&redis.run::<String>(&["GET", key]).await).unwrap();
    for field in ["extent", "published", "lost_until_ms", "following", "mended"] {
        manifest.as_object_mut().unwrap().remove(field).unwrap();
    }
    manifest["watermark_ms"] = json!(unix_ms());
    redis.run::<()>(&["SET", key, &manifest.to_string()]).await;
}

#[tokio::test]
async fn yesterdays_export_refuses_nothing_later_however_it_arrives() {
    let (site, desk) = start_small(Backend::Redis, Layout::Snowflake.policy(json!({}))).await;
    let now_ms = unix_ms();
    let exported_ms = now_ms - DAY_MS;
    let export =
        lines(&[tweets(exported_ms), vec![tweet(now_ms - HOUR_MS), tweet(now_ms + DAY_MS)]].concat());
    desk.shell.write("copy", &export);
    let real = [exported_ms - 30_000, exported_ms + 1, now_ms - 2 * HOUR_MS].map(tweet);
    let guess = tweet(exported_ms - HOUR_MS) + 1;
    for source in ["copy".to_owned(), format!("copy --as-of {now_ms}"), "-".to_owned()] {
        site.redis[0].run::<()>(&["FLUSHALL"]).await;
        let mut command = desk.command(&format!("ids load {source}"));
        let mut load = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        if source == "-" {
            load.stdin.take().unwrap().write_all(export.as_bytes()).unwrap();
        }
        assert!(load.wait().unwrap().success());
        assert_eq!([refused(&site, &real).await, refused(&site, &[guess]).await], [0, 1], "{source}");
    }
    desk.run(&format!("ids load copy --as-of {}", exported_ms - 2 * HOUR_MS)).succeeds();
    assert_eq!(refused(&site, &[guess]).await, 0);

    let mut newest_first = tweets(exported_ms);
    newest_first.reverse();
    desk.shell.write("cut", lines(&newest_first[..200]));
    desk.run("ids load cut").succeeds();
    assert_eq!([refused(&site, &newest_first).await, refused(&site, &[guess]).await], [0, 1]);
}

#[tokio::test]
async fn a_publishers_watermark_neither_jumps_a_gap_nor_runs_ahead() {
    let (site, desk) = start_small(Backend::Redis, Layout::Snowflake.policy(json!({}))).await;
    desk.load(&Layout::Snowflake.ids(0..1));
    let (limiter, now_ms) = (site.limiters[0].address, unix_ms());
    let (unsent, sent) = (tweet(now_ms - HOUR_MS), tweet(now_ms));
    let loaded = desk.status()["watermark_ms"].clone();
    publish(limiter, json!({"watermark": now_ms})).await;
    let reply = publish(limiter, json!({"ids": [sent], "watermark": now_ms + 8 * HOUR_MS})).await;
    assert!(reply.json()["warning"].as_str().unwrap().contains("in the future"), "{}", reply.text());
    assert_eq!(desk.status()["watermark_ms"], loaded);

    eventually("a guess beside a new ID is refused", async || {
        let id = tweet(unix_ms());
        publish(limiter, json!({"ids": [id]})).await;
        let notice = ["XADD", "ng1:default:inbox:content", "*", "watermark", &unix_ms().to_string()];
        site.redis[0].run::<()>(&notice).await;
        refused(&site, &[sent + 1, id + 1]).await > 0
    })
    .await;
    assert_eq!(refused(&site, &[unsent, sent]).await, 0);
    assert_eq!(desk.status()["gap_ms"]["start"], loaded);
    assert!(desk.run("ids status").succeeds().stdout.contains("pass until a newer export is loaded"));
}

#[tokio::test]
async fn ids_of_another_format_are_refused_and_so_ends_an_index_that_was_built_from_them() {
    let database = Database::start().await;
    let table = format!("ids sync --database {} --table articles", database.url());
    let newest = ((unix_ms() - 1_735_689_600_000) / 10) << 24;
    let sonyflakes = Vec::from_iter((0..300).rev().map(|back| newest - (back << 40)));
    // A plain integer passes whatever an index says, even one from the first release.
    for (format, ids, command, cause, wrongly_refused) in [
        ("twitter", Vec::from_iter(1..300), &*table, "plain integers", 0),
        ("sonyflake", sonyflakes, "ids load export", "As `sonyflake2`", 1),
    ] {
        let (site, desk) = start_small(Backend::Redis, policy_of(format, json!({}))).await;
        let new = ids[ids.len() - 1] + (1 << 24);
        desk.shell.write("export", lines(&ids));
        database
            .run(&format!(
                "CREATE OR REPLACE TABLE articles (id BIGINT); INSERT INTO articles VALUES {}",
                rows(&ids)
            ))
            .await;
        desk.run("ids load export").fails(1, cause);
        assert_eq!(site.redis[0].keys().await.iter().filter(|key| key.contains("index")).count(), 0);

        desk.run("ids load export --force").succeeds();
        assert_eq!(refused(&site, &[new]).await, 0);
        vouch_by_the_clock(&site.redis[0]).await;
        assert_eq!(refused(&site, &[new]).await, wrongly_refused);
        desk.run(command).fails(1, cause);
        assert_eq!(refused(&site, &[new]).await, 0);
        assert_eq!(desk.status()["state"], "not_loaded");
    }
}

#[tokio::test]
async fn sync_vouches_for_rows_that_it_has_seen_whatever_the_servers_settings() {
    let (database, now_ms) = (Database::start().await, unix_ms());
    let insert = async |ids: &[u64]| {
        database.run(&format!("INSERT INTO articles VALUES {}; COMMIT", rows(ids))).await;
    };
    database.run("CREATE TABLE articles (id BIGINT PRIMARY KEY); SET GLOBAL autocommit = 0, GLOBAL sql_select_limit = 50, GLOBAL read_only = 1").await;
    let (site, desk) = start_small(Backend::Redis, Layout::Snowflake.policy(json!({}))).await;
    let line = format!("ids sync --database {} --table articles --every 50ms", database.url());
    let mut sync = Process::spawn(&mut desk.command(&line));
    logged(&mut sync, "there is no ID to load").await;

    // A replica that stalled a day ago, with one row that was dated ahead.
    let stalled_ms = now_ms - DAY_MS;
    insert(&[tweets(stalled_ms), vec![tweet(now_ms - HOUR_MS)]].concat()).await;
    logged(&mut sync, "loaded 301 IDs").await;
    let [late, delayed, unseen] = [stalled_ms + 1, stalled_ms + HOUR_MS, stalled_ms + 2 * HOUR_MS].map(tweet);
    assert_eq!(refused(&site, &[late, delayed, unseen]).await, 0);
    insert(&[late, delayed]).await;
    eventually("the watermark follows the rows", async || {
        refused(&site, &[late + fastrand::u64(1..1 << 20)]).await == 1
    })
    .await;
    assert_eq!(refused(&site, &[late, delayed, delayed + 1, unseen]).await, 0);

    drop(sync);
    vouch_by_the_clock(&site.redis[0]).await;
    insert(&[unseen]).await;
    assert_eq!(refused(&site, &[unseen]).await, 1);
    logged(&mut Process::spawn(&mut desk.command(&line)), "loaded 304 IDs").await;
    assert_eq!(refused(&site, &[unseen, tweet(now_ms - 1000)]).await, 0);
}

#[tokio::test]
async fn a_quiet_table_is_followed_until_it_grows_by_ids_of_long_ago() {
    let (database, redis, newest_ms) =
        (Database::start().await, Redis::start().await, unix_ms() - 365 * DAY_MS);
    let old = rows(&tweets(newest_ms));
    database
        .run(&format!("CREATE TABLE articles (id BIGINT PRIMARY KEY); INSERT INTO articles VALUES {old}"))
        .await;
    let desk = Desk::new(&policy_of("twitter", json!({})), &redis.url());
    let line = format!("ids sync --database {} --table articles --every 50ms", database.url());
    let mut sync = Process::spawn(&mut desk.command(&line));
    logged(&mut sync, "loaded 300 IDs").await;
    let mut issued_ms = newest_ms;
    eventually("it gives up", async || {
        issued_ms += 1000;
        database.run(&format!("INSERT INTO articles VALUES ({})", tweet(issued_ms))).await;
        sync.exit_status().is_some()
    })
    .await;
    assert!(sync.log().contains("may have the wrong epoch"), "{}", sync.log());
    assert_eq!(desk.status()["state"], "not_loaded");
}
