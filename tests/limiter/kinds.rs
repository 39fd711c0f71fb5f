//! Redis as it is rented: behind a proxy, sharded behind one address, or short of some commands.

use nilgate_engine::protocol::{Feed, FeedEntry, StatsReport, SyncRequest, Tally};
use redis::IntoConnectionInfo;
use serde_json::json;

use crate::behaviour;
use crate::feeds::look_up;
use crate::rig::catalog::{LAYOUT, absent, desk, misses_are_remembered_and_ended};
use crate::rig::{Caller, HOUR_MS, Relay, Rig, batch, hourly, key};
use crate::support::client::request;
use crate::support::index::publish;
use crate::support::limiter::Limiter;
use crate::support::process::{ADMIN_TOKEN, eventually};
use crate::support::redis::{Cluster, Redis, SLOTS};
use crate::support::redis_proxy::{EJECT_KEY, Hashing, RedisProxy};

const MANUAL: &str = include_str!("../../docs/limiter.md");
const CLIENTS: u32 = 50;
const UP: &str = "nilgate_limiter_redis_up";

async fn everything_works(url: &str, shards: &[Redis]) {
    behaviour::check(&["--redis".into(), url.into()], &Vec::from_iter(shards)).await;
    let limiter = Limiter::start(url).await;
    let caller = Caller::connect(&limiter).await;
    counts_are_exact_whoever_leads_a_batch(&caller).await;
    bans_and_orders_are_found(&limiter, &caller).await;
    the_console_shows_tallies(&limiter, &caller).await;
    misses_are_remembered_and_ended(&caller).await;
    an_index_refuses_only_guesses(&limiter, &caller, url).await;
    let log = limiter.process.log();
    assert!(log.contains("may have shards behind it") && !log.contains("refuses a"), "{log}");
}

async fn counts_are_exact_whoever_leads_a_batch(caller: &Caller) {
    let mut admitted = 0;
    for first in 0..12 {
        let questions = (first..first + CLIENTS).map(|client| vec![hourly("led", 5, client % CLIENTS)]);
        admitted += caller.ask_all(questions).await.iter().filter(|it| it.waits_ms.is_empty()).count();
    }
    assert_eq!(admitted, 5 * CLIENTS as usize);
    // One client's keys are found together, whichever comes first.
    for client in 0..CLIENTS {
        let draws = [&hourly("one", 1, client), &hourly("other", 1, client)];
        assert!(caller.fits(&draws).await && !caller.fits(&draws[1..]).await);
    }
}

async fn bans_and_orders_are_found(limiter: &Limiter, caller: &Caller) {
    let entries =
        [Feed::Bans, Feed::Orders].map(|feed| FeedEntry { feed, ttl_ms: HOUR_MS, body: key(7).to_string() });
    assert!(!caller.sync(SyncRequest { publish: entries.into(), ..SyncRequest::default() }).await.marks_lost);
    let found = look_up(limiter, &[key(7)]).await;
    assert_eq!((found.marks.len(), found.is_partial), (2, false));
}

async fn the_console_shows_tallies(limiter: &Limiter, caller: &Caller) {
    let tally = Tally { route: "login".into(), gate: "rented".into(), outcome: "refused".into(), count: 3 };
    let report = StatsReport { tallies: vec![tally], ..StatsReport::default() };
    caller.sync(SyncRequest { bulletin: Some(report), ..SyncRequest::default() }).await;
    eventually("the console shows the gate", async || {
        let call = request(limiter.address, "POST", "/v1/console/view").json(&json!({"namespace": "test"}));
        call.header("authorization", format!("Bearer {ADMIN_TOKEN}")).send().await.text().contains("rented")
    })
    .await;
}

