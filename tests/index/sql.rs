//! `ids sync` and the ledger, on a real MariaDB.

use rustix::process::Signal;
use serde_json::json;

use super::misses::{self, is_remembered};
use crate::support::database::{Database, Kind};
use crate::support::index::{Desk, Layout, policy_of, refused, start_small, tweet};
use crate::support::process::{Process, eventually};
use crate::support::redis::Redis;
use crate::support::shell::logged;
use crate::support::site::{Answer, Backend, unix_ms};

const LOG: &str = "SELECT CONVERT(id USING utf8mb4) FROM fake_id_log ORDER BY id";

async fn with_articles(ids: &[u64]) -> Database {
    let database = Database::start().await;
    database.run("CREATE TABLE `my articles` (`key` BIGINT UNSIGNED PRIMARY KEY); CREATE VIEW articles AS SELECT `key` id FROM `my articles`").await;
    insert(&database, ids).await;
    database
}

async fn insert(database: &Database, ids: &[u64]) {
    let rows = Vec::from_iter(ids.iter().map(|id| format!("({id})"))).join(",");
    database.run(&format!("INSERT INTO `my articles` VALUES {rows}")).await;
}

#[tokio::test]
async fn sync_loads_the_table_follows_every_line_and_mends_a_lost_index() {
    let layout = Layout::Days;
    let mut database = with_articles(&[&layout.ids(0..300)[..], &layout.witnesses()].concat()).await;
    let (site, desk) = start_small(Backend::Redis, layout.policy(json!({"fresh": "check"}))).await;
    let line = format!("ids sync --database {} --every 100ms", database.url());
    desk.run(&format!("{line} --table nothing")).fails(1, "doesn't exist");
    database.run("CREATE TABLE texts (id VARCHAR(20)); INSERT INTO texts VALUES ('1')").await;
    desk.run(&format!("{line} --table texts")).fails(1, "needs a numeric type");

    let mut sync = Process::spawn(desk.command(&line).args(["--table", "my articles", "--column", "key"]));
    logged(&mut sync, "loaded 6003 IDs").await;
    let (real, guesses) = (layout.ids(295..300), layout.ids(300..305));
    assert_eq!([refused(&site, &real).await, refused(&site, &guesses).await], [0, 100]);

    database.stop().await;
    database.resume().await;
    let new = Vec::from_iter((0..3300).map(|n| layout.id(0, n)));
    insert(&database, &new).await;
    let ends = [&new[..6], &new[3294..]].concat();
    eventually("the new rows are published", async || desk.status()["ids"] == 9303).await;
    assert_eq!(refused(&site, &ends).await, 0);

    site.redis[0].run::<()>(&["FLUSHALL"]).await;
    eventually("it loads again", async || refused(&site, &guesses).await >= 98).await;
    assert_eq!(refused(&site, &[real, ends].concat()).await, 0);
}

#[tokio::test]
async fn sync_moves_the_watermark_so_that_recent_guesses_are_refused() {
    let database = with_articles(&Layout::Snowflake.ids(0..1)).await;
    let (site, desk) = start_small(Backend::Redis, Layout::Snowflake.policy(json!({}))).await;
    let line = format!("ids sync --database {} --table articles --every 100ms --lag 1s", database.url());
    let mut sync = Process::spawn(&mut desk.command(&line));
    logged(&mut sync, "loaded 20 IDs").await;
    let now_ms = unix_ms();
    let real = tweet(now_ms - 2000);
    insert(&database, &[real, tweet(now_ms)]).await;
    eventually("its neighbour is refused", async || {
        assert_eq!(refused(&site, &[real]).await, 0);
        refused(&site, &[real + fastrand::u64(1..1 << 20)]).await == 1
    })
    .await;
    assert_eq!(refused(&site, &[real]).await, 0);
}

#[tokio::test]
async fn the_ledger_keeps_misses_whole_through_an_outage_and_frees_what_exists() {
    // Neighbours above 2^63, which a double cannot tell apart.
    let [real, missing, late, unlogged] = [2, 5, 8, 11].map(|n| Layout::Days.id(0, n));
    let mut database = with_articles(&[real]).await;
    let (site, desk) = start_small(Backend::Redis, misses::policy(json!({"for": "1h", "local": "0s"}))).await;
    desk.load(&[real]);
    let get = |id: u64| site.get(&format!("/content/{id}")).header("host", misses::HOST);
    let line = format!("ledger --database {} --table articles", database.url());
    let mut ledger = Process::spawn(&mut desk.command(&line));
    logged(&mut ledger, "following").await;

    get(unlogged).header("cookie", "session=1").answered(404).send().await;
    get(missing).answered(404).send().await;
    eventually("it is written", async || database.column(LOG).await == [missing.to_string()]).await;

    database.stop().await;
    assert_eq!([get(late).answered(404).status().await, get(real).status().await], [404, 200]);
    logged(&mut ledger, "trying again").await;
    database.resume().await;
    eventually("the outage lost nothing", async || {
        database.column(LOG).await == [missing, late].map(|id| id.to_string())
    })
    .await;
    assert!(is_remembered(get(late)).await);

    insert(&database, &[late]).await;
    eventually("it is removed", async || database.column(LOG).await == [missing.to_string()]).await;
    assert_eq!((get(late).status().await, &desk.status()["ids"]), (200, &json!(5)));
    assert!(is_remembered(get(missing)).await);

    database.run("UPDATE fake_id_log SET seen_at = seen_at - INTERVAL 8 DAY").await;
    let count = "SELECT CAST(COUNT(*) AS CHAR) FROM fake_id_log";
    eventually("it expires", async || database.column(count).await == ["0"]).await;
    ledger.signal(Signal::TERM);
    eventually("it stops", async || ledger.exit_status().is_some_and(|status| status.success())).await;
}

