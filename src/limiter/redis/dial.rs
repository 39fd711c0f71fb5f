//! From URLs to connections: credentials, TLS and socket options.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo, RedisError, RedisFuture, RedisResult,
    TlsCertificates,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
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

/// A node's host and port, which may be logged. A Unix socket has its path as host, and port 0.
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
    /// Whether to try with no password too. Sentinels often have none where their primary has one.
    may_be_open: bool,
    /// With TLS, the first URL's host, against which a node that is known by its IP address is verified. Managed
    /// clusters announce addresses, but their certificates name only the host that customers are given.
    url_host: Option<String>,
}

/// Leads any host name to one address.
struct Pinned(IpAddr);

impl Dialer {
    /// Reads the URLs, and also returns the nodes that they name.
    pub fn new(settings: &RedisSettings) -> anyhow::Result<(Self, Vec<Target>)> {
        let urls = settings.urls.iter().filter(|url| !url.is_empty()).enumerate();
        let parsed = urls.map(|(index, url)| {
            parse(url, settings).with_context(|| format!("Redis URL number {}", index + 1))
        });
        let infos = parsed.collect::<anyhow::Result<Vec<_>>>()?;
        let dialer = Self(infos.first().context("no Redis URL is given")?.clone());
        let seed = |info| match settings.sentinel {
            Some(_) => Target::sentinel(info, settings.sentinel_password.as_deref()),
            None => Target { info, may_be_open: false, url_host: None },
        };
        Ok((dialer, infos.into_iter().map(seed).collect()))
    }

    pub fn target(&self, address: &Address) -> Target {
        let url_host = match self.0.addr() {
            ConnectionAddr::TcpTls { host, .. } if *host != address.host => Some(host.clone()),
            _ => None,
        };
        Target { info: moved(&self.0, address), may_be_open: false, url_host }
    }
}

impl Target {
    fn sentinel(info: ConnectionInfo, password: Option<&str>) -> Self {
        let login = match password {
            Some(password) => anonymous().set_password(password),
            None => info.redis_settings().clone().set_db(0),
        };
        Self { info: info.set_redis_settings(login), may_be_open: password.is_none(), url_host: None }
    }

    pub fn address(&self) -> Address {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Address { host: host.clone(), port: *port }
            }
            socket => Address { host: socket.to_string(), port: 0 },
        }
    }

    pub fn is_plain_tcp(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::Tcp(..))
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let Address { host, port } = self.address();
        if let (Some(url_host), Ok(ip)) = (&self.url_host, host.parse()) {
            let info = moved(&self.info, &Address { host: url_host.clone(), port });
            match connect(info, config().set_dns_resolver(Pinned(ip))).await {
                // Its certificate may name its own address instead.
                Err(error) if error.to_string().contains("not valid for name") => {}
                outcome => return outcome,
            }
        }
        match connect(self.info.clone(), config()).await {
            Err(error) if self.may_be_open && error.kind() == ErrorKind::AuthenticationFailed => {
                connect(self.info.clone().set_redis_settings(anonymous()), config()).await
            }
            outcome => outcome,
        }
    }

    /// A connection that has answered. If it closes on the next command, that command is the likely cause.
    pub async fn connect_and_ping(&self) -> RedisResult<MultiplexedConnection> {
        let mut connection = self.connect().await?;
        connection.send_packed_command(&redis::cmd("PING")).await?;
        Ok(connection)
    }

    /// Why [`Self::connect`] failed.
    pub fn explain(&self, error: &RedisError) -> String {
        let has_hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
        if has_hung_up && self.info.redis_settings().db() != 0 {
            return format!(
                "{error} (a proxy may hang up on SELECT, so try the URL with no database number)"
            );
        }
        error.to_string()
    }
}

impl AsyncDNSResolver for Pinned {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(std::iter::once(SocketAddr::new(self.0, port))) as Box<_>) })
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

/// The same settings, at another address.
fn moved(info: &ConnectionInfo, address: &Address) -> ConnectionInfo {
    let mut addr = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
        host.clone_from(&address.host);
        *port = address.port;
    }
    info.clone().set_addr(addr)
}

/// A connection's settings. Replies have no timeout, as every caller brings its own deadline.
fn config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT)).set_response_timeout(None)
}

async fn connect(info: ConnectionInfo, config: AsyncConnectionConfig) -> RedisResult<MultiplexedConnection> {
    Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await
}
