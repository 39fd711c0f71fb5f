//! Works out what a ban, an unban or a reset must change. Each is one line of the audit log.

use std::net::IpAddr;

use serde::Deserialize;

use super::Probe;
use super::case::{Case, Outcome, ensure};
use crate::audit::{Event, timestamp};
use crate::ban::{Notice, Order};
use crate::policy::{Action, LONGEST_BAN, Span};
use crate::protocol::{Act, Batch, Change, Feed, Mark, Settlement};

const MAX_REASON_BYTES: usize = 200;
/// For an order that only running Envoys need.
const BRIEF_MS: u64 = 10_000;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    Ban(Span),
    Unban,
    Reset,
}

/// Nothing has changed until a limiter has `act`.
pub struct Plan {
    pub act: Act,
    /// What to tell the operator then.
    pub outcome: String,
}

struct Draft {
    event: Event,
    /// Each with the life of its mark.
    orders: Vec<(Order, u64)>,
    batch: Batch,
    outcome: String,
}

impl Case<'_> {
    pub fn plan(&self, deed: Deed, operator: &str, reason: &str) -> Outcome<Plan> {
        ensure(
            reason.len() <= MAX_REASON_BYTES,
            format!("the reason may be at most {MAX_REASON_BYTES} bytes"),
        )?;
        ensure(!reason.contains(char::is_control), "the reason must be one line of plain text")?;
        let Draft { event, orders, batch, outcome } = match deed {
            Deed::Ban(lasts) => self.ban(lasts, reason)?,
            Deed::Unban => self.unban()?,
            Deed::Reset => self.reset()?,
        };
        let event = Event {
            namespace: self.policy.namespace.clone(),
            address: self.names.iter().find_map(|name| name.parse::<IpAddr>().ok()),
            subjects: self.customer().subjects(),
            operator: Some(operator.into()),
            detail: (!reason.is_empty()).then(|| reason.into()),
            ..event
        };
        let mark = |(order, ttl_ms)| Mark {
            feed: Feed::Orders,
            ttl_ms,
            body: serde_json::to_string(&order).unwrap_or_default(),
        };
        Ok(Plan { act: Act { batch, publish: orders.into_iter().map(mark).collect(), event }, outcome })
    }

    fn ban(&self, lasts: Span, reason: &str) -> Outcome<Draft> {
        lasts.up_to(LONGEST_BAN, "the ban's length").map_err(|error| error.to_string())?;
        let (customer, record, now_ms) = (self.customer(), self.record()?, self.now_ms);
        let mut entries = customer.bannable();
        // The ban of an address covers the whole site.
        let addresses = customer.addresses();
        if addresses.len() == self.names.len() {
            entries.truncate(addresses.len());
        }
        ensure(
            !entries.is_empty(),
            "that is no address, and no `ban` in the policy has a key that it fills; to ban accounts, add a lockout",
        )?;
        let ban = |notice: Notice| {
            let (at_ms, ttl_ms) = record.successor(notice.entry, lasts.ms, now_ms);
            let (memory_ms, note) = (ttl_ms - lasts.ms, reason.to_owned());
            (Order::Ban(Notice { at_ms, count: 1, memory_ms, note, ..notice }), ttl_ms)
        };
        let is_allowed = customer.listings().iter().any(|(_, gate)| gate.action == Action::Allow);
        let exception = if is_allowed { ", but not where the policy's `allow` lists it" } else { "" };
        Ok(Draft {
            event: Event { seconds: Some(lasts.ms.div_ceil(1000)), ..Event::new("ban", now_ms) },
            orders: entries.into_iter().map(ban).collect(),
            batch: self.batch(),
            outcome: format!("banned until {}{exception}", timestamp(now_ms + lasts.ms)),
        })
    }

    fn unban(&self) -> Outcome<Draft> {
        let (customer, record, now_ms) = (self.customer(), self.record()?, self.now_ms);
        let pardons =
            customer.addresses().into_iter().filter_map(|address| record.pardon(address, customer.desk()));
        let mut orders = Vec::new();
        for (notice, lasts_ms) in pardons {
            let (at_ms, ttl_ms) = record.successor(notice.entry, lasts_ms, now_ms);
            orders.push((Order::Ban(Notice { at_ms, memory_ms: ttl_ms - lasts_ms, ..notice }), ttl_ms));
        }
        let bans = record.bans().filter(|(notice, _)| customer.may_bear(notice)).count();
        let outcome = format!("bans lifted: {bans}; tags lifted: {}", orders.len());
        // Also those that Redis does not know of, as Envoys keep their bans when it loses its data.
        let mut notices: Vec<_> = record
            .sentences()
            .filter(|it| customer.may_bear(it))
            .cloned()
            .chain(customer.bannable())
            .collect();
        notices.sort_by_key(|notice| notice.entry);
        notices.dedup_by_key(|notice| notice.entry);
        for notice in notices {
            // The lift must outlive the next ban too, which an Envoy may have yet to publish.
            let next_ms =
                customer.banning_of(&notice).map_or(0, |ban| ban.length_ms(notice.count) + ban.longest_ms);
            let (at_ms, ttl_ms) = record.successor(notice.entry, next_ms.max(BRIEF_MS), now_ms);
            orders.push((Order::Ban(Notice { at_ms, count: 0, note: String::new(), ..notice }), ttl_ms));
        }
        Ok(Draft { event: Event::new("unban", now_ms), orders, batch: self.batch(), outcome })
    }

    fn reset(&self) -> Outcome<Draft> {
        let (mut batch, mut orders) = (self.batch(), Vec::new());
        let probes = self.customer().probes().into_iter().filter(Probe::can_be_reset);
        for (key, limit) in probes.filter_map(|probe| Some((probe.key?, probe.limit))) {
            let counter = u16::try_from(batch.counters.len()).map_err(|_| "too many counts to reset")?;
            batch.counters.push(limit.counter.clone());
            batch.settlements.push(Settlement { counter, key, change: Change::Reset, cost: 1, item: 0 });
            orders.push((Order::Reset(key.within(limit.table_id)), BRIEF_MS));
        }
        ensure(
            !orders.is_empty(),
            "no limit in the policy has a key that this fills; `inspect` shows what each needs",
        )?;
        let outcome = format!("counts reset: {}", orders.len());
        Ok(Draft { event: Event::new("reset", self.now_ms), orders, batch, outcome })
    }
}
