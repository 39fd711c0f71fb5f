//! Finds out whether Envoy hands request bodies to this entry while their headers are held.

use std::collections::BTreeSet;

use nilgate_engine::base::StreamId;

use crate::abi::Map;
use crate::{envoy, pairs};

#[derive(Default)]
pub struct BodyProbe {
    /// A body has come while its headers were held, so this entry is set up for that.
    pub has_seen_body: bool,
    next_look: StreamId,
}

impl BodyProbe {
    /// Whether one of the `awaited` may be waiting for what Envoy will never give.
    pub fn is_in_doubt(&self, awaited: &BTreeSet<StreamId>) -> bool {
        !self.has_seen_body && !awaited.is_empty()
    }

    /// Looks at up to `most` requests, and returns those whose bodies Envoy withholds. This changes the host's context.
    pub fn withheld(&mut self, awaited: &BTreeSet<StreamId>, most: usize) -> Vec<StreamId> {
        let mut withheld = Vec::new();
        if self.has_seen_body {
            return withheld;
        }
        for &stream in awaited.range(self.next_look..).chain(awaited.range(..self.next_look)).take(most) {
            self.next_look = stream.wrapping_add(1);
            if envoy::enter(stream) && has_received_data() {
                withheld.push(stream);
            }
        }
        withheld
    }
}

/// No call tells whether `allow_on_headers_stop_iteration` is set; data that came with no callback does.
fn has_received_data() -> bool {
    let headers = envoy::headers(Map::Request);
    let header_bytes: usize =
        pairs::decode(&headers).into_iter().flatten().map(|(name, value)| name.len() + value.len()).sum();
    let total = envoy::property(&["request", "total_size"]).and_then(|bytes| bytes.try_into().ok());
    total.is_some_and(|total| u64::from_le_bytes(total) > header_bytes as u64)
}
