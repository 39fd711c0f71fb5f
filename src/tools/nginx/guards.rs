//! Which directives can keep a client out. Any directive that is not known to be harmless is assumed to.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::config::Directive;

/// The directives that the importer reads. The code that reads each one reports what it cannot carry over.
const READ: &str = "
    http server location upstream stream mail listen server_name map geo set if return rewrite break
    internal try_files index error_page allow deny satisfy limit_except limit_req limit_req_zone
    limit_req_status limit_req_dry_run limit_conn limit_conn_zone limit_conn_status limit_conn_dry_run
    set_real_ip_from real_ip_header real_ip_recursive";
/// Directives that tune nginx, shape a response, or define a variable. A variable is checked where it is used.
const HARMLESS: &str = "
    absolute_redirect access_log add_after_body add_before_body add_header add_header_inherit add_trailer
    add_trailer_inherit addition_types aio aio_write alias ancient_browser ancient_browser_value api charset
    charset_map charset_types chunked_transfer_encoding connection_pool_size create_full_put_path daemon
    debug_points default_type directio directio_alignment disable_symlinks early_hints echo empty_gif env
    error_log etag events expires flv google_perftools_profiles health_check if_modified_since
    ignore_invalid_headers js_body_filter js_engine js_header_filter js_import js_include js_path
    js_preload_object js_set js_var keyval keyval_zone large_client_header_buffers limit_conn_log_level
    limit_req_log_level load_module lock_file log_format log_not_found log_subrequest master_process match
    max_headers max_ranges merge_slashes mgmt min_delete_depth mirror mirror_request_body modern_browser
    modern_browser_value more_clear_headers more_set_headers msie_padding msie_refresh open_log_file_cache
    output_buffers override_charset pcre_jit perl_modules perl_require perl_set pid port_in_redirect
    post_action postpone_gzipping postpone_output preread_buffer_size preread_timeout random_index
    read_ahead recursive_error_pages request_pool_size reset_timedout_connection rewrite_log root send_lowat
    send_timeout server_name_in_redirect server_tokens slice set_escape_uri set_unescape_uri source_charset
    split_clients status_zone stub_status subrequest_output_buffer_size tcp_nodelay tcp_nopush thread_pool
    timer_resolution underscores_in_headers uninitialized_variable_warn user vhost_traffic_status_display
    vhost_traffic_status_display_format vhost_traffic_status_filter_by_host
    vhost_traffic_status_filter_by_set_key vhost_traffic_status_zone working_directory xml_entities
    xml_external_entities";
/// The settings of a guard, which do nothing without the directive that turns it on.
const SETTINGS_OF_GUARDS: &str = "
    auth_basic_user_file auth_delay auth_jwt_claim_set auth_jwt_key_file auth_jwt_key_request
    auth_request_set modsecurity_rules modsecurity_rules_file secure_link_md5 BasicRule CheckRule DeniedUrl
    LearningMode MainRule SecRulesDisabled";
/// Prefixes of harmless directives. `proxy` covers `proxy` and every `proxy_*` that is not in [`known_guard`].
const HARMLESS_FAMILIES: &str = "
    acme autoindex brotli client dav fancyindex fastcgi geoip geoip2 grpc gunzip gzip http2 http3
    image_filter keepalive lingering lua map_hash memcached mp4 open_file_cache opentelemetry opentracing
    otel pagespeed passenger proxy quic referer_hash resolver scgi sendfile server_names_hash ssi ssl
    sub_filter types userid uwsgi variables_hash worker xslt zone_sync zstd";

static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    [READ, HARMLESS, SETTINGS_OF_GUARDS].into_iter().flat_map(str::split_whitespace).collect()
});
static FAMILIES: LazyLock<HashSet<&str>> = LazyLock::new(|| HARMLESS_FAMILIES.split_whitespace().collect());

/// Why `directive` is not carried over, and what to do. `None` if it is harmless, off, or read elsewhere.
pub fn gap(directive: &Directive) -> Option<&'static str> {
    if is_unknown(directive) {
        return Some(
            "This is not one of nginx's own directives, or is newer than the importer. If it limits or checks \
             requests, write it as a limit or a rule, or keep it in the origin.",
        );
    }
    match (&*directive.name, directive.arg(0)) {
        ("merge_slashes", "off") => {
            Some("A policy always merges slashes. Check the routes whose paths hold `//`.")
        }
        ("server", _) if directive.option("max_conns").is_some_and(|most| most != "0") => {
            Some("`max_conns` belongs in Envoy: set `max_connections` in the cluster's circuit breakers.")
        }
        ("try_files", _) if ["=401", "=403", "=444"].contains(&directive.last_arg()) => {
            Some("A policy sees no files, and lets these requests through. Keep this in the origin.")
        }
        (_, "off") | ("limit_rate" | "limit_rate_after" | "proxy_limit_rate", "0") => None,
        (name, _) => known_guard(name),
    }
}

/// Whether `directive` is in none of this module's lists.
pub fn is_unknown(directive: &Directive) -> bool {
    let name = &*directive.name;
    let mut stems = name.match_indices('_').map(|(end, _)| &name[..end]).chain([name]);
    !NAMES.contains(name) && !stems.any(|stem| FAMILIES.contains(stem)) && known_guard(name).is_none()
}

/// The advice for a directive that is known to keep clients out.
fn known_guard(name: &str) -> Option<&'static str> {
    Some(match name {
        _ if name.contains("_by_lua") => {
            "Lua is not read. If it limits or checks requests, docs/migrating.md has the fields that replace it."
        }
        "js_access" | "js_content" | "perl" => {
            "Scripts are not read. If this one limits or checks requests, write it as a limit or a rule."
        }
        "auth_basic" | "auth_request" | "auth_jwt" | "auth_oidc" => {
            "nilgate does not authenticate, so without nginx this is open. Keep it in the origin, or use Envoy's \
             `basic_auth`, `ext_authz`, `jwt_authn` or `oauth2` filter."
        }
        "ssl_verify_client" => {
            "nilgate checks no client certificate. Have whatever ends TLS ask for it: in Envoy, with \
             `require_client_certificate`."
        }
        "secure_link" | "secure_link_secret" => "nilgate checks no signed link. Keep this in the origin.",
        "valid_referers" => "Referers are not checked. Write a rule on `header:referer`.",
        "proxy_method" => "Envoy passes on the client's own method. Write a rule on `method`.",
        "modsecurity"
        | "SecRulesEnabled"
        | "app_protect_enable"
        | "app_protect_dos_enable"
        | "testcookie" => "nilgate is no firewall. Keep this in front of Envoy, or in the origin.",
        "limit_rate" | "limit_rate_after" | "proxy_limit_rate" => {
            "nilgate does not limit bandwidth. Use Envoy's `bandwidth_limit` filter."
        }
        _ => return None,
    })
}
