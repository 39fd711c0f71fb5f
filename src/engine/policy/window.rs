//! A limit's window: a length of time, or a day or a month of some zone's calendar.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use tz::{TimeZone, UtcDateTime};

use crate::base::{Checked, Span, Time, fault};
use crate::request::zone;

const DAY_SECONDS: i64 = 86_400;
const DAY: Span = Span::seconds(86_400);

/// A length of time such as "10s" or "1d", or "1mo" for a calendar month.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "Value")]
pub enum Window {
    Length(Span),
    Month,
}

#[derive(PartialEq)]
pub struct Calendar {
    zone: TimeZone,
    is_monthly: bool,
}

impl TryFrom<Value> for Window {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str().map(|text| text.replace(' ', "").to_ascii_lowercase()) {
            Some(text) if text == "1mo" => Ok(Self::Month),
            Some(text) if text.ends_with("mo") => {
                Err(format!("{value}: the one window in months is \"1mo\""))
            }
            _ => value.try_into().map(Self::Length),
        }
    }
}

impl Window {
    /// For a month, the longest.
    pub fn length(self) -> Span {
        match self {
            Self::Length(span) => span,
            Self::Month => Span { ms: 31 * DAY.ms },
        }
    }
}

impl Calendar {
    /// `None` for a window that is only a length.
    pub fn of(window: Option<Window>, zone_name: Option<&str>) -> Checked<Option<Self>> {
        let is_monthly = match (window, zone_name) {
            (Some(Window::Month), _) => true,
            (Some(Window::Length(DAY)), Some(_)) => false,
            (_, Some(_)) => return Err(fault("zone", "needs a `window` of \"1d\" or \"1mo\"")),
            (_, None) => return Ok(None),
        };
        let zone = zone(zone_name.unwrap_or("UTC")).map_err(|cause| fault("zone", cause))?;
        Ok(Some(Self { zone, is_monthly }))
    }

    /// The day or the month that `now` is in, in Unix milliseconds.
    pub fn period(&self, now: Time) -> Range<u64> {
        let utc = (now.ms() / 1000) as i64;
        let local = utc + self.offset(utc);
        let today = local - local.rem_euclid(DAY_SECONDS);
        let midnights = if self.is_monthly {
            let first = first_of_month(today);
            [first, first_of_month(first + 31 * DAY_SECONDS)]
        } else {
            [today, today + DAY_SECONDS]
        };
        let [start, end] = midnights.map(|midnight| self.first_moment(midnight).max(0) as u64 * 1000);
        start..end
    }

    /// When the clock first shows `midnight` or later. Some zones skip midnight, and some have it twice.
    fn first_moment(&self, midnight: i64) -> i64 {
        let mut moments = [-DAY_SECONDS, DAY_SECONDS].map(|away| midnight - self.offset(midnight + away));
        moments.sort_unstable();
        if moments[0] + self.offset(moments[0]) >= midnight { moments[0] } else { moments[1] }
    }

    fn offset(&self, utc: i64) -> i64 {
        self.zone.find_local_time_type(utc).map_or(0, |local| local.ut_offset().into())
    }
}

fn first_of_month(midnight: i64) -> i64 {
    let day = UtcDateTime::from_timespec(midnight, 0).map_or(1, |date| date.month_day());
    midnight - i64::from(day - 1) * DAY_SECONDS
}
