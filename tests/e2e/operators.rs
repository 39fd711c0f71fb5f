//! `inspect`, `ban`, `unban` and `reset`, against running Envoys.

use std::process::Output;

use nilgate_engine::protocol::{ACT_PATH, BATCH_PATH, BRIEF_MS, LOOKUP_PATH};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::client::{Request, request};
use crate::support::envoy::SECRET;
use crate::support::process::{ADMIN_TOKEN, TOKEN, eventually, nilgate};
use crate::support::puzzle::solve;
use crate::support::redis::Redis;
use crate::support::site::{Answer, Backend, Site, client, per_ip, times};
use crate::{ladder, tags};

fn login(ban: Value) -> Value {
    let account = json!({"name": "account", "key": [{"from": "json:/user", "as": "email"}], "on_missing": "reject",
        "limit": 2, "window": "1h", "ban": ban});
    let phone = json!({"name": "phone", "key": [{"from": "query:to", "as": "phone", "country": "US"}],
        "on_missing": "skip", "limit": 1, "window": "1h"});
    json!({"namespace": "shop", "key_secret": {"env": "NILGATE_SECRET"}, "limits": [per_ip(1000, "1h"), phone],
        "allow": ["192.0.2.99"], "routes": [{"name": "login", "match": {"path": "/login"}, "limits": [account]}]})
}

async fn try_command(site: &Site, words: &[&str], variables: &[(&str, &str)]) -> Output {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, site.policy.to_string()).unwrap();
    let mut command = tokio::process::Command::from(nilgate());
    command
        .args(words)
        .args(["--limiter", &site.limiters[1].address.to_string(), "--policy"])
        .arg(file.path());
    command.env_clear().envs(variables.iter().copied()).output().await.unwrap()
}

