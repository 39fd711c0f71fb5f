//! One request's callbacks.
//!
//! Envoy sends replies and resumes requests only after a callback has returned, so no callback runs inside another.

use std::cell::RefCell;
use std::rc::Rc;

use nilgate_engine::base::{Headers, Response, StreamId};
use nilgate_engine::policy::Empty;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};

use crate::entry::Handover;
use crate::worker::{FilterStatus, Worker};
use crate::{envoy, pairs, raw};

pub struct Stream {
    id: StreamId,
    worker: Rc<RefCell<Worker>>,
    /// Whether the request was left to the entry for bodies.
    was_offered: bool,
    /// The size of the request's buffered body. It is kept for the trailers callback, which gives none.
    body_size: usize,
}

/// A request on a root that has no policy. It passes untouched; the SDK panics if a request gets no context.
pub struct Unfiltered;

impl Context for Unfiltered {}
impl HttpContext for Unfiltered {}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _headers: usize, end_of_stream: bool) -> Action {
        let status = self.worker.borrow_mut().on_request_headers(self.id, end_of_stream);
        self.was_offered = status == FilterStatus::Offered;
        status.action()
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.body_size = size;
        self.on_request_data(end_of_stream)
    }

    fn on_http_request_trailers(&mut self, _trailers: usize) -> Action {
        self.on_request_data(true)
    }

    fn on_http_response_headers(&mut self, _headers: usize, end_of_stream: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        if self.was_offered && matches!(Handover::get(), Some(Handover::Offered(_))) && is_from_origin() {
            let line = "a request that needs its body read met no gate, because the entry `nilgate-body` does \
                        not follow this one. Every listener and route with the first entry needs the second.";
            worker.edge.complain("body_entry_missing", line, envoy::now());
        }
        // If the request is still held, Envoy has given up on it, or the origin answers headers that went ahead.
        if (worker.held.contains(&self.id) || worker.edge.awaited_bodies().contains(&self.id))
            && !is_from_origin()
        {
            self.end(worker);
        }
        if worker.edge.times(self.id) {
            worker.edge.on_timed(self.id, envoy::status(MapType::HttpResponseHeaders), envoy::now());
        }
        if !worker.edge.awaits_response(self.id) {
            return Action::Continue;
        }
        let headers = raw::headers(MapType::HttpResponseHeaders);
        let now = envoy::now();
        let response = Response {
            headers: Headers(pairs::decode(&headers).unwrap_or_default()),
            from_origin: is_from_origin(),
            has_body: !end_of_stream,
        };
        let decision = worker.edge.on_response(self.id, &response, now);
        if end_of_stream {
            worker.edge.on_end(self.id, now);
        }
        worker.schedule(now);
        envoy::carry_out(MapType::HttpResponseHeaders, &decision)
    }

    fn on_http_response_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.on_response_data(size, end_of_stream);
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _trailers: usize) -> Action {
        self.on_response_data(0, true);
        Action::Continue
    }
}

impl Context for Stream {
    fn on_done(&mut self) -> bool {
        self.end(&mut self.worker.borrow_mut());
        true
    }
}

impl Stream {
    pub fn new(id: StreamId, worker: Rc<RefCell<Worker>>) -> Self {
        Self { id, worker, was_offered: false, body_size: 0 }
    }

    fn on_request_data(&self, is_last: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        if !worker.edge.awaited_bodies().contains(&self.id) {
            if let Some(ahead) = worker.ahead.get_mut(&self.id) {
                ahead.early_body = Some((self.body_size, is_last));
            }
            // A held request's body waits too, as continuing it would release the headers.
            return if worker.held.contains(&self.id) { Action::Pause } else { Action::Continue };
        }
        worker.probe.has_seen_body |= !worker.ahead.contains_key(&self.id);
        worker.on_body_data(self.id, self.body_size, is_last).action()
    }

    fn on_response_data(&self, size: usize, is_last: bool) {
        let worker = &mut *self.worker.borrow_mut();
        if worker.edge.watches_body(self.id) {
            let chunk = envoy::buffer(BufferType::HttpResponseBody, size.min(Empty::MAX_BODY_BYTES + 1));
            let now = envoy::now();
            worker.edge.on_response_body(self.id, &chunk, is_last, now);
            worker.schedule(now);
        }
        if is_last {
            self.end(worker);
        }
    }

    /// Tells the engine that the request is over. A second call does nothing.
    fn end(&self, worker: &mut Worker) {
        worker.held.remove(&self.id);
        worker.ahead.remove(&self.id);
        if worker.edge.follows(self.id) {
            let now = envoy::now();
            worker.edge.on_end(self.id, now);
            worker.schedule(now);
        }
    }
}

fn is_from_origin() -> bool {
    envoy::property_is(&["response", "code_details"], "via_upstream")
}
