//! Splits an index into periods and parts, and says when each part begins and ends.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::shape::Shape;
use crate::base::KeyHasher;
use crate::id::{Format, IdRange, decimal};

/// What a part holds before its bits.
pub const HEADER_BYTES: u32 = 48;
const DAY_MS: u64 = 86_400_000;
/// How long before its first ID can be valid a period's parts are made.
const ROLLOVER_MS: u64 = DAY_MS / 4;
/// The memory that a bitmap may take even where a Bloom filter would take less, since it is exact.
const SMALL_BYTES: u64 = 64 << 20;
/// The same, for integers. Most tables of them are small.
const SMALL_DENSE_BYTES: u64 = 1 << 20;
/// The length of the one period of IDs that hold no time.
const FOR_EVER_MS: u64 = i64::MAX as u64;
const MAX_BITMAPS: u64 = 100_000;
/// Redis's own overhead for a key with an expiry.
const KEY_BYTES: u64 = 160;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexPlan {
    /// A part of the names of its keys. Plans with one tag put every ID in the same bits.
    pub tag: String,
    pub formats: Vec<Format>,
    pub legacy_below: u64,
    pub max_age_ms: Option<u64>,
    pub max_future_ms: u64,
    /// IDs in one period.
    pub capacity: u64,
    /// When period 0 begins, and how long each is.
    pub origin_ms: i64,
    pub span_ms: u64,
    pub shape: Shape,
    /// If a load [fitted](Self::fitted) this to its IDs, the tag of the policy's own plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part {
    pub period: u32,
    pub slot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub part: Part,
    pub seed: u64,
}

/// Why an ID has no place in an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unplaced {
    Malformed,
    Legacy,
    TooOld,
    InTheFuture,
    UnlistedField,
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "in another format",
            Self::Legacy => "under `legacy_below`",
            Self::TooOld => "older than `max_age`",
            Self::InTheFuture => "beyond `max_future`",
            Self::UnlistedField => "with a value that `fields` does not list",
        })
    }
}

impl IndexPlan {
    /// Plans an index. `capacity` is the most IDs in a day, or in all if they hold no time.
    pub fn new(range: &IdRange, capacity: u64, false_positive: f64) -> Self {
        let layouts = range.formats.iter().filter_map(Format::layout);
        let coarse = layouts.filter(|layout| layout.unit_ms >= DAY_MS).max_by_key(|layout| layout.unit_ms);
        let (origin_ms, span_ms, capacity) = match coarse {
            Some(layout) => (layout.epoch_ms, layout.unit_ms, capacity * layout.unit_ms.div_ceil(DAY_MS)),
            None if range.holds_time() => (0, DAY_MS, capacity),
            None => (0, FOR_EVER_MS, capacity),
        };
        let bloom = Self {
            tag: String::new(),
            formats: range.formats.clone(),
            legacy_below: range.legacy_below,
            max_age_ms: range.max_age_ms,
            max_future_ms: range.max_future_ms,
            capacity,
            origin_ms,
            span_ms,
            shape: Shape::bloom(capacity, false_positive),
            fitted_from: None,
        };
        let is_cheap = |it: &Self| {
            let periods = |plan: &Self| plan.periods_kept().unwrap_or(90 * DAY_MS / plan.span_ms + 1);
            let bytes = |plan: &Self| periods(plan).saturating_mul(plan.period_bytes());
            periods(it).saturating_mul(it.shape.slots().len() as u64) <= MAX_BITMAPS
                && bytes(it) <= bytes(&bloom).max(SMALL_BYTES)
        };
        bloom.as_bitmap(range).filter(is_cheap).unwrap_or(bloom).tagged()
    }

