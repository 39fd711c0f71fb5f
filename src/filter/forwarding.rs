//! What a request says of its client and its scheme, where Envoy has taken the connection's peer for the client.

use nilgate_engine::base::{Proxies, Request};
use proxy_wasm::types::MapType;

use crate::envoy;

const SCHEME_HEADERS: [&str; 2] = [":scheme", "x-forwarded-proto"];

/// Corrects `request`, and the headers that go on to the origin.
pub fn correct(proxies: &Proxies, request: &mut Request<'_>) {
    if request.peer.forwarded {
        return;
    }
    if !proxies.trusts(request.peer.address) {
        replace_scheme(request);
        return;
    }
    let forwarded_for = request.headers.get("x-forwarded-for").unwrap_or_default();
    if let Some(client) = proxies.client(request.peer.address, forwarded_for) {
        request.peer = client;
        envoy::set_property("nilgate_client", &client.address.to_string());
    }
}

/// Sets the scheme to the connection's own. Given ranges of proxies, Envoy believes X-Forwarded-Proto from any peer.
fn replace_scheme(request: &mut Request<'_>) {
    let has_tls = envoy::property(&["connection", "tls_version"]).is_some_and(|version| !version.is_empty());
    let scheme = if has_tls { "https" } else { "http" };
    for (name, value) in &mut request.headers.0 {
        if let Some(header) = SCHEME_HEADERS.iter().find(|header| header.as_bytes() == *name)
            && *value != scheme.as_bytes()
        {
            *value = scheme.as_bytes();
            envoy::set_header(MapType::HttpRequestHeaders, header, scheme);
        }
    }
}
