//! What a root and its streams share, and how a request is put to the engine.

use std::rc::Rc;

use nilgate_engine::base::{
    BUSY_TICK_MS, Body, Headers, IDLE_TICK_MS, Peer, Proxies, Request, RouteHint, StreamId, Time,
};
use nilgate_engine::edge::{Edge, Step};
use nilgate_engine::policy::{Policy, RouteChoice};
use rustc_hash::FxHashSet;

use crate::abi::Map;
use crate::bodies::BodyProbe;
use crate::entry::{self, Entry, Handover};
use crate::shared::Shared;
use crate::waker::Waker;
use crate::{envoy, forwarding, pairs};

pub struct Worker {
    pub edge: Edge,
    /// The requests that wait for a ruling.
    pub held: FxHashSet<StreamId>,
    pub probe: BodyProbe,
    pub waker: Waker,
    entry: Entry,
    /// `None` leaves the client's address and scheme to Envoy.
    proxies: Option<Proxies>,
    ticks_fast: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FilterStatus {
    Passes,
    /// It passes on to the entry for bodies.
    Offered,
    /// It waits, or has been answered.
    Stops,
}

impl Worker {
    pub fn new(policy: Policy, proxies: Option<Proxies>) -> Self {
        envoy::tick_every(IDLE_TICK_MS);
        let mut edge = Edge::new(policy, Rc::new(Shared::default()), &envoy::random());
        edge.name_envoy(&String::from_utf8_lossy(
            &envoy::property(&["xds", "node", "id"]).unwrap_or_default(),
        ));
        Self {
            edge,
            held: FxHashSet::default(),
            probe: BodyProbe::default(),
            waker: Waker::default(),
            entry: Entry::new(),
            proxies,
            ticks_fast: false,
        }
    }

    pub fn on_request_headers(&mut self, stream: StreamId, end_of_stream: bool) -> FilterStatus {
        let (is_for_bodies, max_body) = (self.entry.is_for_bodies(), self.edge.policy().max_body);
        if is_for_bodies && end_of_stream {
            return FilterStatus::Passes;
        }
        with_request(|mut request| {
            request.body = Body::announced(&request.headers, end_of_stream, max_body);
            let is_shared = request.body == Body::Pending && self.entry.is_one_of_two();
            let mut choice = None;
            let is_mine = match is_shared.then(Handover::get) {
                None => !is_for_bodies,
                Some(None) => !is_for_bodies || self.edge.reads_body(&request),
                Some(Some(Handover::Offered(offered_by))) => {
                    choice = entry::take_route(offered_by);
                    is_for_bodies
                }
                Some(Some(Handover::Taken)) => false,
            };
            if !is_mine {
                return FilterStatus::Passes;
            }
            for name in request.headers.remove_reserved() {
                envoy::remove_header(Map::Request, name);
            }
            let status = self.decide(stream, request, choice, is_shared && !is_for_bodies);
            if is_shared {
                (if status == FilterStatus::Offered { Handover::Offered(stream) } else { Handover::Taken })
                    .set();
            }
            status
        })
    }

    /// Ends a request's wait for its body.
    pub fn on_request_body(&mut self, stream: StreamId, body: Body<'_>) -> FilterStatus {
        with_request(|request| self.decide(stream, Request { body, ..request }, None, false))
    }

    /// Ends the wait of up to `most` requests whose bodies are given up, or withheld. This changes the host's context.
    pub fn give_up_bodies(&mut self, most: usize, now_us: u64) {
        let withheld = self.probe.withheld(self.edge.awaited_bodies(), most);
        let mut withheld = withheld.into_iter().map(|stream| (stream, Body::Withheld));
        for _ in 0..most {
            let Some((stream, body)) =
                withheld.next().or_else(|| self.edge.give_up_body(Time::from_us(now_us)))
            else {
                return;
            };
            if !envoy::enter(stream) {
                self.edge.forget_body(stream);
            } else if self.on_request_body(stream, body) == FilterStatus::Passes {
                envoy::resume_request();
            }
        }
    }

    /// Has the root run when the engine next needs it.
    pub fn schedule(&mut self, now_us: u64) {
        if self.edge.has_work(Time::from_us(now_us)) {
            self.waker.wake();
        }
        if !self.ticks_fast {
            self.adjust_ticks(now_us);
        }
    }

    pub fn adjust_ticks(&mut self, now_us: u64) {
        let is_busy =
            self.edge.is_busy(Time::from_us(now_us)) || self.probe.is_in_doubt(self.edge.awaited_bodies());
        if std::mem::replace(&mut self.ticks_fast, is_busy) != is_busy {
            envoy::tick_every(if is_busy { BUSY_TICK_MS } else { IDLE_TICK_MS });
        }
    }

    fn decide(
        &mut self,
        stream: StreamId,
        mut request: Request<'_>,
        choice: Option<RouteChoice>,
        can_offer: bool,
    ) -> FilterStatus {
        if let Some(proxies) = &self.proxies {
            forwarding::correct(proxies, &mut request);
        }
        let now_us = envoy::now_us();
        self.edge.compare_clocks(Time::from_us(now_us), envoy::steady_us());
        let step = match choice {
            Some(choice) => self.edge.take_over(stream, &request, choice, Time::from_us(now_us)),
            None => self.edge.on_request(stream, &request, Time::from_us(now_us)),
        };
        let status = match step {
            Step::Decided(decision) if envoy::carry_out(Map::Request, &decision) => FilterStatus::Passes,
            Step::Decided(_) => FilterStatus::Stops,
            Step::Wait => {
                self.held.insert(stream);
                FilterStatus::Stops
            }
            Step::ReadBody if can_offer => {
                entry::offer_route(stream, self.edge.forget_body(stream));
                FilterStatus::Offered
            }
            Step::ReadBody => FilterStatus::Stops,
        };
        self.schedule(now_us);
        status
    }
}

fn with_request<T>(decide: impl FnOnce(Request<'_>) -> T) -> T {
    let headers = envoy::headers(Map::Request);
    let metadata = envoy::try_property("xds\0route_metadata\0filter_metadata\0nilgate");
    let source = envoy::try_property("source\0address").unwrap_or_default();
    decide(Request {
        headers: Headers(pairs::decode(&headers).unwrap_or_default()),
        peer: Peer::parse(&source.unwrap_or_default()),
        route: match &metadata {
            Ok(None) => RouteHint::None,
            Ok(Some(fields)) => route_hint(fields).unwrap_or(RouteHint::Unreadable),
            Err(()) => RouteHint::Unreadable,
        },
        body: Body::Pending,
        attribute: &envoy::property,
    })
}

fn route_hint(metadata: &[u8]) -> Option<RouteHint<'_>> {
    let fields = Headers(pairs::decode(metadata)?);
    fields.get("config").map(RouteHint::Config).or_else(|| fields.get("route").map(RouteHint::Name))
}
