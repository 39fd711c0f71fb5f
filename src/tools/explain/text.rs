//! An explanation, as text for a person.

use super::explanation::{Explanation, GateRow, ValueRow};
use crate::offline::{Table, counted, printable};

/// The most routes shown that do not fit.
const MAX_MISFITS: usize = 12;

pub fn render(explanation: &Explanation) -> String {
    let request = format!("{} from {} at {}\n", explanation.request, explanation.ip, explanation.at);
    let sections = [request, routes(explanation), gates(explanation), result(explanation)];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n")
}

fn routes(explanation: &Explanation) -> String {
    let is_chosen = |name: &String| explanation.route.as_ref() == Some(name);
    let chosen = explanation.routes.iter().position(|route| is_chosen(&route.name)).unwrap_or(usize::MAX);
    let mut table = Table::new(["", "", ""]);
    let mut misfits = 0;
    for (_, route) in
        explanation.routes.iter().enumerate().filter(|(index, route)| *index < chosen || route.fits)
    {
        misfits += usize::from(!route.fits);
        if route.fits || misfits <= MAX_MISFITS {
            let matcher = if route.matcher.is_null() { String::new() } else { route.matcher.to_string() };
            table.row([route.name.clone(), route.why.into(), printable(matcher.as_bytes())]);
        }
    }
    let captures = String::from_iter(
        explanation.captures.iter().map(|(name, value)| format!(", with {name} = {value}")),
    );
    let name = explanation.route.as_deref().unwrap_or("none");
    let text = table.titled(&format!("Route: {name}, for the path {}{captures}", explanation.path));
    match misfits.saturating_sub(MAX_MISFITS) {
        0 => text,
        more => format!("{text}  --json lists {} that did not fit\n", counted(more as u64, "more route")),
    }
}

fn gates(explanation: &Explanation) -> String {
    if explanation.gates.is_empty() {
        return "Gates: none\n".into();
    }
    let mut table = Table::new(["", "", "", ""]);
    for GateRow { gate, kind, shadow, result, detail, values, allowed, .. } in &explanation.gates {
        let kind = if *shadow { format!("shadow {kind}") } else { (*kind).into() };
        let detail = Some(printable(detail.as_bytes())).filter(|detail| !detail.is_empty());
        let allowed = allowed.iter().map(|times| format!("allowed: {times}"));
        let mut lines = detail.into_iter().chain(values.iter().flat_map(lines)).chain(allowed);
        table.row([gate.clone(), kind, result.replace('_', " "), lines.next().unwrap_or_default()]);
        lines.for_each(|line| table.row([String::new(), String::new(), String::new(), line]));
    }
    table.titled("Gates")
}

fn lines(row: &ValueRow) -> Vec<String> {
    let role = row.role;
    let source = &row.source;
    let value = match &row.problem {
        Some(_) => format!("{role}: {source} cannot be read"),
        None if row.values.is_empty() => format!("{role}: {source} is missing"),
        None => format!("{role}: {source} = {}", row.values.join(" and ")),
    };
    let decoded = row.decoded.iter().map(|it| {
        let fields = String::from_iter(it.fields.iter().map(|(name, value)| format!(", {name} = {value}")));
        let step = if it.unit == "1ms" { String::new() } else { format!(", in steps of {}", it.unit) };
        format!("its time: {} ({}){step}{fields}", it.time, it.age)
    });
    [value].into_iter().chain(decoded).collect()
}

fn result(explanation: &Explanation) -> String {
    let verdict = match (explanation.status, explanation.outcome) {
        (Some(status), _) => format!("refused with {status}"),
        (_, "dropped") => "dropped, with no response".into(),
        _ if explanation.headers.is_empty() => "passed to the origin".into(),
        _ => "passed to the origin, with".into(),
    };
    let headers = explanation.headers.iter().map(|(name, value)| format!("{name}: {value}"));
    let body = explanation.body.iter().map(|body| body.to_string());
    let lines = headers.chain(body).map(|line| format!("  {}\n", line.replace(char::is_control, " ")));
    format!("Result: {verdict}\n{}", String::from_iter(lines))
}
