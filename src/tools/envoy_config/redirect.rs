//! The plain port beside HTTPS: it redirects, and serves ACME's challenges.

use std::io;
use std::path::{self, Path};

use serde_json::{Value, json};

use super::listener::{listening_on, router};
use super::{Proxy, extension, typed};

const CHALLENGES: &str = ".well-known/acme-challenge/";
const FILES: &str = "acme";
const HTTPS_PORT: u16 = 443;

pub fn listener(proxy: &Proxy) -> io::Result<Option<Value>> {
    if proxy.tls.redirect_listen.is_empty() {
        return Ok(None);
    }
    let mut redirect = json!({"https_redirect": true});
    if proxy.listen.iter().all(|address| address.port() != HTTPS_PORT) {
        redirect["port_redirect"] = json!(proxy.listen.first().map(|address| address.port()));
    }
    let mut routes = vec![json!({"match": {"prefix": "/"}, "redirect": redirect})];
    let mut filters = vec![router()];
    if let Some(webroot) = &proxy.tls.acme_dir {
        filters.insert(0, file_server(webroot)?);
        // Only a token, so that no path leads out of the folder.
        routes.insert(0, json!({
            "match": {"safe_regex": {"regex": format!(r"/\{CHALLENGES}[\w-]+")}},
            "direct_response": {"status": 404},
            "typed_per_filter_config": {FILES: typed("envoy.config.route.v3.FilterConfig", json!({"config": {}}))},
        }));
    }
    let manager = json!({
        "stat_prefix": "redirect",
        "strip_any_host_port": true,
        "use_remote_address": true,
        "http_protocol_options": {"accept_http_10": true, "default_host_for_http_10": "localhost"},
        "common_http_protocol_options": {"idle_timeout": "10s"},
        "request_headers_timeout": "10s",
        "route_config": {"virtual_hosts": [{"name": "redirect", "domains": ["*"], "routes": routes}]},
        "http_filters": filters,
    });
    Ok(Some(listening_on("redirect", &proxy.tls.redirect_listen, proxy, manager)))
}

fn file_server(webroot: &Path) -> io::Result<Value> {
    let folder = path::absolute(webroot.join(CHALLENGES))?;
    let mut filter = extension(
        FILES,
        "envoy.extensions.filters.http.file_server.v3.FileServerConfig",
        json!({
            "manager_config": {"thread_pool": {"thread_count": 1}},
            "default_content_type": "text/plain",
            "path_mappings": [{"request_path_prefix": format!("/{CHALLENGES}"), "file_path_prefix": folder.to_string_lossy()}],
        }),
    );
    filter["disabled"] = json!(true);
    Ok(filter)
}
