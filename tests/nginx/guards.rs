//! Nothing that can keep a client out passes unreported, and nothing else is reported.

use crate::import::Import;

const SITE: &str = r#"
user www-data; worker_processes auto; pid /run/nginx.pid;
events { worker_connections 768; multi_accept on; }
http {
  sendfile on; tcp_nopush on; types_hash_max_size 2048; server_tokens off; default_type text/plain;
  types { text/csv csv; }
  log_format main '$remote_addr "$http_x_forwarded_for"'; access_log off; gzip on; gzip_types text/css;
  ssl_protocols TLSv1.3; ssl_session_cache shared:s:1m; brotli on; modsecurity off;
  geoip2 countries.mmdb { auto_reload 5m; $country country iso_code; }
  map $http_upgrade $connection_upgrade { default upgrade; "" close; }
  upstream app { least_conn; server 10.0.0.1:80; keepalive 8; }
  limit_req_zone $binary_remote_addr zone=z:1m rate=1r/s;
  server { listen 80; server_name a.test; if ($host = a.test) { return 301 https://a.test; } return 404; }
  server {
    listen 443 ssl; http2 on; server_name a.test; ssl_certificate a.pem; ssl_verify_client off;
    root /srv; error_page 502 /502.html; add_header X-Frame-Options DENY; client_body_timeout 5s;
    location / { limit_req zone=z; proxy_pass http://app; proxy_set_header Connection ""; proxy_buffering off;
                 proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
    location /static/ { expires 1y; auth_basic off; try_files $uri =404; }
    location = /health { return 200; }
    location = /502.html { internal; }
  }
}"#;

#[test]
fn an_ordinary_site_has_no_gap_and_few_notes() {
    let import = Import::with(SITE, "--strict");
    import.policy();
    let noted = Vec::from_iter(import.section("Notes").lines().filter(|line| line.contains("nginx.conf:")));
    assert_eq!(noted, ["  nginx.conf:13: server", "  nginx.conf:14: server", "  nginx.conf:20: return 200"]);
}

#[test]
fn a_guard_is_a_gap_at_every_level_and_with_no_limit_beside_it() {
    let guards = [
        ("auth_basic Staff;", "does not authenticate"),
        ("auth_basic 0;", "does not authenticate"),
        ("auth_request /check;", "does not authenticate"),
        ("auth_jwt api;", "does not authenticate"),
        ("ssl_verify_client optional;", "client certificate"),
        ("secure_link $arg_md5;", "signed link"),
        ("secure_link_secret word;", "signed link"),
        ("valid_referers none a.test;", "header:referer"),
        ("proxy_method GET;", "own method"),
        ("modsecurity on;", "no firewall"),
        ("SecRulesEnabled;", "no firewall"),
        ("rewrite_by_lua_block { }", "Lua is not read"),
        ("js_access main.check;", "Scripts are not read"),
        ("perl Site::check;", "Scripts are not read"),
        ("auth_jwt_enabled on;", "not one of nginx's own"),
        ("auth_ldap Staff;", "not one of nginx's own"),
        ("vhost_traffic_status_limit_traffic in:1g;", "not one of nginx's own"),
        ("bouncer { mode strict; }", "not one of nginx's own"),
    ];
    let levels = [
        "http { GUARD server { location / { proxy_pass http://a; } } }",
        "server { GUARD location / { proxy_pass http://a; } }",
        "location / { location /a { GUARD proxy_pass http://a; } }",
        "location / { limit_except GET { GUARD } proxy_pass http://a; }",
        "location / { try_files $uri @a; } location @a { GUARD proxy_pass http://a; }",
    ];
    for (guard, advice) in guards {
        for level in levels {
            let import = Import::with(level.replace("GUARD", &format!("\n{guard}\n")), "--strict");
            import.fails(advice);
            assert!(import.section("Not carried over").contains("nginx.conf:2: "), "{}", import.report);
            assert!(import.report.contains("0 carried over, 1 not."), "{}", import.report);
        }
    }
}

#[test]
fn a_guard_of_a_server_that_was_not_asked_for_is_not_listed() {
    let config = "server { listen 80; } server { listen 81; auth_basic a; bouncer on; }";
    Import::with(config, "--strict --listen 80").policy();
    Import::with(config, "--strict --listen 81").fails("auth_basic a");
}

#[test]
fn under_satisfy_any_nobody_is_denied_whom_another_module_may_admit() {
    for check in ["auth_ldap Staff;", "js_access main.check;", "auth_basic Staff;"] {
        let import = Import::of(format!("{check} location /a {{ satisfy any; allow 10.0.0.1; deny all; }}"));
        assert!(import.policy()["routes"].is_null(), "{}", import.text);
        assert!(import.section("Not carried over").contains("`satisfy any`"), "{}", import.report);
    }
    let alone = Import::of("auth_basic a; location /a { satisfy any; auth_basic off; deny 10.0.0.1; }");
    assert_eq!(alone.policy()["routes"][0]["deny"][0], "10.0.0.1");
}

#[test]
fn a_header_that_a_client_could_not_forge_gets_one_note() {
    let location =
        r#"proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Admin ""; proxy_pass http://a;"#;
    let import = Import::of(format!("location / {{ {location} }}\nlocation /a {{ {location} }}"));
    for header in ["X-Real-IP", "X-Admin"] {
        assert_eq!(import.section("Notes").matches(header).count(), 1, "{}", import.report);
    }
}
