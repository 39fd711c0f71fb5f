//! What the console shows of one site. `assets/api.js` has the same shapes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use nilgate_engine::base::{Key, NO_NAME};
use nilgate_engine::protocol::{Anomaly, Incident, LimitSize, Tally, is_name};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::board::{Evidence, GateSummary, Statement, Summary, Totals, gates_on, summarize};
use super::fleet::{self, Envoy, Limiter, Sighting, Span, Stored, Table, ranking};
use super::groups::Groups;
use super::off_thread;
use super::policies::{self, Opened, SILENCE_MS};
use super::snapshot::{self, LISTED_MS, Snapshot};
use crate::api::refusal::Refusal;
use crate::index::Status;
use crate::{Service, now_ms};

const RANKED_CLIENTS: usize = 10;
const SHOWN_INCIDENTS: usize = 20;
/// How many of the most refused addresses are "a few".
const FEW_CLIENTS: usize = 20;
/// How long an anomaly is shown. A busy worker reports each second, but an idle one only in its turn.
const ANOMALY_MS: u64 = 30_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// The namespace to show; with none, the first that is known.
    site: Option<String>,
    span: Span,
    /// Narrows the traffic to one route.
    route: Option<String>,
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    fleet: FleetView,
    answers: [Statement; 3],
    start_ms: u64,
    step_ms: u64,
    totals: Summary,
    points: Vec<Summary>,
    /// By route, then by gate, then by outcome.
    outcomes: BTreeMap<Arc<str>, ByGate>,
    routes: BTreeMap<Arc<str>, RouteView>,
    /// The gates of [`Query::route`].
    gates: Vec<GateSummary>,
    sizes: Vec<Sighting<LimitSize>>,
    anomalies: Vec<Sighting<Anomaly>>,
    heavy: Vec<(IpAddr, u64)>,
    refused: Vec<(IpAddr, u64)>,
    groups: Groups,
    incidents: Vec<Sighting<Incident>>,
}

type ByGate = BTreeMap<Arc<str>, BTreeMap<Arc<str>, u64>>;

#[derive(Serialize)]
struct FleetView {
    now_ms: u64,
    site: String,
    sites: Vec<String>,
    /// False if Redis gave no statistics, so that zeros mean nothing.
    has_redis: bool,
    silence_ms: u64,
    envoys: Vec<Sighting<Envoy>>,
    /// The first is the one that answers.
    limiters: Vec<Sighting<Limiter>>,
    indexes: BTreeMap<Arc<str>, Status>,
    policy: Option<Key>,
    /// Why no client can be looked up.
    obstacle: Option<String>,
}

#[derive(Serialize)]
struct RouteView {
    #[serde(rename = "match")]
    matcher: Value,
    totals: Summary,
}

pub async fn view(service: Arc<Service>, query: Query) -> Result<View, Refusal> {
    let store = &service.store;
    let now_ms = now_ms();
    let lists = fleet::fetch(store, [Table::namespaces(), Table::limiters()]).await;
    let [sites, others] = lists.and_then(|lists| <[Stored; 2]>::try_from(lists).ok()).unwrap_or_default();
    let sites: Vec<String> = sites.latest(0, String::clone).into_iter().map(|it| it.thing).collect();
    let site =
        query.site.iter().chain(&sites).find(|site| is_name(site)).map_or("default", |it| it).to_owned();
    let (snapshot, envoys) = tokio::join!(
        Snapshot::take(store, &site, query.span, now_ms),
        snapshot::envoys(store, &site, now_ms)
    );
    let envoys = envoys.unwrap_or_default();
    let opened = policies::current(&service, &site, &envoys).await;

    let mut limiters = others.latest(now_ms.saturating_sub(LISTED_MS), |it: &Limiter| it.name.clone());
    let own = service.describe();
    limiters.retain(|other| other.thing.name != own.name);
    limiters.insert(0, Sighting { thing: own, seen_ms: now_ms });
    let indexes = service.catalog.statuses().into_iter().filter(|(index, _)| *index.namespace == site);
    let fleet = FleetView {
        now_ms,
        sites,
        has_redis: snapshot.is_some(),
        silence_ms: SILENCE_MS,
        envoys,
        limiters,
        indexes: indexes.map(|(index, status)| (index.name, status)).collect(),
        policy: opened.as_ref().ok().map(|opened| opened.digest),
        obstacle: opened.as_ref().map_or_else(|cause| Some(cause.clone()), |opened| opened.keyless.clone()),
        site,
    };
    off_thread(move || compose(fleet, &query, &snapshot.unwrap_or_default(), opened.ok().as_deref())).await
}

