//! One Envoy's memory of misses, of things just made and of their makers, and how long each route remembers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::controller::{OriginResults, TtlController};
use super::variants::{MissVariants, id_key};
use crate::base::{Key, KeyHasher, Response, Time};
use crate::policy::{Policy, Remember, Route};
use crate::protocol::{MAX_MISS_VARIANTS, TOMBSTONE_MS};
use crate::state::{Keep, Store, Table};

/// The most routes whose lifetimes a worker adapts. Further routes keep their `for`.
const MAX_ROUTE_TTLS: usize = 4096;
const SHARE_EVERY_MS: u64 = 250;
const CONTROLLER_LIFE_MS: u64 = 600_000;
/// The most that one answer's load counts, in multiples of the target.
const MOST_LOAD: f64 = 3.0;
/// A client that keeps writing is noted, and reported, once in this time.
const WRITER_RENEWAL_MS: u64 = 5000;
/// How long an ID that the index has found passes with no question.
const PRESENT_MS: u64 = 300_000;

pub struct MissMemory {
    entries: Table<MissEntry>,
    controllers: Table<TtlController>,
    route_ttls: BTreeMap<Arc<str>, RouteTtl>,
    namespace: Key,
    /// The longest that any route remembers a miss; `None` if none does.
    longest_ms: Option<u64>,
    /// Whether IDs that an index has found are remembered.
    keeps_present: bool,
}

