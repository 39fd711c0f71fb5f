//! The small values of a policy. Each is checked as it is read, so that none can be wrong afterwards.

use std::ops::Deref;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::Value;

use super::error::{Checked, fault, require};
use super::shapes::Either;

const MIN_SECRET_BYTES: usize = 32;

/// Letters, digits, `-`, `_` and `.`; at most 64.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct Name(pub Arc<str>);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if plain && (1..=64).contains(&text.len()) {
            return Ok(Self(text.into()));
        }
        Err(format!("{text:?} is not a name: use 1 to 64 letters, digits, `-`, `_` or `.`"))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A length of time with its unit, such as "50ms", "10s", "5m", "1h" or "90d".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "Value")]
pub struct Span {
    pub ms: u64,
}

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self { ms: count * 1000 }
    }

    /// Checks that it is from 1 ms to `most`.
    pub fn up_to(self, most: Self, path: &str) -> Checked {
        require(self.ms > 0, path, "must not be zero")?;
        let unit = [(86_400_000, 'd'), (1000, 's')].into_iter().find(|(ms, _)| most.ms.is_multiple_of(*ms));
        let (ms, unit) = unit.unwrap_or((1000, 's'));
        require(self <= most, path, format_args!("must be at most {}{unit}", most.ms / ms))
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let advice = "write a number and a unit, such as \"50ms\", \"10s\", \"5m\", \"1h\" or \"90d\"";
        let text = value.as_str().ok_or_else(|| format!("{value} is not a length of time: {advice}"))?;
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("{value} could be minutes or months: write \"m\" for minutes, or use days"));
        }
        let span = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
        match span.filter(|span| span.subsec_nanos().is_multiple_of(1_000_000) && span.as_secs() < 1 << 40) {
            Some(span) => Ok(Self { ms: span.as_millis() as u64 }),
            None => Err(format!("{value} is not a length of time in whole milliseconds: {advice}")),
        }
    }
}

/// A time such as "2020-01-01T00:00:00Z" or "2020-01-01T00:00:00+08:00", a date, or Unix milliseconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Either<String, u64>"))]
#[serde(try_from = "Value")]
pub struct Moment {
    pub unix_ms: i64,
}

impl TryFrom<Value> for Moment {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let unix_ms = value.as_i64().or_else(|| parse_moment(value.as_str()?));
        let advice = "write one from 1970 on, such as \"2020-01-01T00:00:00Z\"";
        unix_ms.map(|unix_ms| Self { unix_ms }).ok_or_else(|| format!("{value} is not a time: {advice}"))
    }
}

/// Reads a date, or a time with or without an offset, as Unix milliseconds.
fn parse_moment(text: &str) -> Option<i64> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
    if text.len() == 10 {
        utc_ms(&format!("{text}T00:00:00"))
    } else if offset.starts_with(['+', '-']) {
        Some(utc_ms(local)? - i64::from(offset_seconds(offset)?) * 1000)
    } else {
        utc_ms(&text.to_ascii_uppercase())
    }
}

fn utc_ms(text: &str) -> Option<i64> {
    let since_1970 = humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(since_1970.as_millis() as i64)
}

/// Reads "HH:MM", up to "24:00".
pub fn clock_seconds(text: &str) -> Option<i32> {
    let (hours, minutes) = text.split_once(':')?;
    let hours = i32::from(hours.parse::<u8>().ok()?);
    let minutes = i32::from(minutes.parse::<u8>().ok()?);
    let seconds = hours * 3600 + minutes * 60;
    if minutes < 60 && seconds <= 86_400 { Some(seconds) } else { None }
}

/// Reads "+08:00" or "-05:00".
pub fn offset_seconds(text: &str) -> Option<i32> {
    match text.split_at_checked(1)? {
        ("+", clock) => clock_seconds(clock),
        ("-", clock) => clock_seconds(clock).map(|seconds| -seconds),
        _ => None,
    }
}

/// A whole number, also as a string, because many JSON tools round those above 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Either<String, u64>"))]
#[serde(try_from = "Value")]
pub struct Whole(pub u64);

impl TryFrom<Value> for Whole {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let whole = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        whole.map(Self).ok_or_else(|| format!("{value} is not a whole number of at most 64 bits"))
    }
}

/// An HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "u16")]
pub struct Status(pub u16);

impl TryFrom<u16> for Status {
    type Error = String;

    fn try_from(code: u16) -> Result<Self, String> {
        if (200..600).contains(&code) {
            Ok(Self(code))
        } else {
            Err(format!("{code} is not a status from 200 to 599"))
        }
    }
}

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A string of 32 bytes or more, or the environment variable that holds one.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(Either<String, FromEnv>);

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct FromEnv {
    env: Name,
}

impl Secret {
    /// The limiter's token. One in a variable is taken at any length: the limiter has the same one, and warns.
    pub fn reveal_token(&self, env: Env<'_>) -> Checked<String> {
        match &self.0 {
            Either::Short(_) => self.reveal(env),
            Either::Long(FromEnv { env: name }) => {
                env(name).filter(|value| !value.is_empty()).ok_or_else(|| {
                    let advice = "set it for Envoy, and list it in the filter's `host_env_keys`";
                    fault("env", format_args!("the variable {} is not set: {advice}", name.0))
                })
            }
        }
    }

    pub fn reveal(&self, env: Env<'_>) -> Checked<String> {
        let value = match &self.0 {
            Either::Short(value) => value.clone(),
            Either::Long(_) => self.reveal_token(env)?,
        };
        let advice = "make one with `openssl rand -hex 32`";
        require(
            value.len() >= MIN_SECRET_BYTES,
            "",
            format_args!("shorter than {MIN_SECRET_BYTES} bytes: {advice}"),
        )?;
        Ok(value)
    }
}
