//! A site with an index, and the commands that fill it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Command;

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::client::{self, Reply};
use super::json::merged;
use super::process::PUBLISH_TOKEN;
use super::shell::{Outcome, Shell};
use super::site::{Backend, Site, unix_ms};

pub const DAY_MS: u64 = 86_400_000;
pub const LINES: [u64; 3] = [7, 8, 0xff_ffff];

#[derive(Clone, Copy)]
pub enum Layout {
    /// 24/24/16 with its lines listed, which makes a bitmap.
    Days,
    /// Twitter's, which makes a Bloom filter.
    Snowflake,
}

impl Layout {
    /// `index` adds to the index's fields.
    pub fn policy(self, index: Value) -> Value {
        let mut id = json!({"from": "path:id", "format": "twitter", "max_age": "30d", "index": "content"});
        if let Self::Days = self {
            id["format"] = json!({"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": "1970-01-01"});
            id["fields"] = json!([{"name": "line", "shift": 40, "bits": 24, "in": LINES}]);
        }
        let content = merged(json!({"capacity": 10_000, "false_positive": 0.000_001}), index);
        json!({"indexes": {"content": content}, "routes": [
            {"name": "content", "match": {"path": "/content/{id}"}, "id": id, "empty": {}},
        ]})
    }

    /// The `n`th ID of a day.
    pub fn id(self, days_ago: u64, n: u64) -> u64 {
        let day = *TODAY - days_ago;
        match self {
            Self::Days => LINES[n as usize % 3] << 40 | day << 16 | (n / 3),
            Self::Snowflake => tweet(day * DAY_MS + n / 7) | (n % 7 + 1),
        }
    }

    /// Three of yesterday's IDs, which show that an export has every earlier day.
    pub fn witnesses(self) -> [u64; 3] {
        [180_002, 180_005, 180_008].map(|n| self.id(1, n))
    }

    /// These numbers of each of the last 20 days before today.
    pub fn ids(self, numbers: std::ops::Range<u64>) -> Vec<u64> {
        (2..22).flat_map(|days_ago| numbers.clone().map(move |n| self.id(days_ago, n))).collect()
    }
}

/// A route and an index for a preset, with no `max_age`. `index` adds to the index's fields.
pub fn policy_of(format: &str, index: Value) -> Value {
    let mut policy = Layout::Snowflake.policy(merged(json!({"capacity": 1000}), index));
    policy["routes"][0]["id"] = json!({"from": "path:id", "format": format, "index": "content"});
    policy
}

/// The first Snowflake of a millisecond.
pub fn tweet(at_ms: u64) -> u64 {
    (at_ms - 1_288_834_974_657) << 22
}

static TODAY: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| unix_ms() / DAY_MS);

/// The operator's side: a policy file, and the flags that name Redis.
pub struct Desk {
    pub shell: Shell,
    pub redis: String,
    layout: Option<Layout>,
}

impl Desk {
    pub fn new(policy: &Value, redis: &str) -> Self {
        let layout = match &policy["routes"][0]["id"]["format"] {
            preset if preset == "twitter" => Some(Layout::Snowflake),
            layout if layout["unit"] == "1d" => Some(Layout::Days),
            _ => None,
        };
        Self { shell: Shell::with(policy.to_string()), redis: format!("--redis {redis}"), layout }
    }

    pub fn command(&self, line: &str) -> Command {
        self.shell.command(&format!("{line} --policy policy.json {}", self.redis))
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// As an export that was made yesterday: `ids`, and then [`Layout::witnesses`].
    pub fn write(&self, ids: &[impl Display]) {
        let witnesses = self.layout.iter().flat_map(|layout| layout.witnesses());
        let ids = ids.iter().map(ToString::to_string).chain(witnesses.map(|id| id.to_string()));
        self.shell.write("ids.txt", String::from_iter(ids.map(|id| id + "\n")));
    }

    pub fn load(&self, ids: &[impl Display]) -> Outcome {
        self.write(ids);
        self.run("ids load --index content ids.txt").succeeds()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("ids status --index content --json").succeeds().stdout).unwrap()
    }
}

pub async fn start(backend: Backend, policy: Value) -> (Site, Desk) {
    let site = Site::start(backend, policy.clone()).await;
    let desk = Desk::new(&policy, &site.redis[0].url());
    (site, desk)
}

/// With one Envoy. See [`Site::start_small`].
pub async fn start_small(backend: Backend, policy: Value) -> (Site, Desk) {
    // An Envoy that is left to itself refuses no ID, so it cannot pass for Redis.
    let with_fallback = merged(policy.clone(), json!({"limiter": {"on_failure": "local"}}));
    let site = Site::start_small(backend, with_fallback).await;
    let desk = Desk::new(&policy, &site.redis[0].url());
    (site, desk)
}

pub async fn publish(limiter: SocketAddr, body: Value) -> Reply {
    let request = client::request(limiter, "POST", "/v1/ids/default/content");
    request.header("authorization", format!("Bearer {PUBLISH_TOKEN}")).json(&body).send().await
}

/// How many of `ids` the index refuses. The origin, which finds everything, gets all the others and none of those.
pub async fn refused(site: &Site, ids: &[u64]) -> usize {
    let before = site.origin.count();
    let requests = futures_util::stream::iter(ids).map(|id| site.get(&format!("/content/{id}")).send());
    let replies: Vec<_> = requests.buffer_unordered(16).collect().await;
    let is_refused =
        |reply: &&Reply| (reply.status, reply.header("x-nilgate-reason")) == (404, Some("id_absent"));
    let count = replies.iter().filter(is_refused).count();
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), ids.len() - count);
    assert_eq!(site.origin.count() - before, ids.len() - count);
    count
}
