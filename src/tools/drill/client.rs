//! The drill's GETs to one site.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use axum::http::header::HOST;
use axum::http::{HeaderMap, Request, Response, Uri};
use bytes::Bytes;

use crate::http::HttpClient;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A host and a port.
#[derive(Clone)]
pub struct Site(String);

pub struct SiteClient {
    pub site: Site,
    /// Sent with every request.
    headers: HeaderMap,
    http: HttpClient,
}

impl SiteClient {
    pub fn new(site: Site, headers: HeaderMap) -> Self {
        Self { site, headers, http: HttpClient::with_timeout(TIMEOUT) }
    }

    pub async fn get(&self, path: &str, headers: HeaderMap) -> anyhow::Result<Response<Bytes>> {
        let url = format!("{}{path}", self.site);
        let mut request = Request::get(url).header(HOST, &self.site.0).body(Bytes::new())?;
        request.headers_mut().extend(self.headers.clone());
        request.headers_mut().extend(headers);
        self.http.send(request).await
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
