//! The ID check of a route, as the policy gives it.

use std::sync::Arc;

use serde::Deserialize;

use super::context::CompileContext;
use super::gates::each;
use super::index::Index;
use crate::base::{
    Checked, Either, Gate, GateSlot, List, Mode, Moment, Name, Span, Status, Whole, Within, require,
};
use crate::id::{Bits, Field, Format, IdRange, Layout, Preset};
use crate::request::Source;

const MAX_EXCEPTIONS: usize = 256;

/// Refuses IDs that are malformed, or whose timestamps are impossible.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Id"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct IdDocument {
    from: Source,
    /// A preset, a bit layout, or a list of them, any of which may fit.
    format: List<Either<Preset, LayoutDocument>>,
    /// Without it, no ID is too old.
    max_age: Option<Span>,
    /// 1m by default.
    max_future: Option<Span>,
    /// Decimal IDs below this pass unchecked.
    legacy_below: Option<Whole>,
    /// Values that are in no table, such as "me" or "new". They pass, in any case of their letters.
    except: Option<List<String>>,
    /// Other bit fields, each restricted to listed values.
    #[serde(default)]
    fields: Vec<FieldDocument>,
    /// One of `indexes`. An ID that it proves absent gets 404.
    index: Option<Name>,
    /// Another, which refuses nothing, and counts where it and the origin disagree.
    shadow_index: Option<Name>,
    /// `reject` by default.
    on_missing: Option<IdMissing>,
    mode: Option<Mode>,
    /// The status of a refusal; 400 by default.
    status: Option<Status>,
    message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum IdMissing {
    Reject,
    Skip,
}

/// A decimal ID of 64 bits, whose time is `epoch` plus `unit` times a bit field.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Layout"))]
#[serde(deny_unknown_fields)]
struct LayoutDocument {
    /// How many bits lie below the time.
    time_shift: u32,
    time_bits: u32,
    unit: Span,
    epoch: Moment,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Field"))]
#[serde(deny_unknown_fields, expecting = "an object with `shift`, `bits` and `in`")]
struct FieldDocument {
    name: Option<Name>,
    /// How many bits lie below the field.
    shift: u32,
    bits: u32,
    #[serde(rename = "in")]
    values: Vec<Whole>,
}

pub struct IdCheck {
    pub gate: Gate,
    pub from: Source,
    pub required: bool,
    pub range: IdRange,
    /// `index`, then `shadow_index`.
    pub indexes: Vec<Arc<Index>>,
}

impl IdDocument {
    pub fn compile(self, context: CompileContext<'_>) -> Checked<IdCheck> {
        self.from.check(context.route).within("from")?;
        require((1..=16).contains(&self.format.len()), "format", "must list from 1 to 16 formats")?;
        require(self.max_age.is_none_or(|age| age.ms > 0), "max_age", "must not be zero")?;
        let formats = match <[_; 1]>::try_from(self.format.0) {
            Ok([only]) => vec![format(only).within("format")?],
            Err(several) => each("format", several, format)?,
        };
        if !formats.iter().all(Format::holds_time) {
            let cause = "`integer`, `uuid` and `text` IDs hold no time";
            require(self.max_age.is_none(), "max_age", cause)?;
            require(self.max_future.is_none(), "max_future", cause)?;
            let has_index = self.index.is_some() || self.shadow_index.is_some();
            require(
                formats.len() == 1 || !has_index,
                "format",
                "with an index, `integer`, `uuid` or `text` stands alone; `text` takes any ID",
            )?;
        }
        let except = self.except.unwrap_or_default().0;
        require(except.len() <= MAX_EXCEPTIONS, "except", format_args!("more than {MAX_EXCEPTIONS}"))?;
        let has_bits = formats.iter().any(|format| matches!(format, Format::Decimal(_)));
        require(
            has_bits || self.fields.is_empty(),
            "fields",
            "only decimal IDs that hold a time have bit fields",
        )?;
        let gate = context.gate(GateSlot::Id, "id", self.mode);
        let mut indexes = Vec::new();
        if let Some(name) = &self.index {
            indexes.push(Index::used_as(context.gate(GateSlot::Index, "index", self.mode), name, context)?);
        }
        if let Some(name) = &self.shadow_index {
            let mode = gate.mode.max(Mode::Shadow);
            indexes.push(Index::used_as(
                context.gate(GateSlot::ShadowIndex, "shadow_index", Some(mode)),
                name,
                context,
            )?);
        }
        Ok(IdCheck {
            indexes,
            gate: Gate { status: self.status, message: self.message, ..gate }.checked(context)?,
            from: self.from,
            required: self.on_missing != Some(IdMissing::Skip),
            range: IdRange {
                formats,
                max_age_ms: self.max_age.map(|age| age.ms),
                max_future_ms: self.max_future.unwrap_or(Span::seconds(60)).ms,
                legacy_below: self.legacy_below.map_or(0, |bound| bound.0),
                fields: each("fields", self.fields, field)?,
                except,
            },
        })
    }
}

fn format(given: Either<Preset, LayoutDocument>) -> Checked<Format> {
    match given {
        Either::Short(preset) => Ok(preset.format()),
        Either::Long(LayoutDocument { time_shift, time_bits, unit, epoch }) => {
            unit.up_to(Span::seconds(366 * 86_400), "unit")?;
            let time = bits(time_shift, time_bits, "time_bits")?;
            Ok(Format::Decimal(Layout { time, unit_ms: unit.ms, epoch_ms: epoch.unix_ms }))
        }
    }
}

fn field(given: FieldDocument) -> Checked<Field> {
    let bits = bits(given.shift, given.bits, "bits")?;
    let values: Vec<u64> = given.values.iter().map(|value| value.0).collect();
    require(!values.is_empty(), "in", "lists no value, so no ID would pass")?;
    let fit = values.iter().all(|value| *value <= bits.largest());
    require(fit, "in", format_args!("{} bits hold at most {}", bits.count, bits.largest()))?;
    Ok(Field { name: given.name.map_or_else(|| "field".into(), |name| name.0), bits, values })
}

fn bits(shift: u32, count: u32, path: &str) -> Checked<Bits> {
    require(
        count > 0 && shift.saturating_add(count) <= 64,
        path,
        "must be at least 1, and at most 64 with the shift",
    )?;
    Ok(Bits { shift, count })
}
