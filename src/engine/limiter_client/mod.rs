//! The filter's side of the protocol: what to send to the limiter, and when.

mod batcher;
mod breaker;
mod feed;
mod flood;
mod waiting;

pub(crate) use self::batcher::{Batcher, QueuedQuestion};
pub(crate) use self::breaker::Breaker;
pub(crate) use self::feed::FeedReader;
pub(crate) use self::flood::Flood;

/// One POST to the limiter's cluster. Its end goes to [`Edge::on_answer`], whatever it is.
#[derive(Debug)]
pub struct Callout {
    pub id: CallId,
    pub path: &'static str,
    pub body: Vec<u8>,
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallId {
    Batch(u32),
    Sync,
}
