//! Who sent a logged request, by the flags that tell `nilgate run` the same.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nilgate_engine::address::{Peer, network};

#[derive(Clone, clap::Args)]
pub struct Trust {
    /// Proxies whose X-Forwarded-For, as logged, is believed; repeats
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    trusted_proxies: Vec<IpNet>,
    /// The number of proxies in front, where their addresses are not known
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "trusted_proxies")]
    trusted_hops: usize,
}

impl Trust {
    pub fn is_given(&self) -> bool {
        self.trusted_hops > 0 || !self.trusted_proxies.is_empty()
    }

    /// Envoy adds its peer to X-Forwarded-For, and its default format has no other address.
    pub fn client(&self, peer: Option<&[u8]>, forwarded_for: Option<&[u8]>) -> Option<Peer> {
        let mut earlier =
            forwarded_for.into_iter().flat_map(|list| list.rsplit(|it| *it == b',')).map(address).peekable();
        let nearest = peer.and_then(address).or_else(|| earlier.next()?)?;
        let mut client = Peer { address: nearest, forwarded: false };
        if !self.is_given() {
            return Some(client);
        }
        earlier.next_if_eq(&Some(nearest));
        let mut earlier = earlier.map_while(|address| Some(Peer { address: address?, forwarded: true }));
        if let Some(skipped) = self.trusted_hops.checked_sub(1) {
            return earlier.nth(skipped).or(Some(client));
        }
        while self.trusted_proxies.iter().any(|proxies| proxies.contains(&client.address))
            && let Some(before) = earlier.next()
        {
            client = before;
        }
        Some(client)
    }
}

fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let address = text.parse().or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    network(text).ok_or("give an address, or a network such as 10.0.0.0/8")
}
