//! The two formats of a list: an address or a network on each line, or any JSON that has them as strings.

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use nilgate_engine::base::parse_network;
use serde_json::{Deserializer, Value};

use super::check_total;
use crate::offline::printable;

pub fn parse(bytes: &[u8]) -> anyhow::Result<Vec<IpNet>> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}');
    // A title may be in brackets too, but no string or object follows those.
    let start = text.trim_start();
    let is_json = match start.strip_prefix('[') {
        Some(rest) => rest.trim_start().starts_with(['{', '[', '"']),
        None => start.starts_with('{'),
    };
    if is_json { of_json(text) } else { of_lines(text) }
}

fn of_lines(text: &str) -> anyhow::Result<Vec<IpNet>> {
    let mut entries = Vec::new();
    let mut title = None;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let content = line.split(['#', ';']).next().unwrap_or_default();
        let content = content.split_once("//").map_or(content, |(before, _)| before);
        let mut fields = content
            .split(|letter: char| letter.is_whitespace() || ",\"'".contains(letter))
            .filter(|it| !it.is_empty());
        let Some(first) = fields.next() else { continue };
        match parse_network(first) {
            Some(network) => entries.push(network),
            None if entries.is_empty() && title.is_none() && !is_meant_as_address(first) => {
                title = Some(number)
            }
            None => bail!("line {number}: `{}` is not an address or a network", printable(first.as_bytes())),
        }
        let after_semicolon = line.split('#').next().and_then(|line| line.split(';').nth(1));
        let mut fields = fields.chain(after_semicolon.map(str::trim));
        // It could be a second entry, the end of a range, or a mask.
        ensure!(
            fields.all(|field| parse_network(field).is_none()),
            "line {number}: it has two addresses; write one address, or one network such as 192.0.2.0/24"
        );
        check_total(entries.len())?;
    }
    match title {
        Some(number) if entries.is_empty() => bail!("line {number}: it is no address, and none follows"),
        _ => Ok(entries),
    }
}

fn of_json(text: &str) -> anyhow::Result<Vec<IpNet>> {
    let mut entries = Vec::new();
    for document in Deserializer::from_str(text).into_iter() {
        collect(&document.context("it is not JSON")?, &mut entries)?;
    }
    ensure!(!entries.is_empty(), "the JSON has no address");
    Ok(entries)
}

fn collect(value: &Value, entries: &mut Vec<IpNet>) -> anyhow::Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| collect(item, entries)),
        Value::Object(fields) => fields.values().try_for_each(|field| collect(field, entries)),
        Value::String(text) => {
            let network = parse_network(text.trim());
            let is_mistyped = network.is_none()
                && is_meant_as_address(text)
                && (text.contains('/') || text.matches('.').count() >= 3);
            ensure!(!is_mistyped, "`{}` is not an address or a network", printable(text.as_bytes()));
            entries.extend(network);
            check_total(entries.len())
        }
        _ => Ok(()),
    }
}

/// Whether it starts as an address does, as a title or a date does not.
fn is_meant_as_address(text: &str) -> bool {
    let Some(end) = text.find(['.', ':']) else { return false };
    let (start, rest) = text.split_at(end);
    (1..=4).contains(&start.len())
        && (start.starts_with(|letter: char| letter.is_ascii_digit()) || rest.contains("::"))
        && start.bytes().all(|byte| byte.is_ascii_hexdigit())
        && rest.len() > 1
}
