//! What `run` asks Envoy's admin interface.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const REJECTIONS: &str = "/stats?filter=^extension_config_discovery.*config_fail";

/// An Envoy that cannot load a watched filter starts all the same, and answers every request with 500.
pub async fn ensure_filter_loaded(admin: SocketAddr) -> anyhow::Result<()> {
    let stats = get(admin, REJECTIONS).await.context("cannot reach Envoy's admin interface")?;
    ensure!(
        stats.lines().filter(|line| line.contains("config_fail: ")).all(|line| line.ends_with(": 0")),
        "Envoy could not load the filter; its own message is above. It must be 1.36 or later, with Wasm (V8)"
    );
    Ok(())
}

async fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: admin\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}
