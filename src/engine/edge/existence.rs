//! What the origin's answers teach about which things exist.

use std::sync::Arc;

use super::Edge;
use super::exchange::Exchange;
use crate::base::{Key, Response, Time};
use crate::decision::Edit;
use crate::features::existence::{LookupSource, StaleMisses};
use crate::id::{canonical, is_plausible};
use crate::policy::Index;
use crate::protocol::{Existence, MissReport, Publication, Verdict, Writer};

/// Holds `ID` or `INDEX=ID`, or several with commas between.
const PUBLISH_HEADER: &str = "x-nilgate-publish";
const LOAD_HEADER: &str = "x-nilgate-load";
const MAX_PUBLISHED: usize = 256;
/// An older miss might outlast the tombstone of an ID that was published meanwhile.
const SLOWEST_MISS_MS: u64 = 10_000;

impl Edge {
    /// Takes in what the limiter says of the thing that the request asks for, or does without.
    pub(super) fn hear_existence(&mut self, exchange: &mut Exchange, verdict: Option<&Verdict>, now: Time) {
        let Some(search) = exchange.search.as_mut().filter(|search| search.has_questions()) else { return };
        search.on_verdict(verdict, &mut exchange.hits);
        for (witness, answer) in &search.answers {
            let outcome = match (witness, answer) {
                (LookupSource::Index(_), Existence::Unknown) => "unknown",
                (LookupSource::Index(_), Existence::Present)
                    if search.is_guess() && !search.was_remembered() =>
                {
                    "overruled"
                }
                _ => continue,
            };
            if let Some(gate) = search.gate(*witness) {
                self.telemetry.decision(&exchange.label, &gate.name, outcome);
            }
        }
        let left_ms = verdict.map_or(0, |verdict| verdict.remembered_ms);
        if let (Some(subject), Some(remember)) = (search.subject, search.remember())
            && left_ms > 0
            && !search.is_missing_here()
        {
            self.memory.miss(search.key, subject.as_sent, remember.local_ms.min(left_ms), now);
        }
    }

    /// Notes that the request's client may have made something, so that no remembered miss hides it from them.
    pub(super) fn note_writer(&mut self, exchange: &Exchange, now: Time) {
        let Some(write) = &exchange.write else { return };
        if let Some(ttl_ms) = self.memory.wrote(write.writer, now)
            && let Some(outbox) = &mut self.tagger.outbox
        {
            outbox.wrote(Writer { address: write.writer, ttl_ms });
        }
    }

    /// Takes in, and takes out, the headers that the origin addresses to nilgate.
    pub(super) fn hear_origin(
        &mut self,
        exchange: &mut Exchange,
        response: &Response<'_>,
        now: Time,
    ) -> Vec<Edit> {
        let route = exchange.route.as_deref();
        if let Some(remember) = route.and_then(|route| route.remember()) {
            self.memory.hear_load(&exchange.label, remember, response);
        }
        if let Some(search) = &mut exchange.search {
            search.on_response(response);
        }
        self.hear_write(exchange, response, now);
        let items = response.headers.all(PUBLISH_HEADER).flat_map(|line| line.split(|byte| *byte == b','));
        for (position, item) in items.enumerate() {
            let own = route.map_or(&[][..], |route| route.indexes());
            if position >= MAX_PUBLISHED || !self.publish(&String::from_utf8_lossy(item), own, now) {
                let line = "an ID in the origin's `x-nilgate-publish` is not published: \
                            give up to 256, each as ID or INDEX=ID, with an index of the policy";
                self.complain("bad_publish", line, now);
            }
        }
        let present =
            [PUBLISH_HEADER, LOAD_HEADER].into_iter().filter(|name| response.headers.get(name).is_some());
        present.map(Edit::Remove).collect()
    }