#[tokio::test]
async fn the_ledger_commits_and_finds_decimal_text_by_its_index() {
    let database = Database::start().await;
    database
        .run(
            "CREATE TABLE articles (id VARCHAR(20) PRIMARY KEY); INSERT INTO articles SELECT seq FROM seq_1_to_20000; \
             INSERT INTO articles VALUES ('00000000000000070000'); SET GLOBAL autocommit = 0, GLOBAL userstat = 1",
        )
        .await;
    let redis = Redis::start().await;
    let desk = Desk::new(&misses::policy(json!({"for": "1h"})), &redis.url());
    let mut ledger =
        Process::spawn(&mut desk.command(&format!("ledger --database {} --table articles", database.url())));
    logged(&mut ledger, "following").await;
    redis
        .run::<()>(&["XADD", "ng1:default:ledger:content", "*", "id", "77", "id", "50000", "id", "70000"])
        .await;
    logged(&mut ledger, "published 2 IDs").await;
    eventually("the miss is committed", async || database.column(LOG).await == ["50000"]).await;
    let read = "SELECT CAST(rows_read AS CHAR) FROM information_schema.table_statistics WHERE table_name = 'articles'";
    let rows: u32 = database.column(read).await[0].parse().unwrap();
    assert!(rows < 1000, "{rows}");
}

#[tokio::test]
async fn a_ledger_that_cannot_drop_rows_adds_none() {
    let database = with_articles(&[Layout::Days.id(0, 2)]).await;
    let (site, desk) = start_small(Backend::Redis, misses::policy(json!({"for": "1h", "local": "0s"}))).await;
    let line = format!("ledger --database {} --table articles --max-rows 1", database.url());
    let mut ledger = Process::spawn(&mut desk.command(&line));
    logged(&mut ledger, "following").await;
    database
        .run("CREATE TRIGGER stuck BEFORE DELETE ON fake_id_log FOR EACH ROW SIGNAL SQLSTATE '45000'")
        .await;
    let queue =
        async |id| site.redis[0].run::<()>(&["XADD", "ng1:default:ledger:content", "*", "id", id]).await;
    queue("1").await;
    queue("2").await;
    logged(&mut ledger, "trying again").await;
    queue("3").await;
    let statements = "SELECT CAST(variable_value AS CHAR) FROM information_schema.global_status WHERE variable_name = 'COM_DELETE'";
    let deletes = async || database.column(statements).await[0].parse::<u32>().unwrap();
    let before = deletes().await;
    eventually("it has tried again", async || deletes().await >= before + 4).await;
    assert_eq!(database.column(LOG).await, ["1", "2"]);
    database.run("UPDATE fake_id_log SET seen_at = seen_at - INTERVAL 1 HOUR").await;
    database.run("DROP TRIGGER stuck").await;
    eventually("it catches up", async || database.column(LOG).await == ["3"]).await;
}

#[tokio::test]
async fn a_deadlock_at_the_start_does_not_end_the_ledger() {
    let database = with_articles(&[Layout::Days.id(0, 2)]).await;
    let (_site, desk) = start_small(Backend::Redis, misses::policy(json!({"for": "1h"}))).await;
    let mut command = desk.command(&format!("ledger --database {} --table articles", database.url()));
    logged(&mut Process::spawn(&mut command), "following").await;
    database
        .run("INSERT INTO fake_id_log VALUES ('default', 'content', '1', '2000-01-01', '2000-01-01')")
        .await;
    let deadlock = "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213";
    database.run(&format!("CREATE TRIGGER stuck BEFORE DELETE ON fake_id_log FOR EACH ROW {deadlock}")).await;
    let mut ledger = Process::spawn(&mut command);
    logged(&mut ledger, "trying again").await;
    database.run("DROP TRIGGER stuck").await;
    logged(&mut ledger, "following").await;
}

