//! `ids sync` on IDs that hold no time, and the requests that wait for its rounds.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::client;
use crate::support::database::{Database, Kind};
use crate::support::index::{Desk, Layout, policy_of, publish, refused, start_small, tweet};
use crate::support::origin::Origin;
use crate::support::process::{Process, eventually, free_address};
use crate::support::redis::Redis;
use crate::support::shell::{Shell, logged};
use crate::support::site::{Answer, Backend, Site, unix_ms};

const KINDS: [Kind; 2] = [Kind::MariaDb, Kind::Postgres];

async fn is_refused(site: SocketAddr, id: &str) -> bool {
    let id = String::from_iter(id.bytes().map(|byte| format!("%{byte:02x}")));
    let reply = client::get(site, &format!("/content/{id}")).answered(404).send().await;
    reply.header("x-nilgate-reason") == Some("id_absent")
}

async fn follow(desk: &Desk, database: &Database, flags: &str) -> Process {
    let mut sync =
        Process::spawn(&mut desk.command(&format!("ids sync --database {} {flags}", database.url())));
    eventually("it follows", async || {
        assert!(sync.exit_status().is_none());
        sync.log().contains("IDs into") && desk.status()["follower"] == "following"
    })
    .await;
    sync
}

fn series(database: &Database, count: u32) -> String {
    match database.kind {
        Kind::MariaDb => format!("seq_1_to_{count}"),
        Kind::Postgres => format!("generate_series(1, {count}) seq"),
    }
}

/// An ID of `format` that no table here has.
fn guess(format: &str) -> String {
    match format {
        "uuid" => format!("{:032x}", fastrand::u128(..)),
        "uuidv7" => uuidv7(fastrand::u32(1000..)),
        "twitter" => (tweet(unix_ms()) + fastrand::u64(1..1 << 20)).to_string(),
        _ => fastrand::u32(100_000..).to_string(),
    }
}

fn uuidv7(n: u32) -> String {
    format!("{:012x}70008{n:015x}", unix_ms())
}

#[tokio::test]
async fn in_every_kind_of_column_a_row_is_found_once_it_is_committed() {
    let databases = [Database::of(Kind::MariaDb).await, Database::of(Kind::Postgres).await];
    let [mariadb, postgres] = &databases;
    let site = Site::start_small_with(Backend::Cluster, json!({}), |envoy| envoy.reloadable()).await;
    let uuid = |n: u32| format!("0b9f2c1e7d434a8e9c55{n:012x}");
    let flake = |_| tweet(unix_ms()).to_string();
    type Nth<'a> = &'a dyn Fn(u32) -> String;
    let cases: [(&Database, &str, &str, &str, Nth); 14] = [
        (mariadb, "integer", "INT", "", &|n| n.to_string()),
        (postgres, "integer", "integer", "", &|n| n.to_string()),
        (mariadb, "uuid", "BINARY(16)", "--follow made", &uuid),
        (mariadb, "uuid", "CHAR(32)", "--follow number", &uuid),
        (mariadb, "uuid", "UUID", "--follow number", &uuid),
        (postgres, "uuid", "uuid", "--follow made", &uuid),
        (postgres, "uuid", "bytea", "--follow number", &uuid),
        (mariadb, "text", "VARCHAR(50) CHARACTER SET latin1", "--follow number", &|n| format!("café {n}")),
        (mariadb, "text", "VARBINARY(50)", "--follow made", &|n| format!("维基 {n}")),
        (postgres, "text", "char(50)", "--follow made", &|n| format!("维基 {n}")),
        (mariadb, "uuidv7", "BINARY(16)", "", &uuidv7),
        (postgres, "uuidv7", "uuid", "", &uuidv7),
        (postgres, "twitter", "bigint", "", &flake),
        (postgres, "twitter", "text", "--follow number", &flake),
    ];
    for (case, (database, format, column, flags, id)) in cases.into_iter().enumerate() {
        let mut policy = policy_of(format, json!({"table": format!("things{case}")}));
        policy["namespace"] = json!(format!("case{case}"));
        site.reload(policy.clone()).await;
        let desk = Desk::new(&policy, &site.redis[0].url());
        database.run(&format!("CREATE TABLE things{case} (id {column}, number SERIAL, made TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6))")).await;
        let insert = async |n: u32| {
            let id = id(n);
            let value = match column {
                "BINARY(16)" => format!("UNHEX('{id}')"),
                "bytea" => format!("decode('{id}', 'hex')"),
                _ => format!("'{id}'"),
            };
            database.run(&format!("INSERT INTO things{case} (id) VALUES ({value})")).await;
            id
        };
        let old = insert(1).await;
        let _sync = follow(&desk, database, &format!("--every 1h {flags}")).await;
        eventually("a guess is refused", async || is_refused(site.address(), &guess(format)).await).await;
        for id in [old, insert(2).await] {
            assert!(!is_refused(site.address(), &id).await, "{format} in {column}: {id}");
        }
        // The sample finds it however the column spells it.
        let hidden = insert(3).await;
        let suspects = format!("ng1:case{case}:index:{{content}}:suspects");
        for redis in &site.redis {
            _ = redis
                .try_run::<()>(&[
                    "XADD",
                    &suspects,
                    "*",
                    "id",
                    &hidden,
                    "id",
                    "🍣'); --",
                    "id",
                    "18446744073709551615",
                ])
                .await;
        }
        eventually("the sample has started a round", async || desk.status()["ids"] == 3).await;
    }
}

