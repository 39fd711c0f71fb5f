//! Finds a customer's counts and bans from what support knows of them: an address, an account, a phone number.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use nilgate_engine::base::{Action, Gate, Grouping, Key, Mode, NO_NAME, Network};
use nilgate_engine::features::ban::operators_gate;
use nilgate_engine::policy::{BanRule, Limit, OnMissing, PlannedGate, Policy};
use nilgate_engine::protocol::{
    BanEntry, MAX_SUBJECTS, OPERATORS_GATE, OperatorTables, WIDEST_BAN, network_key,
};
use nilgate_engine::request::{Cost, Source, SourceKind, Value};

/// The most names of one customer. The keys of a limit multiply with each.
pub const MAX_NAMES: usize = 3;
const MAX_KEYS: usize = 64;

/// A customer's names, read by one policy.
pub struct Customer<'a> {
    pub policy: &'a Policy,
    pub names: &'a [String],
    /// In place of any name.
    pub network: Option<IpNet>,
}

/// One count that may be the customer's.
pub struct Probe<'a> {
    /// The limit's route; [`NO_NAME`] at the top level.
    pub route: &'a str,
    pub limit: &'a Arc<Limit>,
    /// `None` if the names do not fill the limit's key.
    pub key: Option<Key>,
}

impl Probe<'_> {
    /// Whether the count is of this customer, not of everybody.
    pub fn is_personal(&self) -> bool {
        self.limit.key.iter().any(|part| part.proves_the_client() || part.can_name_an_account())
    }

    /// Whether a reset clears it: not if everybody shares it, or running requests hold it as slots.
    pub fn can_be_reset(&self) -> bool {
        self.is_personal() && !self.limit.holds_slots()
    }

    /// As `override` takes it.
    pub fn limit_name(&self) -> String {
        format!("{}/{}", self.route, self.limit.gate.name)
    }

    pub fn least_cost(&self) -> u32 {
        if let Cost::Fixed(cost) = self.limit.cost { cost } else { 1 }
    }
}

