//! One request's callbacks. Each returns whether the message goes on.

use std::cell::RefCell;
use std::rc::Rc;

use nilgate_engine::base::{Body, Headers, Response, StreamId, Time};
use nilgate_engine::policy::Empty;

use crate::abi::{Buffer, Map};
use crate::entry::Handover;
use crate::worker::{FilterStatus, Worker};
use crate::{envoy, pairs};

pub struct Stream {
    id: StreamId,
    worker: Rc<RefCell<Worker>>,
    was_offered: bool,
    /// Envoy gives the size of all that is buffered, but not with trailers.
    body_size: usize,
}

impl Stream {
    pub fn new(id: StreamId, worker: Rc<RefCell<Worker>>) -> Self {
        Self { id, worker, was_offered: false, body_size: 0 }
    }

    pub fn on_request_headers(&mut self, end_of_stream: bool) -> bool {
        let status = self.worker.borrow_mut().on_request_headers(self.id, end_of_stream);
        self.was_offered = status == FilterStatus::Offered;
        status != FilterStatus::Stops
    }

    pub fn on_request_data(&mut self, size: Option<usize>, is_last: bool) -> bool {
        self.body_size = size.unwrap_or(self.body_size);
        let worker = &mut *self.worker.borrow_mut();
        // Going on from here would release the headers too.
        if !worker.edge.awaited_bodies().contains(&self.id) {
            return !worker.held.contains(&self.id);
        }
        worker.probe.has_seen_body = true;
        let status = match worker.edge.on_body_data(self.id, self.body_size) {
            Some(body) => worker.on_request_body(self.id, body),
            None if is_last => {
                let body = envoy::buffer(Buffer::Request, self.body_size);
                worker.on_request_body(self.id, Body::Whole(&body))
            }
            None => {
                worker.schedule(envoy::now_us());
                FilterStatus::Stops
            }
        };
        status != FilterStatus::Stops
    }

    pub fn on_response_headers(&self, end_of_stream: bool) -> bool {
        let worker = &mut *self.worker.borrow_mut();
        if self.was_offered && matches!(Handover::get(), Some(Handover::Offered(_))) && is_from_origin() {
            let line = "a request that needs its body read met no gate, because the entry `nilgate-body` does \
                        not follow this one. Every listener and route with the first entry needs the second.";
            worker.edge.complain("body_entry_missing", line, Time::from_us(envoy::now_us()));
        }
        // If the request was still held, Envoy has given up on it.
        worker.edge.forget_body(self.id);
        if worker.held.contains(&self.id) {
            self.end(worker);
        }
        if worker.edge.times(self.id) {
            worker.edge.on_timed(self.id, envoy::status(Map::Response), Time::from_us(envoy::now_us()));
        }
        if !worker.edge.awaits_response(self.id) {
            return true;
        }
        let (headers, now_us) = (envoy::headers(Map::Response), envoy::now_us());
        let headers = Headers(pairs::decode(&headers).unwrap_or_default());
        let response = Response { headers, from_origin: is_from_origin(), has_body: !end_of_stream };
        let decision = worker.edge.on_response(self.id, &response, Time::from_us(now_us));
        if end_of_stream {
            worker.edge.on_end(self.id, Time::from_us(now_us));
        }
        worker.schedule(now_us);
        envoy::carry_out(Map::Response, &decision)
    }

    pub fn on_response_data(&self, size: usize, is_last: bool) -> bool {
        let worker = &mut *self.worker.borrow_mut();
        if worker.edge.watches_body(self.id) {
            let chunk = envoy::buffer(Buffer::Response, size.min(Empty::MAX_BODY_BYTES + 1));
            let now_us = envoy::now_us();
            worker.edge.on_response_body(self.id, &chunk, is_last, Time::from_us(now_us));
            worker.schedule(now_us);
        }
        if is_last {
            self.end(worker);
        }
        true
    }

    pub fn on_done(self) {
        self.end(&mut self.worker.borrow_mut());
    }

    fn end(&self, worker: &mut Worker) {
        worker.held.remove(&self.id);
        if worker.edge.follows(self.id) {
            let now_us = envoy::now_us();
            worker.edge.on_end(self.id, Time::from_us(now_us));
            worker.schedule(now_us);
        }
    }
}

fn is_from_origin() -> bool {
    envoy::try_property("response\0code_details").is_ok_and(|it| it.is_some_and(|it| it == b"via_upstream"))
}
