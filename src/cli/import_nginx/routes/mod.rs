//! From servers and locations to a list of routes, of which the first that fits is used.

mod hosts;
mod listen;
mod locations;
mod paths;
mod redirects;
mod servers;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::ensure;

pub use self::hosts::Hosts;
use self::listen::Socket;
use self::locations::Location;
pub use self::paths::Paths;
use self::redirects::Redirects;
use self::servers::Server;
use super::config::{Directive, Scope};
use super::gates::{Catalog, Gates, Guard};
use super::output::Report;
use super::patterns::Regex;

/// Each is compared with each other. A policy has no room for this many anyway.
const MAX_ROUTES: usize = 10_000;
static NO_GATES: Gates = Gates::new();

#[derive(Clone)]
pub struct Route<'a> {
    pub hosts: Hosts,
    pub paths: Paths,
    location: Rc<Location<'a>>,
}

/// The last one takes every request.
pub fn of_site<'a>(
    http: &'a Directive,
    listen: Option<&str>,
    catalog: &mut Catalog<'a>,
    report: &Report,
) -> anyhow::Result<Vec<Route<'a>>> {
    let (scope, wanted) = (Scope::new(http), listen.map(Socket::parse));
    // A fragment may be the inside of a server.
    let is_server = http.all("location").next().is_some() || http.all("server").next().is_none();
    let (mut servers, mut reachable) = (Vec::new(), BTreeMap::new());
    for block in is_server.then_some(http).into_iter().chain(http.all("server")) {
        let mut sockets = Socket::all_of(block);
        sockets.retain(|(socket, _)| wanted.as_ref().is_none_or(|wanted| socket.is_within(wanted)));
        if sockets.is_empty() {
            report.leave_out(block);
            continue;
        }
        let tree = Location::read(scope.enter(block), catalog)?;
        let all = without_hidden(tree.routes()?);
        Redirects::list(&tree, &all, catalog, report);
        explain_unused(&tree, report);
        let routes = without_needless(readable(without_needless(all.clone(), None), report), None);
        servers.push(Server { block, sockets, routes, only_answers: only_answers(&tree, &all) });
        reachable.insert(block.id, all);
    }
    ensure!(!servers.is_empty(), "no server listens on {}", listen.unwrap_or_default());

    let chosen = servers::by_host(&servers, report)?;
    servers::explain_unknown_hosts(&chosen, report);
    for route in chosen.iter().filter_map(|(_, server)| reachable.remove(&server.block.id)).flatten() {
        route.credit(report);
    }
    for server in servers.iter().filter(|it| reachable.contains_key(&it.block.id) && !it.only_answers) {
        if !report.covers(server.block) && server.block.all("server_name").any(|name| report.covers(name)) {
            report.gap_with_gates(
                server.block,
                "No route leads to this server, as its names cannot be read. Correct them.",
            );
        }
    }
    let mut routes = Vec::new();
    for (hosts, server) in servers::merge(chosen) {
        routes.extend(server.routes.iter().map(|route| Route { hosts: hosts.clone(), ..route.clone() }));
        ensure!(routes.len() <= MAX_ROUTES, "the servers need more than {MAX_ROUTES} routes");
    }
    Ok(routes)
}

/// Leaves out each route whose requests would meet the same gates without it. `otherwise` is for those of no route.
pub fn without_needless<'a>(routes: Vec<Route<'a>>, otherwise: Option<&Gates>) -> Vec<Route<'a>> {
    let mut later: Vec<Route<'a>> = Vec::new();
    for route in routes.into_iter().rev() {
        let mut heirs = later
            .iter()
            .rev()
            .filter(|it| it.paths.overlaps(&route.paths) && it.hosts.overlaps(&route.hosts));
        let deciding = heirs.find(|heir| heir.gates() != route.gates() || heir.covers(&route));
        if deciding.map(Route::gates).or(otherwise) != Some(route.gates()) {
            later.push(route);
        }
    }
    later.reverse();
    later
}

/// A location for certificate checks, with no gate of its own, does not make a server the site.
fn only_answers(server: &Location<'_>, routes: &[Route<'_>]) -> bool {
    let rejects_all = server.scope.value("ssl_reject_handshake") == Some("on")
        && server.scope.block.all("listen").all(|listen| listen.has("ssl") || listen.has("quic"));
    (rejects_all
        || routes.iter().any(|route| route.takes_every_path() && route.location.scope.answer().is_some()))
        && routes.iter().all(|route| route.gates().is_empty() || *route.gates() == server.guard.gates)
        && !servers::has_origin(server.scope.block)
}

fn without_hidden(routes: Vec<Route<'_>>) -> Vec<Route<'_>> {
    let mut kept: Vec<Route<'_>> = Vec::new();
    for route in routes {
        if !kept.iter().any(|earlier| earlier.covers(&route)) {
            kept.push(route);
        }
    }
    kept
}

fn readable<'a>(mut routes: Vec<Route<'a>>, report: &Report) -> Vec<Route<'a>> {
    routes.retain(|route| {
        let Some(cause) = route.paths.regexes().iter().find_map(|it| it.compiled.as_ref().err()) else {
            return true;
        };
        let advice = "Write it without that: for a look-ahead, put a location for the exception first.";
        let cause =
            format!("Its pattern is beyond regex-lite ({cause}), so its requests go to the later routes.");
        report.gap_with_gates(route.location.scope.block, &format!("{cause} {advice}"));
        false
    });
    routes
}

/// Says why the gates written in a location are in no route.
fn explain_unused(server: &Location<'_>, report: &Report) {
    for location in server.tree() {
        let own = location.scope.block.block.iter();
        for gate in own.filter(|it| ["limit_req", "limit_conn", "deny"].contains(&&*it.name)) {
            match location.scope.answer() {
                Some(answer) if gate.name != "deny" || !answer.is_refusal() => {
                    report.note(
                        gate,
                        format!("nginx never applies this, as `{answer}` comes first; nor does the policy."),
                    );
                }
                None if location.is_internal() => {
                    let cause = "Only nginx's own redirects lead to this location.";
                    report.gap(gate, format!("{cause} Add the gate to the routes whose requests end here."));
                }
                _ => {}
            }
        }
    }
}

impl Route<'_> {
    pub fn gates(&self) -> &Gates {
        if self.location.is_internal() { &NO_GATES } else { &self.location.guard.gates }
    }

    pub fn takes_every_path(&self) -> bool {
        self.paths == Paths::all()
    }

    fn denies_all(&self) -> bool {
        let first = self.location.scope.all("allow").first();
        !self.gates().is_empty() && first.is_some_and(|rule| rule.name == "deny" && rule.arg(0) == "all")
    }

    fn covers(&self, other: &Self) -> bool {
        self.paths.covers(&other.paths) && self.hosts.covers(&other.hosts)
    }

    fn credit(&self, report: &Report) {
        if !self.location.is_internal() && self.paths.regexes().iter().all(|regex| regex.compiled.is_ok()) {
            self.location.guard.origins.iter().for_each(|(directive, what)| report.carried(directive, what));
        }
    }
}
