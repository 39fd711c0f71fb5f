//! A table of networks in which the narrowest one decides, as a condition.

use std::collections::BTreeMap;

use ipnet::IpNet;
use nilgate_engine::base::parse_network;

use super::{Condition, Source};

/// A value for each network. Its order puts each network just before those inside it.
pub type Table<T> = BTreeMap<IpNet, T>;

/// Reads an address or a network. As in nginx, bits past the prefix are ignored.
pub fn network(text: &str) -> Option<IpNet> {
    parse_network(text).map(|it| it.trunc())
}

/// Makes a table from a list in which the first match decides. A network inside an earlier one is dropped.
pub fn first_deciding<T>(list: Vec<(IpNet, T)>) -> Table<T> {
    let mut ranked: Vec<_> = list.into_iter().enumerate().collect();
    ranked.sort_by_key(|(_, (network, _))| *network);
    let mut around: Vec<(IpNet, usize)> = Vec::new();
    ranked.retain(|(rank, (network, _))| {
        while around.pop_if(|(outer, _)| !outer.contains(network)).is_some() {}
        let decides = around.last().is_none_or(|(_, outer)| rank < outer);
        if decides {
            around.push((*network, *rank));
        }
        decides
    });
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

/// The condition that the table, or else `default`, gives `wanted`.
pub fn gives<T: PartialEq>(source: &Source, table: &Table<T>, default: &T, wanted: &T) -> Condition {
    // The first layer has the exceptions to the default, the second the exceptions to those, and so on.
    let mut layers: Vec<Vec<IpNet>> = Vec::new();
    let mut around: Vec<IpNet> = Vec::new();
    for (network, value) in table {
        while around.pop_if(|outer| !outer.contains(network)).is_some() {}
        let holds_around = (default == wanted) == around.len().is_multiple_of(2);
        if (value == wanted) != holds_around {
            layers.resize(layers.len().max(around.len() + 1), Vec::new());
            layers[around.len()].push(*network);
            around.push(*network);
        }
    }
    let is_exception = layers.into_iter().rfold(Condition::NEVER, |inner, layer| {
        Condition::all([Condition::Cidr(source.clone(), layer), !inner])
    });
    if default == wanted { !is_exception } else { is_exception }
}
