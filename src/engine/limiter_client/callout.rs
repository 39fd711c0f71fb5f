//! One call to the limiter.

/// One POST to the limiter's cluster. Its end goes to [`Edge::on_answer`](crate::edge::Edge::on_answer), whatever it
/// is.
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
    Report,
    Lease,
}
