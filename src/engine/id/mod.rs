//! The ID check: whether an ID could have been issued, from its form and the time inside it.

mod census;
mod format;
mod text;

use std::ops::Range;
use std::sync::Arc;

pub use self::census::Census;
pub(crate) use self::format::{Bits, Layout};
pub use self::format::{Format, Preset, canonical, decimal, uuid_version};
pub use self::text::{MAX_ID_CHARS, is_plausible};
use crate::base::{Problem, Reason};

#[derive(Clone)]
pub struct IdRange {
    pub formats: Vec<Format>,
    pub max_age_ms: Option<u64>,
    pub max_future_ms: u64,
    pub legacy_below: u64,
    pub fields: Vec<Field>,
    /// Values that are no IDs, and pass.
    pub except: Vec<String>,
}

#[derive(Clone)]
pub struct Field {
    pub name: Arc<str>,
    pub bits: Bits,
    pub values: Vec<u64>,
}

/// What one format finds in an ID.
pub struct DecodedId {
    pub period_ms: Range<i128>,
    pub fields: Vec<(Arc<str>, u64)>,
}

impl IdRange {
    pub fn holds_time(&self) -> bool {
        self.formats.iter().all(Format::holds_time)
    }

    pub fn excepts(&self, id: &[u8]) -> bool {
        self.except.iter().any(|value| value.as_bytes().eq_ignore_ascii_case(id))
    }

    /// What each format that can read `id` finds in it.
    pub fn decode(&self, id: &[u8]) -> Vec<DecodedId> {
        let number = decimal(id);
        if number.is_some_and(|number| number < self.legacy_below) {
            return Vec::new();
        }
        let mut decoded = Vec::new();
        for format in &self.formats {
            let Some(period_ms) = format.period_ms(id) else { continue };
            let fields = match (format, number) {
                (Format::Decimal(_), Some(number)) => {
                    self.fields.iter().map(|field| (field.name.clone(), field.bits.read(number))).collect()
                }
                _ => Vec::new(),
            };
            decoded.push(DecodedId { period_ms, fields });
        }
        decoded
    }

    /// Checks an ID, which passes if any format fits. Otherwise the problem is that of the first format that could
    /// read the ID.
    pub fn check(&self, id: &[u8], now_ms: u64) -> Result<(), Problem> {
        let number = decimal(id);
        if number.is_some_and(|number| number < self.legacy_below) || self.excepts(id) {
            return Ok(());
        }
        let mut first_problem = None;
        for format in &self.formats {
            if !format.holds_time() && format.fits(id) {
                return Ok(());
            }
            let Some(period) = format.period_ms(id) else { continue };
            let number = if matches!(format, Format::Decimal(_)) { number } else { None };
            match self.check_time(period, now_ms.into()).and_then(|()| self.check_fields(number)) {
                Ok(()) => return Ok(()),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
        Err(first_problem
            .unwrap_or(Problem::new(Reason::IdMalformed, "The ID is not in a format that this site issues.")))
    }

    /// Whether both take the same meaning from every ID.
    pub fn reads_like(&self, other: &Self) -> bool {
        let fields =
            |range: &Self| Vec::from_iter(range.fields.iter().map(|it| (it.bits, it.values.clone())));
        self.formats == other.formats
            && self.legacy_below == other.legacy_below
            && fields(self) == fields(other)
    }

    /// Checks an ID's time. It stands for its whole period, and passes if any of that is in range.
    fn check_time(&self, period: Range<i128>, now_ms: i128) -> Result<(), Problem> {
        if period.start > now_ms + i128::from(self.max_future_ms) {
            return Err(Problem::new(Reason::IdFuture, "The time in the ID lies in the future."));
        }
        if self.max_age_ms.is_some_and(|age| period.end <= now_ms - i128::from(age)) {
            return Err(Problem::new(Reason::IdTooOld, "The time in the ID lies too far in the past."));
        }
        Ok(())
    }

    fn check_fields(&self, number: Option<u64>) -> Result<(), Problem> {
        let Some(number) = number else { return Ok(()) };
        for field in &self.fields {
            if !field.values.contains(&field.bits.read(number)) {
                return Err(Problem::new(
                    Reason::IdField,
                    format!("The ID's {} is not one in use.", field.name),
                ));
            }
        }
        Ok(())
    }
}
