//! Which of the filter's two entries in `http_filters` decides a request that has a body.
//!
//! Only an entry with `allow_on_headers_stop_iteration` can wait for a body, and there a large upload fails
//! while it waits for a verdict. So the main entry hands over the requests whose bodies are read, and no others.
//! A main entry that is alone in its VM lets the headers go, and holds only the body.

use std::cell::Cell;

use nilgate_engine::base::StreamId;
use nilgate_engine::policy::RouteChoice;

use crate::envoy;

/// The property that holds a request's [`Handover`].
const HANDOVER: &str = "nilgate_entry";

thread_local! {
    /// How many of this VM's roots are entries for bodies.
    static BODY_ENTRIES: Cell<u32> = const { Cell::new(0) };
    /// The route of the request that was offered last, by its stream in the main entry.
    static OFFERED_ROUTE: Cell<Option<(StreamId, RouteChoice)>> = const { Cell::new(None) };
}

pub struct Entry {
    is_for_bodies: bool,
    /// Whether `nilgate run` or `nilgate envoy` made its VM, and so put in no other main entry.
    is_generated: bool,
}

/// Which entry has a request. It is kept with the request, so that they agree in either order and across a reload.
#[derive(Clone, Copy, PartialEq)]
pub enum Handover {
    /// This stream of the main entry has left it to the entry for bodies.
    Offered(StreamId),
    /// An entry is deciding it, so the other leaves it alone.
    Taken,
    /// An entry that is alone in its VM has applied the policy with this digest. Another policy still applies.
    Applied(u32),
}

impl Entry {
    /// The entry that is being configured.
    pub fn new() -> Self {
        let is_for_bodies = envoy::property_is(&["plugin_root_id"], "body")
            || envoy::property_is(&["plugin_name"], "nilgate-body");
        if is_for_bodies {
            BODY_ENTRIES.set(BODY_ENTRIES.get() + 1);
        }
        Self { is_for_bodies, is_generated: envoy::property_is(&["plugin_vm_id"], "nilgate") }
    }

    pub fn is_for_bodies(&self) -> bool {
        self.is_for_bodies
    }

    pub fn is_generated(&self) -> bool {
        self.is_generated
    }

    pub fn is_one_of_two(&self) -> bool {
        BODY_ENTRIES.get() > 0
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.is_for_bodies {
            BODY_ENTRIES.set(BODY_ENTRIES.get() - 1);
        }
    }
}

impl Handover {
    pub fn get() -> Option<Self> {
        let value = envoy::property(&[HANDOVER])?;
        match str::from_utf8(&value).ok()? {
            "taken" => Some(Self::Taken),
            text if let Some(digest) = text.strip_prefix("policy ") => digest.parse().ok().map(Self::Applied),
            stream => stream.parse().ok().map(Self::Offered),
        }
    }

    pub fn set(self) {
        match self {
            Self::Offered(stream) => envoy::set_property(HANDOVER, &stream.to_string()),
            Self::Taken => envoy::set_property(HANDOVER, "taken"),
            Self::Applied(digest) => envoy::set_property(HANDOVER, &format!("policy {digest}")),
        }
    }
}

/// Leaves a request's route for the entry for bodies, which nearly always sees the request next.
pub fn offer_route(stream: StreamId, choice: Option<RouteChoice>) {
    OFFERED_ROUTE.set(choice.map(|choice| (stream, choice)));
}

/// Takes the route that `offered_by` left. `None` if another request was offered in between.
pub fn take_route(offered_by: StreamId) -> Option<RouteChoice> {
    match OFFERED_ROUTE.take() {
        Some((stream, choice)) if stream == offered_by => Some(choice),
        _ => None,
    }
}
