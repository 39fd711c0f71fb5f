//! A limit's `adaptive`: what moves it between `min` and `limit`.

use std::sync::Arc;

use serde::Deserialize;

use crate::base::{Checked, Name, Span, between, fault, require};
use crate::meter::Meter;

const HOUR_MS: u64 = 3_600_000;

/// `limit` stays the ceiling.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Adaptive"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct AdaptiveDocument {
    by: By,
    /// The floor; a tenth of `limit` by default.
    min: Option<u32>,
    /// For `baseline`: deviations above the hour's mean; 3 by default.
    sigmas: Option<f64>,
    /// For `typical`: times the mean of ordinary clients; 5 by default.
    times: Option<f64>,
    /// For `load`: the mean time to the origin's answer above which the limit shrinks; 1s by default.
    latency: Option<Span>,
    /// For `load`: likewise, the share of 5xx answers; 0.05 by default.
    errors: Option<f64>,
    /// For `load`: a response header in which the origin reports its load.
    header: Option<Name>,
    /// For `load`: that header's value above which the limit shrinks.
    above: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum By {
    Baseline,
    Typical,
    Load,
}

pub struct Adaptive {
    /// Names what is learned. It is the same in shadow mode, so that enforcing starts with all of it.
    pub series: Arc<str>,
    pub min: u32,
    pub method: AdaptiveMethod,
}

pub enum AdaptiveMethod {
    Baseline { sigmas: f64 },
    Typical { times: f64 },
    Load(LoadTargets),
}

pub struct LoadTargets {
    pub latency_ms: u64,
    pub errors: f64,
    /// A lower-case name, and the value to stay under.
    pub header: Option<(String, f64)>,
}

impl AdaptiveDocument {
    pub fn compile(self, counter: &str, meter: &Meter) -> Checked<Adaptive> {
        let owners = [
            ("sigmas", self.sigmas.is_some(), By::Baseline),
            ("times", self.times.is_some(), By::Typical),
            ("latency", self.latency.is_some(), By::Load),
            ("errors", self.errors.is_some(), By::Load),
            ("header", self.header.is_some(), By::Load),
            ("above", self.above.is_some(), By::Load),
        ];
        for (field, is_set, owner) in owners {
            require(!is_set || owner == self.by, field, "belongs to another `by`")?;
        }
        let min = self.min.unwrap_or(meter.limit.div_ceil(10));
        require((1..=meter.limit).contains(&min), "min", "must be from 1 to `limit`")?;
        require(
            self.by == By::Load || !meter.algorithm.lists_items(),
            "by",
            "`concurrency` and `distinct` adapt only by `load`",
        )?;
        require(
            self.by == By::Typical || meter.window_ms <= HOUR_MS,
            "by",
            "needs a `window` of at most 1h",
        )?;

        let (name, method) = match self.by {
            By::Baseline => (
                "baseline",
                AdaptiveMethod::Baseline {
                    sigmas: between(self.sigmas.unwrap_or(3.0), 1.0, 100.0, "sigmas")?,
                },
            ),
            By::Typical => (
                "typical",
                AdaptiveMethod::Typical { times: between(self.times.unwrap_or(5.0), 1.0, 1000.0, "times")? },
            ),
            By::Load => {
                let latency = self.latency.unwrap_or(Span::seconds(1));
                latency.up_to(Span::seconds(600), "latency")?;
                let header = match (self.header, self.above) {
                    (Some(name), Some(above)) if above > 0.0 => Some((name.to_ascii_lowercase(), above)),
                    (None, None) => None,
                    _ => return Err(fault("above", "give `header` and a positive `above` together")),
                };
                let errors = between(self.errors.unwrap_or(0.05), 0.001, 1.0, "errors")?;
                ("load", AdaptiveMethod::Load(LoadTargets { latency_ms: latency.ms, errors, header }))
            }
        };
        Ok(Adaptive { series: format!("{counter}~{name}").into(), min, method })
    }
}
