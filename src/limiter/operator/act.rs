//! Works out what a ban, an unban, a reset or an override must change. Each is one line of the audit log.

use std::net::IpAddr;

use nilgate_engine::base::{Action, Network, Span, timestamp};
use nilgate_engine::policy::LONGEST_BAN;
use nilgate_engine::protocol::{
    ActRequest, AuditEvent, BRIEF_MS, BanEntry, Batch, Change, FeedEntry, OperatorOrder, SPREAD_MS,
    Settlement,
};
use serde::Deserialize;

use super::customer::Probe;
use super::overrides::OverrideRequest;
use super::query::{CustomerQuery, OperatorResult, ensure};
use super::record::CustomerRecord;

const MAX_REASON_BYTES: usize = 200;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorAction {
    Ban(Span),
    Unban,
    Reset,
    Override(OverrideRequest),
}

/// An action, worked out. Nothing has changed until a limiter has `act`.
pub struct ActionPlan {
    pub act: ActRequest,
    /// What to tell the operator then.
    pub outcome: String,
}

pub(super) struct Draft {
    pub event: AuditEvent,
    pub orders: Vec<FeedEntry>,
    pub batch: Batch,
    pub outcome: String,
}

impl CustomerQuery<'_> {
    pub fn plan(&self, action: &OperatorAction, operator: &str, reason: &str) -> OperatorResult<ActionPlan> {
        ensure(
            reason.len() <= MAX_REASON_BYTES,
            format!("the reason may be at most {MAX_REASON_BYTES} bytes"),
        )?;
        ensure(!reason.contains(char::is_control), "the reason must be one line of plain text")?;
        let Draft { event, orders, batch, outcome } = match action {
            OperatorAction::Ban(lasts) => self.ban(*lasts, reason)?,
            OperatorAction::Unban => self.unban()?,
            OperatorAction::Reset => self.reset()?,
            OperatorAction::Override(request) => self.set_override(request, reason)?,
        };
        let network = self.network.map(|network| network.to_string());
        let mut details =
            Vec::from_iter(network.into_iter().chain(event.detail.clone()).chain([reason.to_owned()]));
        details.retain(|detail| !detail.is_empty());
        let event = AuditEvent {
            namespace: self.policy.namespace.clone(),
            address: self.names.iter().find_map(|name| name.parse::<IpAddr>().ok()),
            subjects: self.customer().subjects(),
            operator: Some(operator.into()),
            detail: if details.is_empty() { None } else { Some(details.join("; ")) },
            ..event
        };
        Ok(ActionPlan { act: ActRequest { batch, publish: orders, event }, outcome })
    }

    fn ban(&self, lasts: Span, reason: &str) -> OperatorResult<Draft> {
        lasts.up_to(LONGEST_BAN, "the ban's length").map_err(|error| error.to_string())?;
        let customer = self.customer();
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
        let record = self.record()?;
        let now_ms = record.now_ms;
        let order = |ban: BanEntry| {
            let (at_ms, ttl_ms) = record.successor(ban.entry, lasts.ms, now_ms);
            let memory_ms = ttl_ms - lasts.ms;
            let note = reason.to_owned();
            OperatorOrder::Ban(BanEntry { at_ms, count: 1, memory_ms, note, ..ban }).into_entry(ttl_ms)
        };
        let is_allowed = customer.listings().iter().any(|(_, gate)| gate.action == Action::Allow);
        let exception = if is_allowed { ", but not where the policy's `allow` lists it" } else { "" };
        Ok(Draft {
            event: AuditEvent { seconds: Some(lasts.ms.div_ceil(1000)), ..AuditEvent::new("ban", now_ms) },
            orders: entries.into_iter().map(order).collect(),
            batch: self.batch(),
            outcome: format!("banned until {}{exception}", timestamp(now_ms + lasts.ms)),
        })
    }

    fn unban(&self) -> OperatorResult<Draft> {
        let customer = self.customer();
        let record = self.record()?;
        let now_ms = record.now_ms;
        let pardons = customer
            .addresses()
            .into_iter()
            .filter_map(|address| record.pardon(address, customer.operator_tables()));
        let mut orders = Vec::new();
        for (ban, lasts_ms) in pardons {
            let (at_ms, ttl_ms) = record.successor(ban.entry, lasts_ms, now_ms);
            orders.push(
                OperatorOrder::Ban(BanEntry { at_ms, memory_ms: ttl_ms - lasts_ms, ..ban })
                    .into_entry(ttl_ms),
            );
        }
        let borne = record.bans().map(|(ban, _)| ban).filter(|ban| customer.may_bear(ban));
        let (own, others): (Vec<_>, Vec<_>) = borne.partition(|ban| self.can_lift(ban));
        let mut outcome = format!("bans lifted: {}; tags lifted: {}", own.len(), orders.len());
        for Network(network) in others.iter().filter_map(|ban| ban.network) {
            outcome += &format!("; {network} stays banned, unless you name it");
        }
        if record.is_partial {
            outcome +=
                "; the list from Redis is incomplete, so a ban whose key needs another name may remain";
        }
        // Also those that the record does not show, which an Envoy may have yet to publish.
        let imposed = record.latest_entries().filter(|ban| ban.count > 0);
        for ban in self.with_bannable(imposed) {
            orders.push(self.lift(ban, &record, now_ms));
        }
        Ok(Draft { event: AuditEvent::new("unban", now_ms), orders, batch: self.batch(), outcome })
    }

    fn reset(&self) -> OperatorResult<Draft> {
        let mut batch = self.batch();
        let mut orders = Vec::new();
        let probes = self.customer().probes().into_iter().filter(Probe::can_be_reset);
        for (key, limit) in probes.filter_map(|probe| Some((probe.key?, probe.limit))) {
            let counter = u16::try_from(batch.counters.len()).map_err(|_| "too many counts to reset")?;
            batch.counters.push(limit.counter.clone());
            batch.settlements.push(Settlement { counter, key, change: Change::Reset, cost: 1, item: 0 });
            orders.push(OperatorOrder::Reset(key.within(limit.table_id)).into_entry(BRIEF_MS));
        }
        ensure(
            !orders.is_empty(),
            "no limit in the policy has a key that this fills; `inspect` shows what each needs",
        )?;
        let mut outcome = format!("counts reset: {}", orders.len());

        // A new entry starts the strikes afresh. Dated ahead, it also voids a ban that a retry earns meanwhile.
        let customer = self.customer();
        let record = self.record()?;
        let in_force = Vec::from_iter(record.bans().map(|(ban, _)| ban).filter(|ban| customer.may_bear(ban)));
        for ban in self.with_bannable(record.latest_entries()) {
            let is_in_force = in_force.iter().any(|other| other.entry == ban.entry);
            if !is_in_force && customer.ban_rule_of(&ban).is_some() {
                orders.push(self.lift(ban, &record, record.now_ms + SPREAD_MS));
            }
        }
        if !in_force.is_empty() {
            outcome += &format!("; bans still in force: {} (`unban` lifts them)", in_force.len());
        }
        Ok(Draft { event: AuditEvent::new("reset", self.now_ms), orders, batch, outcome })
    }

    /// A network's ban is lifted only by its own name.
    fn can_lift(&self, ban: &BanEntry) -> bool {
        ban.network == self.network.map(Network)
    }

    /// Those of `known` that may be the customer's, and a blank for each other ban whose key the names fill.
    fn with_bannable<'n>(&self, known: impl Iterator<Item = &'n BanEntry>) -> Vec<BanEntry> {
        let customer = self.customer();
        let mut entries =
            Vec::from_iter(known.filter(|ban| customer.may_bear(ban) && self.can_lift(ban)).cloned());
        entries.extend(customer.bannable());
        entries.sort_by_key(|ban| ban.entry);
        entries.dedup_by_key(|ban| ban.entry);
        entries
    }

    /// The order that lifts and forgets every ban on the key of `ban` up to `at_ms`.
    fn lift(&self, ban: BanEntry, record: &CustomerRecord, at_ms: u64) -> FeedEntry {
        // The lift must outlive the next ban too, which an Envoy may have yet to publish.
        let ban_rule = self.customer().ban_rule_of(&ban);
        let next_ms = ban_rule.map_or(0, |rule| rule.length_ms(ban.count) + rule.longest_ms);
        let (at_ms, ttl_ms) = record.successor(ban.entry, next_ms.max(BRIEF_MS), at_ms);
        OperatorOrder::Ban(BanEntry { at_ms, count: 0, note: String::new(), ..ban }).into_entry(ttl_ms)
    }
}
