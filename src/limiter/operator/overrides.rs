//! Works out the entries that give one customer a limit of their own, or take it away.

use std::collections::BTreeSet;

use nilgate_engine::base::{NO_NAME, Span, timestamp};
use nilgate_engine::meter::{MAX_ITEMS, MAX_LIMIT, MAX_WINDOW_MS};
use nilgate_engine::protocol::{AuditEvent, BRIEF_MS, FOR_GOOD_MS, FeedEntry, FeedEvent, OverrideEntry};
use serde::Deserialize;

use super::act::Draft;
use super::customer::Probe;
use super::query::{CustomerQuery, OperatorResult, ensure};

#[derive(Clone, Deserialize)]
pub struct OverrideRequest {
    /// `ROUTE/LIMIT`, or the name of a top-level limit.
    pub limit: String,
    /// `None` goes back to the policy's.
    pub size: Option<u32>,
    /// `None` has no end.
    pub lasts: Option<Span>,
}

impl CustomerQuery<'_> {
    /// The limits on which the customer can have an override.
    pub fn own_limits(&self) -> BTreeSet<String> {
        self.own_probes().iter().map(Probe::limit_name).collect()
    }

    pub(super) fn set_override(&self, request: &OverrideRequest, reason: &str) -> OperatorResult<Draft> {
        let name = if request.limit.contains('/') {
            request.limit.clone()
        } else {
            format!("{NO_NAME}/{}", request.limit)
        };
        let mut probes = self.own_probes();
        probes.retain(|probe| probe.limit_name() == name);
        let Some(&Probe { route, limit, .. }) = probes.first() else {
            let others = Vec::from_iter(self.own_limits()).join(", ");
            let others = if others.is_empty() { "there is none" } else { &others };
            return Err(format!("{name} is not one of the limits whose key this fills: {others}"));
        };
        let meter = limit.meter();
        let most = if meter.algorithm.lists_items() { MAX_ITEMS } else { MAX_LIMIT };
        ensure(
            request.size.is_none_or(|size| (1..=most).contains(&size)),
            format!("the limit must be from 1 to {most}"),
        )?;
        if let Some(lasts) = request.lasts {
            lasts
                .up_to(Span { ms: MAX_WINDOW_MS }, "the override's length")
                .map_err(|error| error.to_string())?;
        }

        let record = self.record()?;
        let (lasts_ms, outcome) = match (request.size, request.lasts) {
            (None, _) => (0, format!("{name} is back at {}", meter.limit)),
            (Some(size), None) => {
                (FOR_GOOD_MS, format!("{name} is {size} in place of {}, with no end", meter.limit))
            }
            (Some(size), Some(lasts)) => (
                lasts.ms,
                format!(
                    "{name} is {size} in place of {}, until {}",
                    meter.limit,
                    timestamp(record.now_ms + lasts.ms)
                ),
            ),
        };
        let subjects = self.customer().subjects_of(limit);
        let order = |key| {
            let blank = OverrideEntry {
                counter: limit.override_id,
                key,
                subjects: subjects.clone(),
                ..OverrideEntry::default()
            };
            // Envoys must know of it for as long as what it admitted counts.
            let (at_ms, ttl_ms) =
                record.successor(blank.entry(), lasts_ms + meter.window_ms + BRIEF_MS, record.now_ms);
            let entry = OverrideEntry {
                limit: request.size.unwrap_or(meter.limit),
                at_ms,
                memory_ms: ttl_ms - lasts_ms,
                note: reason.to_owned(),
                ..blank
            };
            FeedEntry::new(&FeedEvent::Override(entry), ttl_ms)
        };
        let event = AuditEvent {
            route: Some(route.into()),
            gate: Some(limit.gate.name.clone()),
            seconds: request.size.and(request.lasts).map(|lasts| lasts.ms.div_ceil(1000)),
            detail: Some(request.size.map_or("ended".to_owned(), |size| format!("limit {size}"))),
            ..AuditEvent::new("override", record.now_ms)
        };
        let orders = probes.iter().filter_map(|probe| probe.key).map(order).collect();
        Ok(Draft { event, orders, batch: self.batch(), outcome })
    }

    fn own_probes(&self) -> Vec<Probe<'_>> {
        let mut probes = self.customer().probes();
        probes
            .retain(|probe| probe.key.is_some() && probe.is_personal() && !probe.limit.gate.counts_passes());
        probes
    }
}
