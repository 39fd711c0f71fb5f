//! A moment on the time of day.

use std::time::{Duration, UNIX_EPOCH};

/// RFC 3339, to the second.
pub fn timestamp(unix_ms: u64) -> String {
    /// The formatter fails after the year 9999.
    const LATEST_MS: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS))).to_string()
}
