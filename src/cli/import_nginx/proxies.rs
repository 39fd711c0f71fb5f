//! How nginx found the client's address, and the flags that do the same.

use super::config::Directive;
use super::keys::networks::network;
use super::output::Report;

pub fn advise(http: &Directive, report: &Report) {
    let named = |name: &'static str| http.tree().filter(move |it| it.name == name && !report.leaves_out(it));
    let mut ranges = Vec::new();
    for directive in named("set_real_ip_from").chain(named("geo").flat_map(|geo| geo.all("proxy"))) {
        match network(directive.arg(0)).map(|range| range.to_string()) {
            Some(range) if ranges.contains(&range) => {}
            Some(range) => ranges.push(range),
            None => report.gap(directive, "--trusted-proxies takes only addresses. Add those of this proxy."),
        }
    }
    if ranges.is_empty() {
        return;
    }
    report.advise(format!(
        "Pass --trusted-proxies {} to `nilgate run` or `nilgate envoy`, or all clients share their proxy's address.",
        ranges.join(",")
    ));
    let advice = "Envoy reads the address from X-Forwarded-For: have the proxy send that.";
    for header in named("real_ip_header").filter(|it| !it.arg(0).eq_ignore_ascii_case("x-forwarded-for")) {
        report.note(header, advice);
    }
    if let Some(first) = named("set_real_ip_from").next().filter(|_| named("real_ip_header").next().is_none())
    {
        report.note(first, format!("nginx read X-Real-IP. {advice}"));
    }
}
