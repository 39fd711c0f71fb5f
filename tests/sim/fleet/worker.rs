//! One worker of one Envoy under one policy. It drives its engine as the filter does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use nilgate_engine::base::{BUSY_TICK_MS, Body, Headers, IDLE_TICK_MS, Response, StreamId, Time};
use nilgate_engine::decision::Decision;
use nilgate_engine::edge::{Edge, Output, Step};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::network::Network;
use super::{Clock, spawn};
use crate::sim::{Call, reason};

pub struct Worker {
    edge: RefCell<Edge>,
    clock: Clock,
    network: Rc<Network>,
    life: Cell<Life>,
    last_stream: Cell<StreamId>,
    open_requests: Cell<usize>,
    waiting: RefCell<BTreeMap<StreamId, oneshot::Sender<Decision>>>,
    woken: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Serving,
    Retiring,
    Stopped,
}

/// What became of a request.
#[derive(Debug)]
pub struct Served {
    /// That of its refusal, or "passed"; "lost" if its Envoy died first.
    pub reason: &'static str,
    pub sent_at: Time,
    pub decided_at: Time,
    pub request: Decision,
    pub response: Decision,
}

impl Worker {
    pub fn start(edge: Edge, clock: Clock, network: Rc<Network>) -> Rc<Self> {
        let worker = Rc::new(Self {
            edge: edge.into(),
            clock,
            network,
            life: Life::Serving.into(),
            last_stream: 0.into(),
            open_requests: 0.into(),
            waiting: RefCell::default(),
            woken: Notify::new(),
        });
        spawn(worker.clone().run());
        worker
    }

    /// Takes a request from its headers to its end. The origin answers with `status`, after `took`.
    pub async fn serve(&self, call: &Call, status: u16, took: Duration) -> Served {
        let stream = self.last_stream.get() + 1;
        self.last_stream.set(stream);
        self.open_requests.update(|count| count + 1);
        let sent_at = self.clock.now();
        let step = self.with_edge(|edge, now| edge.on_request(stream, &call.request(Body::Whole(b"")), now));
        let decision = match step {
            Step::Decided(decision) => Some(decision),
            _ => {
                let (sender, decided) = oneshot::channel();
                self.waiting.borrow_mut().insert(stream, sender);
                decided.await.ok()
            }
        };
        let mut served = Served {
            reason: decision.as_ref().map_or("lost", reason),
            sent_at,
            decided_at: self.clock.now(),
            request: decision.unwrap_or_default(),
            response: Decision::default(),
        };
        if served.reason == "passed" {
            sleep(took).await;
            let status = status.to_string();
            let response = Response {
                headers: Headers(vec![(b":status", status.as_bytes())]),
                from_origin: true,
                has_body: false,
            };
            served.response = self.with_edge(|edge, now| edge.on_response(stream, &response, now));
        }
        self.with_edge(|edge, now| edge.on_end(stream, now));
        self.open_requests.update(|count| count - 1);
        served
    }

    /// Has it stop once its requests have ended, and the limiter has heard all.
    pub fn retire(&self) {
        self.life.set(Life::Retiring);
    }

    pub fn kill(&self) {
        self.life.set(Life::Stopped);
        self.waiting.take();
    }

    pub fn has_stopped(&self) -> bool {
        self.life.get() == Life::Stopped
    }

    /// Handles an event of a request's, and has the loop run if the engine now needs that.
    fn with_edge<T>(&self, event: impl FnOnce(&mut Edge, Time) -> T) -> T {
        let (edge, now) = (&mut *self.edge.borrow_mut(), self.clock.now());
        let result = event(edge, now);
        if edge.has_work(now) || edge.is_busy(now) {
            self.woken.notify_one();
        }
        result
    }

    async fn run(self: Rc<Self>) {
        self.edge.borrow_mut().on_tick(self.clock.now());
        let mut ticked_at = Instant::now();
        loop {
            let period_ms =
                if self.edge.borrow().is_busy(self.clock.now()) { BUSY_TICK_MS } else { IDLE_TICK_MS };
            let is_tick = timeout_at(ticked_at + Duration::from_millis(period_ms), self.woken.notified())
                .await
                .is_err();
            if self.has_stopped() {
                return;
            }
            if is_tick {
                ticked_at = Instant::now();
                self.edge.borrow_mut().on_tick(self.clock.now());
            }
            if self.life.get() == Life::Retiring
                && self.open_requests.get() == 0
                && self.edge.borrow().is_drained(self.clock.now())
            {
                self.edge.borrow_mut().retire();
                return self.kill();
            }
            self.do_what_is_due();
        }
    }

    fn do_what_is_due(self: &Rc<Self>) {
        while let Some(output) = self.edge.borrow_mut().poll(self.clock.now()) {
            match output {
                Output::Decided(stream, decision) => {
                    _ = self.waiting.borrow_mut().remove(&stream).unwrap().send(decision)
                }
                Output::Call(callout) => {
                    let worker = self.clone();
                    spawn(async move {
                        let (status, body) =
                            worker.network.call(callout.path, callout.body, callout.timeout_ms).await;
                        if !worker.has_stopped() {
                            worker.edge.borrow_mut().on_answer(
                                callout.id,
                                Some(status),
                                &body,
                                worker.clock.now(),
                            );
                            worker.do_what_is_due();
                            worker.woken.notify_one();
                        }
                    });
                }
            }
        }
    }
}
