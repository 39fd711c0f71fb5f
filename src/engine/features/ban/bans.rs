//! Bans: who is shut out now, and who has earned it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::table::BanTable;
use crate::base::{Key, Time};
use crate::limit::LocalCounts;
use crate::meter::Meter;
use crate::policy::BanRule;
use crate::protocol::{AuditEvent, BRIEF_MS, BanEntry, OperatorTables, SPREAD_MS};
use crate::state::Store;

/// How stale a worker's knowledge may be of whether operators have banned anybody.
const REFRESH_MS: u64 = 100;

/// The latest word on one client under one `ban`. It outlasts the ban, so that a repeat is known for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BanState {
    /// Orders the words on one client, which arrive in any order.
    pub at_ms: u64,
    pub until_ms: u64,
    /// Bans so far, this one too; 0 once lifted.
    pub count: u8,
}

/// A client that a `ban` applies to, and that is not banned.
#[derive(Clone)]
pub struct BanCandidate {
    pub ban_rule: Arc<BanRule>,
    pub entry: Key,
    pub subjects: Vec<Key>,
    /// When the last word on it was given. Its strikes count from then.
    pub since_ms: u64,
}

/// A new ban, to be told to the other Envoys.
pub struct NewBan {
    pub notice: BanEntry,
    pub lasts_ms: u64,
    pub event: AuditEvent,
}

pub struct Bans {
    bans: BanTable,
    strikes: LocalCounts,
    operator_tables: OperatorTables,
    /// When it was last read, and the end of the operators' longest ban.
    horizon_ms: (u64, u64),
}

impl BanCandidate {
    /// Whether an operator's reset is still spreading. Its word is dated to the end of that, and until then a
    /// refusal may be one that a worker remembers from before.
    pub fn is_in_grace(&self, now: Time) -> bool {
        self.since_ms > now.ms() && self.since_ms - now.ms() <= SPREAD_MS
    }

    pub fn strike_key(&self) -> Key {
        self.entry.within(Key(u128::from(self.since_ms).to_le_bytes()))
    }
}

impl Bans {
    pub fn new(store: &Store, namespace: &str) -> Self {
        Self {
            bans: BanTable::new(store),
            strikes: LocalCounts::new(store),
            operator_tables: OperatorTables::new(namespace),
            horizon_ms: (0, 0),
        }
    }

    pub fn ban(&self, entry: Key, now: Time) -> BanState {
        self.bans.get(entry, now)
    }

    /// What is left of an operator's ban. With none in force, this costs a request nothing.
    pub fn operators_ban_ms(&mut self, address: impl FnOnce() -> Key, now: Time) -> Option<u64> {
        if now.ms().abs_diff(self.horizon_ms.0) >= REFRESH_MS {
            self.horizon_ms = (now.ms(), self.bans.horizon(0));
        }
        let ban = (self.horizon_ms.1 > now.ms())
            .then(|| self.ban(address().within(self.operator_tables.bans), now))?;
        (ban.until_ms > now.ms()).then(|| ban.until_ms - now.ms())
    }

    pub fn is_pardoned(&self, address: Key, now: Time) -> bool {
        self.ban(address.within(self.operator_tables.pardons), now).until_ms > now.ms()
    }

    /// Counts a refusal, and returns whether this Envoy alone has now seen enough.
    pub fn strike(&self, candidate: &BanCandidate, now: Time) -> bool {
        let meter = Meter::sliding_window(candidate.ban_rule.after, candidate.ban_rule.within_ms);
        self.strikes.strike(candidate.ban_rule.table_id, candidate.strike_key(), &meter, 1, now)
    }

    /// `None` if there has been another word on the client since it was suspected.
    pub fn sentence(&self, candidate: &BanCandidate, now: Time) -> Option<NewBan> {
        let (ban_rule, last) = (&candidate.ban_rule, self.ban(candidate.entry, now));
        let (lasts_ms, count) = (ban_rule.length_ms(last.count), last.count.saturating_add(1));
        let ban = BanState { at_ms: now.ms().max(last.at_ms + 1), until_ms: now.ms() + lasts_ms, count };
        let is_next = |known: &BanState| known.at_ms == candidate.since_ms;
        self.bans
            .put(candidate.entry, ban, ban.until_ms + ban_rule.longest_ms, false, is_next, now)
            .then_some(())?;
        let blank = BanEntry::blank(ban_rule, candidate.entry, candidate.subjects.clone());
        let notice = BanEntry { at_ms: ban.at_ms, count, memory_ms: ban_rule.longest_ms, ..blank };
        let event = AuditEvent {
            route: Some(notice.route.clone()),
            gate: Some(notice.gate.clone()),
            shadow: notice.shadow,
            subjects: notice.subjects.clone(),
            seconds: Some(lasts_ms.div_ceil(1000)),
            ..AuditEvent::new(if ban_rule.is_lockout() { "lockout" } else { "ban" }, now.ms())
        };
        Some(NewBan { notice, lasts_ms, event })
    }

    /// Completes a [`OperatorOrder::Recall`]'s notice with this Envoy's word, and gives the end of its mark's life.
    pub fn recall(&self, asked: BanEntry, now: Time) -> Option<(BanEntry, u64)> {
        let ban = self.ban(asked.entry, now);
        if ban == BanState::default() {
            return None;
        }
        let notice = BanEntry { at_ms: ban.at_ms, count: ban.count, ..asked };
        if ban.until_ms > now.ms() {
            let end_ms = ban.until_ms.saturating_add(notice.memory_ms);
            return Some((notice, end_ms));
        }
        Some((BanEntry { memory_ms: BRIEF_MS, ..notice }, now.ms() + BRIEF_MS))
    }

    pub fn hear(&mut self, notice: &BanEntry, ttl_ms: u64, is_order: bool, now: Time) {
        let until_ms = now.ms().saturating_add(notice.left_ms(ttl_ms));
        let ban = BanState {
            at_ms: notice.at_ms,
            until_ms: if until_ms > now.ms() { until_ms } else { 0 },
            count: notice.count,
        };
        let is_later = |known: &BanState| known.at_ms < ban.at_ms;
        self.bans.put(notice.entry, ban, now.ms().saturating_add(ttl_ms), is_order, is_later, now);
        if is_order {
            self.horizon_ms = (now.ms(), self.bans.horizon(ban.until_ms));
        }
    }
}
