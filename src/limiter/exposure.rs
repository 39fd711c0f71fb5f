//! Warns where tokens or counts seem to cross the internet in plain text.
//!
//! Nothing is refused, because some private networks use public addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::Once;

use nilgate_engine::base::Peer;
use tokio::net::lookup_host;
use tracing::warn;

const ADVICE: &str = "tokens travel in plain HTTP, so keep this port on a private network";

pub fn check_listener(address: SocketAddr) {
    if is_public(address.ip()) {
        warn!("listening on {address}, a public address: {ADVICE}");
    }
}

/// Warns of the first peer that has a public address.
pub fn check_peer(address: SocketAddr) {
    static WARNING: Once = Once::new();
    if is_public(address.ip()) {
        WARNING.call_once(|| warn!("{}, a public address, has connected: {ADVICE}", address.ip()));
    }
}

/// Warns if a Redis that is reached without TLS has a public address.
pub async fn check_redis(host: String, port: u16) {
    let Ok(mut addresses) = lookup_host((host.as_str(), port)).await else { return };
    if addresses.any(|address| is_public(address.ip())) {
        warn!("Redis at {host}:{port} has a public address and no TLS; use rediss://, or a private network");
    }
}

fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    !address.is_unspecified() && !Peer { address, forwarded: false }.is_private()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_the_internet_routes_are_public() {
        for address in
            ["0.0.0.0", "::", "127.0.0.1", "10.0.0.5", "100.64.0.1", "::ffff:192.168.0.1", "fd00::1"]
        {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "::ffff:203.0.113.7", "2001:db8::1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
