//! Notes which networks, autonomous systems and countries send most, and which clients are exempt.

use std::mem::discriminant;
use std::net::IpAddr;

use ipnet::IpNet;

use super::sketch::{Sketch, Subscriber};
use crate::base::{Key, Network, Place};
use crate::protocol::{ClientGroup, GroupCount, SHOWN_NETWORK};

#[derive(Default)]
pub struct TopGroups {
    passed: Sketch<Group>,
    refused: Sketch<Group>,
}

/// A [`ClientGroup`] that needs no allocation.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Network(IpAddr),
    Asn(u32),
    Country([u8; 2]),
    Exempt(IpAddr),
}

impl Default for Group {
    fn default() -> Self {
        Self::Asn(0)
    }
}

impl TopGroups {
    pub fn count(&mut self, address: IpAddr, place: Place, is_refused: bool, is_exempt: bool, seed: Key) {
        let sketch = if is_refused { &mut self.refused } else { &mut self.passed };
        let network = SHOWN_NETWORK.apply(address);
        sketch.add(Group::Network(network), Subscriber::of(network).hash(seed));
        if let Some(asn) = place.asn {
            sketch.add(Group::Asn(asn), Subscriber(asn.into()).hash(seed));
        }
        if let Some(code) = place.country {
            sketch.add(Group::Country(code), Subscriber(u16::from_be_bytes(code).into()).hash(seed));
        }
        if is_exempt && !is_refused {
            let client = Subscriber::of(address);
            sketch.add(Group::Exempt(client.address()), client.hash(seed));
        }
    }

    /// Returns the largest groups of each kind, and starts afresh.
    pub fn take(&mut self) -> Vec<(GroupCount, u64)> {
        let mut counts = Vec::new();
        for (sketch, is_refused) in [(&mut self.passed, false), (&mut self.refused, true)] {
            let mut kinds = Vec::new();
            for (group, count) in sketch.take(usize::MAX) {
                let kind = discriminant(&group);
                if kinds.iter().filter(|taken| **taken == kind).count() < group.most_reported() {
                    kinds.push(kind);
                    counts.push((GroupCount { group: group.name(), is_refused }, count));
                }
            }
        }
        counts
    }
}

impl Group {
    fn most_reported(self) -> usize {
        match self {
            Self::Network(_) => 32,
            Self::Asn(_) | Self::Country(_) => 8,
            Self::Exempt(_) => 24,
        }
    }

    fn name(self) -> ClientGroup {
        match self {
            Self::Network(address) => {
                let network = IpNet::new(address, SHOWN_NETWORK.prefix_for(address)).unwrap_or_default();
                ClientGroup::Network(Network(network))
            }
            Self::Asn(asn) => ClientGroup::Asn(asn),
            Self::Country([first, second]) => ClientGroup::Country([first.into(), second.into()]),
            Self::Exempt(address) => ClientGroup::Exempt(address),
        }
    }
}
