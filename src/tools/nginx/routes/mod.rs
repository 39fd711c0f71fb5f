//! From servers and locations to a list of routes, of which the first that fits is used.

mod answers;
mod hosts;
mod listen;
mod locations;
mod paths;
mod redirects;
mod servers;
mod side_doors;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::ensure;

pub use self::hosts::Hosts;
pub use self::listen::Socket;
pub use self::locations::{Location, Selector};
pub use self::paths::Paths;
use self::redirects::Redirects;
pub use self::servers::Server;
use super::config::{Directive, Scope};
use super::gates::{Catalog, Gates, LocationGates};
use super::output::Report;
use super::patterns::Regex;

/// The most routes, since each is compared with every other. A policy has no room for this many anyway.
const MAX_ROUTES: usize = 10_000;
static NO_GATES: Gates = Gates::new();

#[derive(Clone)]
pub struct Route<'a> {
    pub hosts: Hosts,
    pub paths: Paths,
    location: Rc<Location<'a>>,
}

pub struct Site<'a> {
    /// The routes in order. The last one takes every request.
    pub routes: Vec<Route<'a>>,
    /// The scopes of the site's servers and of their locations.
    pub scopes: Vec<Scope<'a>>,
    pub servers: Vec<Server<'a>>,
    /// The hosts that each server takes in nginx, by the ID of its block.
    pub hosts: Vec<(Hosts, usize)>,
}

/// Works out the site's routes. With `listen`, only the servers that listen there count.
pub fn of_site<'a>(
    http: &'a Directive,
    listen: Option<&str>,
    catalog: &mut Catalog<'a>,
    report: &Report,
) -> anyhow::Result<Site<'a>> {
    let scope = Scope::new(http);
    let wanted = listen.map(Socket::parse);
    let is_wanted = |socket: &Socket| wanted.as_ref().is_none_or(|wanted| socket.is_within(wanted));
    // A fragment may be the inside of a server.
    let is_server = http.all("location").next().is_some() || http.all("server").next().is_none();
    let mut blocks = Vec::from_iter(http.all("server"));
    if is_server {
        blocks.insert(0, http);
    }
    let mut servers = Vec::new();
    let mut reachable = BTreeMap::new();
    for block in blocks {
        let mut sockets = Socket::all_of(block);
        sockets.retain(|(socket, _)| is_wanted(socket));
        if sockets.is_empty() {
            report.leave_out(block);
            continue;
        }
        let tree = Location::of_server(scope.enter(block), catalog)?;
        let all = without_hidden(tree.routes()?);
        Redirects::list(&tree, &all, catalog, report);
        explain_unused(&tree, report);
        let routes = without_needless(readable(without_needless(all.clone(), None), report), None);
        let has_origin = tree.scope.answer().is_none() && block.tree().any(Directive::is_pass);
        let only_answers = !has_origin && only_answers(&tree, &all);
        servers.push(Server { block, tree, sockets, routes, has_origin, only_answers });
        reachable.insert(block.id, all);
    }
    ensure!(!servers.is_empty(), "no server listens on {}", listen.unwrap_or_default());

    servers::leave_idle_ports(&mut servers);
    let chosen = servers::by_host(&servers, report)?;
    for route in chosen.iter().filter_map(|(_, server)| reachable.remove(&server.block.id)).flatten() {
        route.report_carried(report);
    }
    for server in servers.iter().filter(|it| reachable.contains_key(&it.block.id) && !it.only_answers) {
        if !report.covers(server.block) && server.block.all("server_name").any(|name| report.covers(name)) {
            report.gap_with_gates(
                server.block,
                "No route leads to this server, as its names cannot be read. Correct them.",
            );
        }
    }
    let hosts = chosen.iter().map(|(hosts, server)| (hosts.clone(), server.block.id)).collect();
    let chosen = side_doors::close(chosen, report);
    let mut scopes = Vec::new();
    for server in &servers {
        let is_chosen = !reachable.contains_key(&server.block.id);
        if server.only_answers && !is_chosen {
            report.note(
                server.block,
                "This server only redirects or refuses, and is left out: its hosts go where the site's port sends \
                 them. A plain port redirects to HTTPS only with --redirect-listen.",
            );
            continue;
        }
        answers::explain(server, report);
        if is_chosen && !server.only_answers {
            scopes.extend(server.tree.tree().iter().map(|location| location.scope.clone()));
        }
    }
    let mut routes = Vec::new();
    for (hosts, server) in servers::merge(chosen) {
        routes.extend(server.routes.iter().map(|route| Route { hosts: hosts.clone(), ..route.clone() }));
        ensure!(routes.len() <= MAX_ROUTES, "the servers need more than {MAX_ROUTES} routes");
    }
    Ok(Site { routes, scopes, servers, hosts })
}

