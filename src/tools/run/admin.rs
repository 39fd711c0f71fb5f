//! What `run` asks of Envoy's admin interface.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep, timeout};

use crate::envoy_config::admin::socket_name;
use crate::envoy_config::is_loopback;

const POLL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(30);
/// How long idle connections stay open in a drain, as a request may be on its way over one.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Admin(pub SocketAddr);

impl Admin {
    /// Returns once the Envoy of this `epoch` serves. Its predecessor may answer until then.
    pub async fn serving(self, epoch: u32) {
        let wanted =
            [("server.hot_restart_epoch", u64::from(epoch)), ("listener_manager.workers_started", 1)];
        loop {
            let stats = self.stats("hot_restart_epoch|workers_started").await.unwrap_or_default();
            if wanted.iter().all(|(name, value)| stats.get(*name) == Some(value)) {
                return;
            }
            sleep(POLL).await;
        }
    }

    /// Fails if Envoy could not load the filter. Such an Envoy starts all the same, and answers every request with 500.
    pub async fn ensure_filter_loaded(self) -> anyhow::Result<()> {
        let failures = self.stats("config_fail").await.context("cannot reach Envoy's admin interface")?;
        ensure!(failures.values().all(|count| *count == 0), super::envoy::NO_FILTER);
        Ok(())
    }

    /// Closes the clients' ports, and returns once every request has its whole answer.
    pub async fn drain(self) -> anyhow::Result<()> {
        // From now on each answer also closes its connection.
        self.call(Method::POST, "/healthcheck/fail").await?;
        self.call(Method::POST, "/drain_listeners?inboundonly").await?;
        let mut busy_at = Instant::now();
        loop {
            let stats =
                self.stats("^http.ingress.downstream_(cx_active|rq_active|cx_tx_bytes_buffered)").await?;
            let count =
                |name: &str| stats.get(&format!("http.ingress.downstream_{name}")).copied().unwrap_or(0);
            if count("rq_active") + count("cx_tx_bytes_buffered") > 0 {
                busy_at = Instant::now();
            } else if count("cx_active") == 0 || busy_at.elapsed() >= QUIET {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    async fn stats(self, filter: &str) -> anyhow::Result<BTreeMap<String, u64>> {
        let filter = percent_encoding::utf8_percent_encode(filter, percent_encoding::NON_ALPHANUMERIC);
        let text = self.call(Method::GET, &format!("/stats?filter={filter}")).await?;
        let stat = |line: &str| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        Ok(text.lines().filter_map(stat).collect())
    }

    async fn call(self, method: Method, path: &str) -> anyhow::Result<String> {
        let request =
            Request::builder().method(method).uri(path).header("host", "envoy").body(Empty::new())?;
        let exchange = async {
            if is_loopback(self.0) {
                send(TcpStream::connect(self.0).await?, request).await
            } else {
                send(UnixStream::connect(format!("\0{}", socket_name(self.0))).await?, request).await
            }
        };
        timeout(PATIENCE, exchange).await?
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<String> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let body = sender.send_request(request).await?.into_body().collect().await?.to_bytes();
    Ok(String::from_utf8_lossy(&body).into_owned())
}