async fn command(site: &Site, words: &[&str]) -> String {
    let variables = [("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN), ("NILGATE_SECRET", SECRET), ("USER", "support")];
    let output = try_command(site, words, &variables).await;
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The kind and the gate of each thing that blocks.
async fn blocks(site: &Site, who: &str) -> Vec<String> {
    let answer: Value = serde_json::from_str(&command(site, &["inspect", "--json", who]).await).unwrap();
    let blocking = answer["findings"].as_array().unwrap().iter().filter(|it| it["blocks"] == true);
    let found = Vec::from_iter(blocking.map(|it| format!("{} {}", it["kind"], it["gate"]).replace('"', "")));
    assert_eq!([answer["blocked"] == true, answer["until"].is_string()], [!found.is_empty(); 2]);
    found
}

/// `request` must spend nothing that matters while it gets another status.
async fn everywhere(site: &Site, status: u16, request: impl Fn(&crate::support::envoy::Envoy) -> Request) {
    for envoy in &site.envoys {
        eventually(&format!("this Envoy answers {status}"), async || request(envoy).status().await == status)
            .await;
    }
}

#[tokio::test]
async fn an_address_is_banned_inspected_and_unbanned() {
    let (site, address) = (Site::start(Backend::Redis, login(Value::Null)).await, "2001:db8::1");
    command(&site, &["ban", address, "192.0.2.99", "--for", "2h", "--reason", "scraping"]).await;
    everywhere(&site, 403, |envoy| envoy.get("/").from("2001:db8::2")).await;
    assert_eq!(site.get("/").from("192.0.2.99").status().await, 200);
    assert_eq!(blocks(&site, "192.0.2.99").await, [""; 0]);
    assert_eq!(blocks(&site, address).await, ["ban ban"]);
    assert_eq!(blocks(&site, "2001:db8::/64").await, ["ban ban"]);
    let text = command(&site, &["inspect", address]).await;
    assert!(
        text.contains("blocked until 20") && text.contains("scraping") && text.contains("json:/user"),
        "{text}"
    );

    command(&site, &["unban", address]).await;
    everywhere(&site, 200, |envoy| envoy.get("/").from(address)).await;
    assert_eq!(blocks(&site, address).await, [""; 0]);
    let log = || site.limiters[1].process.log();
    eventually("it is audited", async || log().contains(r#""event":"unban""#)).await;
    let log = log();
    let audit = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let acts = Vec::from_iter(audit.map(|it| json!([it["event"], it["address"], it["operator"]])));
    assert_eq!(acts, [json!(["ban", address, "support"]), json!(["unban", address, "support"])]);
}

/// Removes the orders that only running Envoys need, as if their time had passed.
async fn end_brief_orders(redis: &Redis) {
    const ORDERS: &str = "ng1:default:feed:orders:{default}";
    for entry in redis.run::<Vec<redis::Value>>(&["XRANGE", ORDERS, "-", "+"]).await {
        let (id, fields): (String, Vec<String>) = redis::from_redis_value(entry).unwrap();
        if fields[1].parse::<u64>().unwrap() <= BRIEF_MS {
            redis.run::<()>(&["XDEL", ORDERS, &id]).await;
        }
    }
}

#[tokio::test]
async fn a_ban_that_reaches_redis_after_its_lift_stays_lifted() {
    const BANS: &str = "ng1:default:feed:bans:{default}";
    let policy = ladder::policy(1, json!({"ban": {"after": 1, "within": "1m", "for": "1h"}}));
    let mut site = Site::start(Backend::Redis, policy).await;
    let (redis, freed, other) = (&site.redis[0], client(1), client(2));
    for address in [&freed, &other] {
        assert_eq!(times(3, || site.envoys[0].get("/").from(address)).await, [200, 429, 403]);
        let is_stored = async || blocks(&site, address).await.iter().any(|it| it.starts_with("ban "));
        eventually("Redis has the ban", is_stored).await;
    }
    redis.run::<()>(&["RENAME", BANS, "late"]).await;
    command(&site, &["unban", &freed]).await;
    redis.run::<()>(&["RENAME", "late", BANS]).await;
    end_brief_orders(redis).await;

    site.policy["limits"][0]["limit"] = json!(1_000_000);
    let envoy = site.envoy().start().await;
    eventually("it has read the feeds", async || envoy.get("/").from(&other).status().await == 403).await;
    assert_eq!(envoy.get("/").from(&freed).status().await, 200);
}

#[tokio::test]
async fn a_reset_clears_the_refusals_that_count_towards_a_ban() {
    let policy = ladder::policy(2, json!({"ban": {"after": 3, "within": "10m", "for": "1h"}}));
    let site = Site::start(Backend::Redis, policy).await;
    assert_eq!(times(4, || site.get("/")).await, [200, 200, 429, 429]);
    assert_eq!(site.origin.count(), 2);
    command(&site, &["reset", "127.0.0.1"]).await;
    // Orders come in order, so an Envoy that has this one has the reset.
    command(&site, &["ban", "192.0.2.9"]).await;
    for envoy in &site.envoys {
        eventually("it has the order", async || {
            envoy.get("/").from("192.0.2.9").send().await.header("x-nilgate-reason") == Some("banned")
        })
        .await;
    }
    let before = site.origin.count();
    assert_eq!(times(4, || site.get("/")).await, [200, 200, 429, 429]);
    assert_eq!(site.origin.count(), before + 2);
    assert!(command(&site, &["unban", "127.0.0.1"]).await.contains("`reset` clears it"));
}

#[tokio::test]
async fn a_count_that_redis_has_lost_is_not_reported_as_no_block() {
    let site = Site::start_small(Backend::Redis, ladder::policy(1, json!({}))).await;
    let request = || site.get("/").from(&client(1));
    assert_eq!(times(2, request).await, [200, 429]);
    site.redis[0].run::<()>(&["FLUSHALL"]).await;
    eventually("inspect doubts its list", async || {
        assert_eq!(request().status().await, 429);
        command(&site, &["inspect", &client(1)]).await.contains("incomplete")
    })
    .await;
    command(&site, &["reset", &client(1)]).await;
    eventually("the count is cleared", async || request().status().await == 200).await;
}

#[tokio::test]
async fn bans_and_tags_that_redis_has_lost_are_found_and_lifted() {
    let mut policy = tags::policy(json!({"tag": {}}));
    let limits = &ladder::policy(1, json!({"ban": {"after": 1, "within": "1m", "for": "1h"}}))["limits"];
    let route = json!({"name": "pay", "match": {"path": "/pay"}, "limits": limits});
    policy["routes"].as_array_mut().unwrap().insert(0, route);
    let site = Site::start(Backend::Redis, policy).await;
    let [banned, tagged, expelled, innocent] = [1, 2, 3, 4].map(client);
    assert_eq!(times(3, || site.envoys[0].get("/pay").from(&banned)).await, [200, 429, 403]);
    assert_eq!(site.origin.count(), 1);
    tags::earn_tag(&site, &tagged).await;
    command(&site, &["ban", &expelled]).await;
    everywhere(&site, 403, |envoy| envoy.get("/").from(&expelled)).await;
    eventually("Redis has the tag", async || blocks(&site, &tagged).await == ["tag tag"]).await;
    assert!(command(&site, &["inspect", &innocent]).await.contains("not blocked"));

    site.redis[0].run::<()>(&["FLUSHALL"]).await;
    for (who, block) in [(&tagged, "tag tag"), (&expelled, "ban ban"), (&banned, "ban per-ip-ban")] {
        eventually(block, async || blocks(&site, who).await == [block]).await;
    }
    let text = command(&site, &["inspect", &innocent]).await;
    assert!(text.contains("no block found") && text.contains("incomplete"), "{text}");
    assert!(command(&site, &["unban", &expelled]).await.contains("bans lifted: 1"));
    everywhere(&site, 200, |envoy| envoy.get("/").from(&expelled)).await;
}

#[tokio::test]
async fn an_account_and_a_phone_are_found_in_any_spelling_and_reset() {
    let site = Site::start(Backend::Cluster, login(json!({"after": 1, "within": "1m", "for": "1h"}))).await;
    let attempt =
        |envoy: &crate::support::envoy::Envoy| envoy.post("/login").json(&json!({"user": "ann@example.com"}));
    assert_eq!(times(1, || attempt(&site.envoys[0])).await, [200]);
    assert!(command(&site, &["inspect", "ann@example.com"]).await.contains("login/account: 1 of 2 used"));
    assert_eq!(times(3, || attempt(&site.envoys[0]).from(&client(1))).await, [200, 429, 429]);
    everywhere(&site, 403, |envoy| attempt(envoy).from(&client(1))).await;
    eventually("Redis has it", async || blocks(&site, &client(1)).await == ["ban account-ban"]).await;
    assert_eq!(blocks(&site, "ANN+x@example.com").await, ["ban account-ban", "limit account"]);
    assert!(!site.limiters.iter().any(|limiter| limiter.process.log().contains("ann@")));

    assert!(command(&site, &["inspect", "ann@example.com"]).await.contains("may be a stranger's"));
    // With her own address named, the ban at another is not hers to see or to lift.
    assert!(!command(&site, &["inspect", "ann@example.com", "192.0.2.1"]).await.contains("banned"));
    assert!(command(&site, &["unban", "ann@example.com", "192.0.2.1"]).await.contains("bans lifted: 0"));
    assert_eq!(blocks(&site, &format!("{}:443", client(1))).await, ["ban account-ban"]);

    assert!(command(&site, &["reset", "Ann@Example.com"]).await.contains("bans still in force: 1"));
    command(&site, &["unban", "Ann@Example.com"]).await;
    assert_eq!(blocks(&site, "ann@example.com").await, [""; 0]);
    everywhere(&site, 200, |envoy| attempt(envoy).from(&client(1))).await;

    assert_eq!(times(2, || site.get("/?to=2025550100")).await, [200, 429]);
    assert_eq!(blocks(&site, "+1 (202) 555-0100").await, ["limit phone"]);
    command(&site, &["reset", "202-555-0100"]).await;
    eventually("it passes", async || site.get("/?to=2025550100").status().await == 200).await;
}

#[tokio::test]
async fn an_address_that_has_used_its_passes_is_found_and_reset() {
    let mut policy = ladder::policy(1, json!({"action": "challenge"}));
    policy["challenge"] = json!({"difficulty": 1, "per_address": 1, "requests": 1});
    let site = Site::start_small(Backend::Redis, policy).await;
    let with_a_new_pass = async || {
        let pass = solve(&site.get("/").send().await.json());
        site.get("/").header("nilgate-pass", &pass).status().await
    };
    assert_eq!(
        [site.get("/").status().await, with_a_new_pass().await, with_a_new_pass().await],
        [200, 200, 429]
    );
    assert_eq!(blocks(&site, "127.0.0.1").await, ["limit per-ip", "limit passes"]);
    command(&site, &["reset", "127.0.0.1"]).await;
    assert_eq!(blocks(&site, "127.0.0.1").await, [""; 0]);
}

#[tokio::test]
async fn an_operator_can_lock_an_account_where_the_policy_has_a_lockout() {
    let key = json!([{"from": "json:/user", "as": "email"}]);
    let mut policy = login(json!({"after": 9, "within": "1m", "for": "1h", "key": key}));
    policy["routes"][0]["limits"][0]["limit"] = json!(100_000);
    let site = Site::start(Backend::Redis, policy).await;
    command(&site, &["ban", "ann@example.com"]).await;
    everywhere(&site, 403, |envoy| envoy.post("/login").json(&json!({"user": "Ann@example.com"}))).await;
}

#[tokio::test]
async fn unban_lifts_a_tag_though_its_cookie_stays() {
    let (site, address) = (Site::start(Backend::Redis, tags::policy(json!({"tag": {}}))).await, client(1));
    let cookie = tags::earn_tag(&site, &address).await;
    eventually("Redis has it", async || blocks(&site, &address).await == ["tag tag"]).await;
    command(&site, &["unban", &address]).await;
    for envoy in &site.envoys {
        let visit = || envoy.get("/").from(&address).header("cookie", &cookie).answered(200);
        eventually("it is free", async || !tags::is_tagged(&site, visit()).await).await;
    }
    assert_eq!(blocks(&site, &address).await, [""; 0]);
}

#[tokio::test]
async fn rules_that_can_block_are_listed_as_unchecked() {
    let when = json!({"not": {"from": "ip", "cidr": ["10.0.0.0/8"]}});
    let harmless = json!([
        {"name": "trial", "when": when, "mode": "shadow"},
        {"name": "mark", "when": when, "action": "flag"},
    ]);
    let admin =
        json!({"name": "admin", "match": {"prefix": "/admin"}, "rules": [{"name": "access", "when": when}]});
    let site = Site::start_small(Backend::Redis, json!({"rules": harmless, "routes": [admin]})).await;
    assert_eq!((site.get("/admin").from("192.0.2.1").status().await, site.origin.count()), (403, 0));
    assert!(command(&site, &["inspect", "192.0.2.1"]).await.starts_with("192.0.2.1: no block found\n"));
    let answer: Value =
        serde_json::from_str(&command(&site, &["inspect", "--json", "192.0.2.1"]).await).unwrap();
    assert_eq!(
        [&answer["blocked"], &answer["unchecked"]],
        [&json!(false), &json!(["admin/access (a rule)"])]
    );
}

#[tokio::test]
async fn mistakes_are_named_and_neither_token_does_the_others_job() {
    let mut site = Site::start_small(Backend::Redis, login(Value::Null)).await;
    let all = [("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN), ("NILGATE_SECRET", SECRET)];
    let fails = async |site: &Site, words: &[&str], variables: &[(&str, &str)], cause: &str| {
        let output = try_command(site, words, variables).await;
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{words:?}: {message}");
    };
    fails(&site, &["inspect", "192.0.2.1"], &all[..1], "key_secret").await;
    fails(&site, &["inspect", "192.0.2.1"], &all[1..], "set NILGATE_ADMIN_TOKEN").await;
    fails(&site, &["ban", "192.0.2.1"], &[("NILGATE_ADMIN_TOKEN", TOKEN), all[1]], "401").await;
    fails(&site, &["ban", "192.0.0.0/7"], &all, "wider than a /8").await;
    fails(&site, &["ban", "2001:db8::/480"], &all, "not a valid network").await;
    fails(&site, &["ban", "2001:db8::/96"], &all, "a whole /64").await;
    fails(&site, &["ban", "192.0.2.300"], &all, "not a valid address").await;
    fails(&site, &["ban", "ann@example.com"], &all, "add a lockout").await;
    fails(&site, &["ban", "192.0.2.1", "--for", "10"], &all, "a number and a unit").await;
    for (path, token) in [(BATCH_PATH, ADMIN_TOKEN), (LOOKUP_PATH, TOKEN), (ACT_PATH, TOKEN)] {
        let call = request(site.limiters[0].address, "POST", path)
            .header("authorization", format!("Bearer {token}"));
        assert_eq!(call.json(&json!({})).status().await, 401);
    }
    site.redis[0].process.kill();
    for verb in ["inspect", "ban", "reset"] {
        fails(&site, &[verb, "192.0.2.1"], &all, "503").await;
    }
}

#[tokio::test]
async fn a_network_is_banned_and_is_freed_only_by_its_own_name() {
    let site = Site::start_small(Backend::Redis, login(Value::Null)).await;
    for (network, inside, outside) in [
        ("192.0.2.77/25", "192.0.2.1", "192.0.2.128"),
        ("2001:db8::/33", "2001:db8:7fff::1", "2001:db8:8000::1"),
    ] {
        command(&site, &["ban", network, "--for", "1h"]).await;
        everywhere(&site, 403, |envoy| envoy.get("/").from(inside)).await;
        assert!(site.get("/").from(inside).send().await.text().contains("your network"));
        assert_eq!(site.get("/").from(outside).status().await, 200);
        assert_eq!(site.get("/").from("192.0.2.99").status().await, 200);
        assert_eq!([blocks(&site, inside).await.len(), blocks(&site, outside).await.len()], [1, 0]);
        assert!(command(&site, &["unban", inside]).await.contains("stays banned"));
        assert_eq!(blocks(&site, network).await, ["ban ban"]);
        assert!(command(&site, &["unban", network]).await.contains("bans lifted: 1"));
        everywhere(&site, 200, |envoy| envoy.get("/").from(inside)).await;
    }
}

#[tokio::test]
async fn one_customer_gets_a_larger_quota_and_reads_it_in_every_response() {
    let quota = json!({"name": "month", "key": ["header:x-api-key"], "on_missing": "reject", "limit": 2,
        "algorithm": "fixed_window", "window": "366d", "headers": true});
    let policy = json!({"routes": [{"name": "api", "match": {"prefix": "/"}, "limits": [quota]}]});
    let site = Site::start(Backend::Redis, policy).await;
    let call = |key: &str| site.get("/").header("x-api-key", key);
    let first = call("ann").send().await;
    assert!(first.header("ratelimit").unwrap().starts_with("\"month\";r=1;t="), "{first:?}");
    assert_eq!(times(3, || call("ann")).await, [200, 429, 429]);

    let said = command(&site, &["override", "ann", "--limit", "api/month=5", "--reason", "paid"]).await;
    assert_eq!(said, "ann: api/month is 5 in place of 2, with no end\n");
    everywhere(&site, 200, |envoy| envoy.get("/").header("x-api-key", "ann")).await;
    let last = call("ann").send().await;
    assert!(
        last.header("ratelimit-policy").unwrap().contains(";q=5;")
            && last.header("ratelimit").unwrap().contains(";r=0;")
    );
    assert_eq!(call("ann").status().await, 429);
    assert_eq!(times(3, || call("bob")).await, [200, 200, 429]);
    let seen = command(&site, &["inspect", "ann"]).await;
    assert!(
        seen.contains("at its limit of 5") && seen.contains("its own limit of 5 in place of 2: paid\n"),
        "{seen}"
    );
    let audited = r#""operator":"support","detail":"limit 5; paid""#;
    eventually("it is audited", async || site.limiters[1].process.log().contains(audited)).await;

    command(&site, &["override", "ann", "--limit", "api/month=default"]).await;
    assert!(!command(&site, &["inspect", "ann"]).await.contains("its own limit"));
    let wrong = try_command(
        &site,
        &["override", "ann", "--limit", "month=5"],
        &[("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN)],
    )
    .await;
    assert!(String::from_utf8_lossy(&wrong.stderr).contains("whose key this fills: api/month"));
}

#[tokio::test]
async fn a_full_feed_of_overrides_drops_the_replaced_ones_and_keeps_the_oldest() {
    let site = Site::without_envoys(Backend::Redis, login(Value::Null)).await;
    let feed = "ng1:shop:feed:overrides:{shop}";
    for address in ["192.0.2.1", "192.0.2.2"] {
        command(&site, &["override", address, "--limit", "per-ip=7"]).await;
    }
    let repeat = "local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1][2]
        for i = 1, 200000 do redis.call('XADD', KEYS[1], '*', 'life', i > 10 and 0 or last[2], 'body', i > 10 and '' or last[4]) end";
    site.redis[0].run::<()>(&["EVAL", repeat, "1", feed]).await;
    command(&site, &["override", "192.0.2.3", "--limit", "-/per-ip=7", "--for", "1h"]).await;
    assert_eq!(site.redis[0].run::<u64>(&["XLEN", feed]).await, 3);
    for address in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] {
        assert!(command(&site, &["inspect", address]).await.contains("its own limit of 7"), "{address}");
    }
}
