//! Real proxies, each with three private Redis servers behind its one address.

use std::net::SocketAddr;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::envoy;
use super::process::{Process, free_address, tool};
use super::redis::{Cluster, Redis};

/// While a shard holds this key, Envoy's health check fails, and the shard's keys go to the others.
pub const EJECT_KEY: &str = "eject";
const EXTENSIONS: &str = "type.googleapis.com/envoy.extensions";

pub struct RedisProxy {
    pub shards: Vec<Redis>,
    pub address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

/// What a proxy hashes to choose a shard. Both proxies take whole keys unless they are told otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Hashing {
    WholeKeys,
    Tags,
}

impl RedisProxy {
    /// It has no health check, so a dead shard keeps its keys.
    pub async fn envoy(hashing: Hashing) -> Self {
        Self::start_envoy(shards().await, hashing, json!({"lb_policy": "MAGLEV"})).await
    }

    /// See [`EJECT_KEY`].
    pub async fn envoy_that_ejects() -> Self {
        let checker =
            json!({"@type": format!("{EXTENSIONS}.health_checkers.redis.v3.Redis"), "key": EJECT_KEY});
        let check = json!({
            "timeout": "60s", "interval": "0.05s", "no_traffic_interval": "0.05s",
            "healthy_threshold": 1, "unhealthy_threshold": 1,
            "custom_health_check": {"name": "envoy.health_checkers.redis", "typed_config": checker},
        });
        let cluster = json!({"lb_policy": "MAGLEV", "health_checks": [check]});
        Self::start_envoy(shards().await, Hashing::Tags, cluster).await
    }

    pub async fn envoy_before_a_cluster() -> Self {
        let cluster = json!({"lb_policy": "CLUSTER_PROVIDED", "cluster_type": {
            "name": "envoy.clusters.redis",
            "typed_config": {"@type": format!("{EXTENSIONS}.clusters.redis.v3.RedisClusterConfig")},
        }});
        Self::start_envoy(Cluster::start().await.primaries, Hashing::Tags, cluster).await
    }

    pub async fn twemproxy(hashing: Hashing) -> Self {
        let shards = shards().await;
        let address = free_address();
        let mut text = format!("pool:\n  listen: {address}\n  redis: true\n");
        if hashing == Hashing::Tags {
            text += "  hash_tag: \"{}\"\n";
        }
        text += "  servers:\n";
        for (number, shard) in shards.iter().enumerate() {
            text += &format!("    - {}:1 shard{number}\n", shard.address);
        }
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("nutcracker.yml");
        std::fs::write(&file, text).unwrap();
        let mut command = Command::new(tool("nutcracker", "NILGATE_NUTCRACKER"));
        command
            .args(["-o", "/dev/stderr", "-a", "127.0.0.1", "-s", &free_address().port().to_string(), "-c"])
            .arg(file);
        Self::spawn(command, shards, address, folder).await
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    async fn start_envoy(shards: Vec<Redis>, hashing: Hashing, mut cluster: Value) -> Self {
        let socket =
            |it: SocketAddr| json!({"socket_address": {"address": it.ip(), "port_value": it.port()}});
        let endpoints =
            Vec::from_iter(shards.iter().map(|it| json!({"endpoint": {"address": socket(it.address)}})));
        cluster["name"] = json!("redis");
        cluster["load_assignment"] =
            json!({"cluster_name": "redis", "endpoints": [{"lb_endpoints": endpoints}]});
        let filter = json!({"name": "redis", "typed_config": {
            "@type": format!("{EXTENSIONS}.filters.network.redis_proxy.v3.RedisProxy"),
            "stat_prefix": "redis",
            "settings": {"op_timeout": "60s", "enable_hashtagging": hashing == Hashing::Tags},
            "prefix_routes": {"catch_all_route": {"cluster": "redis"}},
        }});
        let address = free_address();
        let listener = json!({"address": socket(address), "filter_chains": [{"filters": [filter]}]});
        let bootstrap = json!({"static_resources": {"listeners": [listener], "clusters": [cluster]}});
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("envoy.json");
        std::fs::write(&file, bootstrap.to_string()).unwrap();
        let mut command = envoy::command(&file);
        command.args(["--concurrency", "1"]);
        Self::spawn(command, shards, address, folder).await
    }

    async fn spawn(mut command: Command, shards: Vec<Redis>, address: SocketAddr, folder: TempDir) -> Self {
        let mut process = Process::spawn(&mut command);
        process.listening(address).await;
        Self { shards, address, _process: process, _folder: folder }
    }
}

async fn shards() -> Vec<Redis> {
    join_all((0..3).map(|_| Redis::start())).await
}
