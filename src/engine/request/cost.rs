//! What a request pays: a number, or a measure of one of its values.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::source::{Reader, Source, Value, count_items};
use crate::base::{Either, Problem};

/// A number, or a measure of one of the request's values.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Either<u32, Measured>"))]
#[serde(from = "Either<u32, Measured>")]
pub enum Cost {
    Fixed(u32),
    Measured(Measured),
}

/// The measure divided by `per` and rounded up; at least 1.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Measured {
    from: Source,
    measure: Measure,
    per: Option<NonZeroU32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Measure {
    /// Characters.
    Length,
    /// The number itself.
    Value,
    /// The elements of a JSON array or object, or the parts of a list with commas.
    Items,
    /// How deeply brackets nest.
    Depth,
}

impl From<Either<u32, Measured>> for Cost {
    fn from(given: Either<u32, Measured>) -> Self {
        match given {
            Either::Short(cost) => Self::Fixed(cost),
            Either::Long(measured) => Self::Measured(measured),
        }
    }
}

impl Cost {
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Fixed(_) => None,
            Self::Measured(measured) => Some(&measured.from),
        }
    }

    pub fn of(&self, reader: &Reader<'_>) -> Result<u32, Problem> {
        let Measured { from, measure, per } = match self {
            Self::Fixed(cost) => return Ok(*cost),
            Self::Measured(measured) => measured,
        };
        // `id=1&id=2` is a list of items, not a conflict.
        let copies =
            if *measure == Measure::Items { reader.copies(from)? } else { reader.agreed(from)?.into() };
        let total = copies.iter().map(|value| measure.of(value, from)).sum::<Result<f64, Problem>>()?;
        Ok(((total / f64::from(per.map_or(1, NonZeroU32::get))).ceil() as u32).max(1))
    }
}

impl Measure {
    fn of(self, value: &Value<'_>, source: &Source) -> Result<f64, Problem> {
        let text = value.text();
        let count = match self {
            // A negative page size often means "everything".
            Self::Value => {
                return value.number(source).map(|number| if number < 0.0 { f64::MAX } else { number });
            }
            Self::Length => text.chars().count(),
            Self::Items => count_items(&text).unwrap_or_else(|| text.split(',').count()),
            Self::Depth => depth(&text),
        };
        Ok(count as f64)
    }
}

/// How deeply brackets nest. Those in strings and GraphQL comments count for nothing, so that they cannot flatten a
/// deep query.
fn depth(text: &str) -> usize {
    let mut deepest = 0;
    let mut open = 0usize;
    let mut rest = text.as_bytes();
    while let [first, after @ ..] = rest {
        rest = after;
        match first {
            b'{' | b'[' | b'(' => open += 1,
            b'}' | b']' | b')' => open = open.saturating_sub(1),
            b'"' if after.starts_with(b"\"\"") => rest = past(&after[2..], &[b"\"\"\""], &[b"\\\"\"\""]),
            b'"' => rest = past(after, &[b"\""], &[b"\\\"", b"\\\\"]),
            b'#' => rest = past(after, &[b"\n", b"\r"], &[]),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

/// What follows the first of `ends` that is not part of an escape.
fn past<'a>(mut text: &'a [u8], ends: &[&[u8]], escapes: &[&[u8]]) -> &'a [u8] {
    while let [_, after @ ..] = text {
        if let Some(rest) = ends.iter().find_map(|end| text.strip_prefix(*end)) {
            return rest;
        }
        text = escapes.iter().find_map(|escape| text.strip_prefix(*escape)).unwrap_or(after);
    }
    text
}
