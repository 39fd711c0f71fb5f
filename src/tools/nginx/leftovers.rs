//! A last pass over every directive. It reports whatever limits, guards or names a client and was not imported.

use std::collections::HashSet;

use super::config::Directive;
use super::guards;
use super::output::Report;

/// The blocks whose lines can act on a request. The main file has no name.
const CONTEXTS: [&str; 7] = ["", "http", "server", "location", "if", "limit_except", "stream"];
/// Prefixes of the variables with which nginx tells an origin who the client is.
const CLIENT_VARIABLES: [&str; 6] =
    ["$remote_", "$realip_", "$proxy_protocol_", "$ssl_client_", "$geoip", "$jwt_"];
/// Headers that proxies clear for transport reasons, and not because an origin trusts them.
const TRANSPORT_HEADERS: [&str; 7] =
    ["connection", "content-length", "accept-encoding", "upgrade", "range", "if-range", "te"];

pub fn list(root: &Directive, report: &Report) {
    for other in root.all("stream").chain(root.all("mail")) {
        for gate in other.tree().filter(|it| it.is_gate()) {
            report
                .gap(gate, "nilgate sees only HTTP. Use Envoy's `connection_limit` or RBAC network filter.");
        }
    }
    for block in root.tree().filter(|block| !report.leaves_out(block) && !block.is_table()) {
        list_guards(block, report);
        list_unused_gates(block, report);
    }
    note_trusted_headers(root, report);
    let is_size_limit = |it: &&Directive| it.name == "client_max_body_size" && it.arg(0) != "0";
    if let Some(first) = root.tree().filter(|it| !report.leaves_out(it)).find(is_size_limit) {
        report.note(first, "Envoy passes on a body of any size. Keep such limits in the origin.");
    }
}

fn list_guards(block: &Directive, report: &Report) {
    for directive in block.block.iter().filter(|it| !report.leaves_out(it)) {
        // Other blocks, such as `events` and `upstream`, have directives of their own.
        if guards::is_unknown(directive) && !CONTEXTS.contains(&&*block.name) {
            continue;
        }
        if let Some(text) = guards::gap(directive) {
            report.gap(directive, text);
        }
    }
}

fn list_unused_gates(block: &Directive, report: &Report) {
    // One entry stands for all the access rules of a block.
    let (rules, limits): (Vec<_>, Vec<_>) =
        block.block.iter().filter(|it| it.is_gate()).partition(|it| !it.name.starts_with("limit_"));
    let mut unused = limits;
    if let Some(first) = rules.first()
        && !rules.iter().any(|rule| report.covers(rule))
    {
        unused.push(first);
    }
    for gate in unused.into_iter().filter(|it| !report.covers(it)) {
        match &*block.name {
            "" | "http" | "server" | "location" | "limit_except" => {
                report.note(
                    gate,
                    "No request meets this in nginx: other blocks take them all, or override it.",
                );
            }
            name => report.gap(gate, format!("This is not read inside `{name}`. Move it to a location.")),
        }
    }
}

/// Notes each header that nginx replaced, and that a client can now forge. Each is listed once.
fn note_trusted_headers(root: &Directive, report: &Report) {
    let mut listed = HashSet::new();
    for directive in root.tree().filter(|it| it.name.ends_with("_set_header") && !report.leaves_out(it)) {
        let header = directive.arg(0).to_ascii_lowercase();
        let value = directive.arg(1);
        let names_the_client = CLIENT_VARIABLES.iter().any(|start| value.contains(start));
        let is_removed = value.is_empty() && !TRANSPORT_HEADERS.contains(&&*header);
        if (names_the_client || is_removed) && listed.insert(header) {
            report.note(
                directive,
                "Envoy passes on what a client sends in this header. Without nginx, the origin cannot trust it.",
            );
        }
    }
}
