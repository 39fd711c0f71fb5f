//! What `docs/metrics.md` lists, and that it lists all that the code can count.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::process::repository;

pub const MANUAL: &str = include_str!("../../../docs/metrics.md");

/// The code in the first column of the tables whose first heading is `heading`.
pub fn listed(heading: &str) -> BTreeSet<String> {
    let tables = MANUAL.split("\n\n").filter(|table| table.starts_with(&format!("| {heading} |")));
    let cells = tables.flat_map(|table| table.lines().skip(2)).map(|row| row.split('|').nth(1).unwrap());
    cells.flat_map(|cell| between('`', cell)).map(String::from).collect()
}

fn between(quote: char, text: &str) -> impl Iterator<Item = &str> {
    text.split(quote).skip(1).step_by(2)
}

/// The sources in a folder, less their tests.
fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.extension() {
        Some(extension) if extension == "rs" => {
            fs::read_to_string(path).unwrap().split("#[cfg(test)]").next().unwrap().to_owned()
        }
        _ if path.is_dir() => sources(path),
        _ => String::new(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// No test's traffic reaches every bound and fault, so this reads the calls that count them.
#[test]
fn it_lists_every_event_and_outcome_in_the_filter() {
    let code = sources(&repository().join("src/engine")) + &sources(&repository().join("src/filter"));
    let named = |marks: &[&str]| {
        let lines = code.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
        BTreeSet::from_iter(lines.filter_map(|line| between('"', line).last()).map(String::from))
    };
    let events = named(&[".event(", "Signal::Event(\"", ".complain(", "Table::new("]);
    assert_eq!(events, listed("`event`"));

    let (outcomes, listed) = (named(&[".decision(", "\"shadow_"]), listed("`outcome`"));
    let missing = Vec::from_iter(outcomes.difference(&listed).filter(|it| *it != "shadow_index"));
    assert!(missing.is_empty(), "docs/metrics.md lacks {missing:?}");
    for outcome in listed {
        assert!(code.contains(&format!("\"{outcome}\"")), "the filter has no outcome {outcome}");
    }
}
