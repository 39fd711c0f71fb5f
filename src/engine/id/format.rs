//! The formats of IDs, and the time that most of them hold. Every reader checks the length first, so long input costs nothing.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::text::{fold, is_plausible};

const CROCKFORD: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const BASE62: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const KSUID_EPOCH_SECONDS: u64 = 1_400_000_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Twitter,
    Discord,
    Instagram,
    Sonyflake,
    Sonyflake2,
    Mastodon,
    Ulid,
    Uuidv7,
    Objectid,
    Ksuid,
    Integer,
    Uuid,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Decimal(Layout),
    Ulid,
    Uuidv7,
    ObjectId,
    Ksuid,
    Integer,
    Uuid,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub time: Bits,
    pub unit_ms: u64,
    pub epoch_ms: i64,
}

/// A field of a 64-bit number: at least one bit, and inside it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    pub shift: u32,
    pub count: u32,
}

impl Preset {
    pub fn format(self) -> Format {
        // The time runs to the top bit, so that an ID with a sign bit set reads as far in the future.
        let snowflake = |shift, unit_ms, epoch_ms| {
            Format::Decimal(Layout { time: Bits { shift, count: 64 - shift }, unit_ms, epoch_ms })
        };
        match self {
            Self::Twitter => snowflake(22, 1, 1_288_834_974_657),
            Self::Discord => snowflake(22, 1, 1_420_070_400_000),
            Self::Instagram => snowflake(23, 1, 1_314_220_021_721),
            Self::Sonyflake => snowflake(24, 10, 1_409_529_600_000),
            Self::Sonyflake2 => snowflake(24, 10, 1_735_689_600_000),
            Self::Mastodon => snowflake(16, 1, 0),
            Self::Ulid => Format::Ulid,
            Self::Uuidv7 => Format::Uuidv7,
            Self::Objectid => Format::ObjectId,
            Self::Ksuid => Format::Ksuid,
            Self::Integer => Format::Integer,
            Self::Uuid => Format::Uuid,
            Self::Text => Format::Text,
        }
    }
}

impl Format {
    pub fn layout(&self) -> Option<&Layout> {
        if let Self::Decimal(layout) = self { Some(layout) } else { None }
    }

    pub fn holds_time(&self) -> bool {
        !matches!(self, Self::Integer | Self::Uuid | Self::Text)
    }

    pub fn fits(&self, id: &[u8]) -> bool {
        match self {
            Self::Integer => decimal(id).is_some(),
            Self::Uuid => uuid(id).is_some(),
            Self::Text => str::from_utf8(id).is_ok_and(is_plausible),
            _ => self.period_ms(id).is_some(),
        }
    }

    /// The one spelling of an ID that [fits](Self::fits).
    pub fn canonical<'a>(&self, id: &'a str) -> Cow<'a, str> {
        match self {
            Self::Decimal(_) | Self::Integer if id.bytes().all(|byte| byte == b'0') => "0".into(),
            Self::Decimal(_) | Self::Integer => id.trim_start_matches('0').into(),
            Self::Uuid | Self::Uuidv7 if id.len() == 32 && id.is_ascii() => {
                [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]]
                    .join("-")
                    .to_ascii_lowercase()
                    .into()
            }
            Self::Uuid | Self::Uuidv7 | Self::ObjectId => id.to_ascii_lowercase().into(),
            Self::Ulid => id.to_ascii_uppercase().into(),
            Self::Ksuid => id.into(),
            Self::Text => fold(id).into(),
        }
    }

    /// The Unix milliseconds in which `id` would have been issued; `None` if it is not in this format, or holds no time.
    pub fn period_ms(&self, id: &[u8]) -> Option<Range<i128>> {
        let (ticks, unit_ms, epoch_ms) = match self {
            Self::Decimal(layout) => (layout.time.read(decimal(id)?), layout.unit_ms, layout.epoch_ms),
            Self::Ulid => (ulid_ms(id)?, 1, 0),
            Self::Uuidv7 => (uuidv7_ms(id)?, 1, 0),
            Self::ObjectId if id.len() == 24 => ((hex(id.iter())? >> 64) as u64, 1000, 0),
            Self::ObjectId | Self::Integer | Self::Uuid | Self::Text => return None,
            Self::Ksuid => (ksuid_seconds(id)? + KSUID_EPOCH_SECONDS, 1000, 0),
        };
        let start = i128::from(epoch_ms) + i128::from(ticks) * i128::from(unit_ms);
        Some(start..start + i128::from(unit_ms))
    }
}