#[tokio::test]
async fn a_full_ledger_drops_its_own_oldest_rows() {
    let [real, first, second, third] = [2, 5, 8, 11].map(|n| Layout::Days.id(0, n));
    let database = with_articles(&[real]).await;
    let (site, desk) = start_small(Backend::Redis, misses::policy(json!({"for": "1h", "local": "0s"}))).await;
    let keeping = |rows: u32| {
        let line = format!("ledger --database {} --table articles --max-rows {rows}", database.url());
        Process::spawn(&mut desk.command(&line))
    };
    let miss = async |id: u64| {
        site.get(&format!("/content/{id}")).header("host", misses::HOST).answered(404).send().await;
        eventually("it is written", async || database.column(LOG).await.contains(&id.to_string())).await;
        database.run("UPDATE fake_id_log SET seen_at = seen_at - INTERVAL 1 HOUR").await;
    };
    let holds = async |ids: &[u64]| {
        let ids = Vec::from_iter(ids.iter().map(u64::to_string));
        eventually("the oldest have gone", async || database.column(LOG).await == ids).await;
    };

    let mut ledger = keeping(2);
    logged(&mut ledger, "following").await;
    database.run("INSERT INTO fake_id_log VALUES ('other', 'other', '1', '2000-01-01', '2000-01-01')").await;
    for id in [second, third, first] {
        miss(id).await;
    }
    holds(&[1, first, third]).await;

    drop(ledger);
    let _smaller = keeping(1);
    holds(&[1, first]).await;

    for (loss, sequence) in [("TRUNCATE fake_id_log", 40), ("DROP TABLE fake_id_log", 42)] {
        database.run(loss).await;
        let exists =
            "SELECT CAST(COUNT(*) AS CHAR) FROM information_schema.tables WHERE table_name = 'fake_id_log'";
        eventually("the table is there", async || database.column(exists).await == ["1"]).await;
        miss(Layout::Days.id(0, sequence)).await;
        let is_checked = "SELECT CAST(COUNT(*) AS CHAR) FROM fake_id_log WHERE check_at > UTC_TIMESTAMP()";
        eventually("it outlasts the trim", async || database.column(is_checked).await == ["1"]).await;
    }
}

#[tokio::test]
async fn the_ledger_finds_uuids_and_text_in_either_database_and_keeps_its_older_rows() {
    const UUID: &str = "0b9f2c1e-7d43-4a8e-9c55-3f1a6e2d8b70";
    const MISSING: &str = "00000000-0000-4000-8000-000000000000";
    let long = "维".repeat(255);
    for (kind, uuid_type, uuid) in [
        (Kind::MariaDb, "BINARY(16)", format!("UNHEX('{}')", UUID.replace('-', ""))),
        (Kind::Postgres, "uuid", format!("'{UUID}'")),
    ] {
        let (database, redis) = (Database::of(kind).await, Redis::start().await);
        database.run(&format!("CREATE TABLE things (id {uuid_type}, slug VARCHAR(50)); INSERT INTO things VALUES ({uuid}, 'café')")).await;
        let rows = async || {
            let cast = if kind == Kind::MariaDb { "CONVERT(id USING utf8mb4)" } else { "id" };
            database
                .column(&format!("SELECT {cast} FROM fake_id_log WHERE check_at > seen_at ORDER BY id"))
                .await
        };
        let keep = async |format: &str, column: &str, flags: &str, ids: &[&str]| {
            let mut policy = policy_of(format, json!({"table": "things", "column": column}));
            policy["routes"][0]["empty"] = json!({"remember": {}});
            let desk = Desk::new(&policy, &redis.url());
            let mut ledger =
                Process::spawn(&mut desk.command(&format!("ledger --database {} {flags}", database.url())));
            logged(&mut ledger, "following").await;
            for id in ids {
                redis.run::<()>(&["XADD", "ng1:default:ledger:content", "*", "id", id]).await;
            }
            (ledger, desk)
        };
        let (mut ledger, _desk) = keep("uuid", "id", "", &[MISSING, &UUID.to_uppercase()]).await;
        logged(&mut ledger, "published 1 IDs").await;
        eventually("the miss stays", async || rows().await == [MISSING]).await;
        drop(ledger);
        let (mut ledger, _desk) = keep("text", "slug", "", &[&long, "café"]).await;
        logged(&mut ledger, "published 1 IDs").await;
        eventually("both misses stay", async || rows().await == [MISSING, &long]).await;
        drop(ledger);

        database
            .run(&format!(
                "UPDATE fake_id_log SET seen_at = seen_at - INTERVAL '1' DAY WHERE id = '{MISSING}'"
            ))
            .await;
        let smaller = keep("text", "slug", "--max-rows 1", &[]).await;
        eventually("the oldest has gone", async || rows().await == [&*long]).await;
        drop(smaller);
        let _briefer = keep("text", "slug", "--retention 1s", &[]).await;
        eventually("it expires", async || rows().await.is_empty()).await;
    }
}
