//! One request's callbacks.

use std::cell::RefCell;
use std::rc::Rc;

use nilgate_engine::edge::StreamId;
use nilgate_engine::http::{Body, Headers, Response};
use nilgate_engine::policy::Empty;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};

use crate::entry::Handover;
use crate::worker::{Fate, Worker};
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

    fn on_request_data(&self, is_last: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        // Going on from here would release the headers too.
        if !worker.bodies.on_data(self.id) {
            return go_on_if(!worker.held.contains(&self.id));
        }
        let fate = if self.body_size > worker.edge.policy().max_body {
            worker.on_request_body(self.id, Body::TooLarge)
        } else if is_last {
            let body = envoy::buffer(BufferType::HttpRequestBody, self.body_size);
            worker.on_request_body(self.id, Body::Whole(&body))
        } else {
            Fate::Stops
        };
        go_on_if(fate != Fate::Stops)
    }

    fn on_response_data(&self, size: usize, is_last: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        if worker.edge.watches_body(self.id) {
            let chunk = envoy::buffer(BufferType::HttpResponseBody, size.min(Empty::MAX_BODY_BYTES + 1));
            let now_us = envoy::now_us();
            worker.edge.on_response_body(self.id, &chunk, is_last, now_us);
            worker.schedule(now_us);
        }
        if is_last {
            self.end(worker);
        }
        Action::Continue
    }

    fn end(&self, worker: &mut Worker) {
        worker.bodies.forget(self.id);
        worker.held.remove(&self.id);
        if worker.edge.follows(self.id) {
            let now_us = envoy::now_us();
            worker.edge.on_end(self.id, now_us);
            worker.schedule(now_us);
        }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        let fate = self.worker.borrow_mut().on_request_headers(self.id, end_of_stream);
        self.was_offered = fate == Fate::Offered;
        go_on_if(fate != Fate::Stops)
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.body_size = size;
        self.on_request_data(end_of_stream)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.on_request_data(true)
    }

    fn on_http_response_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        if self.was_offered && Handover::get() == Some(Handover::Offered) && is_from_origin() {
            let line = "a request that needs its body read met no gate, because the entry `nilgate-body` does \
                        not follow this one. Every listener and route with the first entry needs the second.";
            worker.edge.complain("body_entry_missing", line, envoy::now_us());
        }
        // If the request was still held, Envoy has given up on it.
        worker.bodies.forget(self.id);
        if worker.held.contains(&self.id) {
            self.end(worker);
        }
        if !worker.edge.awaits_response(self.id) {
            return Action::Continue;
        }
        let (headers, now_us) = (envoy::headers(MapType::HttpResponseHeaders), envoy::now_us());
        let headers = Headers(pairs::decode(&headers).unwrap_or_default());
        let response = Response { headers, from_origin: is_from_origin(), has_body: !end_of_stream };
        let ruling = worker.edge.on_response(self.id, &response, now_us);
        if end_of_stream {
            worker.edge.on_end(self.id, now_us);
        }
        worker.schedule(now_us);
        go_on_if(envoy::carry_out(MapType::HttpResponseHeaders, &ruling))
    }

    fn on_http_response_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.on_response_data(size, end_of_stream)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.on_response_data(0, true)
    }
}

impl Context for Stream {
    fn on_done(&mut self) -> bool {
        self.end(&mut self.worker.borrow_mut());
        true
    }
}

fn is_from_origin() -> bool {
    envoy::property(&["response", "code_details"]).is_some_and(|details| details == b"via_upstream")
}

fn go_on_if(passes: bool) -> Action {
    if passes { Action::Continue } else { Action::Pause }
}