async fn an_index_refuses_only_guesses(limiter: &Limiter, caller: &Caller, url: &str) {
    let desk = desk(url);
    let [real, new, streamed, guesses] = [0..3, 3..6, 6..7, 7..10].map(|numbers| LAYOUT.ids(numbers));
    desk.load(&real);
    assert_eq!(desk.status()["state"], "whole");
    assert_eq!(publish(limiter.address, json!({"ids": new})).await.status, 200);
    assert_eq!(absent(caller, &[real, new].concat()).await, 0);
    assert_eq!(absent(caller, &guesses).await, guesses.len());

    // An application adds to the inbox by itself. Through twemproxy, that takes a script and no CLIENT command.
    let login = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
    let target = url.into_connection_info().unwrap().set_redis_settings(login);
    let mut application = redis::Client::open(target).unwrap().get_connection().unwrap();
    let mut add = redis::cmd("EVAL");
    add.arg("redis.call('XADD', KEYS[1], '*', 'id', ARGV[1])").arg(1).arg("ng1:default:inbox:content");
    add.arg(streamed[0]).exec(&mut application).unwrap();
    eventually("the inbox is read", async || absent(caller, &streamed[..1]).await == 0).await;
}

#[tokio::test]
async fn envoys_proxy() {
    for hashing in [Hashing::WholeKeys, Hashing::Tags] {
        let proxy = RedisProxy::envoy(hashing).await;
        everything_works(&proxy.url(), &proxy.shards).await;
    }
}

#[tokio::test]
async fn envoys_proxy_before_a_cluster() {
    let proxy = RedisProxy::envoy_before_a_cluster().await;
    everything_works(&proxy.url(), &proxy.shards).await;
}

#[tokio::test]
async fn twemproxy() {
    for hashing in [Hashing::WholeKeys, Hashing::Tags] {
        let proxy = RedisProxy::twemproxy(hashing).await;
        everything_works(&proxy.url(), &proxy.shards).await;
    }
}

#[tokio::test]
async fn a_proxy_that_hangs_up_on_select_is_explained() {
    let proxy = RedisProxy::twemproxy(Hashing::Tags).await;
    let limiter = Limiter::launch(|it| it.args(["--redis", &format!("{}/3", proxy.url())])).await;
    eventually("it says why", async || limiter.get("/readyz").await.1.contains("no database number")).await;
}

#[tokio::test]
async fn shards_behind_one_address_that_answer_crossslot() {
    let redis = Redis::start_configured("cluster-enabled yes\nrename-command CLUSTER HIDDEN\n", &[]).await;
    let words = ["HIDDEN".into(), "ADDSLOTS".into()].into_iter().chain((0..SLOTS).map(|it| it.to_string()));
    redis.run::<()>(&Vec::from_iter(words)).await;
    eventually("it serves", async || redis.try_run::<()>(&["GET", "a"]).await.is_ok()).await;
    everything_works(&redis.url(), &[redis]).await;
}

#[tokio::test]
async fn a_cluster_whose_user_may_not_ask_for_slots() {
    let cluster = Cluster::start().await;
    for primary in &cluster.primaries {
        primary.run::<()>(&["ACL", "SETUSER", "default", "-cluster"]).await;
    }
    everything_works(&cluster.url(), &cluster.primaries).await;
    assert!(Limiter::start(&cluster.url()).await.get("/readyz").await.1.contains("+cluster|slots"));
}

#[tokio::test]
async fn one_server_with_the_manuals_acl_decides_a_batch_in_one_script() {
    let redis = Redis::start().await;
    let command = MANUAL.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run::<()>(&Vec::from_iter(command.split(' '))).await;
    let limiter = Limiter::start(&format!("redis://nilgate:PASSWORD@{}", redis.address)).await;
    assert_eq!(limiter.get("/readyz").await, (200, "ready\n".into()));
    redis.run::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]).await;
    redis.run::<()>(&["CONFIG", "SET", "slowlog-max-len", "100000"]).await;
    Caller::connect(&limiter).await.ask_all((0..CLIENTS).map(|client| vec![hourly("a", 1, client)])).await;
    let commands: Vec<redis::Value> = redis.run(&["SLOWLOG", "GET", "100000"]).await;
    let texts = commands.iter().map(|command| format!("{command:?}"));
    assert_eq!(texts.filter(|text| text.contains("EVALSHA") && text.contains("ng1:test:sw:")).count(), 1);
    assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}

