//! The limiter's part in allowances: it counts what Envoys admitted alone, and gives them their leases.

pub mod lease;
pub mod report;

use std::time::Duration;

use nilgate_engine::base::Key;

/// How long to wait for Redis.
const PATIENCE: Duration = Duration::from_millis(750);

/// The eight bytes by which the scripts know a key.
fn short_name(key: Key) -> impl Iterator<Item = u8> {
    key.0.into_iter().take(8)
}
