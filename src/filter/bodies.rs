//! The requests that are held until their bodies arrive.

use std::collections::BTreeMap;

use nilgate_engine::edge::StreamId;
use nilgate_engine::http::Body;

use crate::abi::Map;
use crate::{envoy, pairs};

const MAX_WAIT_US: u64 = 30_000_000;

#[derive(Default)]
pub struct Bodies {
    /// When each began to wait. Envoy numbers streams in order, so the first is the oldest.
    awaited: BTreeMap<StreamId, u64>,
    /// A body has come while its headers were held, so this entry is set up for that.
    are_handed_over: bool,
    next_look: StreamId,
}

impl Bodies {
    pub fn expect(&mut self, stream: StreamId, now_us: u64) {
        self.awaited.insert(stream, now_us);
    }

    pub fn forget(&mut self, stream: StreamId) {
        self.awaited.remove(&stream);
    }

    /// Returns whether the request waits for this.
    pub fn on_data(&mut self, stream: StreamId) -> bool {
        let is_awaited = self.awaited.contains_key(&stream);
        self.are_handed_over |= is_awaited;
        is_awaited
    }

    /// Whether a request may be waiting for what Envoy will never give.
    pub fn are_in_doubt(&self) -> bool {
        !self.are_handed_over && !self.awaited.is_empty()
    }

    /// Up to `most` requests that should wait no longer, and why. This changes the host's context.
    pub fn hopeless(&mut self, most: usize, now_us: u64) -> Vec<(StreamId, Body<'static>)> {
        let overdue =
            self.awaited.iter().take_while(|(_, since_us)| now_us.abs_diff(**since_us) > MAX_WAIT_US);
        let mut hopeless: Vec<_> = overdue.take(most).map(|(stream, _)| (*stream, Body::TooSlow)).collect();
        if hopeless.is_empty() && self.are_in_doubt() {
            let in_turn = self.awaited.range(self.next_look..).chain(self.awaited.range(..self.next_look));
            for (stream, _) in in_turn.take(most) {
                self.next_look = stream.wrapping_add(1);
                hopeless.extend(
                    (envoy::enter(*stream) && has_received_data()).then_some((*stream, Body::Withheld)),
                );
            }
        }
        hopeless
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
