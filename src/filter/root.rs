//! One policy on one worker: reads it, makes its callouts, and releases the requests that waited.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nilgate_engine::edge::Output;
use nilgate_engine::link::CallId;
use nilgate_engine::policy::Policy;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};

use crate::envoy;
use crate::stream::Stream;
use crate::worker::{Fate, Worker};

/// No answer of a limiter's is near this; something else may be behind its cluster.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Envoy carries out what a callback asked for once it returns, each action nested inside the one before.
/// A few hundred overflow V8's stack, which kills the VM.
const MAX_RELEASES: usize = 32;

pub struct Root {
    id: u32,
    /// `None` until configured, and once released.
    worker: Option<Rc<RefCell<Worker>>>,
    /// By token.
    calls: BTreeMap<u32, CallId>,
    /// Replaced by a reload, but with something still to tell the limiter.
    is_retiring: bool,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None, calls: BTreeMap::new(), is_retiring: false }
    }

    /// Handles an event, then does all that is due.
    fn run(&mut self, event: impl FnOnce(&mut Worker, u64)) {
        let Some(worker) = self.worker.clone() else { return };
        let (worker, now_us) = (&mut *worker.borrow_mut(), envoy::now_us());
        event(worker, now_us);
        if self.is_retiring && worker.edge.is_drained() {
            self.stop();
            return envoy::release_root();
        }
        let mut releases = 0;
        while let Some(output) = worker.edge.poll(now_us) {
            match output {
                Output::Rule(stream, ruling) => {
                    let waits = worker.held.remove(&stream) && envoy::enter(stream);
                    if waits && envoy::carry_out(MapType::HttpRequestHeaders, &ruling) {
                        envoy::resume_request();
                    }
                    releases += 1;
                    if releases == MAX_RELEASES {
                        worker.waker.wake();
                        break;
                    }
                }
                Output::Call(callout) => {
                    envoy::enter(self.id);
                    match worker.edge.policy().limiter.as_ref().and_then(|it| envoy::call(it, &callout)) {
                        Some(token) => drop(self.calls.insert(token, callout.id)),
                        None => worker.edge.on_answer(callout.id, None, &[], now_us),
                    }
                }
            }
        }
        worker.schedule(now_us);
    }

    fn stop(&mut self) {
        envoy::tick_every(0);
        self.worker = None;
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let (text, variables) = (envoy::buffer(BufferType::PluginConfiguration, size), envoy::environment());
        match Policy::parse(&String::from_utf8_lossy(&text), &|name| variables.get(name).cloned()) {
            Ok(policy) => self.worker = Some(Rc::new(RefCell::new(Worker::new(policy)))),
            Err(error) => {
                envoy::log(&format!("the policy is refused: {error}"));
                return false;
            }
        }
        true
    }

    fn on_queue_ready(&mut self, queue: u32) {
        self.run(|worker, _| worker.waker.on_woken(queue));
    }

    fn on_tick(&mut self) {
        self.run(|worker, now_us| {
            for (stream, body) in worker.bodies.hopeless(MAX_RELEASES, now_us) {
                if envoy::enter(stream) && worker.on_request_body(stream, body) == Fate::Passes {
                    envoy::resume_request();
                }
            }
            // Only a tick slows the ticks, or steady traffic would restart the timer for ever.
            worker.adjust_ticks(now_us);
        });
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream::new(id, self.worker.clone()?)))
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _: usize) {
        let Some(call) = self.calls.remove(&token) else { return };
        let status = (headers > 0).then(envoy::call_status).flatten();
        let body =
            status.map(|_| envoy::buffer(BufferType::HttpCallResponseBody, body_size.min(MAX_ANSWER_BYTES)));
        self.run(|worker, now_us| worker.edge.on_answer(call, status, &body.unwrap_or_default(), now_us));
    }

    fn on_done(&mut self) -> bool {
        self.is_retiring = self.worker.as_ref().is_some_and(|worker| !worker.borrow().edge.is_drained());
        if !self.is_retiring {
            self.stop();
        }
        !self.is_retiring
    }
}
