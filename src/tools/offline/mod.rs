//! What `explain` and `replay` share: the filter's state machine, with no Envoy and no Redis.

mod memory;
mod words;

use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use nilgate_engine::base::PLACE_STATE;
use nilgate_engine::edge::Edge;
use nilgate_engine::request::Lists;

pub use self::memory::{Label, Memory};
pub use self::words::{Table, counted, number, printable, span, time};
use crate::geoip::GeoIp;
use crate::lists;
use crate::policy_file::PolicyFile;

/// Fixed, so that a run can be repeated. Nothing that it signs reaches a client.
const SEED: &[u8] = b"offline";

/// What a running Envoy has beside its policy.
pub struct Surroundings<'a> {
    lists: Lists,
    geoip: &'a GeoIp,
}

impl<'a> Surroundings<'a> {
    /// `path` is the policy's.
    pub fn load(file: &PolicyFile, path: &Path, geoip: &'a GeoIp) -> anyhow::Result<Self> {
        Ok(Self { lists: lists::load(&file.policy, path)?, geoip })
    }

    /// One of Envoy's attributes, for a request from `address`.
    pub fn attribute(&self, address: IpAddr, path: &[&str]) -> Option<Vec<u8>> {
        if path == ["filter_state", PLACE_STATE] {
            Some(self.geoip.place(address).to_string().into())
        } else {
            None
        }
    }
}

/// The policy without its `limiter`, so that the engine counts by itself.
pub fn load(path: &Path) -> anyhow::Result<PolicyFile> {
    PolicyFile::load(path)?.edit(|fields| drop(fields.shift_remove("limiter")))
}

/// A worker that has seen no request.
pub fn start(
    file: &PolicyFile,
    surroundings: &Surroundings<'_>,
    memory: &Rc<Memory>,
) -> anyhow::Result<Edge> {
    memory.clear_cells();
    let mut policy = PolicyFile::parse(file.text.clone())?.policy;
    policy.lists.extend(surroundings.lists.clone());
    Ok(Edge::new(policy, memory.clone(), SEED))
}

/// The authority, if there is one, and the path with its query. The scheme is optional, as for curl.
pub fn split_url(url: &[u8]) -> (Option<&[u8]>, &[u8]) {
    if url.starts_with(b"/") || url == b"*" {
        return (None, url);
    }
    let end = |text: &[u8]| text.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(text.len());
    let (scheme, rest) = url.split_at(end(url));
    let url = match rest.strip_prefix(b"//") {
        Some(rest) if scheme.ends_with(b":") => rest,
        _ => url,
    };
    let (authority, target) = url.split_at(end(url));
    (authority.rsplit(|byte| *byte == b'@').next(), if target.is_empty() { b"/" } else { target })
}
