//! Turns what filters and limiters report into one call of `stats.lua`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use nilgate_engine::protocol::{OTHER, StatsReport, Tally, is_name};
use serde::Serialize;
use serde_json::{Value, json};

use super::Envoy;
use super::tables::{ListTable, Rule, Series, Span, Table};
use crate::redis::lua::{self, Call};

type Entries = BTreeMap<String, u64>;

/// Changes to tables, made in one call.
#[derive(Default)]
pub struct Update(Vec<Step>);

#[derive(Serialize)]
struct Step {
    #[serde(flatten)]
    table: Table,
    value: Value,
}

impl Update {
    /// What one report changes. Counts go to the step in which they arrive, so no Envoy's clock matters.
    pub fn of(namespace: &str, report: &StatsReport, from: IpAddr, now_ms: u64) -> Self {
        let mut update = Self::default();
        // The rest does no harm if it is stored twice.
        if report.number > 0 && !report.tallies.is_empty() {
            update.add(Table::sender(namespace, report.sender), json!(report.number.to_string()));
        }
        let clients = |list: &[(IpAddr, u64)]| sum(list.iter().map(|(it, count)| (it.to_string(), *count)));
        for (series, entries) in [
            (Series::Counts, sum(report.tallies.iter().map(|tally| (label(tally), tally.count)))),
            (Series::Heavy, clients(&report.heavy)),
            (Series::Refused, clients(&report.refused)),
            (Series::Groups, sum(report.groups.iter().map(|(group, count)| (text(group), *count)))),
        ] {
            if entries.is_empty() {
                continue;
            }
            for span in Span::ALL {
                update.add(Table::series(namespace, series, span, now_ms / span.step_ms()), json!(entries));
            }
        }
        let list = |list| Table::list(namespace, list);
        update
            .sight(list(ListTable::Incidents), report.incidents.iter().map(|(it, at)| (it, now_ms.min(*at))));
        update.sight(list(ListTable::Sizes), report.sizes.iter().map(|it| (it, now_ms)));
        update.sight(list(ListTable::Anomalies), report.anomalies.iter().map(|it| (it, now_ms)));
        if let Some(announced) = &report.envoy {
            update.sight(
                list(ListTable::Envoys),
                [(Envoy { announced: announced.clone(), address: from }, now_ms)],
            );
            let rule = if report.outline.is_some() { Rule::Set } else { Rule::Renew };
            update.add(Table::outline(namespace, announced.policy, rule), json!(text(&report.outline)));
        }
        update
    }

    /// Notes when each thing was seen. Its JSON is its label.
    pub fn sight<T: Serialize>(&mut self, table: Table, things: impl IntoIterator<Item = (T, u64)>) {
        let entries: Entries = things.into_iter().map(|(thing, at_ms)| (text(&thing), at_ms)).collect();
        if !entries.is_empty() {
            self.add(table, json!(entries));
        }
    }

    /// The script's call; `None` if there is nothing to store.
    pub fn call(self) -> Option<Call> {
        if self.0.is_empty() {
            return None;
        }
        let arguments = vec![text(&self.0).into_bytes()];
        let keys: Vec<_> = self.0.into_iter().map(|step| step.table.key).collect();
        Some(Call { script: &lua::STATS, keys, arguments })
    }

    fn add(&mut self, table: Table, value: Value) {
        self.0.push(Step { table, value });
    }
}

/// A tally's label: its route, gate and outcome, with a space between.
fn label(Tally { route, gate, outcome, .. }: &Tally) -> String {
    [route, gate, outcome].map(|name| if is_name(name) { &**name } else { OTHER }).join(" ")
}

fn sum(counts: impl Iterator<Item = (String, u64)>) -> Entries {
    let mut entries = Entries::new();
    for (label, count) in counts {
        let total = entries.entry(label).or_default();
        *total = total.saturating_add(count);
    }
    entries
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
