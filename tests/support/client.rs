//! An HTTP client that opens a connection for each request, and sends what it is told to.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;

use axum::http::{self, HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::process::PATIENCE;
use super::tls::{self, Certificates};

pub type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
#[must_use]
pub struct Request {
    address: SocketAddr,
    method: http::Method,
    path: String,
    headers: HeaderMap,
    body: Bytes,
    trailers: HeaderMap,
    http2: bool,
    /// The name to ask for, and the authority to trust.
    tls: Option<(String, String)>,
}

pub fn get(address: SocketAddr, path: &str) -> Request {
    request(address, "GET", path)
}

pub fn request(address: SocketAddr, method: &str, path: &str) -> Request {
    let (method, path) = (method.parse().unwrap(), path.to_owned());
    let (headers, trailers) = Default::default();
    Request { address, method, path, headers, body: Bytes::new(), trailers, http2: false, tls: None }
}

impl Request {
    /// Adds a line, even when there is one of that name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        append(&mut self.headers, name, value.as_ref());
        self
    }

    /// The client's address, as a trusted proxy would report it.
    pub fn from(self, client: &str) -> Self {
        self.header("x-forwarded-for", client)
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Implies HTTP/2.
    pub fn trailer(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        append(&mut self.trailers, name, value.as_ref());
        self.http2()
    }

    pub fn http2(mut self) -> Self {
        self.http2 = true;
        self
    }

    /// Over TLS, to the host `name`.
    pub fn https(mut self, name: &str, certificates: &Certificates) -> Self {
        self.tls = Some((name.into(), certificates.path("authority.pem")));
        self.header("host", name)
    }

    pub async fn send(self) -> Reply {
        let what = format!("{} {}", self.method, self.path);
        self.try_send().await.unwrap_or_else(|error| panic!("{what}: {error:?}"))
    }

    pub async fn status(self) -> u16 {
        self.send().await.status
    }

    pub async fn try_send(self) -> Result<Reply, Failure> {
        timeout(PATIENCE, async {
            let (head, body) = self.open().await?.into_parts();
            let body = body.collect().await?;
            let trailers = body.trailers().cloned().unwrap_or_default();
            Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes(), trailers })
        })
        .await?
    }

    /// Returns at the headers, for streams and upgrades.
    pub async fn open(self) -> Result<http::Response<Incoming>, Failure> {
        if let Some((name, authority)) = &self.tls {
            let stream = tls::connect(self.address, name, authority.as_ref(), self.http2).await?;
            return self.open_over(stream).await;
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        self.open_over(stream).await
    }

    async fn open_over(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<http::Response<Incoming>, Failure> {
        let stream = TokioIo::new(stream);
        if self.http2 {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            Ok(sender.send_request(self.build()?).await?)
        } else {
            let (mut sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection.with_upgrades());
            Ok(sender.send_request(self.build()?).await?)
        }
    }

    fn build(mut self) -> Result<http::Request<BoxBody<Bytes, Infallible>>, Failure> {
        let mut uri = http::Uri::builder().path_and_query(self.path);
        let address = HeaderValue::try_from(self.address.to_string())?;
        if self.http2 {
            uri = uri
                .scheme(if self.tls.is_some() { "https" } else { "http" })
                .authority(self.headers.remove("host").unwrap_or(address).as_bytes());
        } else {
            self.headers.entry("host").or_insert(address);
        }
        let body = match self.trailers {
            trailers if trailers.is_empty() => Full::new(self.body).boxed(),
            trailers => Full::new(self.body).with_trailers(async { Some(Ok(trailers)) }).boxed(),
        };
        let mut request = http::Request::builder().method(self.method).uri(uri.build()?).body(body)?;
        *request.headers_mut() = self.headers;
        Ok(request)
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    /// The first of that name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// `name=value` from the `Set-Cookie` of that name, ready to send back.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let lines = self.headers.get_all("set-cookie").into_iter();
        let mut pairs = lines.filter_map(|line| line.to_str().ok()?.split(';').next());
        pairs.find(|pair| pair.split('=').next() == Some(name))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Sends these bytes, and returns all that comes back until the server closes: send `Connection: close`.
pub async fn raw(address: SocketAddr, bytes: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    let mut reply = Vec::new();
    // A reset after the reply is one way for a server to refuse.
    let _ = timeout(PATIENCE, stream.read_to_end(&mut reply)).await.expect("the server never closed");
    String::from_utf8_lossy(&reply).into_owned()
}

fn append(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    headers.append(HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value).unwrap());
}
