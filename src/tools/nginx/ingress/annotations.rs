//! What ingress-nginx makes of an Ingress's annotations.

use super::resource::Ingress;
use crate::nginx::config::Directive;
use crate::nginx::keys::networks::network;
use crate::nginx::output::Report;

const USUAL_BURST_MULTIPLIER: u64 = 5;
/// Each limit's annotation, the end of its zone's name, and its rate's unit.
const LIMITS: [(&str, &str, Option<&str>); 3] = [
    ("limit-connections", "connections", None),
    ("limit-rps", "rps", Some("r/s")),
    ("limit-rpm", "rpm", Some("r/m")),
];
/// Each list has two names. The first wins.
const EXEMPT: [&str; 2] = ["limit-allowlist", "limit-whitelist"];
const ALLOWED: [&str; 2] = ["allowlist-source-range", "whitelist-source-range"];
const DENIED: [&str; 2] = ["denylist-source-range", "blacklist-source-range"];
/// The starts of the names of annotations that keep no client out, or that are read elsewhere.
const HARMLESS: &str = "
    affinity app-root backend-protocol canary client-body-buffer-size connection-proxy-header cors- custom-headers
    custom-http-errors default-backend disable-proxy-intercept-errors enable-access-log enable-cors enable-opentelemetry
    enable-opentracing enable-rewrite-log force-ssl-redirect from-to-www-redirect http2-push-preload
    limit-burst-multiplier load-balance mirror- opentelemetry- opentracing- preserve-trailing-slash proxy- rewrite-target
    server-alias service-upstream session-cookie- ssl-ciphers ssl-prefer-server-ciphers ssl-redirect upstream-
    use-port-in-redirects use-regex x-forwarded-prefix";

/// The limits and the address lists of one Ingress.
pub struct Guards<'a> {
    ingress: &'a Ingress<'a>,
    /// Each is an annotation, and the words of a directive that it puts in every location.
    lines: Vec<(&'static str, Vec<String>)>,
    /// The zones, and the variable that is their key.
    pub definitions: Vec<Directive>,
}

impl<'a> Guards<'a> {
    /// `number` is the Ingress's own among those that are imported.
    pub fn of(ingress: &'a Ingress<'a>, number: usize, report: &Report) -> Self {
        let mut guards = Self { ingress, lines: Vec::new(), definitions: Vec::new() };
        guards.add_lists(report);
        guards.add_limits(number, report);
        guards.report_the_rest(report);
        guards
    }

    pub fn directives(&self) -> Vec<Directive> {
        let directive = |(name, words): &(&str, Vec<String>)| {
            self.ingress.for_annotation(name, &Vec::from_iter(words.iter().map(String::as_str)), Vec::new())
        };
        self.lines.iter().map(directive).collect()
    }

    fn add_lists(&mut self, report: &Report) {
        for (names, verb) in [(DENIED, "deny"), (ALLOWED, "allow")] {
            let Some((name, ranges)) = self.ranges(names, report) else { continue };
            self.lines.extend(ranges.into_iter().map(|range| (name, vec![verb.to_owned(), range])));
            if verb == "allow" {
                self.lines.push((name, vec!["deny".into(), "all".into()]));
            }
        }
    }

    fn add_limits(&mut self, number: usize, report: &Report) {
        let ingress = self.ingress;
        let source = ingress.source;
        let mut key = "$binary_remote_addr".to_owned();
        if let Some((_, ranges)) = self.ranges(EXEMPT, report) {
            let is_exempt = format!("$exempt_{number}");
            let table = ranges.iter().map(|range| source.directive(&[range, "1"], Vec::new())).collect();
            let cases = vec![
                source.directive(&["default", &key], Vec::new()),
                source.directive(&["1", ""], Vec::new()),
            ];
            key = format!("$client_{number}");
            self.definitions.extend([
                source.directive(&["geo", &is_exempt], table),
                source.directive(&["map", &is_exempt, &key], cases),
            ]);
        }
        let multiplier = self.count("limit-burst-multiplier", report).unwrap_or(USUAL_BURST_MULTIPLIER);
        for (name, suffix, unit) in LIMITS {
            let Some(count) = self.count(name, report).filter(|count| *count > 0) else { continue };
            let zone = format!("{}/{suffix}", ingress.name());
            let size = format!("zone={zone}:5m");
            let (definition, words) = match unit {
                Some(unit) => (
                    ingress.for_annotation(
                        name,
                        &["limit_req_zone", &key, &size, &format!("rate={count}{unit}")],
                        Vec::new(),
                    ),
                    vec![
                        "limit_req".into(),
                        format!("zone={zone}"),
                        format!("burst={}", count * multiplier),
                        "nodelay".into(),
                    ],
                ),
                None => (
                    ingress.for_annotation(name, &["limit_conn_zone", &key, &size], Vec::new()),
                    vec!["limit_conn".into(), zone, count.to_string()],
                ),
            };
            self.definitions.push(definition);
            self.lines.push((name, words));
        }
    }

    fn report_the_rest(&self, report: &Report) {
        for name in self.ingress.annotations() {
            let is_read = LIMITS.iter().any(|limit| limit.0 == name)
                || [EXEMPT, ALLOWED, DENIED].as_flattened().contains(&name);
            let is_off = self.ingress.get(name).is_none_or(|value| ["false", "0", "off"].contains(&&*value));
            if is_read || is_off || HARMLESS.split_whitespace().any(|start| name.starts_with(start)) {
                continue;
            }
            let text = match name {
                "limit-rate" | "limit-rate-after" => "nilgate does not limit bandwidth.",
                "satisfy" => {
                    "The address lists now hold by themselves, even for a client that another check would admit."
                }
                _ if name.starts_with("auth-") => {
                    "nilgate does not authenticate. Use your gateway's own policy for this."
                }
                _ if name.ends_with("-snippet") => {
                    "A snippet is not read. If it limits or checks requests, give it to `nilgate import-nginx`."
                }
                _ => {
                    "This is not carried over. If it limits or checks requests, write it as a limit or a rule."
                }
            };
            self.gap(name, text, report);
        }
    }

    /// The list under either of `names`, with the name that it has.
    fn ranges(&self, names: [&'static str; 2], report: &Report) -> Option<(&'static str, Vec<String>)> {
        let (name, list) = names.into_iter().find_map(|name| Some((name, self.ingress.get(name)?)))?;
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned);
        let (ranges, others): (Vec<_>, Vec<_>) = items.partition(|item| network(item).is_some());
        if let Some(other) = others.first() {
            self.gap(
                name,
                &format!("{other:?} is no address or range, and is left out. Correct it."),
                report,
            );
        }
        Some((name, ranges))
    }

    fn count(&self, name: &str, report: &Report) -> Option<u64> {
        let count = self.ingress.get(name)?.parse::<u32>().ok();
        if count.is_none() {
            self.gap(name, "This is no whole number, so ingress-nginx ignores it too. Correct it.", report);
        }
        count.map(u64::from)
    }

    fn gap(&self, name: &str, text: &str, report: &Report) {
        report.gap(&self.ingress.for_annotation(name, &[], Vec::new()), text);
    }
}
