//! A request that may make a thing, and what its answer says that it made.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::variants::{id_key, tidy_target, url_key};
use crate::base::{Key, KeyHasher, Response, path};
use crate::id::is_plausible;
use crate::policy::RoutedRequest;

pub struct WriteRequest {
    /// The key of the client's address.
    pub writer: Key,
    /// The ID that a PUT names, on a route with an index.
    pub id: Option<Arc<str>>,
    is_put: bool,
    authority: Vec<u8>,
    target: Vec<u8>,
}

impl WriteRequest {
    /// `None` if the request only reads.
    pub fn of(routed: &RoutedRequest<'_>, id: Option<&Arc<str>>) -> Option<Box<Self>> {
        let request = routed.request;
        if request.is_read() || request.is_preflight() {
            return None;
        }
        let is_put = request.method() == b"PUT";
        Some(Box::new(Self {
            writer: routed.reader.address_key(),
            id: if is_put { id.cloned() } else { None },
            is_put,
            authority: request.authority().to_vec(),
            target: request.target().to_vec(),
        }))
    }

    /// The keys under which the thing that was made may have misses: its URL's, and its last segment's as an ID.
    pub fn made(&self, hasher: KeyHasher, response: &Response<'_>) -> Vec<Key> {
        let target = match response.status() {
            201 => response.headers.get("location").map_or(&self.target[..], path::within_site),
            200..300 if self.is_put => &self.target,
            _ => return Vec::new(),
        };
        let mut keys = vec![url_key(hasher, &self.authority, &tidy_target(target, &[]))];
        let path = String::from_utf8_lossy(path::without_query(target));
        let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let last = percent_decode_str(last).decode_utf8_lossy();
        if is_plausible(&last) {
            keys.push(id_key(&last));
        }
        keys
    }
}