    /// The plan for `count` IDs that hold no time, with room for more. `integers` is the range that they lie in.
    pub fn fitted(&self, count: u64, integers: Option<RangeInclusive<u64>>, false_positive: f64) -> Self {
        let mut plan = Self { fitted_from: Some(self.tag.clone()), ..self.clone() };
        // Sizes double, so that one load after another shares its parts.
        while plan.capacity < count + count / 8 {
            plan.capacity *= 2;
        }
        plan.shape = Shape::bloom(plan.capacity, false_positive);
        if let Some(integers) = integers {
            let most_bytes = plan.period_bytes().max(SMALL_DENSE_BYTES);
            let dense = |first: u64| {
                let span = (integers.end() - first).checked_mul(2)?.checked_next_power_of_two()?;
                Shape::dense(first, span.max(self.capacity), most_bytes)
            };
            if let Some(shape) = dense(0).or_else(|| dense(*integers.start())) {
                plan.capacity = u64::from(shape.part_bytes()) * 8 * (shape.slots().len() as u64 - 1);
                plan.shape = shape;
            }
        }
        plan.tagged()
    }

    /// The same plan with parts of its own, which keep none of the bits of deleted IDs.
    #[must_use]
    pub fn afresh(self, now_ms: u64) -> Self {
        let hasher = KeyHasher::unkeyed().part(0, self.tag.as_bytes()).part(0, &now_ms.to_le_bytes());
        Self { tag: format!("{:08x}", hasher.finish().short()), ..self }
    }

    /// Whether a load by the policy's plan `wanted` could have made this.
    pub fn stems_from(&self, wanted: &Self) -> bool {
        self == wanted || self.fitted_from.as_ref() == Some(&wanted.tag)
    }

    pub fn holds_time(&self) -> bool {
        self.formats.iter().all(Format::holds_time)
    }

    /// Where a published ID goes: once for each format that makes it a live one, with when it was issued.
    pub fn spots(
        &self,
        id: &str,
        now_ms: u64,
        mut add: impl FnMut(Spot, Range<u64>),
    ) -> Result<(), Unplaced> {
        let mut outcome = Err(Unplaced::Malformed);
        for format in &self.formats {
            match self.spot(format, id, now_ms) {
                Ok((spot, issued)) => {
                    add(spot, issued);
                    outcome = Ok(());
                }
                Err(cause) if outcome == Err(Unplaced::Malformed) => outcome = Err(cause),
                Err(_) => {}
            }
        }
        outcome
    }

    /// Where to look, and when the ID was issued. `None` if two formats fit, as it may have been published by one.
    pub fn find(&self, id: &str, now_ms: u64) -> Option<(Spot, Range<u64>)> {
        let mut fits = self.formats.iter().filter_map(|format| self.spot(format, id, now_ms).ok());
        let first = fits.next()?;
        if fits.next().is_none() { Some(first) } else { None }
    }

    /// Whether `id` may be a plain integer. That reads as a time just after the epoch, however new it is.
    pub fn may_be_serial(&self, id: &str) -> bool {
        const HOUR_MS: u64 = 3_600_000;
        let Some(number) = decimal(id.as_bytes()) else { return false };
        let mut layouts = self.formats.iter().filter_map(Format::layout);
        layouts.any(|layout| layout.time.read(number).saturating_mul(layout.unit_ms) < HOUR_MS)
    }

    /// The longest time that one ID stands for.
    pub fn unit_ms(&self) -> u64 {
        self.formats.iter().filter_map(Format::layout).map(|layout| layout.unit_ms).max().unwrap_or(1)
    }

    pub fn start_ms(&self, period: u32) -> i64 {
        self.origin_ms.saturating_add(i64::from(period).saturating_mul(self.span_ms as i64))
    }

    /// From this time on, an ID of the period can be valid.
    pub fn opens_ms(&self, period: u32) -> u64 {
        self.start_ms(period).saturating_sub_unsigned(self.max_future_ms).max(0) as u64
    }

    pub fn expires_ms(&self, period: u32) -> Option<u64> {
        Some(self.start_ms(period).max(0) as u64 + self.span_ms + self.max_age_ms?)
    }

