//! Which of the filter's two entries in `http_filters` decides a request that has a body.
//!
//! Only an entry with `allow_on_headers_stop_iteration` can wait for a body, and there a large upload fails
//! while it waits for a verdict. So the main entry hands over the requests whose bodies are read, and no others.

use std::cell::Cell;

use nilgate_engine::base::StreamId;
use nilgate_engine::policy::RouteChoice;

use crate::envoy;

const HANDOVER: &str = "nilgate_entry";

thread_local! {
    static BODY_ENTRIES: Cell<u32> = const { Cell::new(0) };
    /// The route of the request that was offered last, by its stream in the main entry.
    static OFFERED_ROUTE: Cell<Option<(StreamId, RouteChoice)>> = const { Cell::new(None) };
}

pub struct Entry {
    is_for_bodies: bool,
}

/// Kept with the request, so that the entries agree in either order and across a reload.
#[derive(Clone, Copy, PartialEq)]
pub enum Handover {
    /// By this stream of the main entry.
    Offered(StreamId),
    Taken,
}

impl Entry {
    /// The entry that is being configured.
    pub fn new() -> Self {
        let is =
            |property, value: &str| envoy::property(&[property]).is_some_and(|it| it == value.as_bytes());
        let is_for_bodies = is("plugin_root_id", "body") || is("plugin_name", "nilgate-body");
        BODY_ENTRIES.set(BODY_ENTRIES.get() + u32::from(is_for_bodies));
        Self { is_for_bodies }
    }

    pub fn is_for_bodies(&self) -> bool {
        self.is_for_bodies
    }

    pub fn is_one_of_two(&self) -> bool {
        BODY_ENTRIES.get() > 0
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        BODY_ENTRIES.set(BODY_ENTRIES.get() - u32::from(self.is_for_bodies));
    }
}

impl Handover {
    pub fn get() -> Option<Self> {
        let value = envoy::property(&[HANDOVER])?;
        match str::from_utf8(&value).ok()? {
            "taken" => Some(Self::Taken),
            stream => stream.parse().ok().map(Self::Offered),
        }
    }

    pub fn set(self) {
        match self {
            Self::Offered(stream) => envoy::set_property(HANDOVER, &stream.to_string()),
            Self::Taken => envoy::set_property(HANDOVER, "taken"),
        }
    }
}

/// Leaves a request's route for the entry for bodies, which nearly always sees the request next.
pub fn offer_route(stream: StreamId, choice: Option<RouteChoice>) {
    OFFERED_ROUTE.set(choice.map(|choice| (stream, choice)));
}

/// `None` if another request was offered in between.
pub fn take_route(offered_by: StreamId) -> Option<RouteChoice> {
    OFFERED_ROUTE.take().filter(|(stream, _)| *stream == offered_by).map(|(_, choice)| choice)
}
