//! The last look at every directive, so that nothing which bears on limiting is dropped in silence.

use super::config::Directive;
use super::output::Report;

/// What the importer reads of nginx's `limit_` directives, or has no use for.
const SETTINGS: [&str; 9] = [
    "limit_req_zone",
    "limit_req_status",
    "limit_req_dry_run",
    "limit_req_log_level",
    "limit_conn_zone",
    "limit_conn_status",
    "limit_conn_dry_run",
    "limit_conn_log_level",
    "limit_except",
];
/// The statuses with which a site turns a client away, rather than describe its content.
const BLOCKING_STATUSES: [&str; 4] = ["403", "429", "444", "451"];

pub fn list(root: &Directive, report: &Report) {
    for other in root.all("stream").chain(root.all("mail")) {
        for gate in other.tree().filter(|it| it.is_gate()) {
            report
                .gap(gate, "nilgate sees only HTTP. Use Envoy's `connection_limit` or RBAC network filter.");
        }
    }
    for block in root.tree().filter(|block| !report.leaves_out(block)) {
        let children = block.block.iter().filter(|_| !block.is_table());
        for directive in children.clone() {
            if let Some(text) = gap(block, directive) {
                report.gap(directive, text);
            } else if may_hide(block, directive) {
                let cause = "nginx answered these requests itself, and the policy lets them through.";
                report.note(directive, format!("{cause} If this hides something, write a rule for them."));
            }
        }
        // One entry stands for all the access rules of a block.
        let (rules, limits): (Vec<_>, Vec<_>) =
            children.filter(|it| it.is_gate()).partition(|it| !it.name.starts_with("limit_"));
        let is_covered = rules.iter().any(|rule| report.covers(rule));
        for unused in
            limits.iter().chain(rules.first().filter(|_| !is_covered)).filter(|it| !report.covers(it))
        {
            match &*block.name {
                "" | "http" | "server" | "location" | "limit_except" => {
                    report.note(
                        unused,
                        "No request meets this in nginx: other blocks take them all, or override it.",
                    );
                }
                name => {
                    report.gap(unused, format!("This is not read inside `{name}`. Move it to a location."))
                }
            }
        }
    }
}

/// Whether clients come straight to it, with no condition and no error page on the way.
fn is_public(block: &Directive) -> bool {
    block.name != "if" && !block.arg(0).starts_with('@') && block.all("internal").next().is_none()
}

/// Such as a 404 for `/.git`. By custom, 418 is no answer but a jump to a named location.
fn may_hide(parent: &Directive, directive: &Directive) -> bool {
    parent.name == "location" && directive.is_refusal() && directive.arg(0) != "418" && is_public(parent)
}

fn gap(parent: &Directive, directive: &Directive) -> Option<&'static str> {
    let is_on = !["off", "0"].contains(&directive.arg(0));
    Some(match &*directive.name {
        name if name.contains("_by_lua") => {
            "Lua is not read. If it limits or checks requests, docs/migrating.md has the fields that replace it."
        }
        "js_access" | "js_content" | "perl" => {
            "Scripts are not read. If this one limits or checks requests, write it as a limit or a rule."
        }
        "if" if directive.block.iter().any(Directive::is_refusal) => {
            "`if` is not read, and this one refuses requests. Write it as a rule, or keep it in the origin."
        }
        "return" if is_public(parent) && BLOCKING_STATUSES.contains(&directive.arg(0)) => {
            "The policy lets these requests through. Write a rule for them, or keep this in the origin."
        }
        "limit_rate" | "limit_rate_after" | "proxy_limit_rate" => {
            is_on.then_some("nilgate does not limit bandwidth. Use Envoy's `bandwidth_limit` filter.")?
        }
        "server" if directive.option("max_conns").is_some_and(|most| most != "0") => {
            "`max_conns` belongs in Envoy: set `max_connections` in the cluster's circuit breakers."
        }
        "merge_slashes" if !is_on => {
            "A policy always merges slashes. Check the routes whose paths hold `//`."
        }
        "modsecurity" | "SecRulesEnabled" | "app_protect_enable" | "testcookie" if is_on => {
            "nilgate is no firewall. Keep this in front of Envoy, or in the origin."
        }
        name if name.starts_with("limit_") && !directive.is_gate() && !SETTINGS.contains(&name) => {
            "This is not one of nginx's own directives. Write it as a limit or a rule."
        }
        _ => return None,
    })
}