    /// The oldest period that `max_age` admits.
    pub fn first_period(&self, now_ms: u64) -> Option<u32> {
        Some(self.period_at(now_ms.saturating_sub(self.max_age_ms?)))
    }

    /// The newest period whose IDs can be valid.
    pub fn last_period(&self, now_ms: u64) -> u32 {
        self.period_at(now_ms + self.max_future_ms)
    }

    /// The periods whose parts are due to be made.
    pub fn rollover(&self, now_ms: u64) -> RangeInclusive<u32> {
        self.last_period(now_ms).saturating_add(1)..=self.last_period(now_ms + self.span_ms.min(ROLLOVER_MS))
    }

    pub fn parts(&self, periods: RangeInclusive<u32>) -> impl Iterator<Item = Part> + use<> {
        let slots = self.shape.slots();
        periods.flat_map(move |period| slots.clone().into_iter().map(move |slot| Part { period, slot }))
    }

    /// The most periods that hold IDs at one time; `None` with no `max_age`.
    pub fn periods_kept(&self) -> Option<u64> {
        Some((self.max_age_ms? + self.max_future_ms).div_ceil(self.span_ms) + 1)
    }

    /// Redis's memory for a period in which every part has an ID.
    pub fn period_bytes(&self) -> u64 {
        // Its allocator has four sizes for each doubling.
        let bytes = u64::from(HEADER_BYTES + self.shape.part_bytes()) + 10;
        (bytes.next_multiple_of(bytes.next_power_of_two() / 8) + KEY_BYTES) * self.shape.slots().len() as u64
    }

    fn spot(&self, format: &Format, id: &str, now_ms: u64) -> Result<(Spot, Range<u64>), Unplaced> {
        if decimal(id.as_bytes()).is_some_and(|number| number < self.legacy_below) {
            return Err(Unplaced::Legacy);
        }
        let issued = match format.period_ms(id.as_bytes()) {
            Some(issued) => issued,
            None if format.fits(id.as_bytes()) => 0..0,
            None => return Err(Unplaced::Malformed),
        };
        let [start_ms, end_ms] = [issued.start, issued.end].map(|ms| ms.clamp(0, u64::MAX.into()) as u64);
        let period = self.period_at(start_ms);
        if self.first_period(now_ms).is_some_and(|first| period < first) {
            return Err(Unplaced::TooOld);
        }
        if period > *self.rollover(now_ms).end() {
            return Err(Unplaced::InTheFuture);
        }
        let (slot, seed) = self.shape.place(&format.canonical(id)).ok_or(Unplaced::UnlistedField)?;
        Ok((Spot { part: Part { period, slot }, seed }, start_ms..end_ms))
    }

    fn period_at(&self, unix_ms: u64) -> u32 {
        (unix_ms.saturating_add_signed(self.origin_ms.saturating_neg()) / self.span_ms).min(u32::MAX.into())
            as u32
    }

    fn as_bitmap(&self, range: &IdRange) -> Option<Self> {
        let [Format::Decimal(layout)] = range.formats.as_slice() else { return None };
        if layout.unit_ms < 1000 {
            return None;
        }
        let shape = Shape::bitmap(layout, &range.fields)?;
        let capacity = u64::from(shape.part_bytes()) * 8 * shape.slots().len() as u64;
        Some(Self { origin_ms: layout.epoch_ms, span_ms: layout.unit_ms, capacity, shape, ..self.clone() })
    }

    fn tagged(self) -> Self {
        let mut shape = self.shape.clone();
        if let Shape::Bitmap { lines, .. } = &mut shape {
            lines.clear();
        }
        let placing =
            serde_json::to_vec(&(&self.formats, self.legacy_below, self.origin_ms, self.span_ms, shape));
        Self {
            tag: format!(
                "{:08x}",
                KeyHasher::unkeyed().part(0, &placing.unwrap_or_default()).finish().short()
            ),
            ..self
        }
    }
}
