//! Client addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

/// Who sent a request, as Envoy sees it.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// The client's address, with `::ffff:` folded to IPv4.
    pub address: IpAddr,
    /// It was taken from X-Forwarded-For, so some proxy is trusted.
    pub forwarded: bool,
}

impl Peer {
    /// Reads Envoy's `source.address`. All peers that have no IP address, as on a Unix socket, are one.
    pub fn parse(text: &[u8]) -> Self {
        match str::from_utf8(text).ok().and_then(|text| text.parse::<SocketAddr>().ok()) {
            Some(socket) => Self { address: socket.ip().to_canonical(), forwarded: socket.port() == 0 },
            None => Self { address: Ipv4Addr::UNSPECIFIED.into(), forwarded: false },
        }
    }

    pub fn is_private(&self) -> bool {
        match self.address {
            IpAddr::V4(v4) => {
                let carrier_nat = matches!(v4.octets(), [100, 64..128, ..]);
                v4.is_private()
                    || v4.is_loopback()
                    || v4.is_link_local()
                    || v4.is_unspecified()
                    || carrier_nat
            }
            IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
        }
    }
}

/// How many leading bits of an address name one client.
#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    pub v4_prefix: u8,
    pub v6_prefix: u8,
}

impl Grouping {
    /// One client: an IPv4 address, or the /64 that an IPv6 subscriber has to choose from.
    pub const CLIENT: Self = Self { v4_prefix: 32, v6_prefix: 64 };

    /// A prefix that is not given is the whole address.
    pub fn of(v4_prefix: Option<u8>, v6_prefix: Option<u8>) -> Self {
        Self { v4_prefix: v4_prefix.unwrap_or(32), v6_prefix: v6_prefix.unwrap_or(128) }
    }

    pub fn apply(self, mut address: IpAddr) -> IpAddr {
        if self.v6_prefix < 128 {
            address = carried_ipv4(address).unwrap_or(address);
        }
        IpNet::new(address, self.prefix_for(address)).map_or(address, |network| network.network())
    }

    pub fn prefix_for(self, address: IpAddr) -> u8 {
        if address.is_ipv4() { self.v4_prefix } else { self.v6_prefix }
    }
}

/// The public IPv4 address of a client that came through NAT64, 6to4 or Teredo. The IPv6 prefix of such a client
/// is either shared with strangers or one of thousands that it can choose.
pub(super) fn carried_ipv4(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(v6) = address else { return None };
    let bits = v6.to_bits();
    let inner = match v6.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0x64, 0xff9b, 1, _, 0, 0, ..] => bits as u32,
        [0x2002, ..] => (bits >> 80) as u32,
        [0x2001, 0, ..] => !(bits as u32),
        _ => return None,
    };
    let peer = Peer { address: Ipv4Addr::from_bits(inner).into(), forwarded: false };
    if peer.is_private() { None } else { Some(peer.address) }
}

/// An address as `to_string` gives it, at a fraction of the cost for IPv4.
pub fn address_text(address: IpAddr) -> Vec<u8> {
    let IpAddr::V4(v4) = address else { return address.to_string().into_bytes() };
    let mut text = Vec::with_capacity(16);
    for octet in v4.octets() {
        text.extend(itoa::Buffer::new().format(octet).bytes().chain([b'.']));
    }
    text.pop();
    text
}
