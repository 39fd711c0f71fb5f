//! GETs over kept HTTP/1.1 connections.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::anyhow;
use axum::http::header::HOST;
use axum::http::{HeaderMap, Request, Response, Uri};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 8 << 20;

/// A host and a port.
#[derive(Clone)]
pub struct Site(String);

pub struct Client {
    pub site: Site,
    headers: HeaderMap,
    idle: Mutex<Vec<SendRequest<Empty<Bytes>>>>,
}

impl Client {
    pub fn new(site: Site, headers: HeaderMap) -> Self {
        Self { site, headers, idle: Mutex::default() }
    }

    pub async fn get(&self, path: &str, headers: HeaderMap) -> anyhow::Result<Response<Bytes>> {
        let mut request = Request::get(path).header(HOST, &self.site.0).body(Empty::new())?;
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(headers);
        let exchange = async {
            let mut connection = self.connection().await?;
            let (head, body) = connection.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|error| anyhow!(error))?;
            self.idle.lock().await.push(connection);
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        timeout(PATIENCE, exchange).await?
    }

    async fn connection(&self) -> anyhow::Result<SendRequest<Empty<Bytes>>> {
        while let Some(mut kept) = { self.idle.lock().await.pop() } {
            if kept.ready().await.is_ok() {
                return Ok(kept);
            }
        }
        let stream = TcpStream::connect(&self.site.0).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(sender)
    }
}

impl From<SocketAddr> for Site {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string())
    }
}

impl FromStr for Site {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str().is_none_or(|it| it == "http") && uri.path().len() <= 1);
        let site = uri.and_then(|uri| Some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(80))));
        site.map(Self).ok_or("expected http://HOST:PORT, with no TLS and no path")
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.0)
    }
}
