//! One value of a request.

use std::borrow::Cow;
use std::fmt::Display;

use super::{METHOD, PARAMETER, Source};
use crate::base::{Key, KeyHasher, Problem, Reason};

/// The longest part of a key, ID, input to a regular expression, or value that `as` respells.
pub const MAX_SHORT_BYTES: usize = 8192;

#[derive(Clone, Debug)]
pub struct Value<'a> {
    /// The letter of its source, which is hashed into keys. So these letters never change.
    pub kind: u8,
    pub bytes: Cow<'a, [u8]>,
    /// `bytes` is the text of a JSON array or object.
    pub structured: bool,
    /// A name that lost more than its case, and so may be another account at the origin.
    pub is_alias: bool,
    /// What some origins would take it for instead. A key is charged under each.
    pub other_readings: Vec<Vec<u8>>,
}

impl<'a> Value<'a> {
    pub(super) fn new(kind: u8, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { kind, bytes: bytes.into(), structured: false, is_alias: false, other_readings: Vec::new() }
    }

    pub(super) fn parameter(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::new(PARAMETER, bytes)
    }

    pub fn in_other_readings(&self) -> impl Iterator<Item = Self> {
        self.other_readings
            .iter()
            .map(|bytes| Self { is_alias: self.is_alias, ..Self::new(self.kind, bytes.clone()) })
    }

    /// `key`, with this as its next part.
    pub fn extend(&self, key: KeyHasher) -> KeyHasher {
        key.part(self.kind, &self.bytes)
    }

    /// The key that it would be by itself.
    pub fn subject(&self, hasher: KeyHasher) -> Key {
        self.extend(hasher).finish()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    pub fn short(&self, source: &Source) -> Result<&Self, Problem> {
        if self.bytes.len() > MAX_SHORT_BYTES {
            return Err(too_long(source));
        }
        Ok(self)
    }

    /// The method, or the one that the request asks to be taken for.
    pub fn is_method(&self) -> bool {
        self.kind == METHOD
    }

    /// From the path, the query or the body.
    pub fn is_parameter(&self) -> bool {
        self.kind == PARAMETER
    }

    pub fn number(&self, source: &Source) -> Result<f64, Problem> {
        let number = self.text().trim().parse::<f64>().ok().filter(|number| number.is_finite());
        number.ok_or_else(|| Problem::new(Reason::ValueMalformed, format!("{source} must be a number.")))
    }
}

pub fn too_long(source: impl Display) -> Problem {
    Problem::new(Reason::ValueTooLong, format!("{source} is longer than {MAX_SHORT_BYTES} bytes."))
}
