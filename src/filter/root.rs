//! One policy on one worker: reads it, makes its callouts, and releases the requests that waited.

use std::cell::RefCell;
use std::rc::Rc;

use log::warn;
use nilgate_engine::base::{IDLE_TICK_MS, PROXIES_VARIABLE, Proxies, Time};
use nilgate_engine::edge::{CallId, Callout, Output};
use nilgate_engine::features::lists;
use nilgate_engine::policy::{Envelope, Policy};
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};
use rustc_hash::FxHashMap;

use crate::shared::EnvoyHost;
use crate::stream::{Stream, Unfiltered};
use crate::worker::Worker;
use crate::{envoy, protection, raw, system};

/// The most that is read of an answer. A limiter's are far smaller, but something else may be behind its cluster.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// The most requests that one callback releases. Envoy nests each release inside the one before, once the callback
/// has returned. A few hundred overflow V8's stack, which kills the VM.
const MAX_RELEASES: usize = 32;

pub struct Root {
    id: u32,
    /// `None` until a policy is accepted, and again once the root has stopped.
    worker: Option<Rc<RefCell<Worker>>>,
    /// The callouts in flight, by token.
    calls: FxHashMap<u32, CallId>,
    /// Whether a reload has replaced this policy.
    is_retiring: bool,
    /// Whether it lets everything by, as its policy is bad.
    is_unprotected: bool,
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        if envoy::property_is(&["plugin_root_id"], "lists") {
            let read = |most| envoy::buffer(BufferType::PluginConfiguration, most);
            return lists::unpack(&EnvoyHost::default(), &read(lists::HEAD_BYTES), || read(size)).is_some();
        }
        let text = envoy::buffer(BufferType::PluginConfiguration, size);
        let variables = system::environment();
        let Envelope { fail_open, policy } = Envelope::open(&String::from_utf8_lossy(&text));
        let policy = match Policy::parse(&policy, &|name| variables.get(name).cloned()) {
            Ok(policy) => policy,
            Err(error) if fail_open => {
                warn!("the policy is refused, and every request passes unchecked: {error}");
                self.is_unprotected = true;
                protection::report(false);
                envoy::tick_every(IDLE_TICK_MS);
                return true;
            }
            Err(error) => {
                warn!("the policy is refused: {error}");
                return false;
            }
        };
        protection::report(true);
        let mut proxies = None;
        if let Some(text) = variables.get(PROXIES_VARIABLE) {
            proxies = Proxies::parse(text);
            if proxies.is_none() {
                warn!("{PROXIES_VARIABLE} is neither a number nor a list of ranges");
                return false;
            }
        }
        let mut worker = Worker::new(policy, proxies);
        // Starts the clock, as a flood may come before the first tick.
        worker.edge.on_tick(envoy::now());
        self.worker = Some(Rc::new(RefCell::new(worker)));
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        match &self.worker {
            Some(worker) => Some(Box::new(Stream::new(id, worker.clone()))),
            None => Some(Box::new(Unfiltered)),
        }
    }

    fn on_queue_ready(&mut self, _queue: u32) {
        let Some(worker) = self.worker.clone() else { return };
        worker.borrow_mut().waker.reset();
        let has_dropped = worker.borrow_mut().drop_next();
        if !has_dropped {
            self.run(|_, _| {});
        }
    }

    fn on_tick(&mut self) {
        // The gauge is the whole Envoy's, and another entry may have cleared it.
        if self.is_unprotected {
            protection::report(false);
        }
        self.run(|worker, now| {
            worker.edge.on_tick(now);
            worker.give_up_bodies(MAX_RELEASES, now);
            // Only a tick slows the ticks, or steady traffic would restart the timer for ever.
            worker.adjust_ticks(now);
        });
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _trailers: usize) {
        let Some(call) = self.calls.remove(&token) else { return };
        if self.worker.is_none() {
            self.release_if_finished();
            return;
        }
        // A callout that failed has no headers, and the SDK panics on reading them.
        let status = if headers > 0 { envoy::status(MapType::HttpCallResponseHeaders) } else { None };
        let body = match status {
            Some(_) => envoy::buffer(BufferType::HttpCallResponseBody, body_size.min(MAX_ANSWER_BYTES)),
            None => Vec::new(),
        };
        self.run(|worker, now| worker.edge.on_answer(call, status, &body, now));
    }

    /// Retires the policy. Returns false to stay until the limiter has heard all that it should.
    fn on_done(&mut self) -> bool {
        self.is_retiring = true;
        if std::mem::take(&mut self.is_unprotected) {
            protection::report(true);
        }
        self.stop_if_drained();
        self.is_finished()
    }
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None, calls: FxHashMap::default(), is_retiring: false, is_unprotected: false }
    }

    /// Handles an event, then does all that is due.
    fn run(&mut self, event: impl FnOnce(&mut Worker, Time)) {
        let Some(worker) = self.worker.clone() else { return };
        let now = worker.borrow_mut().read_clocks();
        event(&mut worker.borrow_mut(), now);
        if self.is_retiring {
            self.stop_if_drained();
        }
        if self.worker.is_some() {
            self.do_what_is_due(&mut worker.borrow_mut(), now);
        } else {
            self.release_if_finished();
        }
    }

    fn do_what_is_due(&mut self, worker: &mut Worker, now: Time) {
        let mut releases = 0;
        while let Some(output) = worker.edge.poll(now) {
            match output {
                Output::Decided(stream, decision) => {
                    worker.release(stream, decision);
                    releases += 1;
                    if releases == MAX_RELEASES {
                        worker.waker.wake();
                        break;
                    }
                }
                Output::Call(callout) => self.call(worker, &callout, now),
            }
        }
        worker.schedule(now);
    }

    fn call(&mut self, worker: &mut Worker, callout: &Callout, now: Time) {
        envoy::enter(self.id);
        if let Some(limiter) = &worker.edge.policy().limiter
            && let Some(token) = envoy::call(limiter, callout)
        {
            self.calls.insert(token, callout.id);
        } else {
            worker.edge.on_answer(callout.id, None, &[], now);
        }
    }

    /// Drops the worker once it has nothing left to tell the limiter.
    fn stop_if_drained(&mut self) {
        if let Some(worker) = self.worker.take_if(|worker| worker.borrow().edge.is_drained(envoy::now())) {
            envoy::tick_every(0);
            worker.borrow_mut().edge.retire();
        }
    }

    /// Whether Envoy may delete this root. Its callouts must have ended: the SDK would keep a cancelled one's token,
    /// and panic when Envoy's tokens wrap round to it.
    fn is_finished(&self) -> bool {
        self.worker.is_none() && self.calls.is_empty()
    }

    fn release_if_finished(&self) {
        if self.is_finished() {
            raw::release_root();
        }
    }
}
