//! The ways in which logs write times and durations.

use jiff::Timestamp;
use jiff::fmt::strtime;

/// The longest duration that is believed. A field with a longer one holds something else.
const LONGEST_US: u64 = 366 * 86_400 * 1_000_000;

#[derive(Clone, Copy)]
pub struct Time {
    pub unix_us: u64,
    /// Whether it was written with parts of a second.
    pub is_exact: bool,
}

/// Parses times. It remembers the last one, as most lines repeat it.
#[derive(Default)]
pub struct TimeParser {
    text: Vec<u8>,
    time: Option<Time>,
}

impl TimeParser {
    pub fn read(&mut self, text: &[u8]) -> Option<Time> {
        if self.text != text {
            text.clone_into(&mut self.text);
            self.time = str::from_utf8(text).ok().and_then(parse);
        }
        self.time
    }
}

pub fn duration_us(text: &[u8], unit_us: f64) -> Option<u64> {
    let count = str::from_utf8(text).ok()?.parse::<f64>().ok().filter(|count| *count >= 0.0)?;
    let us = (count * unit_us).round() as u64;
    if us <= LONGEST_US { Some(us) } else { None }
}

fn parse(text: &str) -> Option<Time> {
    let (time, is_exact) = match text.as_bytes() {
        [_, _, b'/', ..] => (strtime::parse("%d/%b/%Y:%H:%M:%S %z", text).ok()?.to_timestamp().ok()?, false),
        [_, _, _, _, b'-', ..] => (text.parse().ok()?, text.contains(['.', ','])),
        _ => {
            // Between 2001 and 2286, the number of digits tells the unit.
            let digits = text.find('.').unwrap_or(text.len());
            let unit_us =
                [(10, 1e6), (13, 1e3), (16, 1.0), (19, 1e-3)].into_iter().find(|it| it.0 == digits)?.1;
            let unix_us = (text.parse::<f64>().ok()? * unit_us).round() as i64;
            (Timestamp::from_microsecond(unix_us).ok()?, text.len() > 10)
        }
    };
    Some(Time { unix_us: time.as_microsecond().try_into().ok()?, is_exact })
}
