//! What a root and its streams share, and how a request is put to the engine.

use std::collections::VecDeque;
use std::rc::Rc;

use nilgate_engine::base::{
    BUSY_TICK_MS, Body, Headers, IDLE_TICK_MS, Peer, Proxies, Request, RouteHint, StreamId, Time,
};
use nilgate_engine::decision::Decision;
use nilgate_engine::edge::{Edge, Step};
use nilgate_engine::policy::{Policy, RouteChoice};
use proxy_wasm::types::{Action, BufferType, MapType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::bodies::BodyProbe;
use crate::entry::{self, Entry, Handover};
use crate::shared::EnvoyHost;
use crate::waker::Waker;
use crate::{envoy, forwarding, pairs, raw, system};

pub struct Worker {
    pub edge: Edge,
    /// The requests that wait for a decision.
    pub held: FxHashSet<StreamId>,
    /// Those of `held` that are to be dropped, each in a callback of its own.
    drops: VecDeque<(StreamId, Decision)>,
    /// The requests whose headers go on before their bodies are read.
    pub ahead: FxHashMap<StreamId, Ahead>,
    pub probe: BodyProbe,
    pub waker: Waker,
    entry: Entry,
    /// Tells its policy from that of another entry.
    digest: u32,
    /// The trusted proxies. `None` leaves the client's address and scheme to Envoy.
    proxies: Option<Proxies>,
    ticks_fast: bool,
    /// When the two clocks were last compared.
    compared_at: Time,
}

pub struct Ahead {
    /// A copy, as Envoy does not show them once they have gone.
    headers: Vec<u8>,
    /// The body's size so far, and whether that is all, if some came while the headers were held. Only an entry with
    /// `allow_on_headers_stop_iteration` sees that.
    pub early_body: Option<(usize, bool)>,
}

/// What becomes of a request in this entry.
#[derive(Clone, Copy, PartialEq)]
pub enum FilterStatus {
    Passes,
    /// It passes on to the entry for bodies.
    Offered,
    /// It waits, or has been answered.
    Stops,
}

impl FilterStatus {
    pub fn action(self) -> Action {
        match self {
            Self::Passes | Self::Offered => Action::Continue,
            Self::Stops => Action::Pause,
        }
    }
}

impl Worker {
    pub fn new(policy: Policy, proxies: Option<Proxies>) -> Self {
        envoy::tick_every(IDLE_TICK_MS);
        let mut edge = Edge::new(policy, Rc::new(EnvoyHost::default()), &system::random());
        let node = envoy::property(&["xds", "node", "id"]).unwrap_or_default();
        edge.name_envoy(&String::from_utf8_lossy(&node));
        Self {
            digest: edge.policy().digest().short(),
            edge,
            held: FxHashSet::default(),
            ahead: FxHashMap::default(),
            drops: VecDeque::new(),
            probe: BodyProbe::default(),
            waker: Waker::default(),
            entry: Entry::new(),
            proxies,
            ticks_fast: false,
            compared_at: Time::default(),
        }
    }

    pub fn on_request_headers(&mut self, stream: StreamId, end_of_stream: bool) -> FilterStatus {
        let is_for_bodies = self.entry.is_for_bodies();
        if is_for_bodies && end_of_stream {
            return FilterStatus::Passes;
        }
        with_request(&raw::headers(MapType::HttpRequestHeaders), |mut request| {
            request.body = Body::announced(&request.headers, end_of_stream, self.edge.policy().max_body);
            if request.body == Body::Pending && self.entry.is_one_of_two() {
                return self.decide_in_one_entry(stream, request);
            }
            if is_for_bodies || !self.claim(&request) {
                return FilterStatus::Passes;
            }
            if request.body == Body::Pending {
                request.body = Body::BehindHeaders;
            }
            remove_reserved_headers(&mut request);
            self.decide(stream, request, None, false)
        })
    }

    /// Takes note of an awaited body that has `size` bytes by now, and decides the request if it can wait no longer.
    pub fn on_body_data(&mut self, stream: StreamId, size: usize, is_last: bool) -> FilterStatus {
        match self.edge.on_body_data(stream, size) {
            Some(body) => self.on_request_body(stream, body),
            None if is_last => {
                let body = envoy::buffer(BufferType::HttpRequestBody, size);
                self.on_request_body(stream, Body::Whole(&body))
            }
            None => {
                self.schedule(envoy::now());
                FilterStatus::Stops
            }
        }
    }

    /// Ends a request's wait for its body.
    fn on_request_body(&mut self, stream: StreamId, body: Body<'_>) -> FilterStatus {
        with_request(&self.headers_of(stream), |request| {
            self.decide(stream, Request { body, ..request }, None, false)
        })
    }

    /// Has the decision on a request carried out, if it still waits. This changes the host's context.
    pub fn release(&mut self, stream: StreamId, decision: Decision) {
        if decision.drops {
            self.drops.push_back((stream, decision));
            self.waker.wake();
        } else {
            self.carry_out(stream, &decision);
        }
    }

    /// Drops one request, and returns whether there was one. The callback must then release no other: a drop can make
    /// Envoy close the whole connection, and Envoy crashes if a release on that connection is under way.
    pub fn drop_next(&mut self) -> bool {
        let Some((stream, decision)) = self.drops.pop_front() else { return false };
        self.carry_out(stream, &decision);
        self.waker.wake();
        true
    }

    /// Ends the wait of up to `most` requests whose bodies are withheld or given up. This changes the host's context.
    pub fn give_up_bodies(&mut self, most: usize, now: Time) {
        let withheld =
            self.probe.withheld(self.edge.awaited_bodies(), |it| self.ahead.contains_key(&it), most);
        for &stream in &withheld {
            self.go_without_body(stream, Body::BehindHeaders, now);
        }
        for _ in withheld.len()..most {
            let Some((stream, body)) = self.edge.give_up_body(now) else { return };
            self.go_without_body(stream, body, now);
        }
    }

    /// Returns the time of day, and lets the engine see whether it has stepped.
    pub fn read_clocks(&mut self) -> Time {
        let now = envoy::now();
        // A step that matters shows in the time of day too, so a busy worker is spared most of these host calls.
        if now.ms() != self.compared_at.ms() {
            self.compared_at = now;
            self.edge.compare_clocks(now, system::steady_us().unwrap_or(now.us()));
        }
        now
    }

    /// Has the root run when the engine next needs it.
    pub fn schedule(&mut self, now: Time) {
        if self.edge.has_work(now) {
            self.waker.wake();
        }
        if !self.ticks_fast {
            self.adjust_ticks(now);
        }
    }

    /// Makes the ticks fast while something waits on them, and slow otherwise.
    pub fn adjust_ticks(&mut self, now: Time) {
        let is_busy = self.edge.is_busy(now)
            || (self.entry.is_for_bodies() && self.probe.is_in_doubt(self.edge.awaited_bodies()));
        if self.ticks_fast != is_busy {
            self.ticks_fast = is_busy;
            envoy::tick_every(if is_busy { BUSY_TICK_MS } else { IDLE_TICK_MS });
        }
    }

    fn carry_out(&mut self, stream: StreamId, decision: &Decision) {
        if !self.held.remove(&stream) || !envoy::enter(stream) {
            return;
        }
        if envoy::carry_out(MapType::HttpRequestHeaders, decision) != Action::Continue {
            return;
        }
        // Resuming would release what has come of the body, unread.
        let status = match self.ahead.get(&stream).and_then(|ahead| ahead.early_body) {
            Some((size, is_last)) => self.on_body_data(stream, size, is_last),
            None => FilterStatus::Passes,
        };
        if status == FilterStatus::Passes {
            envoy::resume_request();
        }
    }

    /// Marks a request as this entry's. False if another, in any VM, has it under the same policy.
    fn claim(&self, request: &Request<'_>) -> bool {
        // The two host calls are spared where no other entry can want the request.
        if self.entry.is_generated() && request.body != Body::Pending {
            return true;
        }
        let own = Handover::Applied(self.digest);
        let is_mine = Handover::get().is_none_or(|other| other != own && other != Handover::Taken);
        if is_mine {
            own.set();
        }
        is_mine
    }

    /// The current request's headers: the copy, if they have gone ahead.
    fn headers_of(&mut self, stream: StreamId) -> Vec<u8> {
        self.ahead
            .remove(&stream)
            .map_or_else(|| raw::headers(MapType::HttpRequestHeaders), |ahead| ahead.headers)
    }

    /// Decides a request that both entries see, unless it is the other one's.
    fn decide_in_one_entry(&mut self, stream: StreamId, mut request: Request<'_>) -> FilterStatus {
        let is_for_bodies = self.entry.is_for_bodies();
        let mut choice = None;
        let is_mine = match Handover::get() {
            None => !is_for_bodies || self.edge.reads_body(&request),
            Some(Handover::Offered(offered_by)) => {
                choice = entry::take_route(offered_by);
                is_for_bodies
            }
            Some(Handover::Taken) => false,
            Some(Handover::Applied(digest)) => digest != self.digest && !is_for_bodies,
        };
        if !is_mine {
            return FilterStatus::Passes;
        }
        remove_reserved_headers(&mut request);
        let status = self.decide(stream, request, choice, !is_for_bodies);
        if status == FilterStatus::Offered {
            Handover::Offered(stream).set();
        } else {
            Handover::Taken.set();
        }
        status
    }

    /// Puts a request to the engine. `choice` is its route, if the main entry has already found that.
    fn present(
        &mut self,
        stream: StreamId,
        mut request: Request<'_>,
        choice: Option<RouteChoice>,
        now: Time,
    ) -> Step {
        if let Some(proxies) = &self.proxies {
            forwarding::correct(proxies, &mut request);
        }
        let step = match choice {
            Some(choice) => self.edge.take_over(stream, &request, choice, now),
            None => self.edge.on_request(stream, &request, now),
        };
        if request.body == Body::BehindHeaders && self.edge.body_follows(stream) {
            self.ahead.insert(
                stream,
                Ahead { headers: raw::headers(MapType::HttpRequestHeaders), early_body: None },
            );
        }
        step
    }

    /// Decides a request in its own callback.
    fn decide(
        &mut self,
        stream: StreamId,
        request: Request<'_>,
        choice: Option<RouteChoice>,
        can_offer: bool,
    ) -> FilterStatus {
        let now = self.read_clocks();
        let step = self.present(stream, request, choice, now);
        let status = match step {
            Step::Decided(decision) => match envoy::carry_out(MapType::HttpRequestHeaders, &decision) {
                Action::Continue => FilterStatus::Passes,
                _ => FilterStatus::Stops,
            },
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
        self.schedule(now);
        status
    }

    /// Decides, from the root, a request whose body will not be read. `body` says why.
    fn go_without_body(&mut self, stream: StreamId, body: Body<'_>, now: Time) {
        if !envoy::enter(stream) {
            self.edge.forget_body(stream);
            return;
        }
        self.held.insert(stream);
        let step = with_request(&self.headers_of(stream), |request| {
            self.present(stream, Request { body, ..request }, None, now)
        });
        if let Step::Decided(decision) = step {
            self.release(stream, decision);
        }
    }
}

/// Reads the rest of the current request from Envoy, and lends it to `decide`.
fn with_request<T>(headers: &[u8], decide: impl FnOnce(Request<'_>) -> T) -> T {
    let metadata = envoy::try_property(&["xds", "route_metadata", "filter_metadata", "nilgate"]);
    let source = envoy::property(&["source", "address"]).unwrap_or_default();
    decide(Request {
        headers: Headers(pairs::decode(headers).unwrap_or_default()),
        peer: Peer::parse(&source),
        route: match &metadata {
            Ok(None) => RouteHint::None,
            Ok(Some(fields)) => route_hint(fields),
            Err(_) => RouteHint::Unreadable,
        },
        body: Body::Pending,
        attribute: &envoy::property,
    })
}

fn route_hint(metadata: &[u8]) -> RouteHint<'_> {
    let fields = Headers(pairs::decode(metadata).unwrap_or_default());
    if let Some(config) = fields.get("config") {
        RouteHint::Config(config)
    } else if let Some(name) = fields.get("route") {
        RouteHint::Name(name)
    } else {
        RouteHint::Unreadable
    }
}

/// Removes a client's copies of the headers that only nilgate may send.
fn remove_reserved_headers(request: &mut Request<'_>) {
    for name in request.headers.remove_reserved() {
        raw::remove_header(MapType::HttpRequestHeaders, name);
    }
}