#[tokio::test]
async fn a_late_commit_is_found_and_backfills_and_renames_mend_themselves() {
    for kind in KINDS {
        let database = Database::of(kind).await;
        let (site, desk) = start_small(
            Backend::Redis,
            policy_of("text", json!({"table": "things", "column": "slug", "follow": "id"})),
        )
        .await;
        let rows = series(&database, 12_000);
        database.run(&format!("CREATE TABLE things (id INT PRIMARY KEY, slug VARCHAR(50)); INSERT INTO things SELECT seq, CONCAT('old-', seq) FROM {rows}")).await;
        let sync = follow(&desk, &database, "--every 100ms --lag 1h").await;

        let mut late = database.session().await.unwrap();
        late.run("BEGIN; INSERT INTO things VALUES (12001, 'late')").await;
        database
            .run(&format!(
                "INSERT INTO things SELECT 12001 + seq, CONCAT('new-', seq) FROM {}",
                series(&database, 1000)
            ))
            .await;
        assert!(!is_refused(site.address(), "new-1000").await);
        eventually("a guess is refused", async || is_refused(site.address(), &guess("text")).await).await;
        late.run("COMMIT").await;
        assert!(!is_refused(site.address(), "late").await);

        database.run("UPDATE things SET slug = 'renamed' WHERE id = 1; INSERT INTO things VALUES (0, 'backfilled')").await;
        eventually("both are published", async || {
            is_refused(site.address(), "renamed").await;
            is_refused(site.address(), "backfilled").await;
            desk.status()["mended"] == 2
        })
        .await;
        assert!(
            !is_refused(site.address(), "renamed").await && !is_refused(site.address(), "backfilled").await
        );
        let mended = r#"nilgate_index_mended_total{namespace="default",index="content"}"#;
        eventually("it is counted", async || site.limiters[0].metric(mended).await == 2).await;
        assert_eq!(sync.log().matches("loading the whole table").count(), 1);
    }
}

#[tokio::test]
async fn a_redirect_that_only_the_origin_knows_is_published() {
    let database = Database::start().await;
    database
        .run("CREATE TABLE things (id SERIAL, slug VARCHAR(50)); INSERT INTO things VALUES (1, 'new-name')")
        .await;
    let (site, desk) = start_small(Backend::Redis, policy_of("text", json!({}))).await;
    let line = format!("ids sync --database {} --table things --column slug", database.url());
    desk.run(&line).fails(1, "--follow");
    desk.run(&format!("{line} --follow slug")).fails(1, "--follow");
    let _sync = follow(&desk, &database, "--table things --column slug --follow id").await;
    eventually("the index has it", async || {
        site.get("/content/old-name")
            .answered(301)
            .answered_with("location", "/content/new-name")
            .send()
            .await;
        desk.status()["ids"] == 2
    })
    .await;
    assert!(site.decisions("index", "wrongly_absent").await > 0);
}

