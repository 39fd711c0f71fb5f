//! What is in front of the listener, and how Envoy finds the client behind it.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::{bail, ensure};
use ipnet::{IpNet, Ipv6Net};
use nilgate_engine::base::parse_network;
use serde_json::{Value, json};

use super::extension;

pub const CHOICES: &str = "  --trusted-proxies none   if clients connect directly
  --trusted-proxies CIDR   if a load balancer or a CDN connects from that range
  --trusted-hops N         if N proxies of unknown address are in front, with no way round them";

/// A listener beyond loopback needs one of these, as no default is safe: believing X-Forwarded-For lets a client
/// choose its address, and ignoring it gives all clients their proxy's.
#[derive(Clone, Default, clap::Args)]
pub struct Trust {
    /// Believe X-Forwarded-For from proxies in this range (repeats), or `none` if clients connect directly
    #[arg(long, value_name = "CIDR", value_parser = proxies, value_delimiter = ',')]
    trusted_proxies: Vec<Proxies>,
    /// Believe this many entries at the end of X-Forwarded-For, whoever sent them
    #[arg(long, value_name = "N", conflicts_with = "trusted_proxies")]
    trusted_hops: Option<u8>,
}

/// One value of `--trusted-proxies`.
#[derive(Clone, Copy, PartialEq)]
enum Proxies {
    None,
    Within(IpNet),
}

impl Trust {
    pub fn of_range(range: IpNet) -> Self {
        Self { trusted_proxies: vec![Proxies::Within(range)], trusted_hops: None }
    }

    pub fn is_stated(&self) -> bool {
        self.trusted_hops.is_some() || !self.trusted_proxies.is_empty()
    }

    /// Fails if the flags do not suit a listener at `listen`, and returns a warning if they are unwise.
    pub fn check(&self, listen: &[SocketAddr]) -> anyhow::Result<Option<String>> {
        if !self.is_stated()
            && let Some(listen) = listen.iter().find(|it| !super::is_loopback(**it))
        {
            bail!(
                "--listen {listen} is beyond loopback, so say what is in front of it. Behind a proxy that is not \
                 named, all clients would share one limit and one ban. Add one of:\n{CHOICES}"
            );
        }
        let ranges = self.ranges();
        ensure!(
            ranges.is_empty() || !self.trusted_proxies.contains(&Proxies::None),
            "--trusted-proxies takes either `none` or ranges, not both"
        );
        let everyone = ranges.iter().find(|range| range.prefix_len() == 0);
        Ok(everyone.map(|range| {
            format!(
                "warning: --trusted-proxies {range} takes every client for a proxy, so each can choose its \
                 address; for one proxy of unknown address, give --trusted-hops 1"
            )
        }))
    }

    pub fn ranges(&self) -> Vec<IpNet> {
        let ranges = self.trusted_proxies.iter().filter_map(|proxies| match proxies {
            Proxies::None => None,
            Proxies::Within(range) => Some(*range),
        });
        ranges.collect()
    }

    pub fn hops(&self) -> u8 {
        self.trusted_hops.unwrap_or(0)
    }

    /// The setting as the filter reads it, or `None` when nobody is trusted.
    pub fn for_filter(&self) -> Option<String> {
        let ranges = Vec::from_iter(self.ranges().iter().map(IpNet::to_string));
        if !ranges.is_empty() {
            Some(ranges.join(","))
        } else if self.hops() > 0 {
            Some(self.hops().to_string())
        } else {
            None
        }
    }
}

fn proxies(text: &str) -> Result<Proxies, &'static str> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("none") {
        return Ok(Proxies::None);
    }
    let range = parse_network(text).ok_or("expected `none`, an address, or a range such as 10.0.0.0/8")?;
    Ok(Proxies::Within(range.trunc()))
}

/// The extension that takes the last entry of X-Forwarded-For outside `ranges`.
pub fn detection(ranges: &[IpNet]) -> Value {
    extension(
        "envoy.http.original_ip_detection.xff",
        "envoy.extensions.http.original_ip_detection.xff.v3.XffConfig",
        json!({"xff_trusted_cidrs": {"cidrs": cidrs(ranges)}, "skip_xff_append": false}),
    )
}

/// As Envoy's `CidrRange` messages.
pub fn cidrs(ranges: &[IpNet]) -> Value {
    let mut ranges = Vec::from_iter(ranges.iter().copied().chain(ranges.iter().filter_map(mapped)));
    let mut seen = HashSet::new();
    ranges.retain(|range| seen.insert(*range));
    ranges
        .iter()
        .map(|range| json!({"address_prefix": range.addr(), "prefix_len": range.prefix_len()}))
        .collect()
}

/// Reads the value of `--client-header`.
pub fn header_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err("expected a header's name, such as CF-Connecting-IP");
    }
    if name == "forwarded" || name.starts_with("x-envoy-") || name.starts_with("x-nilgate-") {
        return Err("it must be a header of your proxy's own, which holds just an address");
    }
    Ok(name)
}

/// Puts another header's value in the place of X-Forwarded-For, which is believed only from trusted peers.
pub fn forward_from(header: &str) -> Vec<Value> {
    const FORWARDED_FOR: &str = "x-forwarded-for";
    if header == FORWARDED_FOR {
        return Vec::new();
    }
    let copy = json!({"key": FORWARDED_FOR, "value": format!("%REQ({header})%")});
    vec![json!({"remove": FORWARDED_FOR}), json!({"append": {"header": copy}})]
}

/// An IPv4 range in the `::ffff:` form, in which a dual-stack proxy writes it. To Envoy the two differ.
fn mapped(range: &IpNet) -> Option<IpNet> {
    let IpNet::V4(v4) = range else { return None };
    Ipv6Net::new(v4.addr().to_ipv6_mapped(), 96 + v4.prefix_len()).ok().map(IpNet::V6)
}

/// Cuts an X-Forwarded-For of over 20 entries to its last 12. Given so many, Envoy takes the proxy for the
/// client, so a client could shed its address by padding. An empty result changes nothing.
pub fn shorten_forwarded_for() -> Value {
    let header = "request.headers['x-forwarded-for']";
    // Matching costs more than measuring, and 21 entries, even empty ones, take over 20 bytes.
    let could_be = format!("size(bytes({header})) > 20");
    // Bytes and ASCII only: Envoy allows a pattern 100 instructions, and padding need not be UTF-8.
    let too_long = format!(r"{header}.matches(r'(?:,\C*){{20}}')");
    let entry = "[^,[:^ascii:]]*";
    let last_entries = format!(r"re.extract({header}, '(?:{entry},){{0,11}}{entry}$', r'\0')");
    let value = format!("%CEL({could_be} && {too_long} ? {last_entries} : '')%");
    json!({"append": {
        "header": {"key": "x-forwarded-for", "value": value},
        "append_action": "OVERWRITE_IF_EXISTS",
    }})
}