#[tokio::test]
async fn a_dead_shard_behind_a_proxy_costs_only_its_own_verdicts() {
    let mut proxy = RedisProxy::envoy(Hashing::Tags).await;
    let limiter = Limiter::start(&proxy.url()).await;
    let caller = Caller::connect(&limiter).await;
    let questions = Vec::from_iter((0..CLIENTS).map(|client| vec![hourly("a", 1, client)]));
    caller.ask_all(questions.clone()).await;
    let lost = proxy.shards[0].keys().await.len();
    proxy.shards[0].process.kill();
    eventually("it is seen", async || limiter.get("/readyz").await.1.contains("warning: a shard")).await;
    assert_eq!((limiter.get("/readyz").await.0, limiter.metric(UP).await), (200, 0));
    let verdicts = caller.send(&batch("test", &[], &questions)).await.unwrap();
    assert_eq!(verdicts.iter().flatten().filter(|it| it.wait_ms(0) > 0).count(), CLIENTS as usize - lost);
    proxy.shards[0].restart().await;
    eventually("it is whole again", async || limiter.metric(UP).await == 1).await;
    assert!(!limiter.process.log().contains("keys have moved"));
}

#[tokio::test]
async fn ids_that_were_published_while_a_proxy_had_ejected_a_shard_are_not_refused() {
    let proxy = RedisProxy::envoy_that_ejects().await;
    let limiter = Limiter::start(&proxy.url()).await;
    let caller = Caller::connect(&limiter).await;
    let desk = desk(&proxy.url());
    let [real, new] = [0..3, 3..6].map(|numbers| LAYOUT.ids(numbers));
    let moves = || limiter.process.log().matches("keys have moved").count();
    // One of them holds the manifest.
    for shard in &proxy.shards {
        eventually("a load holds", async || {
            desk.write(&real);
            desk.run("ids load ids.txt");
            absent(&caller, &LAYOUT.ids(6..9)).await == real.len()
        })
        .await;
        let before = moves();
        shard.run::<()>(&["SET", EJECT_KEY, ""]).await;
        eventually("the shard is ejected", async || moves() > before).await;
        assert_eq!(publish(limiter.address, json!({"ids": new})).await.status, 200);
        let before = moves();
        shard.run::<()>(&["DEL", EJECT_KEY]).await;
        eventually("the shard is back", async || moves() > before).await;
        eventually("the index is in doubt", async || desk.status()["state"] == "in_doubt").await;
        assert_eq!(absent(&caller, &new).await, 0);
    }
}

#[tokio::test]
async fn a_redis_on_which_no_decision_can_run_is_not_ready_and_says_why_once() {
    let Rig { caller, limiter, redis } = &Rig::start().await;
    // INFO shows the time too.
    redis.run::<()>(&["ACL", "SETUSER", "default", "-info"]).await;
    for (right, cause) in [
        ("time", "cannot call TIME"),
        ("mget", "cannot call MGET"),
        ("pttl", "cannot call PTTL"),
        ("pexpire", "cannot call PEXPIRE"),
        ("set", "'set'"),
        ("eval", "'eval'"),
        ("evalsha", "'evalsha'"),
    ] {
        redis.run::<()>(&["ACL", "SETUSER", "default", &format!("-{right}")]).await;
        eventually(cause, async || {
            let (status, body) = limiter.get("/readyz").await;
            status == 503 && body.contains(cause)
        })
        .await;
        assert_eq!(caller.send(&batch("test", &[], &[])).await, Err(503));
        redis.run::<()>(&["ACL", "SETUSER", "default", &format!("+{right}")]).await;
        limiter.ready().await;
        eventually("it is logged once", async || limiter.process.log().matches(cause).count() == 1).await;
    }
    assert_eq!(caller.admitted(2, &[&hourly("a", 1, 0)]).await, 1);
}

#[tokio::test]
async fn with_time_refused_it_reads_the_clock_from_info() {
    let redis = Redis::start().await;
    redis.run::<()>(&["ACL", "SETUSER", "default", "-time"]).await;
    behaviour::check(&["--redis".into(), redis.url()], &[&redis]).await;
}

