//! The policy's text, and the report.

mod layout;
mod names;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use nilgate_engine::base::MAX_POLICY_BYTES;
use serde_json::{Value, json};

pub use self::names::Names;
pub use self::report::Report;
use super::gates::{Catalog, GateKind, Gates};
use super::routes::{Hosts, Route, without_needless};

/// The rough size of `"inherit": false`.
const OPT_OUT_BYTES: usize = 20;
/// The rough size of a route without its gates.
const ROUTE_BYTES: usize = 60;

struct Writer<'w, 'a> {
    catalog: &'w Catalog<'a>,
    /// How many limits of the policy have each counter.
    counter_uses: BTreeMap<&'w str, usize>,
}

pub fn policy(routes: Vec<Route<'_>>, catalog: &Catalog<'_>) -> anyhow::Result<String> {
    let common = common_gates(&routes, catalog);
    let routes = without_needless(routes, Some(&common));
    let inherits = |route: &Route<'_>| route.gates().is_superset(&common);
    let own =
        |route: &Route<'_>| if inherits(route) { route.gates() - &common } else { route.gates().clone() };

    let mut writer = Writer { catalog, counter_uses: BTreeMap::new() };
    let mut bytes = 0;
    for gate in routes.iter().flat_map(own).chain(common.iter().copied()).map(|place| catalog.get(place)) {
        *writer.counter_uses.entry(gate.json["counter"].as_str().unwrap_or_default()).or_default() += 1;
        bytes += gate.bytes;
    }
    for route in &routes {
        if let Hosts::Listed(names) = &route.hosts {
            bytes += names.iter().map(String::len).sum::<usize>();
        }
    }
    ensure!(
        bytes <= MAX_POLICY_BYTES,
        "the policy would take over {bytes} bytes, and may take {MAX_POLICY_BYTES}"
    );

    let mut policy = json!({"version": 1});
    // A top-level `deny` would hold on routes that do not inherit, too.
    writer.write(&mut policy, &common, routes.iter().all(inherits));
    let mut names = Names::<()>::default();
    let document = |route: &Route<'_>| {
        let mut document = json!({"name": names.fresh(&name(route)), "match": matcher(route)});
        if !inherits(route) {
            document["inherit"] = json!(false);
        }
        writer.write(&mut document, &own(route), true);
        document
    };
    if !routes.is_empty() {
        policy["routes"] = routes.iter().map(document).collect();
    }
    let text = layout::text(&policy);
    if text.len() <= MAX_POLICY_BYTES { Ok(text) } else { Ok(policy.to_string()) }
}

/// The gates for the top level: those of some server, or of its last route, if that makes the policy shorter.
fn common_gates(routes: &[Route<'_>], catalog: &Catalog<'_>) -> Gates {
    let none = Gates::new();
    let candidates: BTreeSet<_> = routes
        .iter()
        .filter(|it| it.takes_every_path() && !it.is_closed())
        .map(Route::gates)
        .chain(catalog.of_servers())
        .collect();
    let gain = |gates: &&Gates| {
        let bytes: usize = gates.iter().map(|place| catalog.get(*place).bytes).sum();
        let inheriting = routes.iter().filter(|route| route.gates().is_superset(gates)).count();
        let spares_a_route = routes.last().is_some_and(|last| last.gates() == *gates);
        let saved = bytes * inheriting.saturating_sub(1) + usize::from(spares_a_route) * ROUTE_BYTES;
        saved.cast_signed() - (OPT_OUT_BYTES * (routes.len() - inheriting)).cast_signed()
    };
    candidates.into_iter().chain([&none]).max_by_key(gain).cloned().unwrap_or_default()
}

fn name(route: &Route<'_>) -> String {
    let words = format!("{} {}", route.hosts.words(), route.paths.words());
    if words.contains(|letter: char| letter.is_ascii_alphanumeric()) {
        words
    } else if route.takes_every_path() {
        "default".to_owned()
    } else {
        "root".to_owned()
    }
}

fn matcher(route: &Route<'_>) -> Value {
    let mut matcher = route.hosts.json();
    if route.hosts == Hosts::Any || !route.takes_every_path() {
        for (field, value) in route.paths.json().as_object().into_iter().flatten() {
            matcher[field] = value.clone();
        }
    }
    matcher
}

impl Writer<'_, '_> {
    /// Writes `gates` into `level`, which is the policy or one of its routes.
    fn write(&self, level: &mut Value, gates: &Gates, may_use_deny: bool) {
        let (rules, limits): (Vec<_>, Vec<_>) = gates
            .iter()
            .map(|place| self.catalog.get(*place))
            .partition(|gate| gate.kind == GateKind::Access);
        for rule in rules {
            let networks = &rule.json["when"]["cidr"];
            if may_use_deny && networks.is_array() && rule.json.as_object().is_some_and(|it| it.len() == 2) {
                level["deny"] = networks.clone();
            } else {
                level["rules"] = json!([rule.json]);
            }
        }
        let mut names = Names::<()>::default();
        let mut limit = |mut limit: Value| {
            limit["name"] = json!(names.fresh(limit["name"].as_str().unwrap_or_default()));
            let is_shared = self.counter_uses.get(limit["counter"].as_str().unwrap_or_default()) > Some(&1);
            if !is_shared && let Some(fields) = limit.as_object_mut() {
                fields.shift_remove("counter");
            }
            limit
        };
        if !limits.is_empty() {
            level["limits"] = limits.iter().map(|gate| limit(gate.json.clone())).collect();
        }
    }
}
