//! Which server takes each host. nginx chooses by port first; a policy cannot, so one server must stand for all.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::ensure;

use super::hosts::Precedence;
use super::listen::Socket;
use super::locations::Location;
use super::{Directive, Hosts, MAX_ROUTES, Report, Route};

pub struct Server<'a> {
    pub block: &'a Directive,
    pub tree: Rc<Location<'a>>,
    /// Its sockets, each with whether it is marked as the default there.
    pub sockets: Vec<(Socket, bool)>,
    /// Its routes, for any host. Those that change nothing are left out.
    pub routes: Vec<Route<'a>>,
    /// Whether it hands some requests on, by `proxy_pass` or the like.
    pub has_origin: bool,
    /// Whether every request gets a redirect, an error or a failed handshake, as at many default servers.
    pub only_answers: bool,
}

/// A server that could take some hosts on one socket.
struct Candidate<'s, 'a> {
    server: &'s Server<'a>,
    socket: &'s Socket,
    /// Whether to report it if another server wins. False for a default server that has a name as well.
    is_needed: bool,
}

/// Drops the sockets on ports where every server only redirects or refuses. Envoy stands in for the ports that
/// serve the site, and those may well serve what the others refuse.
pub fn leave_idle_ports(servers: &mut [Server<'_>]) {
    let serving = servers.iter().filter(|server| !server.only_answers);
    let served = BTreeSet::from_iter(serving.flat_map(|it| &it.sockets).map(|(socket, _)| socket.clone()));
    if served.is_empty() {
        return;
    }
    for server in servers {
        server.sockets.retain(|(socket, _)| served.iter().any(|it| it.shares_port(socket)));
    }
}

/// Each set of hosts with the server that takes it, in the order in which to try them.
pub fn by_host<'s, 'a>(
    servers: &'s [Server<'a>],
    report: &Report,
) -> anyhow::Result<Vec<(Hosts, &'s Server<'a>)>> {
    let mut host_sets: Vec<(Precedence, Hosts, Vec<Candidate<'s, 'a>>)> = Vec::new();
    let mut places = BTreeMap::new();
    let mut defaults = BTreeMap::new();
    for server in servers {
        let names: Vec<_> =
            server.block.all("server_name").flat_map(|it| Hosts::named_by(it, report)).collect();
        for (socket, is_marked) in &server.sockets {
            if *is_marked || !defaults.contains_key(socket) {
                defaults.insert(socket, Candidate { server, socket, is_needed: names.is_empty() });
            }
        }
        for (precedence, hosts) in names {
            let place = *places.entry(hosts.json().to_string()).or_insert(host_sets.len());
            if place == host_sets.len() {
                host_sets.push((precedence, hosts, Vec::new()));
            }
            let candidates =
                server.sockets.iter().map(|(socket, _)| Candidate { server, socket, is_needed: true });
            host_sets[place].2.extend(candidates);
        }
    }
    ensure!(host_sets.len() <= MAX_ROUTES, "the servers have more than {MAX_ROUTES} names");
    host_sets.push((Precedence::Default, Hosts::Any, defaults.into_values().collect()));
    host_sets.sort_by(|a, b| a.0.cmp(&b.0));
    let mut chosen = Vec::new();
    for (_, hosts, candidates) in host_sets {
        if let Some(server) = winner(&hosts, &candidates, report) {
            chosen.push((hosts, server));
        }
    }
    Ok(chosen)
}

/// Chooses the server for `hosts`, and reports the others that would have acted differently.
fn winner<'s, 'a>(
    hosts: &Hosts,
    candidates: &[Candidate<'s, 'a>],
    report: &Report,
) -> Option<&'s Server<'a>> {
    let winner = candidates.iter().min_by_key(|candidate| {
        let rank = candidate.socket.rank();
        // A status page on loopback must not become the rule for every unknown host.
        (*hosts == Hosts::Any && rank.0, candidate.server.only_answers, rank, candidate.server.block.id)
    })?;
    for loser in candidates.iter().filter(|it| it.is_needed && !it.server.only_answers) {
        // On a socket that they share, nginx ignores the later server too.
        let is_apart = winner.server.sockets.iter().all(|(socket, _)| socket != loser.socket);
        if is_apart && !loser.server.acts_like(winner.server) {
            let cause = format!(
                "A policy cannot tell ports apart, and the server at {} takes the same hosts. For this one, make a \
                 second policy with `--listen {}`.",
                winner.server.block.place(),
                loser.socket
            );
            report.gap_with_gates(loser.server.block, &cause);
        }
    }
    Some(winner.server)
}

/// Joins the hosts of servers that act alike, where that changes no request's server.
pub fn merge<'s, 'a>(chosen: Vec<(Hosts, &'s Server<'a>)>) -> Vec<(Hosts, &'s Server<'a>)> {
    let mut later: Vec<(Hosts, &Server<'_>)> = Vec::new();
    'names: for (hosts, server) in chosen.into_iter().rev() {
        for (others, other) in later.iter_mut().rev() {
            if server.acts_like(other) {
                if others.absorb(&hosts) {
                    continue 'names;
                }
            } else if hosts.overlaps(others) {
                break;
            }
        }
        later.push((hosts, server));
    }
    later.reverse();
    later
}

impl Server<'_> {
    pub fn is_private(&self) -> bool {
        self.sockets.iter().all(|(socket, _)| socket.is_private())
    }

    fn acts_like(&self, other: &Self) -> bool {
        self.routes.len() == other.routes.len()
            && self
                .routes
                .iter()
                .zip(&other.routes)
                .all(|(a, b)| a.gates() == b.gates() && a.paths == b.paths)
    }
}
