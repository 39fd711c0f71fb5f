//! Client addresses, and lists of networks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::Deserialize;

use super::json::List;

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
        let prefix = if address.is_ipv4() { self.v4_prefix } else { self.v6_prefix };
        IpNet::new(address, prefix).map_or(address, |network| network.network())
    }
}

/// The public IPv4 address of a client that came through NAT64, 6to4 or Teredo. The IPv6 prefix of such a client
/// is either shared with strangers or one of thousands that it can choose.
fn carried_ipv4(address: IpAddr) -> Option<IpAddr> {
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

/// An address, or a network such as "192.0.2.0/24".
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_network(text.trim())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an address, or a network such as \"192.0.2.0/24\""))
    }
}

/// A network, or one address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Addresses and networks.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "List<Network>"))]
#[serde(from = "List<Network>")]
pub struct Networks {
    // Sorted and disjoint, so that a long list costs a binary search.
    v4: Vec<RangeInclusive<u128>>,
    v6: Vec<RangeInclusive<u128>>,
}

impl From<List<Network>> for Networks {
    fn from(list: List<Network>) -> Self {
        list.iter().map(|Network(net)| *net).collect()
    }
}

impl FromIterator<IpNet> for Networks {
    fn from_iter<I: IntoIterator<Item = IpNet>>(nets: I) -> Self {
        let mut ends: Vec<_> =
            nets.into_iter().map(|net| (number(net.network()), number(net.broadcast()))).collect();
        ends.sort_unstable();
        let mut networks = Self::default();
        for ((first, starts_v4), (last, ends_v4)) in ends {
            let ranges = if starts_v4 && ends_v4 { &mut networks.v4 } else { &mut networks.v6 };
            match ranges.last_mut() {
                Some(range) if range.contains(&first) => *range = *range.start()..=last.max(*range.end()),
                _ => ranges.push(first..=last),
            }
        }
        networks
    }
}

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.lists(address) || carried_ipv4(address).is_some_and(|inner| self.lists(inner))
    }

    /// Whether `address` itself is listed. Unlike [`Self::contains`], it does not look inside an IPv6 address.
    pub(crate) fn lists(&self, address: IpAddr) -> bool {
        let (number, is_v4) = number(address);
        let ranges = if is_v4 { &self.v4 } else { &self.v6 };
        ranges
            .get(ranges.partition_point(|range| *range.end() < number))
            .is_some_and(|range| range.contains(&number))
    }
}

/// The address in its IPv6 form, and whether it is really IPv4.
fn number(address: IpAddr) -> (u128, bool) {
    match address.to_canonical() {
        IpAddr::V4(v4) => (v4.to_ipv6_mapped().into(), true),
        IpAddr::V6(v6) => (v6.into(), false),
    }
}
