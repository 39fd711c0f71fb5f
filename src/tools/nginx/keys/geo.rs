//! `geo`: a value for each range of addresses.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Subnets};

use super::networks::{self, Table, network};
use super::{Case, Cases, Condition, Directive, Evaluation, MAX_CASES, Piece, unknown};

impl<'a> Evaluation<'_, 'a> {
    pub(super) fn geo(&mut self, geo: &'a Directive) -> Cases {
        let (table, default) = read(geo)?;
        self.spend(table.len())?;
        let values: BTreeSet<&str> = table.values().copied().chain([default]).collect();
        if values.len() > MAX_CASES {
            return Err(unknown(geo, format_args!("gives more than {MAX_CASES} values")));
        }
        let mut cases = Vec::new();
        for input in self.text(if geo.args.len() > 1 { geo.arg(0) } else { "$remote_addr" })? {
            let source = &input.source(geo)?;
            for value in &values {
                let when =
                    Condition::all([input.when.clone(), networks::gives(source, &table, &default, value)]);
                self.add(&mut cases, Case::new(when, [Piece::Text((*value).to_owned())]))?;
            }
        }
        Ok(cases)
    }
}

/// Reads a `geo` block. Returns its table and its default value.
fn read(geo: &Directive) -> Result<(Table<&str>, &str), String> {
    let mut table = Table::new();
    let mut default = "";
    for line in &geo.block {
        let networks = |text| networks_in(text).ok_or_else(|| unknown(line, "names no address or range"));
        match &*line.name {
            "default" => default = line.arg(0),
            "ranges" | "volatile" | "proxy" | "proxy_recursive" => {}
            "delete" => {
                for network in networks(line.arg(0))? {
                    table.remove(&network);
                }
            }
            range => table.extend(networks(range)?.into_iter().map(|network| (network, line.arg(0)))),
        }
    }
    Ok((table, default))
}

fn networks_in(text: &str) -> Option<Vec<IpNet>> {
    let Some((first, last)) = text.split_once('-') else { return Some(vec![network(text)?]) };
    Some(Ipv4Subnets::new(first.parse().ok()?, last.parse().ok()?, 0).map(IpNet::V4).collect())
}
