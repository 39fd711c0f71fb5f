//! Learns of new things: from the writes that pass, and from the headers that the origin addresses to nilgate.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::memory::MissMemory;
use super::write::WriteRequest;
use crate::base::{Response, Time};
use crate::decision::Edit;
use crate::id::is_plausible;
use crate::policy::{Index, Indexes, Policy, Route};
use crate::protocol::{Publication, Writer};
use crate::state::{Outbox, Reporting};

/// The origin's header that publishes IDs. It holds `ID` or `INDEX=ID`, or several with commas between.
const PUBLISH_HEADER: &str = "x-nilgate-publish";
const LOAD_HEADER: &str = "x-nilgate-load";
const MAX_PUBLISHED: usize = 256;

impl MissMemory {
    /// Notes that a client may have made something, so that no remembered miss hides it from them.
    pub fn note_writer(&self, write: &WriteRequest, outbox: &mut Outbox, now: Time) {
        if let Some(ttl_ms) = self.wrote(write.writer, now) {
            outbox.add_writer(Writer { address: write.writer, ttl_ms });
        }
    }

    /// Takes in any response of the origin's. Returns the edits that take nilgate's headers out of it.
    pub fn on_response(
        &mut self,
        policy: &Policy,
        route: Option<&Route>,
        write: Option<&WriteRequest>,
        response: &Response<'_>,
        reporting: &mut Reporting,
        now: Time,
    ) -> Vec<Edit> {
        if let Some(route) = route
            && let Some(remember) = route.remember()
        {
            self.count_load(&route.name.0, remember, response);
        }
        let own_indexes = route.map_or(&[][..], Route::indexes);
        if let Some(write) = write {
            // Again, as the write may have been slow.
            self.note_writer(write, &mut reporting.outbox, now);
            for key in write.made(policy.hasher, response) {
                self.end_misses(key, &mut reporting.outbox, now);
            }
            if let Some(id) = &write.id
                && response.status() == 201
                && !own_indexes.is_empty()
            {
                self.publish(None, id, &policy.indexes, own_indexes, &mut reporting.outbox, now);
            }
        }
        let items = response.headers.all(PUBLISH_HEADER).flat_map(|line| line.split(|byte| *byte == b','));
        for (position, item) in items.enumerate() {
            let item = String::from_utf8_lossy(item);
            let (name, id) = match item.split_once('=') {
                Some((name, id)) => (Some(name.trim()), id),
                None => (None, &*item),
            };
            let id = percent_decode_str(id.trim()).decode_utf8_lossy();
            if position >= MAX_PUBLISHED
                || !self.publish(name, &id, &policy.indexes, own_indexes, &mut reporting.outbox, now)
            {
                let line = "an ID in the origin's `x-nilgate-publish` is not published: \
                            give up to 256, each as ID or INDEX=ID, with an index of the policy";
                reporting.telemetry.complain("bad_publish", line, now);
            }
        }
        let present =
            [PUBLISH_HEADER, LOAD_HEADER].into_iter().filter(|name| response.headers.get(name).is_some());
        present.map(Edit::Remove).collect()
    }

    /// Publishes an ID, and returns whether it could. With no `name` it goes to the route's `own` indexes, or if it has
    /// none, to `all`.
    fn publish(
        &self,
        name: Option<&str>,
        id: &str,
        all: &Indexes,
        own: &[Arc<Index>],
        outbox: &mut Outbox,
        now: Time,
    ) -> bool {
        if !is_plausible(id) || name.is_some_and(|name| !all.contains_key(name)) {
            return false;
        }
        self.published(id, now);
        if all.is_empty() {
            outbox.add_id(Publication { index: None, id: id.into() }, now);
        }
        for index in all.keys() {
            let is_meant = match name {
                Some(name) => **index == *name,
                None => own.is_empty() || own.iter().any(|own| own.name == *index),
            };
            if is_meant {
                outbox.add_id(Publication { index: Some(index.clone()), id: id.into() }, now);
            }
        }
        true
    }
}