fn compose(fleet: FleetView, query: &Query, snapshot: &Snapshot, opened: Option<&Opened>) -> View {
    let now_ms = fleet.now_ms;
    let step_ms = query.span.step_ms();
    let mut steps: Vec<_> = snapshot.counts.iter().map(Stored::tallies).collect();
    let mut incidents = snapshot.incidents.sightings::<Incident>(0);
    if let Some(route) = query.route.as_deref() {
        steps.iter_mut().for_each(|tallies| tallies.retain(|tally| *tally.route == *route));
        incidents.retain(|incident| *incident.thing.route == *route);
    }
    incidents.truncate(SHOWN_INCIDENTS);
    let mut outcomes = BTreeMap::<_, ByGate>::new();
    for Tally { route, gate, outcome, count } in
        steps.iter().flatten().filter(|it| &*it.gate != NO_NAME).cloned()
    {
        *outcomes.entry(route).or_default().entry(gate).or_default().entry(outcome).or_default() += count;
    }
    let anomalies = snapshot
        .anomalies
        .latest(now_ms.saturating_sub(ANOMALY_MS), |it: &Anomaly| (it.route.clone(), it.sign.clone()));
    let evidence = Evidence {
        is_reporting: fleet.envoys.iter().any(|envoy| envoy.seen_ms + SILENCE_MS > now_ms),
        anomalies: anomalies.len(),
        ..evidence(snapshot, opened)
    };
    View {
        answers: evidence.answers(),
        start_ms: query.span.steps(now_ms).start * step_ms,
        step_ms,
        totals: summarize(steps.iter().flatten()),
        points: steps.iter().map(summarize).collect(),
        outcomes,
        routes: routes(&steps, opened),
        gates: match (opened, &query.route) {
            (Some(opened), Some(route)) => gates_on(&opened.policy, route),
            _ => Vec::new(),
        },
        sizes: snapshot
            .sizes
            .latest(now_ms.saturating_sub(LISTED_MS), |it: &LimitSize| (it.route.clone(), it.gate.clone())),
        anomalies,
        heavy: ranking(&[&snapshot.heavy, &snapshot.refused], RANKED_CLIENTS),
        refused: ranking(&[&snapshot.refused], RANKED_CLIENTS),
        groups: Groups::of(&snapshot.groups),
        incidents,
        fleet,
    }
}

/// The policy's routes, and any other that had traffic: an Envoy route's metadata can hold one.
fn routes(steps: &[Vec<Tally>], opened: Option<&Opened>) -> BTreeMap<Arc<str>, RouteView> {
    let named = opened.iter().flat_map(|it| it.matches.keys()).map(|name| (name.as_str().into(), Vec::new()));
    let mut tallies: BTreeMap<Arc<str>, Vec<&Tally>> = named.collect();
    for tally in steps.iter().flatten() {
        tallies.entry(tally.route.clone()).or_default().push(tally);
    }
    let route = |(name, tallies): (Arc<str>, Vec<&Tally>)| {
        let matcher = opened.and_then(|it| it.matches.get(&*name)).cloned().unwrap_or_default();
        (name, RouteView { matcher, totals: summarize(tallies) })
    };
    tallies.into_iter().map(route).collect()
}

fn evidence(snapshot: &Snapshot, opened: Option<&Opened>) -> Evidence {
    let tallies = Vec::from_iter(snapshot.recent_counts.iter().flat_map(Stored::tallies));
    let mut gates = BTreeMap::new();
    if let Some(opened) = opened {
        for Tally { route, .. } in &tallies {
            gates.entry(route).or_insert_with(|| gates_on(&opened.policy, route));
        }
    }
    let stops_by = |is_meant: fn(&GateSummary) -> bool| {
        let gate_of = |tally: &Tally| gates.get(&tally.route)?.iter().find(|gate| gate.name == tally.gate);
        Totals::of(tallies.iter().filter(|tally| gate_of(tally).is_some_and(is_meant))).stopped()
    };
    let most_refused = ranking(&[&snapshot.recent_refused], FEW_CLIENTS);
    Evidence {
        totals: Totals::of(&tallies),
        shared_stops: stops_by(GateSummary::is_shared),
        missing_stops: stops_by(GateSummary::judges_ids),
        top_address: most_refused.first().map(|(address, _)| *address),
        most_refused: most_refused.into_iter().map(|(_, count)| count).collect(),
        ..Evidence::default()
    }
}
