//! The headers and parameters that are known not to change whether a thing is found. Any other may name a user.

/// The headers that an origin may choose its answer by. It then says so in `Vary`.
pub const NEGOTIATING_HEADERS: [&str; 5] = ["accept", "accept-language", "origin", "referer", "user-agent"];

const BROWSER_HEADERS: &[&str] = &[
    "accept-charset",
    "accept-encoding",
    "cache-control",
    "connection",
    "dnt",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "keep-alive",
    "pragma",
    "priority",
    "purpose",
    "range",
    "save-data",
    "sec-ch-*",
    "sec-fetch-*",
    "sec-gpc",
    "sec-purpose",
    "te",
    "upgrade-insecure-requests",
];

const TRACING_HEADERS: &[&str] = &[
    "b3",
    "baggage",
    "elastic-apm-traceparent",
    "grpc-trace-bin",
    "newrelic",
    "request-id",
    "sentry-trace",
    "sw8",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-*",
    "x-client-trace-id",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-*",
    "x-ot-span-context",
    "x-request-id",
    "x-request-start",
];

/// The headers that proxies add. It leaves out those that choose the site, as `X-Forwarded-Host` does, and those that
/// pass on a login or a country.
const PROXY_HEADERS: &[&str] = &[
    "akamai-origin-hop",
    "cdn-loop",
    "cf-connecting-ip",
    "cf-connecting-ipv6",
    "cf-ray",
    "cf-visitor",
    "cloudfront-viewer-address",
    "fastly-client-ip",
    "fastly-ff",
    "fly-client-ip",
    "fly-request-id",
    "forwarded",
    "nilgate-pass",
    "true-client-ip",
    "via",
    "x-amz-cf-id",
    "x-appgw-trace-id",
    "x-azure-clientip",
    "x-azure-ref",
    "x-azure-socketip",
    "x-client-ip",
    "x-envoy-attempt-count",
    "x-envoy-decorator-operation",
    "x-envoy-expected-rq-timeout-ms",
    "x-envoy-external-address",
    "x-forwarded-for",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-forwarded-server",
    "x-original-forwarded-for",
    "x-real-ip",
    "x-timer",
    "x-varnish",
];

/// The parameters that advertisers and newsletters add to links.
const TRACKING_PARAMETERS: &[&str] = &[
    "_ga",
    "_gl",
    "dclid",
    "fbclid",
    "gad_source",
    "gbraid",
    "gclid",
    "igshid",
    "mc_cid",
    "mc_eid",
    "msclkid",
    "srsltid",
    "ttclid",
    "twclid",
    "utm_*",
    "wbraid",
    "yclid",
];

pub fn is_harmless_header(name: &[u8], value: &[u8]) -> bool {
    match name {
        // A browser takes anything. Any other value may choose a format, or a version of an API.
        b"accept" if contains(value, b"json") || contains(value, b"vnd.") => false,
        b"accept" => contains(value, b"*/*") || contains(value, b"text/html"),
        b"forwarded" if contains(value, b"host=") => false,
        b"content-length" => value == b"0",
        _ => [&NEGOTIATING_HEADERS, BROWSER_HEADERS, TRACING_HEADERS, PROXY_HEADERS]
            .iter()
            .any(|names| lists(names, name)),
    }
}

pub fn is_harmless_parameter(name: &[u8]) -> bool {
    lists(TRACKING_PARAMETERS, name)
}

/// Whether `name` is one of `names`, in which a final `*` stands for any text.
fn lists(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|listed| match listed.as_bytes() {
        [prefix @ .., b'*'] => name.starts_with(prefix),
        whole => name == whole,
    })
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part))
}
