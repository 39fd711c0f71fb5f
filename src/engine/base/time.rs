//! A moment on the time of day, which cookies, IDs and other Envoys share.

use std::ops::Add;
use std::time::{Duration, UNIX_EPOCH};

/// Microseconds since 1970. Stored records and the meters hold whole milliseconds instead, named `_ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub const fn from_us(us: u64) -> Self {
        Self(us)
    }

    pub const fn from_ms(ms: u64) -> Self {
        Self(ms.saturating_mul(1000))
    }

    pub const fn us(self) -> u64 {
        self.0
    }

    pub const fn ms(self) -> u64 {
        self.0 / 1000
    }

    /// How long ago `earlier` was; zero if it is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// How far apart the two are. A period that is measured so also ends when the clock steps back.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_micros(self.0.abs_diff(other.0))
    }

    /// The same moment, as a clock that has stepped by `step_us` shows it.
    #[must_use]
    pub fn shifted(self, step_us: i64) -> Self {
        Self(self.0.saturating_add_signed(step_us))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        let length_us =
            length.as_secs().saturating_mul(1_000_000).saturating_add(length.subsec_micros().into());
        Self(self.0.saturating_add(length_us))
    }
}

/// RFC 3339, to the second.
pub fn timestamp(unix_ms: u64) -> String {
    /// The formatter fails after the year 9999.
    const LATEST_MS: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS))).to_string()
}
