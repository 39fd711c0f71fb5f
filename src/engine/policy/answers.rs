//! Which of the origin's answers a limit counts, or is cleared by.

use serde::Deserialize;

use crate::base::{Checked, Either, List, Name, ORDINARY_BYTES, Pattern, Response, Status, require};

/// The answers that have one of these statuses, and this header. Either may be left out.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with `status` or `header`")]
pub struct Answers {
    status: Option<List<Status>>,
    header: Option<HeaderTest>,
}

/// The name of a response header, or its name and what it holds.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Either<Name, HeaderDocument>"))]
#[serde(from = "Either<Name, HeaderDocument>")]
pub struct HeaderTest {
    /// In lower case.
    name: String,
    value: Option<String>,
    regex: Option<Pattern>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Header"))]
#[serde(deny_unknown_fields)]
struct HeaderDocument {
    name: Name,
    /// The whole value, in any case.
    value: Option<String>,
    /// Found anywhere in the value unless anchored.
    regex: Option<Pattern>,
}

impl Answers {
    pub fn check(&self) -> Checked {
        require(self.status.as_ref().is_none_or(|listed| !listed.is_empty()), "status", "lists no status")?;
        require(!self.is_empty(), "", "give `status`, `header`, or both")
    }

    /// Whether no answer fits.
    pub fn is_empty(&self) -> bool {
        self.status.is_none() && self.header.is_none()
    }

    pub fn fit(&self, response: &Response<'_>) -> bool {
        !self.is_empty()
            && self.status.as_ref().is_none_or(|listed| listed.contains(&Status(response.status())))
            && self.header.as_ref().is_none_or(|header| header.fits(response))
    }
}

impl From<Either<Name, HeaderDocument>> for HeaderTest {
    fn from(given: Either<Name, HeaderDocument>) -> Self {
        match given {
            Either::Short(name) => Self { name: name.to_ascii_lowercase(), value: None, regex: None },
            Either::Long(HeaderDocument { name, value, regex }) => {
                Self { name: name.to_ascii_lowercase(), value, regex }
            }
        }
    }
}

impl HeaderTest {
    /// Of a repeated header, one line must fit.
    pub fn fits(&self, response: &Response<'_>) -> bool {
        response.headers.all(&self.name).map(<[u8]>::trim_ascii).any(|line| {
            // An origin may copy a client's text into a header, so only so much of it is searched.
            let start = String::from_utf8_lossy(&line[..line.len().min(ORDINARY_BYTES)]);
            self.value.as_ref().is_none_or(|value| line.eq_ignore_ascii_case(value.as_bytes()))
                && self.regex.as_ref().is_none_or(|pattern| pattern.0.is_match(&start))
        })
    }
}