    /// Remembers a miss, and counts the answers that the origin has proved wrong.
    pub(super) fn judge_existence(&mut self, exchange: &Exchange, is_empty: bool, now: Time) {
        let remember = exchange.route.as_ref().and_then(|route| route.remember());
        let lasts_ms = remember.map_or(0, |it| self.memory.hear_result(&exchange.label, it, is_empty, now));
        let Some(search) = &exchange.search else { return };
        for (witness, answer) in &search.answers {
            let Some(gate) = search.gate(*witness) else { continue };
            match answer {
                Existence::Present if is_empty && *witness != LookupSource::Memory => {
                    self.telemetry.decision(&exchange.label, &gate.name, "false_positive")
                }
                Existence::Absent if !is_empty && exchange.succeeded => {
                    self.telemetry.decision(&exchange.label, &gate.name, "wrongly_absent");
                    let (route, id) = (&exchange.label, search.id.as_deref().unwrap_or("-"));
                    let line = format_args!(
                        "route={route} gate={} would refuse id={id}, which the origin has",
                        gate.name
                    );
                    self.telemetry.log("wrongly_absent", line, now);
                }
                _ => {}
            }
        }
        if !is_empty {
            match search.doubt() {
                StaleMisses::Likely if exchange.succeeded => self.end_misses(search.key, now),
                StaleMisses::Possible if exchange.succeeded => {
                    self.report_found(search.key, search.is_writer)
                }
                _ => {}
            }
            return;
        }
        let stale_ms = exchange.forwarded_us / 1000 + SLOWEST_MISS_MS;
        if let (Some(variant), Some(remember)) = (search.variant, remember)
            && search.is_get
            && !search.was_remembered()
            && now.ms() < stale_ms
        {
            self.memory.miss(search.key, variant, remember.local_ms.min(lasts_ms), now);
            if let Some(outbox) = &mut self.tagger.outbox {
                let id = search.id.as_deref().map(|id| canonical(id).into());
                let route = exchange.label.clone();
                outbox
                    .missing(MissReport { key: search.key, variant, ttl_ms: lasts_ms, route, id }, stale_ms);
            }
        }
    }

    /// Ends the misses of what a write has made.
    fn hear_write(&mut self, exchange: &Exchange, response: &Response<'_>, now: Time) {
        let Some(write) = &exchange.write else { return };
        // Again, as the write may have been slow.
        self.note_writer(exchange, now);
        for key in write.made(self.policy.hasher, response) {
            self.end_misses(key, now);
        }
        if let (Some(id), Some(route)) = (&write.id, &exchange.route)
            && response.status() == 201
            && !route.indexes().is_empty()
        {
            self.publish(id, route.indexes(), now);
        }
    }

    fn end_misses(&mut self, key: Key, now: Time) {
        self.memory.found(key, now);
        self.report_found(key, true);
    }

    fn report_found(&mut self, key: Key, is_urgent: bool) {
        if let Some(outbox) = &mut self.tagger.outbox {
            outbox.found(key, is_urgent);
        }
    }

    /// A bare ID goes to the route's `own` indexes, or if it has none, to all.
    fn publish(&mut self, item: &str, own: &[Index], now: Time) -> bool {
        let (name, id) = item.split_once('=').map_or((None, item), |(name, id)| (Some(name.trim()), id));
        let (id, all): (Arc<str>, _) = (id.trim().into(), &self.policy.indexes);
        if !is_plausible(&id) || name.is_some_and(|name| !all.contains_key(name)) {
            return false;
        }
        self.memory.published(&id, now);
        let is_meant = |index: &&Index| match name {
            Some(name) => *index.name == *name,
            None => own.is_empty() || own.iter().any(|it| it.name == index.name),
        };
        let mut indexes: Vec<_> =
            all.values().filter(is_meant).map(|index| Some(index.name.clone())).collect();
        indexes.extend(indexes.is_empty().then_some(None));
        if let Some(outbox) = self.tagger.outbox.as_mut() {
            indexes
                .into_iter()
                .for_each(|index| outbox.published(Publication { index, id: id.clone() }, now));
        }
        true
    }
}
