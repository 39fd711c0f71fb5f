//! How nginx found the client's address, and the flag that does the same.
//!
//! The report names one setting, in its advice and in its command, so that the reader has just one to copy.

use std::collections::BTreeMap;

use ipnet::{IpNet, Ipv4Net};

use super::config::{Directive, Scope};
use super::keys::networks::network;
use super::output::Report;

const FORWARDED_FOR: &str = "x-forwarded-for";
const PROXY_PROTOCOL: &str = "proxy_protocol";
const COMMANDS: &str = "to `nilgate run` or `nilgate envoy`";

/// The realip module's settings in a block that has a `set_real_ip_from`.
struct RealIp<'a> {
    first: &'a Directive,
    /// The trusted ranges, merged into as few as possible.
    ranges: Vec<IpNet>,
    header: Option<&'a Directive>,
    is_recursive: bool,
}

/// Advises flags and returns them. It reports where it differs from nginx. `scopes` are the site's servers and their locations.
pub fn advise(http: &Directive, scopes: &[Scope<'_>], report: &Report) -> Vec<String> {
    let settings = settings_in(scopes, report);
    let agree = settings.iter().all(|it| it.acts_like(&settings[0]))
        && scopes.iter().all(|scope| !scope.all("set_real_ip_from").is_empty());
    for setting in &settings {
        setting.explain(http, report);
        if !agree {
            report.gap(
                setting.first,
                "Servers or locations differ in whom they trust, and Envoy finds the client one way for all. Check \
                 that the advised flag suits each, or give each an Envoy of its own.",
            );
        }
    }
    let proxies_of_geo = explain_geo(http, &settings, report);

    let mut ranges = Vec::from_iter(settings.iter().flat_map(|it| it.ranges.iter().copied()));
    if settings.is_empty() {
        ranges = proxies_of_geo;
    }
    let header = settings.first().map(RealIp::header_name);
    let balanced = scopes.iter().flat_map(|scope| scope.all("listen")).find(|it| it.has(PROXY_PROTOCOL));
    let mut flags = Vec::new();
    let advice = if balanced.is_some() || header.as_deref() == Some(PROXY_PROTOCOL) {
        if let Some(listen) = balanced.filter(|_| header.as_deref() != Some(PROXY_PROTOCOL)) {
            report.gap(
                listen,
                "nginx took the PROXY protocol from anybody. Add your balancers to the advised ranges.",
            );
        }
        flags.extend([trusting(&ranges), "--proxy-protocol".into()]);
        flags.extend(header.filter(|it| it != PROXY_PROTOCOL).map(|name| format!("--client-header {name}")));
        "Only those proxies can then connect."
    } else if ranges.is_empty() && settings.is_empty() {
        flags.push("--trusted-proxies none".into());
        "nginx took whoever connected for the client. Behind a load balancer or a CDN, give its ranges instead, or \
         all clients share its address."
    } else if !ranges.is_empty() && ranges.iter().all(is_everybody) {
        flags.push("--trusted-hops 1".into());
        "As with nginx, whoever connects directly can then choose an address."
    } else {
        // With a range of every address, Envoy would skip the real client and believe what that client wrote.
        ranges.retain(|range| !is_everybody(range));
        flags.push(trusting(&ranges));
        flags.extend(header.filter(|it| it != FORWARDED_FOR).map(|name| format!("--client-header {name}")));
        "Without that, all clients share their proxy's address."
    };
    report.advise(format!("Pass {} {COMMANDS}. {advice}", flags.join(" ")));
    flags
}

/// The different realip settings in `scopes`. Each is listed once, though many blocks inherit it.
fn settings_in<'a>(scopes: &[Scope<'a>], report: &Report) -> Vec<RealIp<'a>> {
    let mut settings = BTreeMap::new();
    for scope in scopes {
        let sources = scope.all("set_real_ip_from");
        let Some(&first) = sources.first() else { continue };
        let header = scope.all("real_ip_header").first().copied();
        let is_recursive = scope.value("real_ip_recursive").is_some_and(|it| it.eq_ignore_ascii_case("on"));
        settings.entry((first.id, header.map(|it| it.id), is_recursive)).or_insert_with(|| RealIp {
            first,
            ranges: ranges_of(sources.iter().copied(), report),
            header,
            is_recursive,
        });
    }
    settings.into_values().collect()
}

