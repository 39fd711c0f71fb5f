//! A replay's report, for a person.

use std::collections::BTreeSet;

use nilgate_engine::base::NO_NAME;

use super::gaps::Effect;
use super::report::Report;
use super::suggest::{Proposal, Suggestions};
use crate::offline::{Table, counted, number, span};

const BAR_COLUMNS: u64 = 40;

pub fn render(report: &Report) -> String {
    let mut sections =
        vec![summary(report), gates(report), clients(report), chart(report), unfed(report), skips(report)];
    if let Some(suggestions) = &report.suggestions {
        sections.push(limits(suggestions));
        sections.push(ages(suggestions));
    }
    sections.push(report.notes.iter().map(|note| format!("Note: {note}\n")).collect());
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn summary(report: &Report) -> String {
    let (Some(from), Some(to)) = (&report.from, &report.to) else {
        return "No requests.\n".into();
    };
    let formats = Vec::from_iter(BTreeSet::from_iter(report.logs.iter().map(|log| log.format))).join(", ");
    let requests = counted(report.requests, "request");
    let clients = counted(report.clients, "client");
    let mut text = format!("{requests} from {clients}, {from} to {to} ({formats})\n");
    let untried = untried(report);
    text += &match report.refused {
        0 if untried.is_some() => "None would be refused by the gates that were tried.\n".into(),
        0 => "None would be refused.\n".into(),
        refused => {
            let clients = counted(report.clients_refused, "client");
            format!("{} would be refused, from {clients}.\n", share(refused, report.requests))
        }
    };
    if report.shadow_refused > 0 {
        text += &format!(
            "{} would be refused if shadow gates enforced.\n",
            share(report.shadow_refused, report.requests)
        );
    }
    if let Some(untried) = untried {
        text += &untried;
    }
    if report.skipped > 0 {
        text += &format!("{} skipped.\n", counted(report.skipped, "line"));
    }
    text
}

fn untried(report: &Report) -> Option<String> {
    let left_out = report.unfed.iter().filter(|gap| gap.effect == Effect::LeftOut);
    let (routes, gates): (Vec<_>, Vec<_>) = left_out.partition(|gap| gap.is_whole_route());
    let counts = [(routes.len(), "route"), (gates.len(), "gate")].into_iter().filter(|(count, _)| *count > 0);
    let what = Vec::from_iter(counts.map(|(count, noun)| counted(count as u64, noun))).join(" and ");
    if what.is_empty() {
        return None;
    }
    Some(format!("{what} could not be tried on this log.\n"))
}

fn gates(report: &Report) -> String {
    let mut table =
        Table::new(["Route", ">Requests", "Gate", "Outcome", ">Times", ">Clients", ">Had succeeded"]);
    for (route, requests) in report.routes.iter().filter(|(_, requests)| **requests > 0) {
        let mut start = [route_name(route, "(none)"), number(*requests)];
        for row in report.gates.iter().filter(|row| row.route == *route) {
            let counts = [row.requests, row.clients, row.succeeded].map(number);
            table.row(
                std::mem::take(&mut start)
                    .into_iter()
                    .chain([row.gate.clone(), row.outcome.into()])
                    .chain(counts),
            );
        }
        if !start[0].is_empty() {
            table.row(start);
        }
    }
    let unused =
        Vec::from_iter(report.routes.iter().filter(|(_, requests)| **requests == 0).map(|it| &**it.0));
    let mut text = table.titled("Gates");
    if !unused.is_empty() && !table.is_empty() {
        text += &format!("  No request took: {}\n", unused.join(", "));
    }
    text
}

fn clients(report: &Report) -> String {
    let mut table = Table::new(["Client", ">Requests", ">Refused", ">In shadow", ">Marked", "Last by"]);
    for row in &report.top_clients {
        let counts = [row.requests, row.refused, row.shadow_refused, row.marked].map(number);
        table.row(
            [row.client.clone()].into_iter().chain(counts).chain([format!("{}/{}", row.route, row.gate)]),
        );
    }
    table.titled("Clients most affected")
}

fn chart(report: &Report) -> String {
    let tallest = report.periods.iter().map(|period| period.counts.requests).max().unwrap_or(1);
    let columns = |count: u64| (count * BAR_COLUMNS).div_ceil(tallest) as usize;
    let mut table = Table::new(["From", ">Requests", ">Refused", ""]);
    for period in &report.periods {
        let requests = period.counts.requests;
        let refused = period.counts.refused + period.counts.shadow_refused;
        let bar =
            "#".repeat(columns(refused)) + &".".repeat(columns(requests).saturating_sub(columns(refused)));
        table.row([period.start.clone(), number(requests), number(refused), bar]);
    }
    let shadow = if report.shadow_refused > 0 { ", in shadow too" } else { "" };
    table.titled(&format!("Every {} (# is refused{shadow})", span(report.period_seconds * 1000)))
}

fn unfed(report: &Report) -> String {
    let mut table = Table::new(["", "", ""]);
    let mut told = BTreeSet::new();
    for gap in &report.unfed {
        let mut name = format!("{}/{}", gap.route, gap.gate);
        // Routes with one cause share a line. `gates` has named them, as no request took them.
        if gap.is_whole_route() {
            if !told.insert(&gap.cause) {
                continue;
            }
            let routes =
                report.unfed.iter().filter(|it| it.is_whole_route() && it.cause == gap.cause).count();
            if routes > 1 {
                name = counted(routes as u64, "route");
            }
        }
        let effect = if gap.effect == Effect::LeftOut { "left out" } else { "rough" };
        table.row([name, effect.into(), gap.cause.clone()]);
    }
    table.titled("Gates that the log cannot feed")
}

fn skips(report: &Report) -> String {
    let mut table = Table::new([">", ""]);
    for skip in &report.skips.0 {
        table.row([number(skip.lines), skip.cause.into()]);
        table.row([String::new(), skip.first.to_string()]);
    }
    table.titled("Skipped lines, and the first of each kind")
}

fn limits(suggestions: &Suggestions) -> String {
    let titles = [
        "Route",
        "Window",
        ">Clients",
        ">Median peak",
        ">Highest",
        ">Tight",
        ">Touches",
        ">Suggested",
        ">Touches",
    ];
    let mut table = Table::new(titles);
    let cells = |proposal: &Proposal| [proposal.limit.into(), proposal.clients_touched];
    for advice in &suggestions.limits {
        let seen = [advice.clients, advice.median_peak.into(), advice.highest_peak.into()];
        let counts = seen.into_iter().chain(cells(&advice.tight)).chain(cells(&advice.suggested)).map(number);
        table.row([route_name(&advice.route, "(site)"), advice.window.clone()].into_iter().chain(counts));
    }
    let Some(first) = suggestions.limits.first() else { return String::new() };
    let example = suggestions.limits.iter().rfind(|advice| advice.route == first.route).unwrap_or(first);
    let place =
        if example.route == NO_NAME { "the top-level".into() } else { format!("{}'s", example.route) };
    let sample = match suggestions.sampled_one_in {
        1 => String::new(),
        weight => format!(" (from one client in {})", number(weight)),
    };
    format!(
        "{}  To try one, add to {place} `limits`:\n  \
         {{\"name\": \"suggested\", \"key\": [\"ip\"], \"limit\": {}, \"window\": \"{}\", \"mode\": \"shadow\"}}\n",
        table.titled(&format!("Limits by address, and the clients that each touches{sample}")),
        example.suggested.limit,
        example.window,
    )
}

fn ages(suggestions: &Suggestions) -> String {
    let mut table = Table::new(["Route", ">Succeeded", ">max_age", ">Refused", ""]);
    for advice in &suggestions.max_age {
        let mark = if advice.in_policy { "in the policy" } else { "" };
        table.row([
            advice.route.clone(),
            number(advice.succeeded),
            advice.max_age.clone(),
            share(advice.refused, advice.succeeded),
            mark.into(),
        ]);
    }
    table.titled("Successful requests that a max_age would have refused")
}

fn route_name(label: &str, unnamed: &str) -> String {
    if label == NO_NAME { unnamed } else { label }.into()
}

fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        percent if part > 0 && percent < 0.1 => format!("{} (under 0.1%)", number(part)),
        percent => format!("{} ({percent:.1}%)", number(part)),
    }
}
