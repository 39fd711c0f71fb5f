//! What the commands and the console ask a limiter about one customer.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nilgate_engine::base::Grouping;
use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::{
    BRIEF_MS, BanEntry, Batch, FeedEntry, LookupRequest, LookupResponse, MAX_SYNC_ITEMS, OperatorOrder,
    WIDEST_BAN,
};

use super::customer::{Customer, MAX_NAMES};
use super::record::CustomerRecord;

/// A result whose error is a sentence for the operator.
pub type OperatorResult<T> = Result<T, String>;
/// Puts a question to a limiter.
pub type Ask<'a> = &'a dyn Fn(LookupRequest) -> OperatorResult<LookupResponse>;

pub struct CustomerQuery<'a> {
    pub names: Vec<String>,
    /// Set if the one name is a network.
    pub network: Option<IpNet>,
    pub(super) policy: &'a Policy,
    pub(super) ask: Ask<'a>,
    pub(super) now_ms: u64,
}

impl<'a> CustomerQuery<'a> {
    pub fn open(policy: &'a Policy, names: &[String], ask: Ask<'a>, now_ms: u64) -> OperatorResult<Self> {
        ensure(!names.is_empty(), "give an address, an account or a phone number")?;
        ensure(names.len() <= MAX_NAMES, format!("give at most {MAX_NAMES} names, all of one customer"))?;
        let names: Vec<String> =
            names.iter().map(|name| read_name(name.trim())).collect::<OperatorResult<_>>()?;
        let network = names.iter().find_map(|name| name.parse().ok());
        ensure(network.is_none() || names.len() == 1, "give a network by itself")?;
        Ok(Self { names, network, policy, ask, now_ms })
    }

    pub(super) fn customer(&self) -> Customer<'_> {
        let names = if self.network.is_some() { &[][..] } else { &self.names };
        Customer { policy: self.policy, names, network: self.network }
    }

    pub(super) fn batch(&self) -> Batch {
        Batch { namespace: self.policy.namespace.clone(), ..Batch::default() }
    }

    /// The live tags, bans and orders that name the customer.
    pub(super) fn record(&self) -> OperatorResult<CustomerRecord> {
        let subjects = [self.customer().subjects(), self.customer().widest_networks()].concat();
        let lookup = LookupRequest {
            batch: self.batch(),
            subjects,
            recalls: self.recalls(),
            ..LookupRequest::default()
        };
        Ok(CustomerRecord::read(&(self.ask)(lookup)?, self.now_ms))
    }

    /// Asks the Envoys about each tag, pardon and ban whose key the names fill.
    fn recalls(&self) -> Vec<FeedEntry> {
        let customer = self.customer();
        let mut orders = Vec::new();
        for address in customer.addresses() {
            orders.push(OperatorOrder::RecallTags(address));
            orders.push(OperatorOrder::Recall(CustomerRecord::blank_pardon(
                address,
                customer.operator_tables(),
            )));
        }
        for blank in customer.bannable() {
            let memory_ms = customer.ban_rule_of(&blank).map_or(0, |rule| rule.longest_ms);
            orders.push(OperatorOrder::Recall(BanEntry { memory_ms, ..blank }));
        }
        orders.into_iter().take(MAX_SYNC_ITEMS).map(|order| order.into_entry(BRIEF_MS)).collect()
    }
}

pub(super) fn ensure(holds: bool, otherwise: impl Into<String>) -> OperatorResult<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Reads a name. A mistyped address or network is refused, and not taken for an account.
fn read_name(name: &str) -> OperatorResult<String> {
    if let Ok(network) = name.parse::<IpNet>() {
        let widest = WIDEST_BAN.prefix_for(network.addr());
        ensure(
            network.prefix_len() >= widest,
            format!("{name} is wider than a /{widest}; put it in the policy's `deny`"),
        )?;
        let is_mapped = network.addr().to_canonical() != network.addr();
        ensure(!is_mapped, format!("write {name} as an IPv4 network"))?;
        let client = Grouping::CLIENT.prefix_for(network.addr());
        let is_part = (client + 1..network.max_prefix_len()).contains(&network.prefix_len());
        ensure(!is_part, format!("{name} is part of one client, which is a whole /{client}; name that"))?;
        let is_one_client = network.prefix_len() >= client;
        return Ok(if is_one_client { network.network().to_string() } else { network.trunc().to_string() });
    }
    let is_range = name.split_once('/').is_some_and(|(start, _)| start.parse::<IpAddr>().is_ok());
    ensure(!is_range, format!("{name} is not a valid network"))?;
    let is_octet = |part: &str| part.len() <= 3 && part.parse::<u16>().is_ok();
    let is_dotted = name.split('.').count() == 4 && name.split('.').all(is_octet);
    ensure(!is_dotted || name.parse::<IpAddr>().is_ok(), format!("{name} is not a valid address"))?;
    Ok(name.parse::<SocketAddr>().map_or_else(|_| name.to_owned(), |socket| socket.ip().to_string()))
}
