//! Times of day and weekdays, in a stated zone.

use serde::Deserialize;
use tz::{TimeZone, TimeZoneSettings};

use crate::base::{List, Time, clock_seconds, offset_seconds, suggestion};

/// Lines of an IANA name and that zone's present rule, as a POSIX TZ string.
const ZONES: &str = include_str!(concat!(env!("OUT_DIR"), "/zones.txt"));
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_SECONDS: i64 = 86_400;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "ScheduleDocument"))]
#[serde(try_from = "ScheduleDocument")]
pub struct Schedule {
    zone: TimeZone,
    start: i64,
    length: i64,
    /// From Monday.
    days: [bool; 7],
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
#[serde(deny_unknown_fields, expecting = "an object")]
struct ScheduleDocument {
    /// A name such as "Europe/Berlin" or "UTC", or an offset such as "+08:00".
    zone: String,
    /// Such as "22:00"; midnight by default.
    from: Option<String>,
    /// Not itself included. Before `from`, it is on the next day.
    to: Option<String>,
    /// The days on which the period starts, such as "sat"; all by default.
    days: Option<List<String>>,
}

impl Schedule {
    pub fn includes(&self, now: Time) -> bool {
        let utc = (now.ms() / 1000) as i64;
        let offset = self.zone.find_local_time_type(utc).map_or(0, |local| local.ut_offset());
        let since_start = utc + i64::from(offset) - self.start;
        // 1 January 1970 was a Thursday.
        let weekday = (since_start.div_euclid(DAY_SECONDS) + 3).rem_euclid(7);
        self.days[weekday as usize] && since_start.rem_euclid(DAY_SECONDS) < self.length
    }
}

impl TryFrom<ScheduleDocument> for Schedule {
    type Error = String;

    fn try_from(given: ScheduleDocument) -> Result<Self, String> {
        let clock = |text: Option<String>| match text {
            Some(text) => {
                clock_seconds(&text).map(i64::from).ok_or(format!("{text:?} is not a time such as \"22:00\""))
            }
            None => Ok(0),
        };
        let start = clock(given.from)? % DAY_SECONDS;
        let end = clock(given.to)?;
        let mut days = [given.days.is_none(); 7];
        for day in given.days.unwrap_or_default().iter() {
            let index =
                DAYS.iter().position(|name| day.len() >= 3 && name.starts_with(&day.to_ascii_lowercase()));
            days[index.ok_or(format!("{day:?} is not a day such as \"mon\""))?] = true;
        }
        Ok(Self {
            zone: zone(&given.zone)?,
            start,
            length: (end - start - 1).rem_euclid(DAY_SECONDS) + 1,
            days,
        })
    }
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    let zones = || ZONES.lines().filter_map(|line| line.split_once(' '));
    let zone = match (offset_seconds(name), zones().find(|(known, _)| known.eq_ignore_ascii_case(name))) {
        (Some(offset), _) => TimeZone::fixed(offset).ok(),
        (_, Some((_, rule))) => {
            TimeZoneSettings::new(&[], |_| Err("no files".into())).parse_posix_tz(rule).ok()
        }
        _ => None,
    };
    zone.ok_or_else(|| {
        let advice = suggestion(name, zones().map(|(known, _)| known));
        format!("{name:?} is not a zone such as \"Europe/Berlin\", \"UTC\" or \"+08:00\"{advice}")
    })
}