fn ranges_of<'a>(directives: impl Iterator<Item = &'a Directive>, report: &Report) -> Vec<IpNet> {
    let mut ranges = Vec::new();
    for directive in directives {
        match network(directive.arg(0)) {
            Some(range) => ranges.push(range),
            None => {
                report.gap(directive, "Envoy trusts only addresses. Add this proxy's to the advised flag.")
            }
        }
    }
    IpNet::aggregate(&ranges)
}

/// Reports each `geo` that finds a different client through its `proxy` lines. Returns the proxies of every `geo`.
fn explain_geo(http: &Directive, settings: &[RealIp<'_>], report: &Report) -> Vec<IpNet> {
    let mut all = Vec::new();
    for geo in http.tree().filter(|it| it.name == "geo") {
        let Some(first) = geo.all("proxy").next() else { continue };
        let proxies = ranges_of(geo.all("proxy"), report);
        let has_skipped_them = |setting: &RealIp<'_>| {
            setting.is_recursive
                && proxies.iter().all(|proxy| setting.ranges.iter().any(|it| it.contains(proxy)))
        };
        if settings.is_empty() || !settings.iter().all(has_skipped_them) {
            report.gap(
                first,
                "This `geo` looked behind proxies that nginx's other limits and access rules took for the client. A \
                 policy has one `ip` for all: check them against the advised flag.",
            );
        }
        all.extend(proxies);
    }
    all
}

fn trusting(ranges: &[IpNet]) -> String {
    let list = Vec::from_iter(IpNet::aggregate(&ranges.to_vec()).iter().map(IpNet::to_string)).join(",");
    format!("--trusted-proxies {}", if list.is_empty() { "YOUR_PROXIES" } else { &list })
}

fn is_everybody(range: &IpNet) -> bool {
    range.prefix_len() == 0
}

impl RealIp<'_> {
    fn header_name(&self) -> String {
        self.header.map_or("x-real-ip", |it| it.arg(0)).to_ascii_lowercase()
    }

    fn acts_like(&self, other: &Self) -> bool {
        self.ranges == other.ranges
            && self.header_name() == other.header_name()
            && self.is_recursive == other.is_recursive
    }

    /// Reports the settings that no flag matches exactly.
    fn explain(&self, http: &Directive, report: &Report) {
        let header = self.header_name();
        let directive = self.header.unwrap_or(self.first);
        let trusts_all = self.ranges.iter().any(is_everybody);
        if header == PROXY_PROTOCOL {
            return;
        }
        if header != FORWARDED_FOR && trusts_all {
            report.gap(
                directive,
                format!(
                    "nginx believed {header} from anybody. Give your proxies' ranges, and --client-header."
                ),
            );
        } else if trusts_all {
            self.explain_trust_in_all(report);
        } else if header == FORWARDED_FOR && !self.is_recursive && !self.ranges.is_empty() {
            self.explain_clients_among_proxies(http, report);
        }
    }

    fn explain_trust_in_all(&self, report: &Report) {
        let trusts_all_ipv4 = self.ranges.contains(&Ipv4Net::default().into());
        if self.is_recursive {
            report.gap(
                self.first,
                "nginx took the first address in X-Forwarded-For, which a client can write itself. The advised flag \
                 does not: give it the number of proxies in front, or their ranges.",
            );
        } else if !trusts_all_ipv4 || self.ranges.iter().any(|range| range.prefix_len() > 0) {
            report.gap(
                self.first,
                "Envoy cannot trust all of one address family, and only part of the other. Use your proxies' ranges.",
            );
        }
    }

    /// Reports that a client inside the trusted ranges can choose its address. Envoy is always recursive, so it
    /// takes that client for one more proxy.
    fn explain_clients_among_proxies(&self, http: &Directive, report: &Report) {
        let cause = "Envoy skips every trusted address, as with `real_ip_recursive on`, so a client inside these \
                     ranges can choose its own.";
        let is_dodged = |rule: &&Directive| {
            let Some(named) = network(rule.arg(0)) else { return false };
            let splits = |range: &IpNet| range.contains(&named) && (rule.name == "deny" || *range != named);
            !named.addr().is_loopback() && self.ranges.iter().any(splits)
        };
        let rules = http.tree().filter(|it| ["allow", "deny"].contains(&&*it.name));
        match rules.filter(|it| !report.leaves_out(it)).find(is_dodged) {
            Some(rule) => report.gap(
                self.first,
                format!("{cause} That gets round `{rule}` ({}). Trust only the proxies.", rule.place()),
            ),
            None => report.note(self.first, cause),
        }
    }
}
