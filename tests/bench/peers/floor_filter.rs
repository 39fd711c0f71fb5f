//! nilgate's own host calls, with no decision between them: what a row costs before any of the engine.
//!
//! It reads each request. Under a policy with a limiter it then holds it for an empty batch, which needs no Redis.
//! In the namespace `refusing` it sends one fixed 429. It resumes a whole batch at once, so give it few connections.

#![allow(dead_code, clippy::unwrap_used)]

#[path = "../../../src/filter/abi.rs"]
mod abi;
#[path = "../../../src/filter/envoy.rs"]
mod envoy;
#[path = "../../../src/filter/pairs.rs"]
mod pairs;
#[path = "../../../src/filter/waker.rs"]
mod waker;

use std::cell::RefCell;
use std::mem::{ManuallyDrop, take};

use abi::{Buffer, Map};
use nilgate_engine::decision::{Decision, GateHit};
use nilgate_engine::edge::{CallId, Callout};
use nilgate_engine::policy::Policy;
use nilgate_engine::protocol::BATCH_PATH;

struct Floor {
    root: u32,
    policy: Policy,
    refusal: Option<Decision>,
    counter: u32,
    waker: waker::Waker,
    queued: Vec<u32>,
    asked: Vec<u32>,
}

thread_local! {
    static FLOOR: RefCell<Option<Floor>> = const { RefCell::new(None) };
}

fn with_floor<T>(call: impl FnOnce(&mut Floor) -> T) -> T {
    FLOOR.with_borrow_mut(|floor| call(floor.as_mut().unwrap()))
}

impl Floor {
    fn ask(&mut self) {
        if self.asked.is_empty() && !self.queued.is_empty() {
            self.asked = take(&mut self.queued);
            let body = br#"{"namespace":"floor"}"#.into();
            let callout = Callout { id: CallId::Batch(0), path: BATCH_PATH, body, timeout_ms: 2000 };
            envoy::enter(self.root);
            envoy::call(self.policy.limiter.as_ref().unwrap(), &callout).unwrap();
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_configure(root: u32, size: usize) -> u32 {
    let (text, variables) = (envoy::buffer(Buffer::Policy, size), envoy::environment());
    let policy = Policy::parse(str::from_utf8(&text).unwrap(), &|name| variables.get(name).cloned()).unwrap();
    let limit = policy.routes[0].gates.limits().next().unwrap();
    let findings = [GateHit::over_limit(&limit.gate, limit.meter(), limit.meter().window_ms)];
    let refusal = (&*policy.namespace == "refusing").then(|| Decision::from_hits("content", &findings));
    let (counter, (waker, queued, asked)) = (envoy::define_counter("floor").unwrap(), Default::default());
    FLOOR.set(Some(Floor { root, policy, refusal, counter, waker, queued, asked }));
    true.into()
}

/// Returns whether the request stops.
#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_headers(stream: u32, _: usize, _: u32) -> u32 {
    envoy::headers(Map::Request);
    let _ = envoy::try_property("xds\0route_metadata\0filter_metadata\0nilgate");
    let _ = envoy::try_property("source\0address");
    envoy::now_us();
    with_floor(|floor| {
        envoy::increment(floor.counter);
        if let Some(refusal) = &floor.refusal {
            return !envoy::carry_out(Map::Request, refusal);
        }
        if floor.policy.limiter.is_some() {
            floor.queued.push(stream);
            if floor.asked.is_empty() {
                floor.waker.wake();
            }
        }
        floor.policy.limiter.is_some()
    })
    .into()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_queue_ready(_: u32, queue: u32) {
    with_floor(|floor| {
        floor.waker.on_woken(queue);
        floor.ask();
    });
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_http_call_response(_: u32, _: u32, _: usize, size: usize, _: usize) {
    assert_eq!(envoy::status(Map::Answer), Some(200));
    envoy::buffer(Buffer::Answer, size);
    with_floor(|floor| {
        take(&mut floor.asked)
            .into_iter()
            .filter(|it| envoy::enter(*it))
            .for_each(|_| envoy::resume_request());
        floor.ask();
    });
}

// Other routes need these, and a module exports a callback for all requests or for none.

#[unsafe(no_mangle)]
extern "C" fn proxy_on_context_create(_: u32, _: u32) {}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_headers(_: u32, _: usize, _: u32) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_body(_: u32, _: usize, _: u32) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_done(_: u32) -> u32 {
    true.into()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_memory_allocate(size: usize) -> *mut u8 {
    ManuallyDrop::new(Vec::with_capacity(size)).as_mut_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_abi_version_0_2_1() {}
