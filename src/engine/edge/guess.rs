//! A request for what is known not to exist. The edge answers it, and counts it as if the origin had.

use super::Edge;
use super::exchange::Exchange;
use crate::base::{Headers, Response, Time};
use crate::policy::Count;

impl Edge {
    /// Refuses a guess that has passed its limits. A client over a limit learns nothing of what exists.
    pub(super) fn answer_guess(&mut self, exchange: &mut Exchange, now: Time) {
        let refusal = match exchange.cache_only() {
            Some(cause) => Some(cause.cache_miss()),
            None => exchange.search.as_ref().and_then(|search| search.refusal()),
        };
        exchange.hits.extend(refusal);
        self.settle_as_miss(exchange, now);
    }

    /// Settles the counts of a request as the origin's empty result would have.
    pub(super) fn settle_as_miss(&mut self, exchange: &mut Exchange, now: Time) {
        let status = exchange.empty().and_then(|empty| empty.status.first()).map_or(404, |status| status.0);
        let mut digits = itoa::Buffer::new();
        let headers = Headers(vec![(b":status", digits.format(status).as_bytes())]);
        let response = Response { headers, from_origin: true, has_body: false };
        for hold in &exchange.holds {
            if matches!(&hold.charge.limit.count, Count::Statuses(counted) if !counted.fit(&response)) {
                self.refund(hold, now);
            }
        }
        if exchange.judges_result() {
            exchange.set_cookie = self.charge_result(exchange, true, now);
        }
    }
}
