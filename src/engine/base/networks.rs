//! Sets of networks.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::carried_ipv4;
use super::json::List;

/// 2000::/4, from which every IPv6 address on the internet has been given.
const IPV6_IN_USE: [u128; 2] = [2 << 124, (3 << 124) - 1];

/// An address, or a network such as "192.0.2.0/24".
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String", into = "String")]
pub struct Network(pub IpNet);

/// Addresses and networks.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "List<Network>"))]
#[serde(from = "List<Network>")]
pub struct Networks {
    // The first and the last address of each range, as big-endian bytes. The ranges are sorted and disjoint, so a
    // long list costs a binary search, and loads with no parsing.
    v4: Vec<u8>,
    v6: Vec<u8>,
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_network(text.trim())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an address, or a network such as \"192.0.2.0/24\""))
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.0.to_string()
    }
}

/// A network, or one address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

impl From<List<Network>> for Networks {
    fn from(list: List<Network>) -> Self {
        list.iter().map(|Network(net)| *net).collect()
    }
}

impl FromIterator<IpNet> for Networks {
    fn from_iter<I: IntoIterator<Item = IpNet>>(nets: I) -> Self {
        let mut v4 = Vec::new();
        let mut v6 = Vec::new();
        for net in nets {
            match [net.network(), net.broadcast()].map(|end| end.to_canonical()) {
                [IpAddr::V4(first), IpAddr::V4(last)] => {
                    v4.push([first, last].map(|end| end.to_bits().into()))
                }
                ends => v6.push(ends.map(|end| match end {
                    IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
                    IpAddr::V6(v6) => v6.to_bits(),
                })),
            }
        }
        Self { v4: pack(v4, 4), v6: pack(v6, 16) }
    }
}

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.lists(address) || carried_ipv4(address).is_some_and(|inner| self.lists(inner))
    }

    /// Whether it has over half of IPv4, or all of the IPv6 that is in use.
    pub fn covers_most(&self) -> bool {
        let size = |[first, last]: &[[u8; 4]; 2]| {
            u64::from(u32::from_be_bytes(*last) - u32::from_be_bytes(*first)) + 1
        };
        let [start, end] = IPV6_IN_USE.map(u128::to_be_bytes);
        ranges(&self.v4).iter().map(size).sum::<u64>() > 1 << 31
            || ranges(&self.v6).iter().any(|[first, last]| *first <= start && *last >= end)
    }

    /// Whether `address` itself is listed. Unlike [`Self::contains`], it does not look inside an IPv6 address.
    pub(crate) fn lists(&self, address: IpAddr) -> bool {
        match address.to_canonical() {
            IpAddr::V4(v4) => search(&self.v4, v4.octets(), u32::from_be_bytes),
            IpAddr::V6(v6) => search(&self.v6, v6.octets(), u128::from_be_bytes),
        }
    }

    pub(crate) fn bytes(&self) -> [&[u8]; 2] {
        [&self.v4, &self.v6]
    }

    pub(crate) fn from_bytes([v4, v6]: [&[u8]; 2]) -> Self {
        Self { v4: v4.into(), v6: v6.into() }
    }
}

/// Merges `ranges`, and writes each end in `width` bytes.
fn pack(mut ranges: Vec<[u128; 2]>, width: usize) -> Vec<u8> {
    ranges.sort_unstable();
    ranges.dedup_by(|[first, last], [_, end]| {
        let touches = *first <= end.saturating_add(1);
        if touches {
            *end = (*last).max(*end);
        }
        touches
    });
    let mut bytes = Vec::with_capacity(2 * width * ranges.len());
    for end in ranges.as_flattened() {
        bytes.extend_from_slice(&end.to_be_bytes()[16 - width..]);
    }
    bytes
}

fn ranges<const WIDTH: usize>(bytes: &[u8]) -> &[[[u8; WIDTH]; 2]] {
    bytes.as_chunks::<WIDTH>().0.as_chunks().0
}

fn search<const WIDTH: usize, T: Ord>(
    bytes: &[u8],
    address: [u8; WIDTH],
    number: impl Fn([u8; WIDTH]) -> T,
) -> bool {
    let ranges = ranges(bytes);
    let address = number(address);
    let next = ranges.partition_point(|[_, last]| number(*last) < address);
    ranges.get(next).is_some_and(|[first, _]| number(*first) <= address)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_contains_what_any_of_its_networks_does(given in prop::collection::vec((0..=255_u8, 0..8_u8, any::<bool>()), 0..12)) {
            let address = |last: u8, is_v4: bool| {
                if is_v4 { IpAddr::from([255, 255, 255, last]) } else { IpAddr::from([0x2400, 0, 0, 0, 0, 0, 0, last.into()]) }
            };
            let nets = Vec::from_iter(given.iter().map(|&(last, bits, is_v4)| {
                IpNet::new(address(last, is_v4), if is_v4 { 32 } else { 128 } - bits).unwrap()
            }));
            let networks = Networks::from_iter(nets.iter().copied());
            for address in (0..=255).flat_map(|last| [address(last, true), address(last, false)]) {
                prop_assert_eq!(networks.contains(address), nets.iter().any(|net| net.contains(&address)));
            }
        }
    }
}