/// Limits and misses work, and an index that was loaded through `direct_url` refuses nothing.
async fn only_the_index_is_off(direct_url: &str, url: &str, cause: &str) {
    let limiter = Limiter::start(url).await;
    let caller = Caller::connect(&limiter).await;
    desk(direct_url).load(&LAYOUT.ids(0..3));
    assert_eq!(absent(&caller, &LAYOUT.ids(3..6)).await, 0);
    counts_are_exact_whoever_leads_a_batch(&caller).await;
    misses_are_remembered_and_ended(&caller).await;

    assert!(limiter.get("/readyz").await.1.contains(cause));
    eventually("it is logged", async || limiter.process.log().contains(cause)).await;
    let desk = desk(url);
    desk.write(&LAYOUT.ids(0..3));
    desk.run("ids load ids.txt").fails(1, cause);
    assert!(desk.run("ids status").succeeds().stdout.contains(cause));
    assert_eq!(desk.status()["state"], "in_doubt");
}

#[tokio::test]
async fn a_user_without_info_gets_all_but_an_index() {
    let redis = Redis::start().await;
    redis.run::<()>(&["ACL", "SETUSER", "blind", "on", ">word", "~*", "+@all", "-info"]).await;
    only_the_index_is_off(&redis.url(), &format!("redis://blind:word@{}", redis.address), "call INFO").await;
}

// The relay needs a thread while the test waits for a command.
#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_refuses_info_in_scripts_gives_all_but_an_index() {
    let redis = Redis::start().await;
    let relay = Relay::start(&redis).await;
    relay.alter_scripts(
        "if name == 'INFO' then reply = {err = 'ERR This command is not allowed from script'} end",
    );
    only_the_index_is_off(&redis.url(), &relay.url(), "call INFO").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dragonfly_holds_no_index_and_is_seen_to_be_full() {
    let redis = Redis::start().await;
    let relay = Relay::start(&redis).await;
    relay.alter_scripts(
        "if name == 'INFO' then
           reply = ... == 'server' and 'dragonfly_version:df-v1.34.0' or string.gsub(reply, 'master_replid2', 'other')
         elseif type(reply) == 'table' and reply.err and string.find(reply.err, 'OOM') then
           reply = {err = 'ERR Out of memory'}
         end",
    );
    only_the_index_is_off(&redis.url(), &relay.url(), "Dragonfly").await;

    let limiter = Limiter::start(&relay.url()).await;
    let caller = Caller::connect(&limiter).await;
    let abuser = hourly("full", 1, 0);
    assert!(caller.fits(&[&abuser]).await);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    eventually("it is seen to be full", async || limiter.metric("nilgate_limiter_redis_full").await == 1)
        .await;
    let questions = [vec![abuser.clone()], vec![abuser.client(1)]];
    let verdicts = caller.send(&batch("test", &[], &questions)).await.unwrap();
    assert!(matches!(&verdicts[..], [Some(refusal), None] if refusal.wait_ms(0) > 0), "{verdicts:?}");
}

#[tokio::test]
async fn settings_that_would_hurt_later_are_named() {
    for (arguments, advice) in [(&[][..], "has no `maxmemory`"), (&["--maxmemory", "64mb"], "evicts nothing")]
    {
        let rig = Rig::on(Redis::start_with(arguments).await, &[]).await;
        eventually(advice, async || rig.limiter.process.log().contains(advice)).await;
    }
    let Rig { limiter, redis, .. } = &Rig::start().await;
    // Redis 6.2 cannot be asked for a user's rights.
    if !redis.info("redis_version").await.starts_with("6.") {
        redis.run::<()>(&["ACL", "SETUSER", "default", "-xadd", "-xtrim"]).await;
        eventually("the rights are named", async || {
            limiter.get("/readyz").await.1.contains("lacks +xadd +xtrim")
        })
        .await;
        assert_eq!(limiter.get("/readyz").await.0, 200);
    }
}

#[tokio::test]
async fn a_cluster_that_one_lost_slot_stops_names_the_setting() {
    let cluster = Cluster::start().await;
    let limiter = Limiter::start(&cluster.url()).await;
    for node in &cluster.primaries {
        node.run::<()>(&["CONFIG", "SET", "cluster-require-full-coverage", "yes"]).await;
    }
    cluster.primaries[0].run::<()>(&["CLUSTER", "DELSLOTS", "0"]).await;
    eventually("it says so", async || limiter.process.log().contains("cluster-require-full-coverage no"))
        .await;
}
