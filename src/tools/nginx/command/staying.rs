//! What nginx does that nilgate does not.

use crate::nginx::config::Directive;
use crate::nginx::guards;
use crate::nginx::routes::{Location, Selector};

pub const FILES: &str = "static files";
pub const REWRITES: &str = "rewrites and redirects";

/// Each directive that keeps nginx in this location, with its job.
pub fn causes<'a>(location: &Location<'a>) -> Vec<(&'a Directive, &'static str)> {
    let scope = &location.scope;
    let mut causes = Vec::from_iter(scope.block.block.iter().filter_map(|it| Some((it, job(it)?))));
    if let Some(check) = scope.other_check() {
        causes.extend(job(check).map(|job| (check, job)));
    }
    for (name, job) in [("proxy_cache", "caching"), ("sub_filter", REWRITES)] {
        causes.extend(scope.all(name).iter().filter(|it| it.arg(0) != "off").map(|it| (*it, job)));
    }
    causes
}

/// Whether it serves the challenges of Let's Encrypt and the like, which `--acme-dir` takes over.
pub fn is_for_acme(location: &Location<'_>) -> bool {
    let block = location.scope.block;
    block.name == "location"
        && block.last_arg().contains("acme-challenge")
        && !block.block.iter().any(Directive::is_pass)
}

/// Whether it holds only a page that nginx shows for its own errors.
pub fn is_for_errors(location: &Location<'_>) -> bool {
    let Selector::Exact(path) = &location.selector else { return false };
    location.scope.all("error_page").iter().any(|page| page.last_arg() == path)
}

fn job(directive: &Directive) -> Option<&'static str> {
    Some(match &*directive.name {
        _ if directive.arg(0) == "off" => return None,
        "proxy_pass" | "grpc_pass" => return None,
        "fastcgi_pass" => "FastCGI",
        _ if directive.is_pass() => "a protocol other than HTTP",
        "try_files" | "alias" => FILES,
        "auth_basic" | "auth_request" | "auth_jwt" | "auth_oidc" | "secure_link" => "authentication",
        "rewrite" | "return" => REWRITES,
        "if" if is_to_https(directive) => return None,
        "if" => "conditions",
        _ if guards::gap(directive).is_some() => "a module's own work",
        _ => return None,
    })
}

/// Whether an `if` only sends plain HTTP to HTTPS, as `--redirect-listen` does.
fn is_to_https(condition: &Directive) -> bool {
    let tests_scheme = condition.args.iter().any(|it| it.contains("$scheme") || it.contains("$https"));
    tests_scheme
        && condition.block.iter().all(|it| it.redirect_target().is_some_and(|to| to.starts_with("https://")))
}