impl<'a> Customer<'a> {
    pub fn probes(&self) -> Vec<Probe<'a>> {
        let mut probes = Vec::new();
        for (route, limit) in self.limits() {
            let keys = self.keys(&limit.key, limit.on_missing, route);
            if keys.is_empty() {
                probes.push(Probe { route, limit, key: None });
            }
            probes.extend(keys.into_iter().map(|key| Probe { route, limit, key: Some(key) }));
        }
        probes
    }

    /// A blank ban for each address, and for each `ban` whose key the names fill.
    pub fn bannable(&self) -> Vec<BanEntry> {
        let of_address = |address: Key| {
            let entry = address.within(self.operator_tables().bans);
            let subjects = vec![address];
            BanEntry {
                entry,
                subjects,
                route: NO_NAME.into(),
                gate: OPERATORS_GATE.into(),
                ..BanEntry::default()
            }
        };
        if let Some(network) = self.network {
            let blank = of_address(network_key(self.policy.hasher, network));
            return vec![BanEntry {
                subjects: self.widest_networks(),
                network: Some(Network(network)),
                ..blank
            }];
        }
        let mut entries: Vec<_> = self.addresses().into_iter().map(of_address).collect();
        for rule in self.ban_rules() {
            let subjects: Vec<_> =
                rule.key.iter().flat_map(|part| self.hashes(part)).take(MAX_SUBJECTS).collect();
            let keys = self.keys(&rule.key, rule.on_missing, &rule.route);
            entries.extend(
                keys.into_iter()
                    .map(|key| BanEntry::blank(rule, key.within(rule.table_id), subjects.clone())),
            );
        }
        entries
    }

    /// The gate that a ban puts before requests; `None` if the policy no longer has it.
    pub fn gate_of(&self, ban: &BanEntry) -> Option<Gate> {
        if &*ban.gate == OPERATORS_GATE {
            return Some(operators_gate(self.policy.mode));
        }
        self.ban_rule_of(ban).map(|rule| rule.gate.clone())
    }

    /// Whether a ban is on one address, which is not among the names. That may be an attacker's.
    pub fn is_elsewhere(&self, ban: &BanEntry) -> bool {
        self.ban_rule_of(ban).is_some_and(|rule| {
            let mut parts =
                rule.key.iter().filter(|part| matches!(part.only_kind(), Some(SourceKind::Ip { .. })));
            parts.any(|part| self.hashes(part).all(|hash| !ban.subjects.contains(&hash)))
        })
    }

    /// The `allow` and `deny` lists that hold one of the addresses, each with its route.
    pub fn listings(&self) -> Vec<(&'a str, &'a Gate)> {
        let addresses = || self.names.iter().filter_map(|name| name.parse::<IpAddr>().ok());
        let mut listings = Vec::new();
        for (route, planned) in self.gates() {
            if let PlannedGate::List(list) = planned
                && addresses().any(|address| list.networks.contains(address))
            {
                listings.push((route, &list.gate));
            }
        }
        listings
    }

    /// The rules that can block a request, each with its route. Only a request shows whom they catch.
    pub fn blocking_rules(&self) -> impl Iterator<Item = (&'a str, &'a Gate)> + use<'a> {
        let can_block =
            |gate: &Gate| gate.mode == Mode::Enforce && !gate.action.spares() && gate.action != Action::Flag;
        self.gates().filter_map(move |(route, planned)| match planned {
            PlannedGate::Rule(rule) if can_block(&rule.gate) => Some((route, &rule.gate)),
            _ => None,
        })
    }

    /// The keys of the names that are addresses.
    pub fn addresses(&self) -> Vec<Key> {
        self.hashes(&Source::address()).collect()
    }

    /// The hashes by which feed entries can name the customer.
    pub fn subjects(&self) -> Vec<Key> {
        let parts = self
            .limits()
            .flat_map(|(_, limit)| limit.key.iter().chain(limit.ban.iter().flat_map(|it| &it.key)));
        let mut subjects: Vec<_> = parts.flat_map(|part| self.hashes(part)).chain(self.addresses()).collect();
        subjects.sort_unstable();
        subjects.dedup();
        subjects
    }

    /// Whether a ban that has one of the names in its key may be this customer's.
    pub fn may_bear(&self, ban: &BanEntry) -> bool {
        match ban.network {
            Some(Network(banned)) => {
                self.networks().any(|own| banned.contains(&own) || own.contains(&banned))
            }
            None => self.addresses().is_empty() || !self.is_elsewhere(ban),
        }
    }

    /// The subjects of any ban of a network that the customer is in.
    pub fn widest_networks(&self) -> Vec<Key> {
        let widest = |own: IpNet| IpNet::new(own.addr(), WIDEST_BAN.prefix_for(own.addr())).ok();
        self.networks().filter_map(widest).map(|network| network_key(self.policy.hasher, network)).collect()
    }

    /// The network that is named, or each address as one.
    fn networks(&self) -> impl Iterator<Item = IpNet> {
        let addresses = self.names.iter().filter_map(|name| name.parse::<IpAddr>().ok());
        addresses.map(|address| Grouping::CLIENT.apply(address.to_canonical()).into()).chain(self.network)
    }

    /// The hashes by which an override of `limit` names the customer.
    pub fn subjects_of(&self, limit: &Limit) -> Vec<Key> {
        let parts = limit.key.iter().flat_map(|part| self.hashes(part));
        self.addresses().into_iter().chain(parts).take(MAX_SUBJECTS).collect()
    }

    pub fn operator_tables(&self) -> OperatorTables {
        OperatorTables::new(&self.policy.namespace)
    }

    /// Each gate of the policy, with its route's name.
    fn gates(&self) -> impl Iterator<Item = (&'a str, &'a PlannedGate)> + use<'a> {
        self.policy
            .declared_gates()
            .map(|(route, planned)| (route.map_or(NO_NAME, |route| &route.name), planned))
    }

    pub fn ban_rule_of(&self, ban: &BanEntry) -> Option<&'a BanRule> {
        self.ban_rules().find(|rule| {
            rule.route == ban.route
                && rule.gate.name == ban.gate
                && (rule.gate.mode == Mode::Shadow) == ban.shadow
        })
    }

    fn ban_rules(&self) -> impl Iterator<Item = &'a BanRule> + use<'a> {
        self.limits().filter_map(|(_, limit)| limit.ban.as_deref()).filter(|rule| rule.gate.mode != Mode::Off)
    }

    fn limits(&self) -> impl Iterator<Item = (&'a str, &'a Arc<Limit>)> + use<'a> {
        let limits = self.gates().filter_map(|(route, planned)| match planned {
            PlannedGate::Limit(limit) => Some((route, limit)),
            _ => None,
        });
        let mut caps = Vec::new();
        if self.policy.signer.can_sign() {
            let of_routes = self.policy.routes.iter().filter_map(|route| route.challenge.as_ref());
            for challenge in of_routes.chain([&self.policy.challenge]) {
                caps.push((challenge.route.as_deref().unwrap_or(NO_NAME), &challenge.cap));
            }
        }
        limits.chain(caps).filter(|(_, limit)| limit.gate.mode != Mode::Off)
    }

    fn hashes(&self, part: &Source) -> impl Iterator<Item = Key> + use<'a> {
        let hasher = self.policy.hasher;
        part.values_for(self.names, &[]).into_iter().map(move |value| value.subject(hasher))
    }

    fn keys(&self, parts: &[Source], on_missing: OnMissing, route: &str) -> Vec<Key> {
        let mut routes = vec![route];
        if route == NO_NAME {
            routes.extend(self.policy.routes.iter().map(|route| &*route.name.0));
        }
        let mut keys = vec![self.policy.hasher];
        for part in parts {
            let mut values: Vec<Value<'_>> = part.values_for(self.names, &routes);
            if on_missing == OnMissing::Ip && part.can_be_missing(None) {
                values.extend(Source::address().values_for(self.names, &[]));
            }
            let extended = keys.iter().flat_map(|key| values.iter().map(|value| value.extend(*key)));
            keys = extended.take(MAX_KEYS).collect();
        }
        let mut keys: Vec<_> = keys.into_iter().map(|key| key.finish()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
