//! Whether a table's IDs, taken together, can be of the policy's format.
//!
//! Any number reads as a Snowflake, so only the dates show plain integers or a wrong epoch.

use super::format::{Format, Preset, decimal};
use crate::base::timestamp;

const DAY_MS: i128 = 86_400_000;
/// How old the newest ID may be. No two presets' epochs are this close, and few tables rest for this long.
const LONGEST_REST_MS: i128 = 730 * DAY_MS;
/// A preset is named if it makes the newest ID younger than this.
const LATELY_MS: i128 = 90 * DAY_MS;
/// So many IDs, or one in so many, may be dated ahead by mistake.
const STRAYS: u64 = 100;
const DECIMAL_PRESETS: [Preset; 6] = [
    Preset::Twitter,
    Preset::Discord,
    Preset::Instagram,
    Preset::Sonyflake,
    Preset::Sonyflake2,
    Preset::Mastodon,
];

pub struct Census<'a> {
    formats: &'a [Format],
    max_future_ms: u64,
    now_ms: i128,
    count: u64,
    ahead: u64,
    /// The newest of all IDs, and of those that are not ahead.
    newest: Dated,
    newest_past: Dated,
}

#[derive(Default)]
struct Dated {
    id: String,
    at_ms: i128,
}

impl<'a> Census<'a> {
    pub fn new(formats: &'a [Format], max_future_ms: u64, now_ms: u64) -> Self {
        Self {
            formats,
            max_future_ms,
            now_ms: now_ms.into(),
            count: 0,
            ahead: 0,
            newest: Dated::default(),
            newest_past: Dated::default(),
        }
    }

    pub fn add(&mut self, id: &str) {
        let readings = self.formats.iter().filter_map(|format| format.period_ms(id.as_bytes()));
        let latest_ms = self.now_ms + i128::from(self.max_future_ms);
        // Of several formats, the one that makes it the youngest valid ID.
        let best = readings.map(|it| it.start).min_by_key(|at| (*at > latest_ms, at.abs_diff(self.now_ms)));
        let Some(at_ms) = best else { return };
        self.count += 1;
        self.newest.keep_later(id, at_ms);
        if at_ms > latest_ms {
            self.ahead += 1;
        } else {
            self.newest_past.keep_later(id, at_ms);
        }
    }

    /// The newest ID that is not dated ahead.
    pub fn newest(&self) -> &str {
        &self.newest_past.id
    }

    /// Why the IDs do not fit, if they do not.
    pub fn misfit(&self) -> Option<String> {
        let Self { count, ahead, newest, newest_past, .. } = self;
        if *ahead > (count / STRAYS).max(STRAYS).min(count / 2) {
            let id = &newest.id;
            let date = newest.date();
            let cause = self.cause(newest);
            return Some(format!(
                "{ahead} of {count} IDs lie beyond `max_future`: {id} would be from {date}. {cause}"
            ));
        }
        if *count > 0 && newest_past.at_ms < self.now_ms - LONGEST_REST_MS {
            let id = &newest_past.id;
            let date = newest_past.date();
            return Some(format!(
                "even the newest ID, {id}, would be from {date}. {}",
                self.cause(newest_past)
            ));
        }
        None
    }

    fn cause(&self, newest: &Dated) -> String {
        let is_recent = |preset: &&Preset| {
            let issued = preset.format().period_ms(newest.id.as_bytes());
            issued.is_some_and(|it| (-DAY_MS..LATELY_MS).contains(&(self.now_ms - it.start)))
        };
        if let Some(preset) = DECIMAL_PRESETS.iter().find(is_recent) {
            return format!("As `{}` it would be a recent one", format!("{preset:?}").to_lowercase());
        }
        if decimal(newest.id.as_bytes()).is_some_and(|number| number <= u32::MAX.into()) {
            return "These look like plain integers, which hold no time".into();
        }
        "The `format` may have the wrong epoch, unit or shift".into()
    }
}

impl Dated {
    fn keep_later(&mut self, id: &str, at_ms: i128) {
        if self.id.is_empty() || at_ms >= self.at_ms {
            id.clone_into(&mut self.id);
            self.at_ms = at_ms;
        }
    }

    fn date(&self) -> String {
        timestamp(self.at_ms.clamp(0, u64::MAX.into()) as u64)
    }
}
