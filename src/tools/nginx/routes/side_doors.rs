//! Hosts that nginx kept from the origin. Envoy passes every host on, so each is a way round the site's gates.

use std::collections::BTreeMap;

use super::servers::Server;
use super::{Hosts, Report, Route};

/// Gives the site's routes to the hosts of each server that only redirects. Reports each way round the gates.
pub fn close<'s, 'a>(chosen: Vec<(Hosts, &'s Server<'a>)>, report: &Report) -> Vec<(Hosts, &'s Server<'a>)> {
    let servers = BTreeMap::from_iter(chosen.iter().map(|(_, server)| (server.block.id, *server)));
    explain_private(&Vec::from_iter(servers.values().copied()), report);
    let has_gates = |server: &Server<'_>| server.routes.iter().any(|route| !route.gates().is_empty());
    let sites = Vec::from_iter(servers.values().copied().filter(|it| !it.only_answers && has_gates(it)));
    let Some(&first_site) = sites.first() else { return chosen };

    let mut stand_ins = BTreeMap::new();
    for server in servers.values().filter(|it| !it.has_origin) {
        let Some(last) = server.routes.last().filter(|last| !last.refuses_all()) else { continue };
        let has_more = |site: &&Server<'_>| {
            site.has_origin && site.routes.iter().any(|route| !route.gates().is_subset(last.gates()))
        };
        if server.only_answers {
            let site = destination(last, &chosen).unwrap_or(first_site);
            stand_ins.insert(server.block.id, site);
            report.gap(
                server.block,
                format!(
                    "This server answered its hosts itself, and a policy cannot. They now reach the origin, through the \
                     gates of the server at {}. Keep the answer in the origin, or in Envoy's routes.",
                    site.block.place()
                ),
            );
            if let Some(answer) = last.location.scope.answer() {
                report.pass_over(answer);
            }
        } else if sites.iter().any(has_more) {
            report.gap(
                server.block,
                "This server kept its hosts from the origin, and unknown hosts too if it is the default. Envoy passes \
                 them on, and they meet no limit or access rule of the other servers. Take `hosts` out of the \
                 routes, or list only your hosts in the `domains` of Envoy's virtual host.",
            );
        }
    }
    let stand_in = |server: &'s Server<'a>| stand_ins.get(&server.block.id).copied().unwrap_or(server);
    chosen.into_iter().map(|(hosts, server)| (hosts, stand_in(server))).collect()
}

/// Reports each server on a private address beside public ones. That address was all that guarded it.
fn explain_private(servers: &[&Server<'_>], report: &Report) {
    if servers.iter().all(|server| server.only_answers || server.is_private()) {
        return;
    }
    for server in servers.iter().filter(|it| it.has_origin && it.is_private()) {
        report.gap(
            server.block,
            "This server listens only on a private address, and Envoy takes its hosts from anybody. Give its routes \
             a rule on `ip`, or make a policy for each address with `--listen`.",
        );
    }
}

/// The server of the host to which `route` redirects, if the configuration names that host.
fn destination<'s, 'a>(route: &Route<'_>, chosen: &[(Hosts, &'s Server<'a>)]) -> Option<&'s Server<'a>> {
    let (_, address) = route.location.scope.answer()?.redirect_target()?.split_once("://")?;
    let host = address.split(['/', ':', '$', '?']).next()?.to_ascii_lowercase();
    let (hosts, server) = chosen.iter().find(|(hosts, _)| hosts.takes(&host))?;
    if *hosts == Hosts::Any || server.only_answers { None } else { Some(server) }
}