impl Layout {
    /// When the time bits run out.
    pub fn end_ms(&self) -> i128 {
        i128::from(self.epoch_ms) + (i128::from(self.time.largest()) + 1) * i128::from(self.unit_ms)
    }
}

impl Bits {
    pub fn read(self, number: u64) -> u64 {
        (number >> self.shift) & self.largest()
    }

    pub fn mask(self) -> u64 {
        self.largest() << self.shift
    }

    pub fn largest(self) -> u64 {
        u64::MAX >> (64 - self.count)
    }
}

/// The one spelling of an ID whose format is not known.
pub fn canonical(id: &str) -> Cow<'_, str> {
    let formats = [Format::Integer, Format::Uuid, Format::ObjectId, Format::Ulid, Format::Ksuid];
    formats.iter().find(|format| format.fits(id.as_bytes())).unwrap_or(&Format::Text).canonical(id)
}

pub fn decimal(id: &[u8]) -> Option<u64> {
    if id.len() > 20 || !id.iter().all(u8::is_ascii_digit) {
        return None;
    }
    str::from_utf8(id).ok()?.parse().ok()
}

fn ulid_ms(id: &[u8]) -> Option<u64> {
    let value = <&[u8; 26]>::try_from(id).ok()?.iter().try_fold(0u128, |value, letter| {
        Some(value.checked_mul(32)? + u128::from(digit(CROCKFORD, letter.to_ascii_uppercase())?))
    })?;
    Some((value >> 80) as u64)
}

fn uuid(id: &[u8]) -> Option<u128> {
    const DASHES: [usize; 4] = [8, 13, 18, 23];
    match id.len() {
        32 => hex(id.iter()),
        36 if DASHES.iter().all(|at| id[*at] == b'-') => {
            hex(id.iter().enumerate().filter(|(at, _)| !DASHES.contains(at)).map(|(_, letter)| letter))
        }
        _ => None,
    }
}

/// The version of a UUID of the standard variant.
pub fn uuid_version(id: &[u8]) -> Option<u8> {
    let value = uuid(id)?;
    if value >> 62 & 0b11 == 0b10 { Some((value >> 76 & 0xf) as u8) } else { None }
}

fn uuidv7_ms(id: &[u8]) -> Option<u64> {
    if uuid_version(id)? == 7 { Some((uuid(id)? >> 80) as u64) } else { None }
}

/// A KSUID is 160 bits in base 62, of which the top 32 are the time.
fn ksuid_seconds(id: &[u8]) -> Option<u64> {
    let mut words = [0u32; 5];
    for letter in <&[u8; 27]>::try_from(id).ok()? {
        let mut carry = digit(BASE62, *letter)?;
        for word in words.iter_mut().rev() {
            let wide = u64::from(*word) * 62 + carry;
            *word = wide as u32;
            carry = wide >> 32;
        }
        if carry != 0 {
            return None;
        }
    }
    Some(words[0].into())
}

fn hex<'a>(mut letters: impl Iterator<Item = &'a u8>) -> Option<u128> {
    letters.try_fold(0, |value, letter| Some(value << 4 | u128::from(char::from(*letter).to_digit(16)?)))
}

fn digit(alphabet: &[u8], letter: u8) -> Option<u64> {
    alphabet.binary_search(&letter).ok().map(|index| index as u64)
}
