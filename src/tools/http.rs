//! The tools' HTTP client: HTTP/1.1 over kept connections, with TLS or without.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 10 << 20;

/// Connects directly. A proxy from the environment, or the target of a redirect, could be shown a token.
pub struct HttpClient {
    pool: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// For a whole exchange, from connecting to the last byte of the response.
    timeout: Duration,
}

impl HttpClient {
    /// For plain HTTP: it trusts no certificate.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::trusting(RootCertStore::empty(), timeout)
    }

    /// `path` is as for [`authorities`].
    pub fn with_tls(path: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self::trusting(authorities(path)?, DEFAULT_TIMEOUT))
    }

    fn trusting(authorities: RootCertStore, timeout: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.enforce_http(false);
        #[expect(
            deprecated,
            reason = "ring has no post-quantum exchange, but the Redis and SQL clients link it"
        )]
        let tls = ClientConfig::builder().with_root_certificates(authorities).with_no_client_auth();
        Self { pool: Client::builder(TokioExecutor::new()).build((connector, tls).into()), timeout }
    }

    /// Sends a request for an absolute URL, and reads the whole response. No status is an error.
    pub async fn send(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        self.send_for(request, MAX_BODY_BYTES).await
    }

    /// As [`Self::send`], for a body of up to `most` bytes.
    pub async fn send_for(&self, request: Request<Bytes>, most: usize) -> anyhow::Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.pool.request(request.map(Full::new)).await.map_err(cause)?.into_parts();
            let body = Limited::new(body, most).collect().await.map_err(|error| anyhow!(error))?;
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

/// The certificates in the PEM file at `path`, or else the system's.
pub fn authorities(path: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    let Some(path) = path else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(store);
    };
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    ensure!(!store.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(store)
}

/// The innermost cause, such as "Connection refused". The outer ones only name the pool's steps.
fn cause(error: legacy::Error) -> anyhow::Error {
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    anyhow!("{cause}")
}
