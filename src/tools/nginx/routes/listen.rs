//! Where a server listens.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nilgate_engine::base::Peer;

use super::Directive;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    /// The address, or `*` for every address of either family.
    address: String,
    port: String,
}

impl Socket {
    /// The sockets of `server`, each with whether the server is marked as its default.
    pub fn all_of(server: &Directive) -> Vec<(Self, bool)> {
        let read = |it: &Directive| (Self::parse(it.arg(0)), it.has("default_server") || it.has("default"));
        let sockets: Vec<_> = server.all("listen").map(read).collect();
        if sockets.is_empty() { vec![(Self::parse("80"), false)] } else { sockets }
    }

    pub fn parse(text: &str) -> Self {
        let (address, port) = match text.rsplit_once(':') {
            Some((address, port)) if !port.ends_with(']') => (address, port),
            _ if text.parse::<u16>().is_ok() => ("*", text),
            _ => (text, "80"),
        };
        let address = address.trim_matches(['[', ']']);
        let is_every = address.parse().is_ok_and(|it: IpAddr| it.is_unspecified());
        Self { address: if is_every { "*" } else { address }.to_owned(), port: port.to_owned() }
    }

    /// Whether `wanted` selects this socket. With no address, `wanted` stands for its port on any address.
    pub fn is_within(&self, wanted: &Self) -> bool {
        self.port == wanted.port && (wanted.address == "*" || self.address == wanted.address)
    }

    pub fn shares_port(&self, other: &Self) -> bool {
        self.port == other.port
    }

    /// Whether its address keeps the internet out.
    pub fn is_private(&self) -> bool {
        self.is_local()
            || self.address.parse().is_ok_and(|address| Peer { address, forwarded: false }.is_private())
    }

    /// Its address as a flag takes it. `text` is the `listen`'s own, which alone tells the family of `*`.
    pub fn for_flag(&self, text: &str) -> Option<SocketAddr> {
        let address = match &*self.address {
            "*" if text.starts_with('[') => Ipv6Addr::UNSPECIFIED.into(),
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            address => address.parse().ok()?,
        };
        Some(SocketAddr::new(address, self.port.parse().ok()?))
    }

    /// A sort key that is lower for a socket that is likelier to be the site's main one.
    pub fn rank(&self) -> (bool, bool, bool) {
        (self.is_local(), self.port != "443", self.port != "80")
    }

    fn is_local(&self) -> bool {
        ["unix", "localhost"].contains(&&*self.address)
            || self.address.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl std::fmt::Display for Socket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.address {
            "*" => f.write_str(&self.port),
            address if address.contains(':') => write!(f, "[{address}]:{}", self.port),
            address => write!(f, "{address}:{}", self.port),
        }
    }
}
