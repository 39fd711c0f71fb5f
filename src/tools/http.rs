//! The tools' HTTP client: plain HTTP/1.1 over kept connections.

use std::error::Error;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 10 << 20;

/// Connects directly. A proxy from the environment, or the target of a redirect, could be shown a token.
pub struct HttpClient {
    pool: Client<HttpConnector, Full<Bytes>>,
    /// For a whole exchange, from connecting to the last byte of the response.
    timeout: Duration,
}

impl HttpClient {
    pub fn with_timeout(timeout: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { pool: Client::builder(TokioExecutor::new()).build(connector), timeout }
    }

    /// Sends a request for an absolute URL, and reads the whole response. No status is an error.
    pub async fn send(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.pool.request(request.map(Full::new)).await.map_err(cause)?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        timeout(self.timeout, exchange).await?
    }
}

impl Default for HttpClient {
    fn default() -> Self {
        Self::with_timeout(DEFAULT_TIMEOUT)
    }
}

/// The innermost cause, such as "Connection refused". The outer ones only name the pool's steps.
fn cause(error: legacy::Error) -> anyhow::Error {
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    anyhow!("{cause}")
}
