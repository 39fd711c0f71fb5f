//! The flags for nginx's ports and certificates.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use super::staying::is_for_acme;
use super::{flag, served};
use crate::nginx::config::Directive;
use crate::nginx::output::Report;
use crate::nginx::routes::{Hosts, Server, Site, Socket};

pub fn flags(site: &Site<'_>, folder: &Path, report: &Report) -> Vec<String> {
    let mut used = served(site);
    // A client that names no host gets the first certificate.
    used.sort_by_key(|server| !site.hosts.contains(&(Hosts::Any, server.block.id)));
    let with_origin = |server: &&&Server<'_>| !server.only_answers;
    let mut ports = Vec::from_iter(used.iter().filter(with_origin).flat_map(|it| addresses(it, true)));
    // A status page on loopback is no part of a public site.
    if ports.iter().any(|address| !address.ip().is_loopback()) {
        ports.retain(|address| !address.ip().is_loopback());
    }
    // One `ssl` holds for every server on its address.
    let listens = site.servers.iter().flat_map(|server| server.block.all("listen"));
    let secure = BTreeSet::from_iter(listens.filter(|it| it.has("ssl")).filter_map(address));
    let (with_tls, plain): (BTreeSet<_>, BTreeSet<_>) = ports.into_iter().partition(|it| secure.contains(it));
    let each = |name: &str, all: &BTreeSet<SocketAddr>| {
        Vec::from_iter(all.iter().map(|it| flag(name, &it.to_string())))
    };
    if with_tls.is_empty() {
        return each("--listen", &plain);
    }
    if let Some(address) = plain.first() {
        report.advise(format!(
            "nginx served the site in plain HTTP too, at {address}. The command redirects that to HTTPS."
        ));
    }
    let answering =
        site.servers.iter().filter(|server| server.only_answers).flat_map(|it| addresses(it, false));
    let redirected = BTreeSet::from_iter(answering.filter(|it| !secure.contains(it)).chain(plain));

    let mut flags = each("--listen", &with_tls);
    for server in used {
        let scope = &server.tree.scope;
        for (chain, key) in scope.all("ssl_certificate").iter().zip(scope.all("ssl_certificate_key")) {
            let path = |it: &Directive| folder.join(it.arg(0)).to_string_lossy().into_owned();
            let pair = format!("{} {}", flag("--tls-cert", &path(chain)), flag("--tls-key", &path(key)));
            if chain.arg(0).contains('$') {
                report
                    .advise(format!("Add --tls-cert and --tls-key for each file that `{chain}` stands for."));
            } else if !flags.contains(&pair) {
                flags.push(pair);
            }
        }
    }
    flags.extend(each("--redirect-listen", &redirected));
    let locations = site.servers.iter().flat_map(|server| server.tree.tree());
    let webroots = locations.filter(|it| is_for_acme(it)).filter_map(|location| {
        let alias = location
            .scope
            .block
            .all("alias")
            .next()
            .map(|it| it.arg(0).split("/.well-known").next().unwrap_or_default());
        alias.or(location.scope.value("root"))
    });
    let webroots = BTreeSet::from_iter(webroots.filter(|_| !redirected.is_empty()));
    let is_certbots = flags.iter().any(|flag| flag.contains("/letsencrypt/"));
    if webroots.len() > 1 || (webroots.is_empty() && is_certbots) {
        report.advise(
            "Certificates will not renew as they do now. Give one --acme-dir DIR with a --redirect-listen on port 80, \
             and for each run: certbot reconfigure --cert-name NAME --authenticator webroot --installer null -w DIR",
        );
    }
    flags.extend(webroots.first().map(|webroot| flag("--acme-dir", webroot)));
    flags
}

/// Where a server listens. `is_chosen` keeps to the sockets that the import is about.
fn addresses(server: &Server<'_>, is_chosen: bool) -> Vec<SocketAddr> {
    let listens = Vec::from_iter(server.block.all("listen").filter(|it| !it.has("quic")));
    if listens.is_empty() {
        return Vec::from_iter(Socket::parse("80").for_flag("80"));
    }
    let counts = |it: &&Directive| {
        !is_chosen || server.sockets.iter().any(|(own, _)| *own == Socket::parse(it.arg(0)))
    };
    listens.into_iter().filter(counts).filter_map(address).collect()
}

fn address(listen: &Directive) -> Option<SocketAddr> {
    Socket::parse(listen.arg(0)).for_flag(listen.arg(0))
}
