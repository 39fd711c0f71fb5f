//! Finds who sent a logged request, from the same trust flags as `nilgate run`.

use nilgate_engine::base::{Peer, Proxies, forwarded_address, forwarded_entries};

/// The client behind the trusted proxies. With no `peer`, the last X-Forwarded-For entry stands for it: Envoy adds
/// its peer there, and its default format has no other address.
pub fn client(proxies: Option<&Proxies>, peer: Option<&[u8]>, forwarded_for: Option<&[u8]>) -> Option<Peer> {
    let mut earlier = forwarded_entries(forwarded_for.unwrap_or_default()).peekable();
    let nearest = peer.and_then(|peer| forwarded_address(peer.trim_ascii())).or_else(|| earlier.next()?)?;
    earlier.next_if_eq(&Some(nearest));
    let forwarded = proxies.and_then(|proxies| proxies.client_among(nearest, earlier));
    Some(forwarded.unwrap_or(Peer { address: nearest, forwarded: false }))
}
