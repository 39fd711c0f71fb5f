//! What the commands and the console ask a limiter about one customer.

use std::net::{IpAddr, SocketAddr};

use nilgate_engine::base::Grouping;
use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::{
    BRIEF_MS, BanEntry, Batch, FeedEntry, LookupRequest, LookupResponse, MAX_SYNC_ITEMS, OperatorOrder,
};

use super::customer::{Customer, MAX_NAMES};
use super::record::CustomerRecord;

/// A result whose error is a sentence for the operator.
pub type OperatorResult<T> = Result<T, String>;
/// Puts a question to a limiter.
pub type Ask<'a> = &'a dyn Fn(LookupRequest) -> OperatorResult<LookupResponse>;

pub struct CustomerQuery<'a> {
    pub names: Vec<String>,
    pub(super) policy: &'a Policy,
    pub(super) ask: Ask<'a>,
    pub(super) now_ms: u64,
}

impl<'a> CustomerQuery<'a> {
    pub fn open(policy: &'a Policy, names: &[String], ask: Ask<'a>, now_ms: u64) -> OperatorResult<Self> {
        ensure(!names.is_empty(), "give an address, an account or a phone number")?;
        ensure(names.len() <= MAX_NAMES, format!("give at most {MAX_NAMES} names, all of one customer"))?;
        let names = names.iter().map(|name| read_name(name.trim())).collect::<OperatorResult<_>>()?;
        Ok(Self { names, policy, ask, now_ms })
    }

    pub(super) fn customer(&self) -> Customer<'_> {
        Customer { policy: self.policy, names: &self.names }
    }

    pub(super) fn batch(&self) -> Batch {
        Batch { namespace: self.policy.namespace.clone(), ..Batch::default() }
    }

    /// The live tags, bans and orders that name the customer.
    pub(super) fn record(&self) -> OperatorResult<CustomerRecord> {
        let subjects = self.customer().subjects();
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

/// Reads a name. A range or a mistyped address is refused, and not taken for an account.
fn read_name(name: &str) -> OperatorResult<String> {
    if let Ok(network) = name.parse::<ipnet::Ipv6Net>()
        && network.prefix_len() == Grouping::CLIENT.v6_prefix
    {
        return Ok(network.network().to_string());
    }
    let advice = "name one address or one IPv6 /64, or put the range in the policy's `deny`";
    ensure(name.parse::<ipnet::IpNet>().is_err(), format!("{name} is a range; {advice}"))?;
    let is_octet = |part: &str| part.len() <= 3 && part.parse::<u16>().is_ok();
    let is_dotted = name.split('.').count() == 4 && name.split('.').all(is_octet);
    ensure(!is_dotted || name.parse::<IpAddr>().is_ok(), format!("{name} is not a valid address"))?;
    Ok(name.parse::<SocketAddr>().map_or_else(|_| name.to_owned(), |socket| socket.ip().to_string()))
}
