//! The servers and locations that ingress-nginx makes of the Ingresses' rules.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::annotations::Guards;
use super::resource::{Ingress, Source};
use crate::nginx::config::Directive;
use crate::nginx::output::Report;

/// The server of rules that name no host.
const ANY_HOST: &str = "_";

#[derive(Default)]
struct Host<'a> {
    aliases: BTreeSet<String>,
    paths: Vec<HostPath<'a>>,
    /// One Ingress that rewrites, or asks for patterns, makes a pattern of every path on its host.
    has_patterns: bool,
}

struct HostPath<'a> {
    ingress: &'a Ingress<'a>,
    /// The Ingress's position among all.
    number: usize,
    /// Its place in the Ingress.
    field: String,
    path: &'a str,
    kind: &'a str,
}

/// The inside of the `http` block. `ingresses` has the oldest first.
pub fn configuration(source: &Source, ingresses: &[Ingress<'_>], report: &Report) -> Directive {
    // A canary shares the locations of another Ingress, and its own annotations are ignored.
    let ingresses = Vec::from_iter(ingresses.iter().filter(|ingress| !ingress.is_on("canary")));
    let mut guards =
        Vec::from_iter(ingresses.iter().enumerate().map(|(number, it)| Guards::of(it, number, report)));
    let mut block = Vec::from_iter(guards.iter_mut().flat_map(|it| std::mem::take(&mut it.definitions)));
    for (name, host) in hosts(&ingresses) {
        let mut names = vec!["server_name", name];
        names.extend(host.aliases.iter().map(String::as_str));
        let mut server = vec![source.directive(&names, Vec::new())];
        server.push(
            source.directive(
                &["listen", "80", if name == ANY_HOST { "default_server" } else { "" }],
                Vec::new(),
            ),
        );
        server.push(source.directive(&["proxy_pass", "http://backend"], Vec::new()));
        server.extend(locations(&host, &guards, report));
        block.push(source.directive(&["server"], server));
    }
    source.directive(&[], block)
}

fn hosts<'a>(ingresses: &[&'a Ingress<'a>]) -> BTreeMap<&'a str, Host<'a>> {
    let list = |value: &'a Value| value.as_array().into_iter().flatten().enumerate();
    let mut hosts = BTreeMap::from([(ANY_HOST, Host::default())]);
    let mut defaults = Vec::new();
    for (number, ingress) in ingresses.iter().copied().enumerate() {
        let spec = &ingress.resource["spec"];
        let mut names = Vec::new();
        for (position, rule) in list(&spec["rules"]) {
            let name = rule["host"].as_str().filter(|name| !name.is_empty()).unwrap_or(ANY_HOST);
            names.push(name);
            let host = hosts.entry(name).or_default();
            let aliases = ingress.get("server-alias").unwrap_or_default();
            host.aliases.extend(aliases.split([',', ' ']).filter(|it| !it.is_empty()).map(str::to_owned));
            host.has_patterns |= ingress.is_on("use-regex") || ingress.get("rewrite-target").is_some();
            host.paths.extend(list(&rule["http"]["paths"]).map(|(at, path)| HostPath {
                ingress,
                number,
                field: format!("spec.rules[{position}].http.paths[{at}]"),
                path: path["path"].as_str().filter(|path| !path.is_empty()).unwrap_or("/"),
                kind: path["pathType"].as_str().unwrap_or("ImplementationSpecific"),
            }));
        }
        if spec["defaultBackend"].is_object() {
            let names = if names.is_empty() { vec![ANY_HOST] } else { names };
            defaults.extend(names.into_iter().map(|name| (name, ingress, number)));
        }
    }
    // A host's own Ingress wins over another's alias.
    let own = Vec::from_iter(hosts.keys().copied());
    for host in hosts.values_mut() {
        host.aliases.retain(|alias| own.binary_search(&alias.as_str()).is_err());
    }
    for (name, ingress, number) in defaults {
        let paths = &mut hosts.entry(name).or_default().paths;
        if paths.iter().all(|it| it.path != "/" || it.kind == "Exact") {
            paths.push(HostPath {
                ingress,
                number,
                field: "spec.defaultBackend".into(),
                path: "/",
                kind: "Prefix",
            });
        }
    }
    hosts
}

fn locations(host: &Host<'_>, guards: &[Guards<'_>], report: &Report) -> Vec<Directive> {
    let mut paths = Vec::from_iter(&host.paths);
    if host.has_patterns {
        paths.sort_by_key(|it| Reverse(it.path.len()));
    } else {
        // An `Exact` path comes before the same one that a `Prefix` implies.
        paths.sort_by_key(|it| it.kind != "Exact");
    }
    let mut taken = BTreeSet::new();
    let mut locations = Vec::new();
    for HostPath { ingress, number, field, path, kind } in paths {
        let bare = path.trim_end_matches('/');
        let selectors = match *kind {
            _ if host.has_patterns => vec![("~*", format!("^{path}"))],
            "Exact" => vec![("=", (*path).to_owned())],
            "Prefix" if !bare.is_empty() => vec![("", format!("{bare}/")), ("=", bare.to_owned())],
            _ => vec![("", (*path).to_owned())],
        };
        let location = |(modifier, text): &(&str, String), block| {
            ingress.at(
                field,
                &format!("path {path}"),
                ingress.source.directive(&["location", modifier, text], block),
            )
        };
        if taken.contains(&selectors[0]) {
            report.note(
                &location(&selectors[0], Vec::new()),
                "An older Ingress has this host and path, and wins.",
            );
        }
        for selector in selectors.into_iter().filter(|selector| taken.insert(selector.clone())) {
            let mut block = guards[*number].directives();
            block.push(ingress.source.directive(&["proxy_pass", "http://backend"], Vec::new()));
            locations.push(location(&selector, block));
        }
    }
    locations
}
