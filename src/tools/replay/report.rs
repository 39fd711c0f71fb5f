//! What a replay found, as `--json` prints it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use nilgate_engine::base::Grouping;
use nilgate_engine::policy::Policy;
use serde::Serialize;

use super::gaps::Gap;
use super::log::Skips;
use super::player::Player;
use super::suggest::Suggestions;
use super::tally::{Bar, OutcomeKind, Tally};
use crate::offline::time;

#[derive(Serialize)]
pub struct Report {
    pub requests: u64,
    pub skipped: u64,
    /// The requests that were refused, challenged or dropped by a gate that enforces.
    pub refused: u64,
    /// The further requests that a shadow gate would have stopped.
    pub shadow_refused: u64,
    pub clients: u64,
    pub clients_refused: u64,
    pub from: Option<String>,
    pub to: Option<String>,
    pub logs: Vec<LogSummary>,
    pub routes: BTreeMap<String, u64>,
    pub gates: Vec<GateRow>,
    pub top_clients: Vec<ClientRow>,
    pub period_seconds: u64,
    pub periods: Vec<Period>,
    pub unfed: Vec<Gap>,
    pub skips: Skips,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestions: Option<Suggestions>,
}

#[derive(Serialize)]
pub struct LogSummary {
    pub file: String,
    pub format: &'static str,
}

#[derive(Serialize)]
pub struct GateRow {
    pub route: String,
    pub gate: String,
    pub outcome: &'static str,
    pub requests: u64,
    pub clients: u64,
    /// The requests that the log shows as successes.
    pub succeeded: u64,
}

#[derive(Serialize)]
pub struct ClientRow {
    pub client: String,
    pub requests: u64,
    pub refused: u64,
    pub shadow_refused: u64,
    pub marked: u64,
    pub route: String,
    pub gate: String,
}

#[derive(Serialize)]
pub struct Period {
    pub start: String,
    #[serde(flatten)]
    pub counts: Bar,
}

impl Report {
    /// The report of a finished run. The caller fills in the fields about the logs themselves.
    pub fn new(player: &Player<'_>, tally: &Tally, policy: &Policy, top: usize) -> Self {
        let labels = player.memory.labels();
        let mut routes: BTreeMap<_, _> = policy.routes.iter().map(|it| (it.name.to_string(), 0)).collect();
        let mut gates = Vec::new();
        for (label, row) in labels.iter().zip(&tally.rows) {
            if matches!(row.kind, OutcomeKind::Passed | OutcomeKind::Refused) {
                *routes.entry(label.route.clone()).or_default() += row.requests;
            }
            if row.kind != OutcomeKind::Passed {
                gates.push(GateRow {
                    route: label.route.clone(),
                    gate: label.gate.clone(),
                    outcome: label.outcome.label(),
                    requests: row.requests,
                    clients: row.clients.count(),
                    succeeded: row.succeeded,
                });
            }
        }
        gates.sort_by(|a, b| (&a.route, &a.gate, a.outcome).cmp(&(&b.route, &b.gate, b.outcome)));
        let top_clients = tally.clients.most_affected(top).into_iter().filter_map(|(address, client)| {
            let label = labels.get(client.label?)?;
            Some(ClientRow {
                client: client_name(address),
                requests: client.requests,
                refused: client.refused,
                shadow_refused: client.shadow_refused,
                marked: client.marked,
                route: label.route.clone(),
                gate: label.gate.clone(),
            })
        });
        let total = |count: fn(Bar) -> u64| tally.chart.bars().map(|(_, bar)| count(bar)).sum();
        let period =
            |(start_s, counts): (u64, Bar)| Period { start: time(i128::from(start_s) * 1000), counts };
        let from = tally.span_us.map(|(first_us, _)| time((first_us / 1000).into()));
        let to = tally.span_us.map(|(_, last_us)| time((last_us / 1000).into()));
        Self {
            requests: total(|bar| bar.requests),
            skipped: 0,
            refused: total(|bar| bar.refused),
            shadow_refused: total(|bar| bar.shadow_refused),
            clients: tally.everyone.count(),
            clients_refused: tally.refused.count(),
            from,
            to,
            logs: Vec::new(),
            routes,
            gates,
            top_clients: top_clients.collect(),
            period_seconds: tally.chart.width_s,
            periods: tally.chart.bars().map(period).collect(),
            unfed: Vec::new(),
            skips: Skips::default(),
            notes: Vec::new(),
            suggestions: player.suggester.as_ref().map(|suggester| suggester.suggestions(policy)),
        }
    }
}

fn client_name(address: IpAddr) -> String {
    if address.is_ipv4() { address.to_string() } else { format!("{address}/{}", Grouping::CLIENT.v6_prefix) }
}
