//! A server's `proxy_pass`es and `upstream` blocks, as pools.

use std::collections::BTreeMap;

use super::staying::{self, FILES, REWRITES};
use crate::envoy_config::{Share, Target};
use crate::nginx::config::Directive;
use crate::nginx::output::Report;
use crate::nginx::routes::{Location, Selector, Server};

const BY_PATTERN: &str = "choosing an upstream by a pattern or by one path";

/// The targets for each prefix, as `--upstream` writes both. The prefix of all paths is empty.
pub type Pools = BTreeMap<String, Vec<String>>;

/// The `upstream` blocks, by name.
pub struct Groups<'a>(BTreeMap<String, &'a Directive>);

/// A directive that only nginx can carry out, and its job.
type Stays<'a> = (&'a Directive, &'static str);

impl<'a> Groups<'a> {
    pub fn of(http: &'a Directive) -> Self {
        Self(http.all("upstream").map(|group| (group.arg(0).to_ascii_lowercase(), group)).collect())
    }

    /// Where `pass` sends the requests of a location with this `prefix`.
    fn targets(
        &self,
        pass: &'a Directive,
        prefix: Option<&str>,
        report: &Report,
    ) -> Result<Vec<String>, Stays<'a>> {
        let (scheme, rest) = pass.arg(0).split_once("://").unwrap_or(("grpc", pass.arg(0)));
        let (name, path) = match rest.strip_prefix("unix:") {
            Some(socket) => {
                socket.split_once(':').map_or((rest, ""), |(name, path)| (&rest[..5 + name.len()], path))
            }
            None => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        };
        if rest.contains('$') || !(path.is_empty() || Some(path) == prefix) {
            return Err((pass, REWRITES));
        }
        let has_tls = scheme.ends_with('s');
        let Some(group) = self.0.get(&name.to_ascii_lowercase()) else {
            return Ok(vec![
                target(name, has_tls, if has_tls { 443 } else { 80 }).ok_or((pass, "this upstream"))?,
            ]);
        };
        if let Some(sticky) = group.block.iter().find(|it| ["ip_hash", "hash", "sticky"].contains(&&*it.name))
        {
            return Err((sticky, "keeping a client on one server"));
        }
        let mut targets = Vec::new();
        for member in group.all("server").filter(|it| !it.has("down")) {
            if member.has("backup") {
                report.note(member, "A pool has no backups, so the command leaves this one out.");
                continue;
            }
            if member.option("weight").is_some_and(|weight| weight != "1") {
                report.note(member, "A pool's members all have the same weight.");
            }
            targets.push(target(member.arg(0), has_tls, 80).ok_or((member, "this upstream"))?);
        }
        if targets.is_empty() { Err((group, "this upstream")) } else { Ok(targets) }
    }
}

/// The server's pools. `None` if it has work that must stay in nginx, which is then reported.
pub fn of_server<'a>(server: &Server<'a>, groups: &Groups<'a>, report: &Report) -> Option<Pools> {
    if server.tree.closed.is_some() {
        return Some(Pools::new());
    }
    let has_root_location = server.tree.inner.iter().any(|it| prefix_of(it) == Some("/"));
    let mut pools = Pools::new();
    let mut others = Vec::new();
    let mut stays = Vec::new();
    for location in server.tree.tree() {
        let is_refused = location.closed.is_some() || location.denies_all();
        // An origin has nginx send these, with X-Accel-Redirect.
        let internal = location.scope.block.all("internal").next();
        stays.extend(internal.filter(|_| !staying::is_for_errors(location)).map(|it| (it, FILES)));
        if is_refused
            || location.is_internal()
            || staying::is_for_acme(location)
            || staying::is_for_errors(location)
        {
            continue;
        }
        let block = location.scope.block;
        let causes = staying::causes(location);
        let prefix = prefix_of(location);
        let Some(pass) = block.block.iter().find(|it| ["proxy_pass", "grpc_pass"].contains(&&*it.name))
        else {
            let root = location.scope.all("root").first().copied();
            if block.name != "location" {
                stays.extend(root.filter(|_| !has_root_location).map(|root| (root, FILES)));
            } else if causes.is_empty() {
                stays.push((block, FILES));
            }
            stays.extend(causes);
            continue;
        };
        stays.extend(causes);
        match (groups.targets(pass, prefix, report), prefix.and_then(for_flag)) {
            (Err(cause), _) => stays.push(cause),
            (Ok(targets), Some(prefix)) => drop(pools.insert(prefix, targets)),
            (Ok(targets), None) => others.push((location, targets)),
        }
    }
    for (location, targets) in others {
        let is_served_alike = match &location.selector {
            Selector::Exact(path) => {
                !pools.contains_key(&format!("{path}/")) && pool_of(&pools, path) == Some(&targets)
            }
            _ => pools.contains_key("") && pools.values().all(|members| *members == targets),
        };
        if !is_served_alike {
            stays.push((location.scope.block, BY_PATTERN));
        }
    }
    for (directive, job) in &stays {
        report.stays(directive, job);
    }
    if stays.is_empty() { Some(without_needless(&pools)) } else { None }
}

fn prefix_of<'l>(location: &'l Location<'_>) -> Option<&'l str> {
    match &location.selector {
        Selector::Prefix { text, .. } => Some(text),
        _ => None,
    }
}

/// `None` for a prefix that the flag cannot take.
fn for_flag(prefix: &str) -> Option<String> {
    let share: Share = format!("{prefix}*").parse().ok()?;
    if prefix.starts_with('/') { Some(share.to_string()) } else { None }
}

fn pool_of<'p>(pools: &'p Pools, path: &str) -> Option<&'p Vec<String>> {
    let fitting = pools.iter().filter(|(prefix, _)| path.starts_with(prefix.trim_end_matches('*')));
    fitting.max_by_key(|(prefix, _)| prefix.trim_end_matches('*').len()).map(|(_, members)| members)
}

/// Leaves out each prefix whose paths would reach the same servers without it.
fn without_needless(pools: &Pools) -> Pools {
    let is_needed = |(prefix, members): &(&String, &Vec<String>)| {
        let text = prefix.trim_end_matches('*');
        text.is_empty() || pool_of(pools, &text[..text.len() - 1]) != Some(members)
    };
    pools.iter().filter(is_needed).map(|(prefix, members)| (prefix.clone(), members.clone())).collect()
}

fn target(address: &str, has_tls: bool, usual_port: u16) -> Option<String> {
    let has_port = address.starts_with("unix:") || address.rsplit(']').next()?.contains(':');
    let address = if has_port { address.to_owned() } else { format!("{address}:{usual_port}") };
    let text = if has_tls { format!("https://{address}") } else { address };
    text.parse::<Target>().ok().map(|_| text)
}
