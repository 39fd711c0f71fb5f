//! What is remembered of one request between events.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::gate_run::GateResults;
use super::throttling::Ticket;
use crate::base::{Mode, Time};
use crate::decision::GateHit;
use crate::features::ban::BanCandidate;
use crate::features::challenge::{PassHolder, Prompt};
use crate::features::existence::{ExistenceCheck, WriteRequest};
use crate::features::tag::Visit;
use crate::limit::{Hold, PendingCharge};
use crate::policy::{Empty, Route};
use crate::protocol::Verdict;

pub struct Exchange {
    pub route: Option<Arc<Route>>,
    pub label: Arc<str>,
    pub address: IpAddr,
    pub hits: Vec<GateHit>,
    pub visit: Option<Visit>,
    pub candidates: Vec<BanCandidate>,
    /// The claims that did not fit, beyond doubt, each with the index of its finding.
    pub exceeded: Vec<(usize, PendingCharge)>,
    pub prompt: Option<Box<Prompt>>,
    /// Counted if nothing but a challenge stops the request.
    pub charges_with_pass: Vec<PendingCharge>,
    /// Set while those are counted.
    pub waiver: Option<Waiver>,
    /// One for each challenge whose pass the origin may grant.
    pub holders: Vec<PassHolder>,
    pub search: Option<Box<ExistenceCheck>>,
    /// Set if the request may make something, and the response name new IDs.
    pub write: Option<Box<WriteRequest>>,
    pub ticket: Option<Ticket>,
    /// For a refusal that stands for an empty result.
    pub set_cookie: Option<String>,
    pub is_grpc: bool,
    /// The origin's status was below 400, so what is not an empty result exists.
    pub succeeded: bool,
    pub forwarded_us: u64,
    /// The path and query, where the answer may reset a count.
    pub target: Vec<u8>,
    pub holds: Vec<Hold>,
    /// Refuses the request that is asking, even if the limiter would admit it.
    pub certain_refusal: Option<Verdict>,
    pub phase: Phase,
    /// When the leases on its slots are next renewed.
    pub renew_us: Option<u64>,
}

/// The challenges that a pass is offered for. They stand if the pass is no good.
pub struct Waiver {
    pub wait_ms: Option<u64>,
    pub exceeded: Vec<PendingCharge>,
}

pub enum Phase {
    Screened,
    Asking(Rc<[PendingCharge]>),
    /// Admitted by a leaky bucket, or waiting for its turn in the throttle.
    Delayed {
        until_us: u64,
    },
    Forwarded,
    /// The response so far, which may yet prove an empty result.
    Watching(Vec<u8>),
    Answered,
}

impl Exchange {
    pub fn new(
        route: Option<Arc<Route>>,
        label: Arc<str>,
        address: IpAddr,
        screening: GateResults,
        visit: Option<Visit>,
        holders: Vec<PassHolder>,
    ) -> Box<Self> {
        Box::new(Self {
            route,
            label,
            address,
            hits: screening.hits,
            visit,
            candidates: screening.candidates,
            exceeded: Vec::new(),
            prompt: screening.prompt,
            charges_with_pass: screening.charges_with_pass,
            waiver: None,
            holders,
            search: None,
            write: None,
            ticket: None,
            set_cookie: None,
            is_grpc: false,
            succeeded: false,
            forwarded_us: 0,
            target: Vec::new(),
            holds: Vec::new(),
            certain_refusal: None,
            phase: Phase::Screened,
            renew_us: None,
        })
    }

    pub fn empty(&self) -> Option<&Empty> {
        self.route.as_ref()?.empty.as_ref()
    }

    /// Whether its result is counted. A miss from a cache says nothing about the content.
    pub fn judges_result(&self) -> bool {
        self.empty().is_some_and(|empty| empty.gate.mode != Mode::Off) && self.cache_only().is_none()
    }

    pub fn cache_only(&self) -> Option<&GateHit> {
        self.hits.iter().find(|hit| hit.sends_to_cache())
    }

    pub fn is_refused(&self) -> bool {
        self.hits.iter().any(GateHit::stops)
    }

    pub fn is_guess(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.is_guess())
    }

    pub fn schedule_renewal(&mut self, now: Time) {
        let slots = self.holds.iter().filter(|hold| hold.is_slot());
        self.renew_us = slots.map(|hold| now.us() + hold.charge.meter().window_ms * 1000 / 3).min();
    }

    pub fn alarm_us(&self) -> Option<u64> {
        let delay = if let Phase::Delayed { until_us } = self.phase { Some(until_us) } else { None };
        delay.into_iter().chain(self.renew_us).min()
    }

    pub fn is_over(&self) -> bool {
        match self.phase {
            Phase::Forwarded => {
                let edits =
                    self.write.is_some() || !self.holders.is_empty() || self.hits.iter().any(GateHit::warns);
                self.holds.is_empty()
                    && !edits
                    && self.search.is_none()
                    && !self.judges_result()
                    && self.cache_only().is_none()
            }
            Phase::Answered => self.renew_us.is_none(),
            _ => false,
        }
    }
}
