//! Finds out whether Envoy hands request bodies to this entry while their headers are held.

use std::collections::BTreeSet;

use nilgate_engine::base::StreamId;
use proxy_wasm::types::MapType;

use crate::{envoy, pairs, raw};

#[derive(Default)]
pub struct BodyProbe {
    /// Whether a body has come while its headers were held, which shows that this entry is set up for that.
    pub has_seen_body: bool,
    /// The stream at which the next search starts.
    next_stream: StreamId,
}

impl BodyProbe {
    /// Whether one of the `awaited` may be waiting for what Envoy will never give.
    pub fn is_in_doubt(&self, awaited: &BTreeSet<StreamId>) -> bool {
        !self.has_seen_body && !awaited.is_empty()
    }

    /// Looks at up to `most` requests, and returns those whose bodies Envoy withholds. This changes the host's context.
    pub fn withheld(
        &mut self,
        awaited: &BTreeSet<StreamId>,
        has_gone_ahead: impl Fn(StreamId) -> bool,
        most: usize,
    ) -> Vec<StreamId> {
        let mut withheld = Vec::new();
        if self.has_seen_body {
            return withheld;
        }
        for &stream in awaited.range(self.next_stream..).chain(awaited.range(..self.next_stream)).take(most) {
            self.next_stream = stream.wrapping_add(1);
            if !has_gone_ahead(stream) && envoy::enter(stream) && has_received_data() {
                withheld.push(stream);
            }
        }
        withheld
    }
}

/// Whether Envoy has received more of the current request than its headers.
///
/// Data that came with no callback is the only sign that `allow_on_headers_stop_iteration` is not set.
fn has_received_data() -> bool {
    let Some(total) = envoy::property(&["request", "total_size"]) else { return false };
    let Ok(total) = total.try_into() else { return false };
    let headers = raw::headers(MapType::HttpRequestHeaders);
    let mut header_bytes = 0;
    for (name, value) in pairs::decode(&headers).unwrap_or_default() {
        header_bytes += name.len() + value.len();
    }
    u64::from_le_bytes(total) > header_bytes as u64
}
