//! nilgate's own host calls, with no decision between them: what a row costs before any of the engine.
//!
//! It reads each request. Under a policy with a limiter it then holds it for an empty batch, which needs no Redis.
//! In the namespace `refusing` it sends one fixed 429. It resumes a whole batch at once, so give it few connections.

#![allow(dead_code, clippy::unwrap_used)]

#[path = "../../../src/filter/envoy.rs"]
mod envoy;
#[path = "../../../src/filter/pairs.rs"]
mod pairs;
#[path = "../../../src/filter/raw.rs"]
mod raw;
#[path = "../../../src/filter/system.rs"]
mod system;
#[path = "../../../src/filter/waker.rs"]
mod waker;

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;

use nilgate_engine::decision::{Decision, GateHit};
use nilgate_engine::edge::{CallId, Callout};
use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::BATCH_PATH;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, BufferType, ContextType, MapType, MetricType};
use waker::Waker;

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|id| Box::new(Root { id, floor: None }));
}}

struct Root {
    id: u32,
    floor: Option<Rc<RefCell<Floor>>>,
}

struct Stream {
    id: u32,
    floor: Rc<RefCell<Floor>>,
}

/// What a root and its streams share.
struct Floor {
    policy: Policy,
    refusal: Option<Decision>,
    counter: u32,
    waker: Waker,
    /// The requests that wait for the next batch.
    queued: Vec<u32>,
    /// The requests in the batch in flight.
    asked: Vec<u32>,
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let text = envoy::buffer(BufferType::PluginConfiguration, size);
        let variables = system::environment();
        let policy = Policy::parse(str::from_utf8(&text).unwrap(), &|name| variables.get(name).cloned());
        self.floor = Some(Rc::new(RefCell::new(Floor::new(policy.unwrap()))));
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream { id, floor: self.floor.clone()? }))
    }

    fn on_queue_ready(&mut self, _queue: u32) {
        let mut floor = self.floor.as_ref().unwrap().borrow_mut();
        floor.waker.reset();
        floor.ask(self.id);
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, _token: u32, _headers: usize, body_size: usize, _trailers: usize) {
        assert_eq!(envoy::status(MapType::HttpCallResponseHeaders), Some(200));
        envoy::buffer(BufferType::HttpCallResponseBody, body_size);
        let mut floor = self.floor.as_ref().unwrap().borrow_mut();
        for stream in take(&mut floor.asked) {
            if envoy::enter(stream) {
                envoy::resume_request();
            }
        }
        floor.ask(self.id);
    }
}

impl Context for Stream {}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _headers: usize, _end_of_stream: bool) -> Action {
        raw::headers(MapType::HttpRequestHeaders);
        envoy::property(&["xds", "route_metadata", "filter_metadata", "nilgate"]);
        envoy::property(&["source", "address"]);
        envoy::now();
        system::steady_us();
        let mut floor = self.floor.borrow_mut();
        envoy::add_to_metric(floor.counter, 1);
        if let Some(refusal) = &floor.refusal {
            return envoy::carry_out(MapType::HttpRequestHeaders, refusal);
        }
        if floor.policy.limiter.is_none() {
            return Action::Continue;
        }
        floor.queued.push(self.id);
        if floor.asked.is_empty() {
            floor.waker.wake();
        }
        Action::Pause
    }
}

impl Floor {
    fn new(policy: Policy) -> Self {
        let mut refusal = None;
        if &*policy.namespace == "refusing" {
            let limit = policy.routes[0].gates.limits().next().unwrap();
            let hit = GateHit::over_limit(&limit.gate, limit.meter(), limit.meter().window_ms);
            refusal = Some(Decision::from_hits("content", &[hit]));
        }
        let counter = envoy::define_metric(MetricType::Counter, "floor").unwrap();
        Self { policy, refusal, counter, waker: Waker::default(), queued: Vec::new(), asked: Vec::new() }
    }

    /// Sends an empty batch for the queued requests, unless one is in flight.
    fn ask(&mut self, root: u32) {
        if self.asked.is_empty() && !self.queued.is_empty() {
            self.asked = take(&mut self.queued);
            let body = br#"{"namespace":"floor"}"#.into();
            let callout = Callout { id: CallId::Batch(0), path: BATCH_PATH, body, timeout_ms: 2000 };
            envoy::enter(root);
            envoy::call(self.policy.limiter.as_ref().unwrap(), &callout).unwrap();
        }
    }
}
