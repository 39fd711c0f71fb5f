//! Reports the requests that nginx kept from the origin by answering them, and that the policy lets through.

use super::locations::{Location, Selector};
use super::servers::Server;
use super::{Directive, Report};

/// Variables for the site's scheme and name. An `if` on these alone treats all clients alike.
const SITE_VARIABLES: [&str; 8] = [
    "$scheme",
    "$https",
    "$ssl_protocol",
    "$server_port",
    "$http_x_forwarded_proto",
    "$host",
    "$http_host",
    "$server_name",
];
const PASSED_ON: &str = "nginx answered these requests itself, and the policy lets them through. If this hides \
                         something, write a rule for them.";

/// Reports the requests that `server` answered itself. Call it after the routes are chosen, so that what they
/// carry over is not reported.
pub fn explain(server: &Server<'_>, report: &Report) {
    for location in server.tree.tree() {
        for directive in &location.scope.block.block {
            if directive.name == "if" {
                explain_condition(server, directive, report);
            } else if location.closed.is_none() && !report.covers(directive) {
                explain_step(server, location, directive, report);
            }
        }
    }
    // The server's own block takes requests only where no location takes the rest.
    let last = server.routes.last().map(|route| &*route.location);
    let mut reached = server.tree.tree().into_iter().skip(1).chain(last);
    if server.has_origin && reached.any(Location::serves_only_files) {
        report.note(
            server.block,
            "nginx proxied only some of this server's paths, and Envoy passes on all. If the origin has others to \
             hide, write a rule for them.",
        );
    }
}

fn explain_condition(server: &Server<'_>, condition: &Directive, report: &Report) {
    let diverts = |step: &Directive| ["return", "rewrite"].contains(&&*step.name) || step.is_pass();
    if condition.block.iter().any(Directive::is_refusal) {
        let advice = "Write it as a rule, or keep it in the origin.";
        report.gap(condition, format!("`if` is not read, and this one refuses requests. {advice}"));
        return;
    }
    if report.covers(condition) || !condition.block.iter().any(diverts) {
        return;
    }
    if !server.only_answers && !treats_clients_alike(condition) {
        report.gap(
            condition,
            "`if` is not read, and this one sends some requests elsewhere. If it keeps clients out, write it as a \
             rule, or keep it in the origin.",
        );
    } else if condition.block.iter().any(Directive::is_answer) {
        report.note(condition, PASSED_ON);
    }
}

/// Whether an `if` tests for a file or a CORS preflight, or sends a request to the site's own scheme and name.
fn treats_clients_alike(condition: &Directive) -> bool {
    let text = condition.args.join(" ");
    let words = Vec::from_iter(text.trim_matches(['(', ')']).split_whitespace());
    let keeps_the_path = |step: &Directive| step.redirect_target().is_some_and(|it| it.contains('$'));
    match *words {
        ["$request_method", "=", "OPTIONS"] => true,
        [first, ..] if SITE_VARIABLES.contains(&first) => condition.block.iter().any(keeps_the_path),
        [first, ..] => first.trim_start_matches('!').starts_with('-'),
        [] => false,
    }
}

fn explain_step(server: &Server<'_>, location: &Location<'_>, step: &Directive, report: &Report) {
    let hides = step.name == "internal" && !matches!(location.selector, Selector::Named);
    if !hides && (location.is_internal() || is_a_jump(location, step)) {
        return;
    }
    if !server.only_answers && (hides || step.is_refusal()) {
        report.gap(
            step,
            "A `rewrite`, `if` or `error_page` may serve some of these requests, so the policy lets all through. \
             Write a rule for the rest, or keep this in the origin.",
        );
    } else if server.has_origin && step.redirect_target().is_some() && !takes_one_path(location, step) {
        report.gap(
            step,
            "A policy cannot redirect, so these paths reach the origin. Keep the redirect in the origin or in \
             Envoy's routes, or write a rule for them.",
        );
    } else if hides || step.is_answer() {
        report.note(step, PASSED_ON);
    } else if server.has_origin && step.name == "rewrite" && !step.arg(1).contains('$') {
        report.note(
            step,
            "The origin now gets these paths as they were sent. If this hides them, write a rule.",
        );
    }
}

fn takes_one_path(location: &Location<'_>, step: &Directive) -> bool {
    let pattern = step.arg(0);
    matches!(location.selector, Selector::Exact(_))
        || (step.name == "rewrite"
            && pattern.starts_with('^')
            && pattern.ends_with('$')
            && !pattern.contains(['*', '+']))
}

/// Whether `directive` is a `return 418` with an `error_page`. By custom, that jumps to a named location.
fn is_a_jump(location: &Location<'_>, directive: &Directive) -> bool {
    directive.arg(0) == "418" && location.scope.error_page(418).is_some()
}
