//! The proxies in front of Envoy, and the client behind them.
//!
//! Envoy reads X-Forwarded-For itself, but takes the proxy for the client at an entry that is not a bare address,
//! such as one with a port. The filter then reads the header as nginx does.

use std::net::{IpAddr, SocketAddr};

use super::address::Peer;
use super::networks::{Networks, parse_network};

/// The variable of the filter's VM that holds what [`Proxies::parse`] reads.
pub const PROXIES_VARIABLE: &str = "NILGATE_PROXIES";

#[derive(Clone, Debug)]
pub enum Proxies {
    /// Those with these addresses.
    Within(Networks),
    /// This many, whoever they are.
    Hops(u8),
}

impl Proxies {
    /// Reads a number of hops, or networks with commas between them.
    pub fn parse(text: &str) -> Option<Self> {
        match text.parse() {
            Ok(hops) => Some(Self::Hops(hops)),
            Err(_) => text.split(',').map(parse_network).collect::<Option<_>>().map(Self::Within),
        }
    }

    /// Whether what a connection from `peer` says of its client is believed.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        match self {
            Self::Within(networks) => networks.lists(peer),
            Self::Hops(hops) => *hops > 0,
        }
    }

    /// The client that `forwarded_for` names, if it is believed. Envoy has appended `peer` to it.
    pub fn client(&self, peer: IpAddr, forwarded_for: &[u8]) -> Option<Peer> {
        let mut entries = forwarded_entries(forwarded_for).peekable();
        // For a peer on loopback Envoy appends its own address, and for a Unix socket nothing.
        entries.next_if(|last| peer.is_loopback() || *last == Some(peer));
        self.client_among(peer, entries)
    }

    /// The client among the `entries` that `peer` sent, last first, if they are believed.
    pub fn client_among(
        &self,
        peer: IpAddr,
        mut entries: impl Iterator<Item = Option<IpAddr>>,
    ) -> Option<Peer> {
        if !self.trusts(peer) {
            return None;
        }
        let address = match self {
            Self::Hops(hops) => entries.nth(usize::from(*hops) - 1)??,
            Self::Within(networks) => {
                let mut client = entries.next()??;
                while networks.lists(client)
                    && let Some(Some(earlier)) = entries.next()
                {
                    client = earlier;
                }
                client
            }
        };
        Some(Peer { address, forwarded: true })
    }
}

/// The entries of an X-Forwarded-For, last first. One that is no address is `None`.
pub fn forwarded_entries(forwarded_for: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    forwarded_for
        .rsplit(|byte| b", \t".contains(byte))
        .filter(|entry| !entry.is_empty())
        .map(forwarded_address)
}

/// One entry of X-Forwarded-For: an address, with or without a port or brackets.
pub fn forwarded_address(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?;
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let address = bare.parse().or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(proxies: &str, peer: &str, forwarded_for: impl AsRef<[u8]>) -> Option<String> {
        let found = Proxies::parse(proxies).unwrap().client(peer.parse().unwrap(), forwarded_for.as_ref());
        found.map(|client| client.address.to_string())
    }

    #[test]
    fn nothing_that_a_client_writes_changes_its_address() {
        let written: [&[u8]; 9] =
            [b"", b",", b"1.1.1.1", b"1.1.1.1:1 10.0.0.9", b"[", b"[::1", b"\xff", b"unknown", b"10.0.0.7,,"];
        for proxies in ["10.0.0.0/8", "2"] {
            for chain in
                [", 192.0.2.7:1, 10.0.0.2:2,10.0.0.1", " [::ffff:192.0.2.7] ::ffff:10.0.0.2,10.0.0.1"]
            {
                for text in written {
                    let header = [&text.repeat(30), chain.as_bytes()].concat();
                    assert_eq!(client(proxies, "10.0.0.1", header).unwrap(), "192.0.2.7");
                }
            }
        }
    }

    #[test]
    fn only_the_entry_that_envoy_appended_is_skipped() {
        for (peer, header) in [
            ("10.0.0.1", "1.1.1.1, 192.0.2.7:1,10.0.0.1"),
            ("10.0.0.1", "1.1.1.1, 192.0.2.7:1"),
            ("127.0.0.1", "1.1.1.1, 192.0.2.7:1,172.17.0.2"),
            ("0.0.0.0", "1.1.1.1, 192.0.2.7:1"),
        ] {
            assert_eq!(client("1", peer, header).unwrap(), "192.0.2.7", "{peer}: {header}");
        }
        assert_eq!(client("1", "127.0.0.1", "172.17.0.2"), None);
    }

    #[test]
    fn a_peer_that_is_no_proxy_is_not_believed() {
        assert_eq!(client("0", "192.0.2.7", "1.1.1.1:1,192.0.2.7"), None);
        assert_eq!(client("10.0.0.0/8", "192.0.2.7", "1.1.1.1:1,192.0.2.7"), None);
        // This 6to4 address carries 192.0.2.7.
        assert_eq!(client("192.0.2.0/24", "2002:c000:207::1", "1.1.1.1:1,2002:c000:207::1"), None);
    }
}
