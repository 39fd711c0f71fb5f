//! What `run` asks Envoy's admin interface.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::Request;

use crate::http::HttpClient;

/// Fails if Envoy could not load the filter. Such an Envoy starts all the same, and answers every request with 500.
pub async fn ensure_filter_loaded(admin: SocketAddr) -> anyhow::Result<()> {
    let request = Request::get(format!("http://{admin}/stats?filter=config_fail")).body(Bytes::new())?;
    let response =
        HttpClient::default().send(request).await.context("cannot reach Envoy's admin interface")?;
    let stats = String::from_utf8_lossy(response.body());
    ensure!(
        stats.lines().all(|line| line.ends_with(": 0")),
        "Envoy could not load the filter; its own message is above. It must be 1.36 or later, with Wasm (V8)"
    );
    Ok(())
}