#[derive(Default, Serialize, Deserialize)]
enum MissEntry {
    #[default]
    Nothing,
    Published,
    /// Variants, each with its end.
    Misses(Vec<(Key, u64)>),
    /// The origin has just shown a thing that had misses.
    Found,
    /// On an address that has sent a write.
    Writer {
        until_ms: u64,
    },
    /// The indexes with this digest have the ID.
    Present(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum LocalRecord {
    Nothing,
    Published,
    Found,
    Missing,
    /// It has misses, but none that speaks for this request.
    MissingForOthers,
    /// The indexes with this digest have the ID.
    Present(u32),
}

/// One worker's view of a route's controller.
#[derive(Default)]
struct RouteTtl {
    results: OriginResults,
    shared_ms: u64,
    lasts_ms: Option<u64>,
}

impl MissMemory {
    pub fn new(store: &Store, policy: &Policy) -> Self {
        let mut memory = Self {
            entries: Table::new(store, "misses", "miss_evicted"),
            controllers: Table::new(store, "controllers", "series_evicted"),
            route_ttls: BTreeMap::new(),
            namespace: KeyHasher::new(policy.namespace.as_bytes()).finish(),
            longest_ms: None,
            keeps_present: policy.active_limiter().is_some_and(|limiter| limiter.has_allowances),
        };
        for route in &policy.routes {
            memory.add_route(route);
        }
        memory
    }

    /// Notes how long a route remembers. One in Envoy's metadata is known only from its requests.
    pub fn add_route(&mut self, route: &Route) {
        self.longest_ms = self.longest_ms.max(route.remember().map(|remember| remember.longest_ms()));
    }

    pub fn is_used(&self) -> bool {
        self.longest_ms.is_some()
    }

    pub fn recall(&self, key: Key, variants: Option<&MissVariants>, now: Time) -> LocalRecord {
        let speaks = |(variant, until_ms): &(Key, u64)| {
            *until_ms > now.ms() && variants.is_some_and(|it| [it.as_sent, it.plain].contains(variant))
        };
        match self.entries.get(key.within(self.namespace), now) {
            MissEntry::Published => LocalRecord::Published,
            MissEntry::Found => LocalRecord::Found,
            MissEntry::Present(indexes) => LocalRecord::Present(indexes),
            MissEntry::Misses(misses) if misses.iter().any(speaks) => LocalRecord::Missing,
            MissEntry::Misses(_) => LocalRecord::MissingForOthers,
            MissEntry::Nothing | MissEntry::Writer { .. } => LocalRecord::Nothing,
        }
    }

    pub fn miss(&self, key: Key, variant: Key, lasts_ms: u64, now: Time) {
        self.entries.update(key.within(self.namespace), now, |entry| {
            let mut misses = match std::mem::take(entry) {
                MissEntry::Published | MissEntry::Found | MissEntry::Writer { .. } => return (None, ()),
                MissEntry::Misses(misses) => misses,
                MissEntry::Nothing | MissEntry::Present(_) => Vec::new(),
            };
            misses.retain(|(known, until_ms)| *until_ms > now.ms() && *known != variant);
            misses.truncate(MAX_MISS_VARIANTS - 1);
            misses.push((variant, now.ms() + lasts_ms));
            let keep = misses.iter().map(|(_, until_ms)| Keep { worth: 0, until_ms: *until_ms }).max();
            *entry = MissEntry::Misses(misses);
            (keep, ())
        });
    }

    /// Notes that the indexes with this digest have an ID, unless more is known of it.
    pub fn present(&self, key: Key, indexes: u32, now: Time) {
        if !self.keeps_present {
            return;
        }
        // These have an owner of their own, so that a crawler's IDs push out no misses.
        self.entries.update_in(self.namespace, key.within(self.namespace), now, |entry| {
            if !matches!(entry, MissEntry::Nothing | MissEntry::Present(_)) {
                return (None, ());
            }
            *entry = MissEntry::Present(indexes);
            (Some(Keep { worth: 0, until_ms: now.ms() + PRESENT_MS }), ())
        });
    }

    /// Has the limiter asked about an ID again.
    pub fn doubt_present(&self, key: Key, now: Time) {
        self.entries.update(key.within(self.namespace), now, |entry| match entry {
            MissEntry::Present(_) => (Some(Keep { worth: 0, until_ms: 0 }), ()),
            _ => (None, ()),
        });
    }

    /// Ends a thing's misses, and keeps a slower answer from bringing them back.
    pub fn found(&self, key: Key, now: Time) {
        self.entries.update(key.within(self.namespace), now, |entry| {
            if matches!(entry, MissEntry::Published) {
                return (None, ());
            }
            *entry = MissEntry::Found;
            (Some(Keep { worth: 1, until_ms: now.ms() + TOMBSTONE_MS }), ())
        });
    }

    /// Notes a write from `address`, for as long as any miss may last. Returns for how long, unless that was known.
    pub fn wrote(&self, address: Key, now: Time) -> Option<u64> {
        let lasts_ms = self.longest_ms?;
        self.entries.update(address.within(self.namespace), now, |entry| {
            if matches!(entry, MissEntry::Writer { until_ms } if *until_ms >= now.ms() + lasts_ms) {
                return (None, None);
            }
            let until_ms = now.ms() + lasts_ms + WRITER_RENEWAL_MS;
            *entry = MissEntry::Writer { until_ms };
            (Some(Keep { worth: 1, until_ms }), Some(until_ms - now.ms()))
        })
    }

    pub fn is_writer(&self, address: Key, now: Time) -> bool {
        matches!(self.entries.get(address.within(self.namespace), now), MissEntry::Writer { .. })
    }

    pub fn published(&self, id: &str, now: Time) {
        self.entries.update(id_key(id).within(self.namespace), now, |entry| {
            *entry = MissEntry::Published;
            (Some(Keep { worth: 1, until_ms: now.ms() + TOMBSTONE_MS }), ())
        });
    }

    /// Notes the load that the origin reports, with any status.
    pub fn count_load(&mut self, route: &Arc<str>, remember: &Remember, response: &Response<'_>) {
        let Some(control) = &remember.control else { return };
        let load = response.load(&control.header);
        if let Some(route_ttl) = route_ttl(&mut self.route_ttls, route)
            && let Some(load) = load
        {
            route_ttl.results.reports += 1.0;
            route_ttl.results.load += load.min(MOST_LOAD * control.load);
        }
    }

    /// Notes one of the origin's results, and returns how long a miss is now remembered.
    pub fn count_result(&mut self, route: &Arc<str>, remember: &Remember, is_empty: bool, now: Time) -> u64 {
        let Some(control) = &remember.control else { return remember.lasts_ms };
        let Some(route_ttl) = route_ttl(&mut self.route_ttls, route) else { return remember.lasts_ms };
        route_ttl.results.count += 1.0;
        if is_empty {
            route_ttl.results.empty += 1.0;
        }
        if now.ms().abs_diff(route_ttl.shared_ms) >= SHARE_EVERY_MS {
            let key = KeyHasher::unkeyed().part(0, route.as_bytes()).finish().within(self.namespace);
            let keep = Keep { worth: 0, until_ms: now.ms() + CONTROLLER_LIFE_MS };
            let lasts_ms = self.controllers.update(key, now, |controller| {
                (Some(keep), controller.absorb(route_ttl.results, control, remember.lasts_ms, now.ms()))
            });
            *route_ttl =
                RouteTtl { results: OriginResults::default(), shared_ms: now.ms(), lasts_ms: Some(lasts_ms) };
        }
        route_ttl.lasts_ms.unwrap_or(remember.lasts_ms)
    }
}

/// The entry of `route`, which is added if there is room.
fn route_ttl<'a>(all: &'a mut BTreeMap<Arc<str>, RouteTtl>, route: &Arc<str>) -> Option<&'a mut RouteTtl> {
    if all.len() < MAX_ROUTE_TTLS { Some(all.entry(route.clone()).or_default()) } else { all.get_mut(route) }
}
