//! The `nilgate run` command that serves the site in nginx's place.

mod listeners;
mod pools;
mod staying;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::pools::Pools;
use super::config::Directive;
use super::output::Report;
use super::routes::{Hosts, Server, Site};

/// Where an nginx that must stay is to listen, or the first free port after it.
const FIRST_PORT_BEHIND: u16 = 8080;
/// What nginx did to the messages that it passed on, and nilgate does not.
const LOST: [&str; 9] = [
    "add_header",
    "brotli",
    "error_page",
    "expires",
    "gzip",
    "more_set_headers",
    "proxy_hide_header",
    "proxy_read_timeout",
    "proxy_redirect",
];
/// The headers that Envoy sets, or passes on, as `proxy_set_header` usually does.
const USUAL_HEADERS: [&str; 5] = ["host", "x-forwarded-for", "x-forwarded-proto", "connection", "upgrade"];

/// Puts the command into the report, with what it leaves to nginx. A part of a configuration with no server has none.
pub fn write(http: &Directive, site: &Site<'_>, folder: &Path, client_flags: Vec<String>, report: &Report) {
    if http.all("server").next().is_none() {
        return;
    }
    if let Some(check) =
        http.tree().find(|it| it.name == "ssl_verify_client" && it.arg(0) != "off" && !report.leaves_out(it))
    {
        return report.advise(format!("There is no command to take nginx's place: `{check}` needs nginx to end TLS, in front of nilgate."));
    }
    let behind = address_behind(http);
    let upstreams = upstream_flags(http, site, &behind, report);
    if upstreams.is_empty() {
        return;
    }
    if upstreams.iter().any(|flag| flag.contains(&behind)) {
        report.advise(format!(
            "The command sends each server that has something to keep to nginx, at {behind}. Have those servers listen \
             there alone, with no TLS, and take out their redirects to HTTPS, which would loop. Add: set_real_ip_from \
             127.0.0.1; real_ip_header X-Forwarded-For; real_ip_recursive on; absolute_redirect off; In place of \
             $scheme write $http_x_forwarded_proto, and for FastCGI on an HTTPS site add: fastcgi_param HTTPS on;"
        ));
    }
    if upstreams.iter().any(|flag| flag.contains("https://")) {
        report.advise("nilgate verifies an https upstream's certificate, as nginx by default does not, and passes on the client's own Host.");
    }
    advise_of_losses(http, report);
    let mut lines = vec!["nilgate run --policy policy.json".to_owned()];
    lines.extend(listeners::flags(site, folder, report));
    lines.extend(upstreams);
    let authorities = site.scopes.iter().find_map(|scope| scope.value("proxy_ssl_trusted_certificate"));
    lines.extend(authorities.map(|path| flag("--upstream-ca", &folder.join(path).to_string_lossy())));
    lines.extend(client_flags);
    report.set_command(format!("  {}", lines.join(" \\\n    ")));
}

/// The servers that take some host. Beside a public one, those on private addresses are left out: a pool would
/// publish them.
fn served<'s, 'a>(site: &'s Site<'a>) -> Vec<&'s Server<'a>> {
    let used = BTreeSet::from_iter(site.hosts.iter().map(|(_, id)| *id));
    let mut servers = Vec::from_iter(site.servers.iter().filter(|server| used.contains(&server.block.id)));
    if servers.iter().any(|server| !server.only_answers && !server.is_private()) {
        servers.retain(|server| !server.is_private());
    }
    servers
}

fn upstream_flags(http: &Directive, site: &Site<'_>, behind: &str, report: &Report) -> Vec<String> {
    let in_nginx = Pools::from([(String::new(), vec![behind.to_owned()])]);
    let groups = pools::Groups::of(http);
    let of_server =
        |server: &Server<'_>| pools::of_server(server, &groups, report).unwrap_or_else(|| in_nginx.clone());
    let servers = served(site).into_iter();
    let by_server = BTreeMap::from_iter(servers.map(|server| (server.block.id, of_server(server))));
    let by_host =
        Vec::from_iter(site.hosts.iter().filter_map(|(hosts, id)| Some((hosts, by_server.get(id)?))));

    let none = Pools::new();
    let mut default =
        by_host.iter().find(|(hosts, _)| **hosts == Hosts::Any).map_or(&none, |(_, pools)| pools);
    let differs = |pools: &Pools| !pools.is_empty() && pools != default;
    if by_host.iter().any(|(hosts, pools)| matches!(hosts, Hosts::Matching(_)) && differs(pools)) {
        report.advise(
            "A flag cannot name hosts by a pattern, so the command leaves those, and unknown ones, to nginx.",
        );
        default = &in_nginx;
    } else if !default.is_empty()
        && by_host.iter().any(|(_, pools)| differs(pools) && !pools.contains_key(""))
    {
        // The paths that such a server did not proxy would reach the default one's pools, past its gates.
        report.advise("Under the command, a host that no `server_name` has gets 404.");
        default = &none;
    }
    let named = Vec::from_iter(
        by_host
            .iter()
            .filter_map(|(hosts, pools)| match hosts {
                Hosts::Listed(names) => Some(names.iter().map(move |name| (name.as_str(), *pools))),
                _ => None,
            })
            .flatten(),
    );
    let has_wildcard = named.iter().any(|(name, pools)| name.starts_with('*') && *pools != default);
    let own = named.into_iter().filter(|(_, pools)| has_wildcard || *pools != default);

    let mut flags = Vec::new();
    for (host, pools) in [("", default)].into_iter().chain(own) {
        for (prefix, targets) in pools {
            let share = format!("{host}{prefix}");
            let start = if share.is_empty() { share } else { share + "=" };
            flags.extend(targets.iter().map(|target| flag("--upstream", &format!("{start}{target}"))));
        }
    }
    flags
}

fn address_behind(http: &Directive) -> String {
    let ports = http.tree().filter(|it| it.is_pass() || ["listen", "server"].contains(&&*it.name));
    let taken = BTreeSet::from_iter(
        ports.filter_map(|it| it.arg(0).rsplit(':').next()?.split('/').next()?.parse::<u16>().ok()),
    );
    let port = (FIRST_PORT_BEHIND..u16::MAX).find(|port| !taken.contains(port)).unwrap_or(FIRST_PORT_BEHIND);
    format!("127.0.0.1:{port}")
}

fn advise_of_losses(http: &Directive, report: &Report) {
    let mut lost = BTreeSet::new();
    for directive in http.tree().filter(|it| !report.leaves_out(it) && it.arg(0) != "off") {
        let header = directive.arg(0).to_ascii_lowercase();
        if LOST.contains(&&*directive.name) {
            lost.insert(directive.name.clone());
        } else if directive.name == "proxy_set_header" && header == "host" && !directive.arg(1).contains('$')
        {
            lost.insert(format!(
                "answering to the client's Host, in place of {}",
                directive.arg(1).escape_debug()
            ));
        } else if directive.name == "proxy_set_header" && !USUAL_HEADERS.contains(&&*header) {
            lost.insert(format!("proxy_set_header {}", directive.arg(0).escape_debug()));
        }
    }
    if !lost.is_empty() {
        report.advise(format!(
            "Where nginx is gone, the origin must see to: {}.",
            Vec::from_iter(lost).join(", ")
        ));
    }
}

/// A flag and its value, which stays one word to a shell.
fn flag(name: &str, value: &str) -> String {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:=,".contains(&byte));
    let quoted = if is_plain { value.into() } else { shlex::try_quote(value).unwrap_or_default() };
    format!("{name} {quoted}")
}
