//! One policy on one worker: reads it, makes its callouts, and releases the requests that waited.

use std::cell::RefCell;
use std::rc::Rc;

use nilgate_engine::base::{PROXIES_VARIABLE, Proxies, Time};
use nilgate_engine::edge::{CallId, Output};
use nilgate_engine::policy::Policy;
use rustc_hash::FxHashMap;

use crate::abi::{Buffer, Map};
use crate::envoy;
use crate::stream::Stream;
use crate::worker::Worker;

/// No answer of a limiter's is near this; something else may be behind its cluster.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Envoy carries out what a callback asked for once it returns, each action nested inside the one before.
/// A few hundred overflow V8's stack, which kills the VM.
const MAX_RELEASES: usize = 32;

pub struct Root {
    id: u32,
    worker: Rc<RefCell<Worker>>,
    /// By token.
    calls: FxHashMap<u32, CallId>,
    life: Life,
}

#[derive(PartialEq)]
enum Life {
    Serving,
    /// Replaced by a reload, but with something still to tell the limiter.
    Retiring,
    Stopped,
}

impl Root {
    /// `None` if the policy is refused.
    pub fn configure(id: u32, size: usize) -> Option<Self> {
        let (text, variables) = (envoy::buffer(Buffer::Policy, size), envoy::environment());
        let policy = Policy::parse(&String::from_utf8_lossy(&text), &|name| variables.get(name).cloned());
        let policy =
            policy.inspect_err(|error| envoy::log(&format!("the policy is refused: {error}"))).ok()?;
        let proxies = match variables.get(PROXIES_VARIABLE).map(|text| Proxies::parse(text)) {
            Some(None) => {
                envoy::log(&format!("{} is neither a number nor a list of ranges", PROXIES_VARIABLE));
                return None;
            }
            parsed => parsed.flatten(),
        };
        let worker = Rc::new(RefCell::new(Worker::new(policy, proxies)));
        // Starts the clock, as a flood may come before the first tick.
        worker.borrow_mut().edge.on_tick(Time::from_us(envoy::now_us()));
        Some(Self { id, worker, calls: FxHashMap::default(), life: Life::Serving })
    }

    pub fn stream(&self, id: u32) -> Stream {
        Stream::new(id, self.worker.clone())
    }

    pub fn on_woken(&mut self, queue: u32) {
        self.run(|worker, _| worker.waker.on_woken(queue));
    }

    pub fn on_tick(&mut self) {
        self.run(|worker, now_us| {
            worker.edge.on_tick(Time::from_us(now_us));
            worker.give_up_bodies(MAX_RELEASES, now_us);
            // Only a tick slows the ticks, or steady traffic would restart the timer for ever.
            worker.adjust_ticks(now_us);
        });
    }

    pub fn on_answer(&mut self, token: u32, has_headers: bool, body_size: usize) {
        let Some(call) = self.calls.remove(&token) else { return };
        let status = has_headers.then(|| envoy::status(Map::Answer)).flatten();
        let body = status.map(|_| envoy::buffer(Buffer::Answer, body_size.min(MAX_ANSWER_BYTES)));
        self.run(|worker, now_us| {
            worker.edge.on_answer(call, status, &body.unwrap_or_default(), Time::from_us(now_us))
        });
    }

    /// Envoy is done with this policy. Returns whether it must wait.
    pub fn lingers(&mut self) -> bool {
        self.life = Life::Retiring;
        !self.stop_if_drained()
    }

    pub fn has_stopped(&self) -> bool {
        self.life == Life::Stopped
    }

    /// Handles an event, then does all that is due.
    fn run(&mut self, event: impl FnOnce(&mut Worker, u64)) {
        let now_us = envoy::now_us();
        self.worker.borrow_mut().edge.compare_clocks(Time::from_us(now_us), envoy::steady_us());
        event(&mut self.worker.borrow_mut(), now_us);
        if self.life == Life::Retiring && self.stop_if_drained() {
            return envoy::release_root();
        }
        self.do_what_is_due(now_us);
    }

    fn do_what_is_due(&mut self, now_us: u64) {
        let worker = &mut *self.worker.borrow_mut();
        let mut releases = 0;
        while let Some(output) = worker.edge.poll(Time::from_us(now_us)) {
            match output {
                Output::Decided(stream, decision) => {
                    let waits = worker.held.remove(&stream) && envoy::enter(stream);
                    if waits && envoy::carry_out(Map::Request, &decision) {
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
                        None => worker.edge.on_answer(callout.id, None, &[], Time::from_us(now_us)),
                    }
                }
            }
        }
        worker.schedule(now_us);
    }

    fn stop_if_drained(&mut self) -> bool {
        let edge = &mut self.worker.borrow_mut().edge;
        if edge.is_drained() {
            envoy::tick_every(0);
            edge.retire();
            self.life = Life::Stopped;
        }
        self.life == Life::Stopped
    }
}
