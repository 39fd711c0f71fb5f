//! A server: its host and port, and whether it speaks TLS.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    port: u16,
    pub has_tls: bool,
}

impl Endpoint {
    pub fn needs_dns(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    /// With no final slash.
    pub fn url(&self) -> String {
        format!("{}://{self}", if self.has_tls { "https" } else { "http" })
    }

    /// As Envoy's `Address` message.
    pub fn address(&self) -> Value {
        json!({"socket_address": {"address": self.host, "port_value": self.port}})
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port(), has_tls: false }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected HOST:PORT or https://HOST[:PORT], such as app:8080 or [::1]:8080";
        let Some((scheme, rest)) = text.split_once("://") else { return host_and_port(text).ok_or(EXPECTED) };
        let (has_tls, usual_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(EXPECTED),
        };
        let authority = rest.strip_suffix('/').unwrap_or(rest);
        if authority.contains(['/', '?']) {
            return Err("the URL may have no path, as a request goes on with its own");
        }
        let endpoint =
            host_and_port(authority).or_else(|| host_and_port(&format!("{authority}:{usual_port}")));
        Ok(Self { has_tls, ..endpoint.ok_or(EXPECTED)? })
    }
}

fn host_and_port(text: &str) -> Option<Endpoint> {
    let (host, port) = text.rsplit_once(':')?;
    let port = port.parse::<NonZeroU16>().ok()?.get();
    if is_host_name(host) {
        return Some(Endpoint { host: host.into(), port, has_tls: false });
    }
    text.parse::<SocketAddr>().ok().map(Endpoint::from)
}

pub fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.host.parse() {
            Ok(ip) => SocketAddr::new(ip, self.port).fmt(formatter),
            Err(_) => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}
