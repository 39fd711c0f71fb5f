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

/// The most that a route may have.
const MAX_LIMITS: usize = 16;
/// Gates that no route keeps are in the catalog too, so it may be larger than a policy.
const MAX_CATALOG_BYTES: usize = 16 * MAX_POLICY_BYTES;

/// Places in the catalog.
pub type Gates = BTreeSet<usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Access,
    Rate,
    Concurrency,
}

pub struct Gate {
    pub kind: Kind,
    /// A rule or a limit.
    pub json: Value,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Guard<'a> {
    pub gates: Gates,
    /// Each directive that made some of them, with what it became.
    pub origins: Vec<(&'a Directive, String)>,
}

/// Every different gate once, so that locations are cheap to compare.
pub struct Catalog<'a> {
    gates: Vec<Gate>,
    places: HashMap<String, usize>,
    bytes: usize,
    /// By the directives that made them, so that a long list is read once and not for each location.
    made: HashMap<([usize; 2], Refusal), Vec<usize>>,
    /// What each server has outside its locations.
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
            made: HashMap::new(),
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

    pub fn guard(&mut self, scope: &Scope<'a>) -> anyhow::Result<Guard<'a>> {
        let mut guard = Guard::default();
        // A `return` comes before limits and access rules. If it refuses, a `deny` beside it does no harm.
        if scope.answer().is_none_or(Directive::is_refusal) {
            self.access(scope, &mut guard);
        }
        let limits = [("limit_req", Kind::Rate), ("limit_conn", Kind::Concurrency)];
        for (name, kind) in limits.into_iter().filter(|_| scope.answer().is_none()) {
            for directive in scope.all(name) {
                let places = self.limits(directive, kind, scope);
                let so_far = guard.gates.iter().filter(|it| self.gates[**it].kind != Kind::Access).count();
                if so_far + places.len() > MAX_LIMITS {
                    let cause = format!(
                        "Its key has {} cases, and a route may have {MAX_LIMITS} limits.",
                        places.len()
                    );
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

    /// What is true of every limit.
    pub fn advise(&self) {
        let mut limits = self.gates.iter().filter(|gate| gate.kind != Kind::Access).peekable();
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

    fn add(&mut self, kind: Kind, json: Value) -> usize {
        *self.places.entry(json.to_string()).or_insert_with_key(|text| {
            self.bytes += text.len();
            self.gates.push(Gate { kind, json, bytes: text.len() });
            self.gates.len() - 1
        })
    }
}
