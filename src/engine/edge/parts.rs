//! A request that is decided in two parts, where Envoy hands over a body only once its headers have gone on.
//!
//! The headers meet every gate that they can, as a request of their own. The body then meets them all, and pays what
//! is still to pay. From its decision on, the two are one exchange.

use super::Edge;
use super::bodies::Head;
use super::exchange::{Exchange, Phase};
use crate::base::{StreamId, Time};
use crate::limit::PendingCharge;

pub enum Part {
    Whole,
    Headers(Box<HeadersPart>),
    /// This holds the exchange of the headers, which have passed.
    Body(Box<Exchange>),
}

pub struct HeadersPart {
    pub paid: Vec<PendingCharge>,
    /// What to hold the body with, until the headers have passed.
    pub head: Option<Head>,
}

impl Edge {
    /// Whether the request's body is still to meet the gates, once its headers have passed.
    pub fn body_follows(&self, stream: StreamId) -> bool {
        self.exchanges.get(&stream).is_some_and(|exchange| matches!(exchange.part, Part::Headers(_)))
    }

    /// Starts the wait for the body of a request whose headers pass. Returns false if no body is to follow.
    pub(super) fn await_body(&mut self, exchange: &mut Exchange, now: Time) -> bool {
        let Part::Headers(part) = &mut exchange.part else { return false };
        if let Some(head) = part.head.take() {
            self.bodies.hold_anyway(exchange.stream, head, now);
        }
        true
    }
}

impl Exchange {
    /// What its headers have paid. Empty unless a body is to follow.
    pub fn paid(&self) -> &[PendingCharge] {
        match &self.part {
            Part::Headers(part) => &part.paid,
            _ => &[],
        }
    }

    /// Makes this the body's part of the request that `headers` began, less what those have already met.
    pub fn follow(&mut self, headers: Box<Exchange>) {
        self.hits.retain(|hit| headers.hits.iter().all(|earlier| earlier.gate.id != hit.gate.id));
        self.ticket = None;
        if headers.existence.is_some() {
            self.existence = None;
        }
        self.part = Part::Body(headers);
    }

    /// Takes in all that its headers hold, if they went ahead. Returns the phase that they had come to.
    pub fn join(&mut self) -> Option<Phase> {
        let Part::Body(headers) = std::mem::replace(&mut self.part, Part::Whole) else { return None };
        let Self { hits, quotas, holds, ticket, existence, renew_at, forwarded_at, phase, .. } = *headers;
        self.hits.extend(hits);
        self.quotas.extend(quotas);
        self.holds.extend(holds);
        self.ticket = ticket;
        self.existence = existence.or(self.existence.take());
        self.renew_at = renew_at.into_iter().chain(self.renew_at).min();
        self.forwarded_at = forwarded_at;
        Some(phase)
    }
}
