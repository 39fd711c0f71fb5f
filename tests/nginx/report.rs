//! What cannot be carried over is listed, with its place and what to do.

use serde_json::json;

use crate::import::{Import, ZONE};

#[test]
fn each_gap_has_its_line_and_fails_a_strict_import() {
    // Each stands on line 2, beside a limited location.
    let gaps = [
        ("access_by_lua_file limit.lua;", "Lua is not read"),
        ("js_access main.check;", "Scripts are not read"),
        ("if ($http_user_agent ~ bot) { return 403; }", "Write it as a rule"),
        ("if ($arg_old) { return 301 /new; }", "give the gates a `when`"),
        ("location /gone { if ($arg_a) { break; } return 444; }", "Write a rule"),
        ("location /old { rewrite ^/old/(.*) /dear/$1 last; }", "`location /dear` (nginx.conf:1)"),
        ("rewrite ^/old$ /dear?old;", "`location /dear` (nginx.conf:1)"),
        ("location / { try_files $uri /dear$is_args$args; }", "`location /dear` (nginx.conf:1)"),
        ("location / { index dear.php; }", "`location /dear` (nginx.conf:1)"),
        ("location / { try_files $uri @app; } location @app { deny 10.0.0.1; }", "`location @app`"),
        ("location @in { limit_req zone=z; }", "Only nginx's own redirects"),
        (r"location ~ /\.(?!well-known)a { deny all; }", "beyond regex-lite"),
        ("location /a { limit_req zone=typo; }", "No `limit_req_zone` defines `typo`"),
        ("location /a { limit_req zone=z burst=many; }", "`burst` is no number"),
        ("limit_conn_zone $host zone=c:1m; limit_conn c 5000;", "circuit breakers"),
        ("limit_conn_zone $ssl_client_s_dn zone=c:1m; limit_conn c 5;", "no source for $ssl_client_s_dn"),
        ("limit_conn_zone $k zone=c:1m; limit_conn c 5; if ($arg_a) { set $k 1; }", "sets $k"),
        ("limit_conn_zone $k zone=c:1m; limit_conn c 5; map $uri $k { ~(a) $1; a b; }", "Some requests"),
        ("location /a { satisfy any; auth_basic a; allow 10.0.0.1; deny all; }", "`satisfy any`"),
        ("location /a { satisfy any; access_by_lua_block { } deny all; }", "`satisfy any`"),
        ("location /a { allow office.test; deny all; }", "rules are left out"),
        ("error_page 503 = @slow;", "Set the gate's `status`"),
        ("server { server_name ${DOMAIN}; limit_req zone=z; }", "No route leads to this server"),
        ("limit_rate 10k;", "bandwidth"),
        ("limit_req_whitelist geo_var_name=a;", "not one of nginx's own"),
        ("stream { server { deny all; } }", "only HTTP"),
        ("include absent.conf;", "nginx -T"),
        ("include absent/*.conf;", "nginx -T"),
    ];
    for (line, advice) in gaps {
        let config = format!("{ZONE} location /dear {{ limit_req zone=z; }}\n{line}");
        let import = Import::of(&config);
        let listed = import.section("Not carried over");
        assert!(listed.contains("nginx.conf:2: ") && listed.contains(advice), "{line}\n{}", import.report);
        assert!(
            import.section("Carried over").contains("nginx.conf:1: limit_req zone=z"),
            "{}",
            import.report
        );
        assert!(!import.policy().to_string().contains("0.0.0.0/0"), "{line} shuts everybody out");
        Import::with(&config, "--strict").fails(advice);
    }
}

#[test]
fn what_changes_no_verdict_is_no_gap() {
    let import = Import::with(
        format!(
            "{ZONE} include mime.types; limit_req_log_level warn; map $uri $x {{ deny 1; limit_req 2; }}
             location /a {{ limit_req zone=z; try_files $uri /b; rewrite ^ /c break; }}
             location /b {{ limit_req zone=z burst=99999 delay=3; }}
             location /c {{ limit_req zone=z; return 204; }}
             location ~ ^/d(?=e) {{ rewrite ^ /a permanent; }}"
        ),
        "--strict",
    );
    assert_eq!(import.policy()["routes"].as_array().unwrap().len(), 2);
    for note in ["none is held for over 120 s", "Its bursts differ", "`return 204` comes first"] {
        assert!(import.section("Notes").contains(note), "{}", import.report);
    }
}

#[test]
fn it_names_the_proxies_to_trust_and_warns_of_the_fleet() {
    let import = Import::of(format!(
        "{ZONE} limit_req zone=z; set_real_ip_from 10.1.2.3/8; set_real_ip_from ::1; real_ip_header CF-Connecting-IP;"
    ));
    for text in
        ["--trusted-proxies 10.0.0.0/8,::1/128 ", "--client-header cf-connecting-ip", "the whole fleet"]
    {
        assert!(import.report.contains(text), "{}", import.report);
    }
}

#[test]
fn of_servers_that_differ_only_by_port_the_site_is_taken() {
    let config = format!(
        "{ZONE}
         server {{ listen 127.0.0.1:8080; deny all; }}
         server {{ listen 80; server_name a.test; return 301 https://a.test; }}
         server {{ listen 443 ssl; server_name a.test; limit_req zone=z; }}"
    );
    let site = Import::of(&config);
    assert_eq!(site.policy()["limits"][0]["name"], "z");
    assert_eq!(site.policy().as_object().unwrap().len(), 2);
    assert!(site.section("Not carried over").contains("`--listen 127.0.0.1:8080`"), "{}", site.report);
    assert_eq!(Import::with(&config, "--strict --listen 443").text, site.text);
    let status = Import::with(&config, "--strict --listen 127.0.0.1:8080");
    assert_eq!(status.policy(), json!({"version": 1, "deny": ["0.0.0.0/0", "::/0"]}));
    Import::with(&config, "--listen 81").fails("no server listens on 81");
}

#[test]
fn a_long_queue_admits_all_that_nginx_did() {
    let limit =
        |burst| Import::of(format!("{ZONE} limit_req zone=z burst={burst};")).policy()["limits"][0].clone();
    assert_eq!([&limit(2)["algorithm"], &limit(2)["max_delay"]], ["leaky_bucket", "120s"]);
    let fields = ["burst", "delay_after", "max_delay"].map(|name| limit(3)[name].clone());
    assert_eq!(fields, [json!(3), json!(1), json!("120s")]);
}

#[test]
fn a_rewrite_to_a_refusal_is_a_gap_in_a_server_with_no_gates() {
    let config = |status| {
        format!(
            "location / {{ if ($http_user_agent ~* bot) {{ rewrite ^ /blocked last; }} proxy_pass http://a; }}
             location = /blocked {{ internal; return {status}; }}"
        )
    };
    let import = Import::of(config(403));
    for text in ["nginx.conf:1: if ", "`location = /blocked` (nginx.conf:2)", "Write it as a rule"] {
        assert!(import.section("Not carried over").contains(text), "{}", import.report);
    }
    Import::with(config(403), "--strict").fails("which refuses them");
    Import::with(config(200), "--strict").fails("sends some requests elsewhere");
}