/// Leaves out each route whose requests would meet the same gates without it. `otherwise` has the gates of a
/// request that matches no route.
pub fn without_needless<'a>(routes: Vec<Route<'a>>, otherwise: Option<&Gates>) -> Vec<Route<'a>> {
    let mut later: Vec<Route<'a>> = Vec::new();
    for route in routes.into_iter().rev() {
        let mut overlapping = later
            .iter()
            .rev()
            .filter(|it| it.paths.overlaps(&route.paths) && it.hosts.overlaps(&route.hosts));
        let deciding = overlapping.find(|it| it.gates() != route.gates() || it.covers(&route));
        if deciding.map(Route::gates).or(otherwise) != Some(route.gates()) {
            later.push(route);
        }
    }
    later.reverse();
    later
}

/// Whether a server only redirects or refuses. A location with no gate of its own, such as one for certificate
/// checks, does not change that.
fn only_answers(server: &Location<'_>, routes: &[Route<'_>]) -> bool {
    let answers_the_rest =
        |route: &Route<'_>| route.takes_every_path() && route.location.scope.answer().is_some();
    let has_own_gates = |route: &Route<'_>| {
        let gates = &route.location.guard.gates;
        !route.location.is_internal() && !gates.is_empty() && *gates != server.guard.gates
    };
    server.scope.answer().is_some()
        || ((server.scope.rejects_handshakes() || routes.iter().any(answers_the_rest))
            && !routes.iter().any(has_own_gates))
}

/// Leaves out each route that an earlier one covers.
fn without_hidden(routes: Vec<Route<'_>>) -> Vec<Route<'_>> {
    let mut kept: Vec<Route<'_>> = Vec::new();
    for route in routes {
        if !kept.iter().any(|earlier| earlier.covers(&route)) {
            kept.push(route);
        }
    }
    kept
}

/// Leaves out, and reports, each route with a pattern that regex-lite cannot read.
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
    let reachable = server.tree().into_iter().filter(|location| !location.is_internal());
    let carried =
        HashSet::<_>::from_iter(reachable.flat_map(|it| &it.guard.origins).map(|(gate, _)| gate.id));
    for location in server.tree() {
        let own = location.scope.block.block.iter();
        for gate in own.filter(|it| ["limit_req", "limit_conn", "deny"].contains(&&*it.name)) {
            match location.scope.answer() {
                Some(answer) if gate.name != "deny" || !answer.is_refusal() || location.closed.is_some() => {
                    report.note(
                        gate,
                        format!("nginx never applies this, as `{answer}` comes first; nor does the policy."),
                    );
                }
                None if location.is_internal() && !carried.contains(&gate.id) => {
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
        self.guard().map_or(&NO_GATES, |guard| &guard.gates)
    }

    /// Whether nginx refused all its requests before any gate.
    pub fn is_closed(&self) -> bool {
        self.location.closed.is_some()
    }

    pub fn takes_every_path(&self) -> bool {
        self.paths == Paths::all()
    }

    fn guard(&self) -> Option<&LocationGates<'_>> {
        match &self.location.closed {
            Some(closed) => Some(closed),
            None if self.location.is_internal() => None,
            None => Some(&self.location.guard),
        }
    }

    fn refuses_all(&self) -> bool {
        self.is_closed() || (self.location.denies_all() && !self.gates().is_empty())
    }

    fn covers(&self, other: &Self) -> bool {
        self.paths.covers(&other.paths) && self.hosts.covers(&other.hosts)
    }

    /// Reports the directives behind its gates as carried over.
    fn report_carried(&self, report: &Report) {
        if let Some(guard) = self.guard()
            && self.paths.regexes().iter().all(|regex| regex.compiled.is_ok())
        {
            for (directive, what) in &guard.origins {
                report.carried(directive, what);
            }
        }
    }
}
