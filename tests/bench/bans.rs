//! How long a backlog of bans takes to hold on a new Envoy.

use std::time::{Duration, Instant};

use nilgate_engine::protocol::{BanEntry, Feed, FeedEntry, MAX_SYNC_ITEMS, SyncRequest};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::caller::Caller;
use crate::support::draw::{HOUR_MS, key};
use crate::support::envoy::Envoy;
use crate::support::process::{ADMIN_TOKEN, eventually, nilgate};
use crate::support::site::{Backend, Site, per_ip, times};

pub const NAME: &str = "ban-backlog";
const BACKLOG: u32 = 190_000;

/// Returns whether a new Envoy kept every ban.
pub async fn report() -> bool {
    let mut ban_rule = per_ip(1, "1h");
    ban_rule["ban"] = json!({"after": 1, "within": "1m", "for": "1h", "scope": "site"});
    let routes = json!([{"name": "bans", "match": {"path": "/bans"}, "limits": [ban_rule]}]);
    let site = Site::start(Backend::Redis, json!({"routes": routes})).await;
    println!("\n{NAME}\n");
    backlog(&site).await
}

async fn backlog(site: &Site) -> bool {
    let (oldest, newest) = ("192.0.2.1", "192.0.2.2");
    earn_ban(site, oldest).await;
    let caller = Caller::connect(&site.limiters[0]).await.within("default");
    let mark = |number| {
        let notice = BanEntry {
            entry: key(number),
            subjects: vec![key(number)],
            at_ms: 1,
            count: 1,
            ..BanEntry::default()
        };
        FeedEntry { feed: Feed::Bans, ttl_ms: HOUR_MS, body: json!(notice).to_string() }
    };
    for marks in Vec::from_iter((0..BACKLOG).map(mark)).chunks(MAX_SYNC_ITEMS) {
        caller.sync(SyncRequest { publish: marks.into(), ..SyncRequest::default() }).await;
    }
    earn_ban(site, newest).await;

    let envoys = [site.envoy().start().await];
    let first = until_banned(&envoys, newest).await;
    let last = first + until_banned(&envoys, oldest).await;
    let evicted = envoys[0].metric("nilgate_events_total", &[("event", "ban_evicted")]).await;
    println!(
        "A new Envoy after {BACKLOG} bans: the newest holds in {first:.2?}, the oldest in {last:.2?}; {evicted} evicted"
    );
    println!("inspect takes {:.2?}", inspect(site, oldest).await);
    evicted == 0
}

async fn earn_ban(site: &Site, address: &str) {
    assert_eq!(times(2, || site.envoys[0].get("/bans").from(address)).await, [200, 429]);
    until_banned(&site.envoys, address).await;
}

async fn until_banned(envoys: &[Envoy], address: &str) -> Duration {
    let start = Instant::now();
    for envoy in envoys {
        eventually("the ban holds", async || envoy.get("/").from(address).status().await == 403).await;
    }
    start.elapsed()
}

/// Returns how long it ran.
async fn inspect(site: &Site, address: &str) -> Duration {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, site.policy.to_string()).unwrap();
    let mut command = tokio::process::Command::from(nilgate());
    command.args(["inspect", address, "--limiter", &site.limiters[0].address.to_string(), "--policy"]);
    command.arg(file.path()).env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN);
    let start = Instant::now();
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    start.elapsed()
}
