//! The commands that change something. Each is one line of the audit log.

use std::net::IpAddr;

use anyhow::ensure;
use nilgate_engine::audit::{Event, timestamp};
use nilgate_engine::ban::{Notice, Order};
use nilgate_engine::operator::Record;
use nilgate_engine::policy::{Action, LONGEST_BAN};
use nilgate_engine::protocol::{self, ACT_PATH, Act, Batch, Feed, Mark, Settlement};
use serde_json::json;

use super::{BanArguments, Case, Change};
use crate::limiter::now_ms;

const MAX_REASON_BYTES: usize = 200;
/// For an order that only running Envoys need.
const BRIEF_MS: u64 = 10_000;

pub fn ban(BanArguments { change, lasts }: BanArguments) -> anyhow::Result<()> {
    lasts.up_to(LONGEST_BAN, "--for")?;
    let (case, now_ms) = (Case::open(change.target)?, now_ms());
    let (customer, record) = (case.customer(), Record::read(&case.marks()?));
    let mut entries = customer.bannable();
    // The ban of an address covers the whole site.
    let addresses = customer.addresses();
    if addresses.len() == case.names.len() {
        entries.truncate(addresses.len());
    }
    ensure!(
        !entries.is_empty(),
        "that is no address, and no `ban` in the policy has a key that it fills; to ban accounts, add a lockout"
    );
    let ban = |notice: Notice| {
        let (at_ms, ttl_ms) = record.successor(notice.entry, lasts.ms, now_ms);
        let (memory_ms, note) = (ttl_ms - lasts.ms, change.reason.clone());
        (Order::Ban(Notice { at_ms, count: 1, memory_ms, note, ..notice }), ttl_ms)
    };
    let event = Event { seconds: Some(lasts.ms.div_ceil(1000)), ..Event::new("ban", now_ms) };
    let is_allowed = customer.listings().iter().any(|(_, gate)| gate.action == Action::Allow);
    let exception = if is_allowed { ", but not where the policy's `allow` lists it" } else { "" };
    let outcome = format!("banned until {}{exception}", timestamp(now_ms + lasts.ms));
    case.act(event, change.reason.clone(), entries.into_iter().map(ban).collect(), case.batch(), &outcome)
}

pub fn unban(change: Change) -> anyhow::Result<()> {
    let (case, now_ms) = (Case::open(change.target)?, now_ms());
    let (customer, record) = (case.customer(), Record::read(&case.marks()?));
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
    let mut notices: Vec<_> =
        record.sentences().filter(|it| customer.may_bear(it)).cloned().chain(customer.bannable()).collect();
    notices.sort_by_key(|notice| notice.entry);
    notices.dedup_by_key(|notice| notice.entry);
    for notice in notices {
        let (at_ms, ttl_ms) = record.successor(notice.entry, BRIEF_MS, now_ms);
        orders.push((Order::Ban(Notice { at_ms, count: 0, note: String::new(), ..notice }), ttl_ms));
    }
    case.act(Event::new("unban", now_ms), change.reason, orders, case.batch(), &outcome)
}

pub fn reset(change: Change) -> anyhow::Result<()> {
    let case = Case::open(change.target)?;
    let (mut batch, mut orders) = (case.batch(), Vec::new());
    // Not what everybody shares, and not slots, which running requests hold.
    let probes =
        case.customer().probes().into_iter().filter(|it| it.is_personal() && !it.limit.holds_slots());
    for (key, limit) in probes.filter_map(|probe| Some((probe.key?, probe.limit))) {
        let counter = u16::try_from(batch.counters.len())?;
        batch.counters.push(limit.counter.clone());
        batch.settlements.push(Settlement {
            counter,
            key,
            change: protocol::Change::Reset,
            cost: 1,
            item: 0,
        });
        orders.push((Order::Reset(key.within(limit.table_id)), BRIEF_MS));
    }
    ensure!(
        !orders.is_empty(),
        "no limit in the policy has a key that this fills; `inspect` shows what each needs"
    );
    let outcome = format!("counts reset: {}", orders.len());
    case.act(Event::new("reset", now_ms()), change.reason, orders, batch, &outcome)
}

impl Case {
    fn act(
        &self,
        event: Event,
        reason: String,
        orders: Vec<(Order, u64)>,
        batch: Batch,
        outcome: &str,
    ) -> anyhow::Result<()> {
        ensure!(reason.len() <= MAX_REASON_BYTES, "--reason may be at most {MAX_REASON_BYTES} bytes");
        ensure!(!reason.contains(char::is_control), "--reason must be one line of plain text");
        let event = Event {
            namespace: self.policy.namespace.clone(),
            address: self.names.iter().find_map(|name| name.parse::<IpAddr>().ok()),
            subjects: self.customer().subjects(),
            operator: Some(std::env::var("USER").unwrap_or_else(|_| "unknown".into())),
            detail: Some(reason).filter(|reason| !reason.is_empty()),
            ..event
        };
        let mark =
            |(order, ttl_ms)| Ok(Mark { feed: Feed::Orders, ttl_ms, body: serde_json::to_string(&order)? });
        let publish = orders.into_iter().map(mark).collect::<anyhow::Result<_>>()?;
        let act = Act { batch, publish, event };
        self.client.post::<()>(ACT_PATH, &act)?;
        let shown = json!({"outcome": outcome, "audit": act.event});
        crate::cli::print(&if self.json {
            format!("{shown}\n")
        } else {
            format!("{}: {outcome}\n", self.names.join(", "))
        })
    }
}
