//! What a worker tells the console. A request pays a few additions for it; the rest happens once a second.

mod bulletin;
mod counts;
mod herald;
mod sketch;
mod stopwatch;
mod witness;

pub use self::bulletin::{
    Announcement, Anomaly, Bulletin, Incident, MAX_BULLETIN_ITEMS, MAX_ENVOY_NAME_BYTES, Size,
};
pub(crate) use self::counts::Counts;
pub use self::counts::OTHER;
pub(crate) use self::herald::Herald;
pub use self::stopwatch::{LATENCY_BINS, ORIGIN_ERROR, latency_bound_ms};
