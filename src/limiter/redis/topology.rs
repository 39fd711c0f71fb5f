//! Which node owns which keys.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::Value;
use redis::cluster_routing::Slot;

use super::dial::Address;
use super::keys;
use super::node::{Node, Role};

/// Enough names to meet any one of the 16,384 slots.
const PROBE_NAMES: u32 = 200_000;

/// What discovery learns.
#[derive(Clone, PartialEq)]
pub enum Layout {
    /// An address that names no shards, though it may have some.
    Endpoint(Address),
    /// The primary that Sentinels name.
    Primary(Address),
    Cluster(Vec<(RangeInclusive<u16>, Address)>),
}

#[derive(Default)]
pub struct Topology {
    pub shards: Vec<Arc<Node>>,
    /// Indexes into `shards`; `None` outside a cluster.
    owners: Option<HashMap<Slot, usize>>,
}

impl Layout {
    /// Reads the answer that `source` gave to `CLUSTER SLOTS`.
    pub fn of_cluster(slots: &[Value], source: &Address) -> Option<Self> {
        let range = |entry: &Value| {
            let [Value::Int(first), Value::Int(last), primary, ..] = entry.as_sequence()? else {
                return None;
            };
            let [host, Value::Int(port), ..] = primary.as_sequence()? else { return None };
            let host = if let Value::BulkString(host) = host { str::from_utf8(host).ok()? } else { "" };
            let slots = u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?;
            Some((slots, source.neighbour(host, u16::try_from(*port).ok()?)))
        };
        let mut ranges: Vec<_> = slots.iter().filter_map(range).collect();
        ranges.sort_by_key(|(slots, _)| *slots.start());
        if ranges.is_empty() { None } else { Some(Self::Cluster(ranges)) }
    }

    pub fn primaries(&self) -> Vec<&Address> {
        let mut addresses = match self {
            Self::Endpoint(address) | Self::Primary(address) => vec![address],
            Self::Cluster(ranges) => ranges.iter().map(|(_, address)| address).collect(),
        };
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// A key of `primary`'s in a cluster, for probes.
    pub fn key_of(&self, primary: &Address) -> Option<String> {
        let Self::Cluster(ranges) = self else { return None };
        let owned = ranges.iter().filter(|(_, owner)| owner == primary);
        let slots: HashSet<_> = owned.flat_map(|(slots, _)| slots.clone()).filter_map(Slot::new).collect();
        (0..PROBE_NAMES).map(keys::probe).find(|key| slots.contains(&Slot::for_key(key)))
    }
}

impl Address {
    /// A node that this one named. With no host name, it is on the same host.
    pub fn neighbour(&self, host: &str, port: u16) -> Self {
        Self { host: if matches!(host, "" | "?") { &self.host } else { host }.into(), port }
    }
}

impl Topology {
    pub fn new(layout: &Layout, node: impl Fn(&Address, Role) -> Arc<Node>) -> Self {
        let primaries = layout.primaries();
        let role = if matches!(layout, Layout::Endpoint(_)) { Role::Endpoint } else { Role::Server };
        let shards: Vec<_> = primaries.iter().map(|address| node(address, role)).collect();
        let Layout::Cluster(ranges) = layout else { return Self { shards, owners: None } };
        let mut owners = HashMap::new();
        for (slots, address) in ranges {
            let shard = primaries.partition_point(|primary| *primary < address);
            owners.extend(slots.clone().filter_map(Slot::new).map(|slot| (slot, shard)));
        }
        for node in &shards {
            if let Some(key) = layout.key_of(&node.address) {
                node.probe_with(key);
            }
        }
        Self { shards, owners: Some(owners) }
    }

    pub fn is_cluster(&self) -> bool {
        self.owners.is_some()
    }

    pub fn owner(&self, key: &str) -> Option<&Arc<Node>> {
        match &self.owners {
            Some(owners) => self.shards.get(*owners.get(&Slot::for_key(key))?),
            None => self.shards.first(),
        }
    }
}
