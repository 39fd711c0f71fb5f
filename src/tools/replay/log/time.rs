//! The ways in which logs write times and durations.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};

/// The longest duration that is believed. A field with a longer one holds something else.
const LONGEST_US: u64 = 366 * 86_400 * 1_000_000;

#[derive(Clone, Copy)]
pub struct Time {
    pub unix_us: u64,
    /// Whether it was written with parts of a second.
    pub is_exact: bool,
    pub has_zone: bool,
}

/// Parses times. It remembers the last one, as most lines repeat it.
#[derive(Default)]
pub struct TimeParser {
    text: Vec<u8>,
    time: Option<Time>,
}

impl TimeParser {
    /// `zone` is for a time that names none.
    pub fn read(&mut self, text: &[u8], zone: &TimeZone) -> Option<Time> {
        if self.text != text {
            text.clone_into(&mut self.text);
            self.time = str::from_utf8(text).ok().and_then(|text| parse(text, zone));
        }
        self.time
    }
}

pub fn duration_us(text: &[u8], unit_us: f64) -> Option<u64> {
    let count = str::from_utf8(text).ok()?.parse::<f64>().ok().filter(|count| *count >= 0.0)?;
    let us = (count * unit_us).round() as u64;
    if us <= LONGEST_US { Some(us) } else { None }
}

/// Reads the value of `--time-zone`.
pub fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let fixed = strtime::parse("%:z", text).ok().and_then(|it| it.offset()).map(Offset::to_time_zone);
    fixed.or_else(|| TimeZone::get(text).ok()).ok_or("expected a zone such as UTC, Asia/Shanghai or +08:00")
}

fn parse(text: &str, zone: &TimeZone) -> Option<Time> {
    let is_exact = text.contains(['.', ',']);
    let local = |time: DateTime| Some((zone.to_timestamp(time).ok()?, is_exact, false));
    let (time, is_exact, has_zone) = match text.as_bytes() {
        [_, _, b'/', ..] if text.contains(' ') => {
            (strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text).ok()?.to_timestamp().ok()?, is_exact, true)
        }
        [_, _, b'/', ..] => local(DateTime::strptime("%d/%b/%Y:%H:%M:%S%.f", text).ok()?)?,
        [_, _, _, _, b'-', ..] => match text.parse() {
            Ok(time) => (time, is_exact, true),
            // A date alone is no request's time.
            Err(_) => local(text.parse().ok().filter(|_| text.contains(':'))?)?,
        },
        _ => {
            // Between 2001 and 2286, the number of digits tells the unit.
            let digits = text.find('.').unwrap_or(text.len());
            let unit_us =
                [(10, 1e6), (13, 1e3), (16, 1.0), (19, 1e-3)].into_iter().find(|it| it.0 == digits)?.1;
            let unix_us = (text.parse::<f64>().ok()? * unit_us).round() as i64;
            (Timestamp::from_microsecond(unix_us).ok()?, text.len() > 10, true)
        }
    };
    Some(Time { unix_us: time.as_microsecond().try_into().ok()?, is_exact, has_zone })
}
