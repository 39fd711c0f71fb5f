//! From URLs to connections: credentials, TLS and socket options.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, RedisResult, TlsCertificates,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RedisSettings {
    pub urls: Vec<String>,
    /// The primary's name, when the URLs are Sentinels.
    pub sentinel: Option<String>,
    pub sentinel_password: Option<String>,
    /// PEM certificates to trust in place of the system's.
    pub authorities: Option<Vec<u8>>,
    /// A PEM certificate and its key, for a Redis that authenticates its clients so.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Holds no credentials, so it may be logged. A Unix socket has its path as host, and port 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// Reaches every node in the way that the first URL says.
pub struct Dialer(ConnectionInfo);

#[derive(Clone)]
pub struct Target {
    info: ConnectionInfo,
    /// Sentinels often have no password where their primary has one.
    may_be_open: bool,
}

impl Dialer {
    /// Also returns the nodes that the URLs name.
    pub fn new(settings: &RedisSettings) -> anyhow::Result<(Self, Vec<Target>)> {
        let urls = settings.urls.iter().filter(|url| !url.is_empty()).enumerate();
        let parsed = urls.map(|(index, url)| {
            parse(url, settings).with_context(|| format!("Redis URL number {}", index + 1))
        });
        let infos = parsed.collect::<anyhow::Result<Vec<_>>>()?;
        let dialer = Self(infos.first().context("no Redis URL is given")?.clone());
        let seed = |info| match settings.sentinel {
            Some(_) => Target::sentinel(info, settings.sentinel_password.as_deref()),
            None => Target { info, may_be_open: false },
        };
        Ok((dialer, infos.into_iter().map(seed).collect()))
    }

    pub fn target(&self, address: &Address) -> Target {
        let mut addr = self.0.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
            (*host, *port) = (address.host.clone(), address.port);
        }
        Target { info: self.0.clone().set_addr(addr), may_be_open: false }
    }
}

impl Target {
    fn sentinel(info: ConnectionInfo, password: Option<&str>) -> Self {
        let login = match password {
            Some(password) => anonymous().set_password(password),
            None => info.redis_settings().clone().set_db(0),
        };
        Self { info: info.set_redis_settings(login), may_be_open: password.is_none() }
    }

    pub fn address(&self) -> Address {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address { host: host.clone(), port: *port }
            }
            socket => Address { host: socket.to_string(), port: 0 },
        }
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match connect(self.info.clone()).await {
            Err(error) if self.may_be_open && error.kind() == ErrorKind::AuthenticationFailed => {
                connect(self.info.clone().set_redis_settings(anonymous())).await
            }
            outcome => outcome,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn parse(url: &str, settings: &RedisSettings) -> anyhow::Result<ConnectionInfo> {
    // The parser's own error may quote the URL, password and all.
    let info =
        url.into_connection_info().map_err(|_| anyhow!("expected redis://[USER:PASSWORD@]HOST:PORT"))?;
    let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
    let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
    if settings.authorities.is_none() && settings.identity.is_none() {
        return Ok(info);
    }
    ensure!(matches!(info.addr(), ConnectionAddr::TcpTls { .. }), "certificates need rediss://");
    let client_tls = settings
        .identity
        .clone()
        .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    let certificates = TlsCertificates { client_tls, root_cert: settings.authorities.clone() };
    Ok(Client::build_with_tls(info, certificates)?.get_connection_info().clone())
}

fn anonymous() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_skip_set_lib_name()
}

async fn connect(info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    // Every caller brings its own deadline.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT)).set_response_timeout(None);
    Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await
}
