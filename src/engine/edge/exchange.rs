//! What is remembered of one request between events.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::throttling::Ticket;
use crate::ban::Suspect;
use crate::challenge::{Holder, Prompt};
use crate::claim::Claim;
use crate::existence::{Search, Write};
use crate::link::LateCharge;
use crate::policy::{Count, Empty, Mode, Route};
use crate::protocol::Verdict;
use crate::ruling::Finding;
use crate::screening::Screening;
use crate::tracker::Visit;

pub struct Exchange {
    pub route: Option<Arc<Route>>,
    pub label: Arc<str>,
    pub address: IpAddr,
    pub findings: Vec<Finding>,
    pub visit: Option<Visit>,
    pub suspects: Vec<Suspect>,
    /// The claims that did not fit, beyond doubt, each with the index of its finding.
    pub exceeded: Vec<(usize, Claim)>,
    pub prompt: Option<Box<Prompt>>,
    /// Counted if nothing but a challenge stops the request.
    pub claims_with_pass: Vec<Claim>,
    /// Set while those are counted.
    pub waiver: Option<Waiver>,
    /// One for each challenge whose pass the origin may grant.
    pub holders: Vec<Holder>,
    pub search: Option<Box<Search>>,
    /// Set if the request may make something, and the response name new IDs.
    pub write: Option<Box<Write>>,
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
    pub exceeded: Vec<Claim>,
}

pub enum Phase {
    Screened,
    Asking(Rc<[Claim]>),
    /// Admitted by a leaky bucket, or waiting for its turn in the throttle.
    Delayed {
        until_us: u64,
    },
    Forwarded,
    /// The response so far, which may yet prove an empty result.
    Watching(Vec<u8>),
    Answered,
}

/// An admitted request's claim, where its end changes the count.
pub struct Hold {
    pub claim: Claim,
    /// When this Envoy's table was charged, and when Redis was.
    pub local_ms: Option<u64>,
    pub remote_ms: Option<u64>,
    /// Set if the request went on without a verdict that may yet come.
    pub late: Option<Rc<Cell<LateCharge>>>,
}

impl Exchange {
    pub fn new(
        route: Option<Arc<Route>>,
        label: Arc<str>,
        address: IpAddr,
        screening: Screening,
        visit: Option<Visit>,
        holders: Vec<Holder>,
    ) -> Box<Self> {
        Box::new(Self {
            route,
            label,
            address,
            findings: screening.findings,
            visit,
            suspects: screening.suspects,
            exceeded: Vec::new(),
            prompt: screening.prompt,
            claims_with_pass: screening.claims_with_pass,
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

    pub fn cache_only(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.sends_to_cache())
    }

    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(Finding::stops)
    }

    pub fn is_guess(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.is_guess())
    }

    pub fn schedule_renewal(&mut self, now_us: u64) {
        let slots = self.holds.iter().filter(|hold| hold.is_slot());
        self.renew_us = slots.map(|hold| now_us + hold.claim.meter().window_ms * 1000 / 3).min();
    }

    pub fn alarm_us(&self) -> Option<u64> {
        let delay = if let Phase::Delayed { until_us } = self.phase { Some(until_us) } else { None };
        delay.into_iter().chain(self.renew_us).min()
    }

    pub fn is_over(&self) -> bool {
        match self.phase {
            Phase::Forwarded => {
                let edits = self.write.is_some()
                    || !self.holders.is_empty()
                    || self.findings.iter().any(Finding::warns);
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

impl Hold {
    /// `local_ms` has the time of each claim's charge here; `verdict` has Redis's if `remote`.
    pub fn all(claims: &[Claim], verdict: &Verdict, local_ms: &[u64], remote: bool) -> Vec<Self> {
        let matters = |claim: &Claim| {
            let limit = &claim.limit;
            limit.follows_load()
                || limit.holds_slots()
                || !matches!(limit.count, Count::Requests)
                || !limit.reset_on.is_empty()
        };
        let hold = |(index, claim): (usize, &Claim)| {
            let time = |times: &[u64]| times.get(index).copied().filter(|_| claim.is_spent(claims, verdict));
            Self {
                claim: claim.clone(),
                local_ms: time(local_ms),
                remote_ms: time(&verdict.at_ms).filter(|_| remote),
                late: None,
            }
        };
        claims.iter().enumerate().filter(|(_, claim)| matters(claim) && !claim.is_look).map(hold).collect()
    }

    pub fn is_slot(&self) -> bool {
        self.claim.limit.holds_slots() && self.local_ms.is_some()
    }
}
