//! The `ban` gates: who is shut out now, and who has earned it.

mod strikes;
mod table;

use ipnet::IpNet;
use std::sync::Arc;

use self::table::{BanState, BanTable};
use crate::base::{Gate, GateSlot, Grouping, Key, Mode, Network, PolicyLevel, Problem, Reason, Time};
use crate::decision::GateHit;
use crate::limit::{KeyReader, LocalCounts};
use crate::policy::{BanRule, RoutedRequest};
use crate::protocol::{
    BRIEF_MS, BanEntry, FeedEvent, MAX_SUBJECTS, OPERATORS_GATE, OperatorOrder, OperatorTables, network_key,
};
use crate::request::Reader;
use crate::state::{BanCandidate, Horizons, Outbox, Store};

pub struct Bans {
    table: BanTable,
    strikes: LocalCounts,
    operator_tables: OperatorTables,
    /// The sizes of what operators have banned.
    sizes: Horizons<BanSize>,
}

/// Whether a network is of IPv4, and the length of its prefix. `None` is one client.
type BanSize = Option<(bool, u8)>;

impl Bans {
    pub fn new(store: &Store, namespace: &str) -> Self {
        Self {
            table: BanTable::new(store),
            strikes: LocalCounts::new(store),
            operator_tables: OperatorTables::new(namespace),
            sizes: Horizons::new(store, "bans"),
        }
    }

    /// Looks for an operator's ban of the request's address, or of a network round it. With none in force, this costs a request nothing.
    pub fn check_operators(&mut self, routed: &RoutedRequest<'_>, now: Time) -> Option<GateHit> {
        let mut longest = None;
        for size in self.sizes.in_force(now) {
            let address = Grouping::CLIENT.apply(routed.request.peer.address);
            let (key, detail) = match size {
                None => (routed.reader.address_key(), "This site has blocked your address for now."),
                Some((is_v4, bits)) => match IpNet::new(address, bits) {
                    Ok(network) if is_v4 == address.is_ipv4() => (
                        network_key(routed.policy.hasher, network),
                        "This site has blocked your network for now.",
                    ),
                    _ => continue,
                },
            };
            let left_ms = self.table.get(key.within(self.operator_tables.bans), now).left_ms(now);
            longest = longest.max(left_ms.map(|left_ms| (left_ms, detail)));
        }
        let (left_ms, detail) = longest?;
        Some(banned(&operators_gate(routed.choice.mode(routed.policy)), detail, left_ms))
    }

    /// Looks for a ban under `rule`. Each of the request's keys that has none joins `candidates`.
    pub fn check(
        &self,
        rule: &Arc<BanRule>,
        reader: &Reader<'_>,
        candidates: &mut Vec<BanCandidate>,
        now: Time,
    ) -> Option<GateHit> {
        let mut subjects = Vec::new();
        let keys = KeyReader::new(reader, rule.on_missing)
            .keys(&rule.key, |value| subjects.push(value.subject(reader.hasher())));
        subjects.truncate(MAX_SUBJECTS);
        // A key that cannot be read is the limit's to refuse.
        for key in keys.unwrap_or_default() {
            let entry = key.finish().within(rule.table_id);
            let ban = self.table.get(entry, now);
            if let Some(left_ms) = ban.left_ms(now) {
                let detail = if rule.is_lockout() {
                    "This account is locked for now."
                } else {
                    "You are blocked for now, after too many requests."
                };
                return Some(banned(&rule.gate, detail, left_ms));
            }
            let address = reader.request.peer.address;
            candidates.push(BanCandidate {
                rule: rule.clone(),
                address,
                entry,
                subjects: subjects.clone(),
                since_ms: ban.at_ms,
            });
        }
        None
    }

    /// Whether an operator has freed this address of its tags.
    pub fn is_pardoned(&self, address: Key, now: Time) -> bool {
        self.table.get(address.within(self.operator_tables.pardons), now).left_ms(now).is_some()
    }

    /// Takes in a ban, or its lifting, from a feed.
    pub fn apply(&mut self, ban: &BanEntry, ttl_ms: u64, is_order: bool, now: Time) {
        let until_ms = match ban.left_ms(ttl_ms) {
            0 => 0,
            left_ms => now.ms().saturating_add(left_ms),
        };
        let state = BanState { at_ms: ban.at_ms, until_ms, count: ban.count };
        let is_later = |known: &BanState| known.at_ms < state.at_ms;
        self.table.put(ban.entry, state, now.ms().saturating_add(ttl_ms), is_order, is_later, now);
        if is_order {
            let size = ban.network.map(|Network(network)| (network.addr().is_ipv4(), network.prefix_len()));
            self.sizes.extend(size, until_ms, now);
        }
    }

    /// Answers an [`OperatorOrder::Recall`] by publishing what this Envoy holds on that entry.
    pub fn republish(&self, asked: BanEntry, outbox: &mut Outbox, now: Time) {
        let state = self.table.get(asked.entry, now);
        if state == BanState::default() {
            return;
        }
        let mut ban = BanEntry { at_ms: state.at_ms, count: state.count, ..asked };
        if state.left_ms(now).is_none() {
            ban.memory_ms = BRIEF_MS;
        }
        let until = Time::from_ms(state.until_ms.max(now.ms()).saturating_add(ban.memory_ms));
        // A new Envoy heeds an operator's ban only in the feed of orders.
        if &*ban.gate == OPERATORS_GATE {
            outbox.publish(FeedEvent::Order(OperatorOrder::Ban(ban)), until);
        } else {
            outbox.publish(FeedEvent::Ban(ban), until);
        }
    }
}

/// The gate of an operator's ban of an address.
pub fn operators_gate(mode: Mode) -> Gate {
    Gate::new(PolicyLevel::Top, GateSlot::OperatorsBan, OPERATORS_GATE, mode)
}

fn banned(gate: &Gate, detail: &'static str, left_ms: u64) -> GateHit {
    GateHit::new(gate, Problem::new(Reason::Banned, detail)).lasting(left_ms)
}
