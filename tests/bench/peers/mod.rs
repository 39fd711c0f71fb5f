//! What nilgate is compared with.

pub mod limitador;
pub mod nginx;

use std::path::{Path, PathBuf};
use std::process::Command;

use nilgate_engine::meter::Meter;
use serde_json::{Value, json};

use crate::support::envoy::output;
use crate::support::process::repository;
use crate::support::redis::Redis;

/// Loads `window.lua`, and returns its hash.
pub async fn load_script(redis: &Redis) -> String {
    redis.run(&["SCRIPT", "LOAD", include_str!("window.lua")]).await
}

/// Builds one of the filter package's examples.
pub fn module(example: &str) -> PathBuf {
    const TARGET: &str = "wasm32-unknown-unknown";
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peer-filters");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package=nilgate-filter", "--example", example, "--profile=module"]);
    output(cargo.args(["--target", TARGET, "--target-dir"]).arg(&folder).current_dir(repository()));
    folder.join(TARGET).join(format!("module/examples/{example}.wasm"))
}

/// Envoy's own filter, with a token bucket for each address.
pub fn local_ratelimit(meter: Meter, clients: u32) -> Value {
    let bucket = json!({
        "max_tokens": meter.limit, "tokens_per_fill": meter.limit, "fill_interval": format!("{}s", meter.window_ms / 1000),
    });
    let always = json!({"default_value": {"numerator": 100}, "runtime_key": "always"});
    json!({"name": "envoy.filters.http.local_ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
        "stat_prefix": "local",
        "filter_enabled": always,
        "filter_enforced": always,
        "token_bucket": bucket,
        "always_consume_default_token_bucket": false,
        "rate_limits": [{"actions": [{"remote_address": {}}]}],
        "descriptors": [{"entries": [{"key": "remote_address"}], "token_bucket": bucket}],
        "max_dynamic_descriptors": clients,
    }})
}
