//! The limits and the access rule that a request meets in each location.

mod access;
mod limits;
mod refusal;
mod zones;

use std::collections::{BTreeSet, HashMap};

use anyhow::ensure;
use nilgate_engine::base::MAX_POLICY_BYTES;
use serde_json::Value;

use self::refusal::Refusal;
use self::zones::Zones;
use super::config::{Directive, Scope};
use super::keys::Variables;
use super::output::{Names, Report};

/// The most limits that a route may have.
const MAX_LIMITS: usize = 16;
/// The most JSON in the catalog. It exceeds a policy's size, as the catalog also has gates that no route keeps.
const MAX_CATALOG_BYTES: usize = 16 * MAX_POLICY_BYTES;

/// A set of gates, by their places in the catalog.
pub type Gates = BTreeSet<usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum GateKind {
    Access,
    Rate,
    Concurrency,
}

pub struct Gate {
    pub kind: GateKind,
    /// The rule or limit, as the policy writes it.
    pub json: Value,
    pub bytes: usize,
}

/// The gates of one location.
#[derive(Default)]
pub struct LocationGates<'a> {
    pub gates: Gates,
    /// Each directive that made some of the gates, with what it became.
    pub origins: Vec<(&'a Directive, String)>,
}

/// Every different gate, stored once so that locations are cheap to compare.
pub struct Catalog<'a> {
    gates: Vec<Gate>,
    places: HashMap<String, usize>,
    bytes: usize,
    /// The places of gates, by the IDs of the directives that made them. A long list is then read only once.
    cache: HashMap<([usize; 2], Refusal), Vec<usize>>,
    /// The gates that each server has outside its locations.
    of_servers: Vec<Gates>,
    zones: Zones<'a>,
    variables: Variables<'a>,
    counters: Names<(&'a str, String)>,
    report: &'a Report,
}

impl<'a> Catalog<'a> {
    pub fn new(http: &'a Directive, report: &'a Report) -> Self {
        Self {
            gates: Vec::new(),
            places: HashMap::new(),
            bytes: 0,
            cache: HashMap::new(),
            of_servers: Vec::new(),
            zones: Zones::of(http, report),
            variables: Variables::of(http),
            counters: Names::default(),
            report,
        }
    }

    pub fn get(&self, place: usize) -> &Gate {
        &self.gates[place]
    }

    /// Works out the gates that a request meets in `scope`.
    pub fn guard(&mut self, scope: &Scope<'a>) -> anyhow::Result<LocationGates<'a>> {
        let mut guard = LocationGates::default();
        // A `return` comes before limits and access rules. If it refuses, a `deny` beside it does no harm.
        if scope.answer().is_none_or(Directive::is_refusal) {
            self.access(scope, &mut guard);
        }
        if scope.answer().is_none() {
            self.add_limits("limit_req", GateKind::Rate, scope, &mut guard);
            self.add_limits("limit_conn", GateKind::Concurrency, scope, &mut guard);
            self.add_fallback_limits(scope, &mut guard);
        }
        ensure!(
            self.bytes <= MAX_CATALOG_BYTES,
            "the lists are too long: a policy may be {MAX_POLICY_BYTES} bytes"
        );
        if scope.block.name != "location" {
            self.of_servers.push(guard.gates.clone());
        }
        Ok(guard)
    }

    pub fn of_servers(&self) -> &[Gates] {
        &self.of_servers
    }

    /// Adds the advice that holds for every limit.
    pub fn advise(&self) {
        let mut limits = self.gates.iter().filter(|gate| gate.kind != GateKind::Access).peekable();
        if limits.peek().is_some() {
            self.report.advise(
                "nginx counted on each machine. With a limiter (--redis), nilgate counts for the whole fleet: where \
                 a client's requests were spread over N machines, multiply `limit` and `burst` by N.",
            );
        }
        if limits.any(|limit| limit.json["key"].to_string().contains("\"ip\"")) {
            self.report.advise(
                "`ip` counts an IPv6 /64 as one client. To count each address, as nginx did, write \
                 {\"from\": \"ip\", \"v6_prefix\": 128}.",
            );
        }
    }

    /// Adds the limits of the named location that `try_files` ends in. nginx applies each kind only once.
    fn add_fallback_limits(&mut self, scope: &Scope<'a>, guard: &mut LocationGates<'a>) {
        let Some(try_files) = scope.block.all("try_files").next() else { return };
        let Some(named) = scope.named(try_files.last_arg()).filter(|it| it.answer().is_none()) else {
            return;
        };
        for (name, kind) in [("limit_req", GateKind::Rate), ("limit_conn", GateKind::Concurrency)] {
            if scope.all(name).is_empty() && !named.all(name).is_empty() {
                self.add_limits(name, kind, &named, guard);
                let text =
                    "A policy sees no files, so the named location's limits now count those that exist too.";
                self.report.note(try_files, text);
            }
        }
    }

    /// Adds to `guard` the limits of each directive called `name`, as far as a route has room for them.
    fn add_limits(&mut self, name: &str, kind: GateKind, scope: &Scope<'a>, guard: &mut LocationGates<'a>) {
        for directive in scope.all(name) {
            let places = self.limits(directive, kind, scope);
            let so_far = guard.gates.iter().filter(|it| self.gates[**it].kind != GateKind::Access).count();
            if so_far + places.len() > MAX_LIMITS {
                let cause =
                    format!("Its key has {} cases, and a route may have {MAX_LIMITS} limits.", places.len());
                self.report
                    .gap(directive, cause + " Write one limit, keyed by the value that the `map` tests.");
            } else if !places.is_empty() {
                let names: Vec<_> =
                    places.iter().map(|it| self.gates[*it].json["name"].to_string()).collect();
                guard.origins.push((directive, format!("limit {}", names.join(", "))));
                guard.gates.extend(places);
            }
        }
    }

    /// Returns the gate's place, and stores the gate if it is new.
    fn add(&mut self, kind: GateKind, json: Value) -> usize {
        *self.places.entry(json.to_string()).or_insert_with_key(|text| {
            self.bytes += text.len();
            self.gates.push(Gate { kind, json, bytes: text.len() });
            self.gates.len() - 1
        })
    }
}