#[tokio::test]
async fn an_index_that_is_outgrown_is_rebuilt_and_loses_no_row() {
    let database = Database::of(Kind::Postgres).await;
    // The second outgrows its bitmap, by IDs that are far from the first ones.
    for (format, flags, first) in [("text", "--follow number", 1000), ("integer", "", 1u64 << 40)] {
        database.run("DROP TABLE IF EXISTS things; CREATE TABLE things (id bigint, number serial); INSERT INTO things SELECT generate_series(1, 50)").await;
        let (site, desk) =
            start_small(Backend::Redis, policy_of(format, json!({"capacity": 100, "table": "things"}))).await;
        let mut sync = follow(&desk, &database, &format!("--every 100ms {flags}")).await;
        database.run(&format!("INSERT INTO things SELECT {first} + n FROM generate_series(1, 5000) n")).await;
        let real = Vec::from_iter((1..50).chain(first + 4950..first + 5001));
        assert_eq!(refused(&site, &real).await, 0);
        logged(&mut sync, "loaded 5050 IDs").await;
        assert_eq!(refused(&site, &real).await, 0);
        assert!(desk.status()["fill"].as_f64().unwrap() < 1.0);
        eventually("guesses are refused", async || {
            refused(&site, &Vec::from_iter((0..100).map(|_| fastrand::u64(1 << 41..1 << 60)))).await >= 99
        })
        .await;
    }
}

#[tokio::test]
async fn rows_that_come_and_go_cause_one_load_and_a_row_with_no_time_is_found() {
    let database = Database::of(Kind::Postgres).await;
    database.run("CREATE TABLE things (id text, changed timestamptz); INSERT INTO things SELECT CASE WHEN n > 500 THEN '' ELSE n || 'a' END, now() - n * interval '1h' FROM generate_series(1, 11000) n").await;
    let (site, desk) =
        start_small(Backend::Redis, policy_of("text", json!({"capacity": 1000, "table": "things"}))).await;
    let flags = "--every 100ms --follow changed";
    let sync = follow(&desk, &database, flags).await;
    database.run("INSERT INTO things VALUES ('timeless', NULL)").await;
    assert!(!is_refused(site.address(), "timeless").await);
    drop(sync);

    let gone = Vec::from_iter((0..5000).map(|n| format!("{n}gone")));
    for ids in gone.chunks(1000) {
        assert_eq!(publish(site.limiters[0].address, json!({"ids": ids})).await.status, 200);
    }
    let mut sync =
        Process::spawn(&mut desk.command(&format!("ids sync --database {} {flags}", database.url())));
    logged(&mut sync, "loaded 501 IDs").await;
    assert!(desk.status()["fill"].as_f64().unwrap() < 1.0);
}

