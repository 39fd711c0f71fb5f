//! One worker of an Envoy, with shared data in a map.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use nilgate_engine::base::{
    Body, Headers, Host, Peer, PolicyError, Request, Response, RouteHint, Signal, StreamId, Time,
};
use nilgate_engine::decision::{Decision, Edit};
use nilgate_engine::edge::{Edge, Step};
use nilgate_engine::policy::Policy;
use serde_json::Value;

pub const SECRET: &str = "a-secret-for-tests-0123456789abcdef";
/// Thursday 1 January 2026, at midnight UTC.
pub const START_MS: u64 = 1_767_225_600_000;
pub const DAY_MS: u64 = 86_400_000;

#[derive(Default)]
pub struct Memory {
    cells: RefCell<BTreeMap<String, (Vec<u8>, u32)>>,
    /// Outcomes and events.
    counts: RefCell<BTreeMap<&'static str, usize>>,
    pub log: RefCell<Vec<String>>,
    /// The latest size of an adaptive limit.
    pub limit: Cell<u32>,
    pub held_bytes: Cell<i64>,
    pub anomalous: RefCell<BTreeSet<&'static str>>,
}

impl Memory {
    pub fn count(&self, name: &str) -> usize {
        self.counts.borrow().get(name).copied().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.cells.borrow().iter().map(|(name, (value, _))| name.len() + value.len()).sum()
    }
}

impl Host for Memory {
    fn load(&self, cell: &str) -> (Vec<u8>, u32) {
        self.cells.borrow().get(cell).cloned().unwrap_or_default()
    }

    fn store(&self, cell: &str, value: &[u8], version: u32) -> bool {
        let mut cells = self.cells.borrow_mut();
        let cell = cells.entry(cell.to_owned()).or_default();
        let is_current = cell.1 == version;
        if is_current {
            *cell = (value.to_vec(), version + 1);
        }
        is_current
    }

    fn signal(&self, signal: Signal<'_>) {
        match signal {
            Signal::Decision { outcome, .. } => {
                *self.counts.borrow_mut().entry(outcome.label()).or_default() += 1
            }
            Signal::Event(name) => *self.counts.borrow_mut().entry(name).or_default() += 1,
            Signal::Log(line) => self.log.borrow_mut().push(line.to_owned()),
            Signal::Limit { size, .. } => self.limit.set(size),
            Signal::Anomaly { sign, is_on: true, .. } => drop(self.anomalous.borrow_mut().insert(sign)),
            Signal::Anomaly { sign, .. } => drop(self.anomalous.borrow_mut().remove(sign)),
            Signal::HeldBytes { change } => self.held_bytes.set(self.held_bytes.get() + change),
            Signal::Outage(_) => {}
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    headers: Vec<(String, Vec<u8>)>,
    address: String,
    body: Vec<u8>,
}

pub fn get(target: impl AsRef<[u8]>) -> Call {
    call("GET", target)
}

pub fn call(method: &str, target: impl AsRef<[u8]>) -> Call {
    let call = Call { headers: Vec::new(), address: "198.51.100.1:1".into(), body: Vec::new() };
    call.header(":method", method).header(":path", target)
}

impl Call {
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), value.as_ref().to_vec()));
        self
    }

    pub fn from(self, client: u32) -> Self {
        Self { address: format!("{}:1", std::net::Ipv4Addr::from(0x0b00_0000 + client)), ..self }
    }

    pub fn at(self, address: &str) -> Self {
        Self { address: std::net::SocketAddr::new(address.parse().unwrap(), 1).to_string(), ..self }
    }

    pub fn request<'a>(&'a self, body: Body<'a>) -> Request<'a> {
        Request {
            headers: Headers(
                self.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect(),
            ),
            peer: Peer::parse(self.address.as_bytes()),
            route: RouteHint::None,
            body,
            attribute: &|_| None,
        }
    }

    pub fn body(self, kind: &str, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().to_vec(), ..self.header("content-type", kind) }
    }
}

pub struct Sim {
    pub edge: Edge,
    pub memory: Rc<Memory>,
    pub now_us: u64,
    /// The last request's.
    pub stream: StreamId,
}

pub fn parse(text: &str) -> Result<Policy, PolicyError> {
    Policy::parse(text, &|name| (name != "UNSET").then(|| SECRET.to_owned()))
}

impl Sim {
    pub fn new(policy: &Value) -> Self {
        let memory = Rc::new(Memory::default());
        let edge = Edge::new(parse(&policy.to_string()).unwrap(), memory.clone(), b"seed");
        Self { edge, memory, now_us: START_MS * 1000, stream: 0 }
    }

    pub fn reload(&mut self, policy: &Value) {
        self.edge = Edge::new(parse(&policy.to_string()).unwrap(), self.memory.clone(), b"another seed");
    }

    pub fn now(&self) -> Time {
        Time::from_us(self.now_us)
    }

    pub fn wait_ms(&mut self, ms: u64) {
        self.now_us += ms * 1000;
    }

    pub fn begin(&mut self, call: &Call) -> Step {
        self.stream += 1;
        self.present(self.stream, call, Body::Whole(&call.body))
    }

    /// With `body` in place of the call's own.
    pub fn present(&mut self, stream: StreamId, call: &Call, body: Body<'_>) -> Step {
        self.now_us += 1;
        self.edge.on_request(stream, &call.request(body), self.now())
    }

    /// The rulings on the request, and on the origin's answer if it got one.
    pub fn exchange(&mut self, call: &Call, status: u16) -> (Decision, Decision) {
        self.exchange_with(call, status, &[])
    }

    pub fn exchange_with(
        &mut self,
        call: &Call,
        status: u16,
        headers: &[(&str, &str)],
    ) -> (Decision, Decision) {
        let Step::Decided(decision) = self.begin(call) else { panic!("the request waits") };
        (decision, self.respond(status, headers, 0))
    }

    /// Answers the last request as if that took `took_ms`, and leaves the clock alone.
    pub fn respond(&mut self, status: u16, headers: &[(&str, &str)], took_ms: u64) -> Decision {
        let (status, then_us) = (status.to_string(), self.now_us + took_ms * 1000);
        let all = [(":status", &*status)].into_iter().chain(headers.iter().copied());
        let headers = Headers(all.map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect());
        let answer = self.edge.on_response(
            self.stream,
            &Response { headers, from_origin: true, has_body: false },
            Time::from_us(then_us),
        );
        self.edge.on_end(self.stream, Time::from_us(then_us));
        answer
    }

    /// The reason for its refusal, or "passed".
    pub fn send(&mut self, call: &Call) -> &'static str {
        reason(&self.exchange(call, 200).0)
    }

    pub fn send_all(&mut self, calls: impl IntoIterator<Item = Call>) -> Vec<&'static str> {
        calls.into_iter().map(|call| self.send(&call)).collect()
    }
}

pub fn reason(decision: &Decision) -> &'static str {
    decision.reply.as_ref().map_or(if decision.drops { "dropped" } else { "passed" }, |reply| reply.reason)
}

/// A header of the reply, or one that the ruling sets.
pub fn header<'a>(decision: &'a Decision, wanted: &str) -> Option<&'a str> {
    let edits = decision.edits.iter().filter_map(|edit| match edit {
        Edit::Set(name, value) | Edit::Add(name, value) => Some((name, &**value)),
        Edit::Remove(_) => None,
    });
    let replied =
        decision.reply.iter().flat_map(|reply| &reply.headers).map(|(name, value)| (name, &**value));
    edits.chain(replied).find(|(name, _)| **name == wanted).map(|(_, value)| value)
}
