//! The networks, autonomous systems and countries that send most, and what a ban of a network would hit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use nilgate_engine::base::Network;
use nilgate_engine::protocol::{ClientGroup, GroupCount};
use serde::Serialize;

use super::board::Totals;
use super::fleet::Stored;
use super::snapshot::Snapshot;

const RANKED: usize = 10;

#[derive(Default, Serialize)]
pub struct Groups {
    networks: Rankings,
    asns: Rankings,
    countries: Rankings,
    exempt: BTreeSet<IpAddr>,
}

#[derive(Default, Serialize)]
struct Rankings {
    heavy: Vec<(String, u64)>,
    refused: Vec<(String, u64)>,
}

/// The requests that passed in a span.
#[derive(Serialize)]
pub struct Passing {
    /// At least this many came from one network, less those of exempt clients.
    from_network: u64,
    total: u64,
}

/// For each name, the requests that passed and those that were stopped.
type Counts = BTreeMap<String, [u64; 2]>;

impl Groups {
    pub fn of(steps: &[Stored]) -> Self {
        let [mut networks, mut asns, mut countries] = <[Counts; 3]>::default();
        let mut exempt = BTreeSet::new();
        for (GroupCount { group, is_refused }, count) in sums(steps) {
            let (counts, name) = match group {
                ClientGroup::Network(Network(network)) => (&mut networks, network.to_string()),
                ClientGroup::Asn(asn) => (&mut asns, format!("AS{asn}")),
                ClientGroup::Country(code) => (&mut countries, String::from_iter(code)),
                ClientGroup::Exempt(address) => {
                    exempt.insert(address);
                    continue;
                }
            };
            counts.entry(name).or_default()[usize::from(is_refused)] += count;
        }
        Self {
            networks: Rankings::of(&networks),
            asns: Rankings::of(&asns),
            countries: Rankings::of(&countries),
            exempt,
        }
    }
}

impl Rankings {
    fn of(counts: &Counts) -> Self {
        let ranking = |measure: fn(&[u64; 2]) -> u64| {
            let mut ranking =
                Vec::from_iter(counts.iter().map(|(name, counts)| (name.clone(), measure(counts))));
            ranking.retain(|(_, count)| *count > 0);
            ranking.sort_by_key(|(_, count)| Reverse(*count));
            ranking.truncate(RANKED);
            ranking
        };
        Self {
            heavy: ranking(|[passed, refused]| passed + refused),
            refused: ranking(|[_, refused]| *refused),
        }
    }
}

impl Passing {
    /// A network that is narrower than those which are counted is given all of the one round it.
    pub fn of(network: IpNet, snapshot: &Snapshot) -> Self {
        let mut passed = 0_u64;
        let mut exempt = 0;
        for (GroupCount { group, is_refused }, count) in sums(&snapshot.groups) {
            match group {
                _ if is_refused => {}
                ClientGroup::Network(Network(seen)) if network.contains(&seen) || seen.contains(&network) => {
                    passed += count
                }
                ClientGroup::Exempt(address) if network.contains(&address) => exempt += count,
                _ => {}
            }
        }
        let tallies = Vec::from_iter(snapshot.counts.iter().flat_map(Stored::tallies));
        Self { from_network: passed.saturating_sub(exempt), total: Totals::of(&tallies).passed }
    }
}

fn sums(steps: &[Stored]) -> impl Iterator<Item = (GroupCount, u64)> {
    let mut sums = BTreeMap::<String, u64>::new();
    for (label, count) in steps.iter().flat_map(Stored::entries) {
        *sums.entry(label).or_default() += count;
    }
    sums.into_iter().filter_map(|(label, count)| Some((serde_json::from_str(&label).ok()?, count)))
}