#[tokio::test]
async fn with_the_follower_away_or_on_a_replica_what_might_be_new_passes() {
    let database = Database::start().await;
    database
        .run("CREATE TABLE things (id INT PRIMARY KEY); INSERT INTO things SELECT 2 * seq FROM seq_1_to_1000")
        .await;
    let (site, desk) = start_small(Backend::Redis, policy_of("integer", json!({"table": "things"}))).await;
    let sync = follow(&desk, &database, "--every 100ms --lag 100ms").await;
    eventually("a guess is refused", async || is_refused(site.address(), &guess("integer")).await).await;
    let key = "ng1:default:index:{content}:manifest";
    eventually("the window has moved", async || {
        site.redis[0].run::<String>(&["GET", key]).await.contains(r#""floor":"1488""#)
    })
    .await;
    drop(sync);
    assert_eq!([refused(&site, &[1489, 2001]).await, refused(&site, &[1, 1487]).await], [0, 2]);
    eventually("it is away", async || desk.status()["follower"] == "away").await;

    database.run("SET GLOBAL read_only = 1").await;
    let mut sync = Process::spawn(&mut desk.command(&format!("ids sync --database {}", database.url())));
    logged(&mut sync, "is a replica").await;
    eventually("it says so", async || desk.status()["follower"] == "on_replica").await;
    assert_eq!([refused(&site, &[2003]).await, refused(&site, &[3]).await], [0, 1]);
    assert!(!sync.log().contains("loading the whole table"));
}

#[tokio::test]
async fn a_sequence_within_a_date_is_followed_whether_it_grows_or_not() {
    let (layout, database) = (Layout::Days, Database::start().await);
    let insert = async |ids: &[u64]| {
        database
            .run(&format!(
                "INSERT INTO things VALUES {}",
                Vec::from_iter(ids.iter().map(|id| format!("({id})"))).join(",")
            ))
            .await;
    };
    database.run("CREATE TABLE things (id BIGINT UNSIGNED PRIMARY KEY)").await;
    // At first the table has one line of the three.
    insert(&Vec::from_iter((1..4).flat_map(|days_ago| (0..50).map(move |n| layout.id(days_ago, 3 * n + 1)))))
        .await;
    let (site, desk) = start_small(Backend::Redis, layout.policy(json!({"table": "things"}))).await;
    let _sync = follow(&desk, &database, "--every 200ms").await;
    for n in [900, 901, 902, 3, 4, 5] {
        insert(&[layout.id(0, n)]).await;
        assert_eq!(refused(&site, &[layout.id(0, n)]).await, 0);
    }
    eventually("today's guesses are refused", async || {
        refused(&site, &[layout.id(0, fastrand::u64(1000..100_000))]).await == 1
    })
    .await;
}

#[tokio::test]
async fn a_table_that_would_get_real_ids_refused_is_named() {
    let redis = Redis::start().await;
    let desk = Desk::new(&policy_of("uuid", json!({"follow": "number"})), &redis.url());
    let sync = |database: &str, flags: &str| desk.run(&format!("ids sync --database {database} {flags}"));
    sync("sqlite://secret@file", "--table things").fails(1, "must be postgres://");

    let mariadb = Database::start().await;
    mariadb.run("CREATE TABLE things (id BINARY(16), number SERIAL, day DATE); INSERT INTO things (id) SELECT UNHEX(MD5(seq)) FROM seq_1_to_100").await;
    sync(&mariadb.url(), "").fails(1, "name the table");
    sync(&mariadb.url(), "--table things").fails(1, "bytes may be swapped");
    sync(&mariadb.url(), "--table things --follow day").fails(1, "neither an integer nor a timestamp");

    let postgres = Database::of(Kind::Postgres).await;
    postgres.run("CREATE TABLE things (id uuid, number serial); ALTER TABLE things ENABLE ROW LEVEL SECURITY; CREATE ROLE app LOGIN; GRANT SELECT ON things TO app").await;
    sync(&postgres.url(), "--table nothing").fails(1, "does not exist");
    sync(&postgres.url().replace("root@", "app@"), "--table things").fails(1, "row security");
}

#[tokio::test]
async fn run_follows_the_policys_tables_and_outlasts_a_wrong_one() {
    let (database, redis, origin) =
        (Database::of(Kind::Postgres).await, Redis::start().await, Origin::start().await);
    database.run("CREATE TABLE things (id serial); INSERT INTO things DEFAULT VALUES").await;
    let policy = |table: &str| -> Value { policy_of("integer", json!({"table": table})) };
    let (shell, listen) = (Shell::with(policy("thing").to_string()), free_address());
    let line = format!(
        "run --policy policy.json --upstream {} --listen {listen} --admin {} --workers 1 --database {}",
        origin.address,
        free_address(),
        database.url()
    );
    shell.nilgate(&line).fails(1, "--database needs --redis");

    let mut run = Process::spawn(&mut shell.command(&format!("{line} --redis {}", redis.url())));
    logged(&mut run, "metrics at").await;
    logged(&mut run, "does not exist").await;
    assert!(!is_refused(listen, "2").await);
    shell.write("policy.json", policy("things").to_string());
    eventually("a guess is refused", async || is_refused(listen, &guess("integer")).await).await;
    database.run("INSERT INTO things DEFAULT VALUES").await;
    assert!(!is_refused(listen, "2").await);
}
