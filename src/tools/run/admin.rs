//! What `run` asks Envoy's admin interface.

use std::net::SocketAddr;

use anyhow::{Context, ensure};

use crate::http::http_client;

/// An Envoy that cannot load a watched filter starts all the same, and answers every request with 500.
pub fn ensure_filter_loaded(admin: SocketAddr) -> anyhow::Result<()> {
    let reply = http_client().get(format!("http://{admin}/stats?filter=config_fail")).call();
    let stats = reply
        .and_then(|mut it| it.body_mut().read_to_string())
        .context("cannot reach Envoy's admin interface")?;
    ensure!(
        stats.lines().all(|line| line.ends_with(": 0")),
        "Envoy could not load the filter; its own message is above. It must be 1.36 or later, with Wasm (V8)"
    );
    Ok(())
}
