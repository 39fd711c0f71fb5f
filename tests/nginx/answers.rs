//! What nginx answers itself: `internal`, `return`, and servers that have no origin.

use serde_json::json;

use crate::import::{Import, ZONE};
use crate::pair::{DROPPED, Pair, request};

#[tokio::test]
async fn what_nginx_refuses_outright_never_reaches_the_origin() {
    let pair = Pair::start(&format!(
        r"{ZONE}
         server {{ LISTEN; return 444; }}
         server {{ LISTEN; server_name gone.test; location / {{ return 410; }} }}
         server {{
           LISTEN; server_name shop.test;
           location / {{ limit_req zone=z; PASS; }}
           location /files {{ internal; PASS; location /files/deep {{ PASS; }} }}
           location /first {{ internal; return 403; }}
           location ~ /\.git {{ deny all; return 404; }}
           location /paged {{ error_page 403 =451 @page; return 403; }}
           location /worded {{ error_page 403 =451 @page; return 403 no; }}
           location @page {{ return 200; }}
         }}"
    ))
    .await;
    pair.expect(&[
        ("10.0.0.1 GET / host:shop.test", &[200, 503]),
        ("10.0.0.2 GET / host:other.test", &[DROPPED]),
        ("10.0.0.2 GET / host:gone.test", &[410]),
        ("10.0.0.2 GET /files/a host:shop.test", &[404]),
        ("10.0.0.2 OPTIONS /files/a host:shop.test origin:a access-control-request-method:PUT", &[404]),
        ("10.0.0.2 GET //%66iles/deep host:shop.test", &[404]),
        ("10.0.0.2 GET /first host:shop.test", &[404]),
        ("10.0.0.2 GET /a/.git/HEAD host:shop.test", &[404]),
        ("10.0.0.2 GET /paged host:shop.test", &[451]),
        ("10.0.0.2 GET /worded host:shop.test", &[403]),
    ])
    .await;
}

#[tokio::test]
async fn a_host_that_only_redirects_meets_the_gates_of_its_site() {
    let config = format!(
        "{ZONE}
         server {{ LISTEN; server_name blog.test; deny 11.0.0.1; location / {{ PASS; }} }}
         server {{ LISTEN; server_name shop.test; location / {{ limit_req zone=z; PASS; }} location /admin {{ deny all; }} }}
         server {{ LISTEN; server_name www.shop.test; return 301 https://shop.test$request_uri; }}
         server {{ LISTEN; server_name old.test; rewrite ^ http://else.test permanent; location / {{ PASS; }} }}"
    );
    let pair = Pair::with(&config, "").await;
    for (ask, status) in [
        ("10.0.0.1 GET /admin host:www.shop.test", 403),
        ("10.0.0.1 GET / host:www.shop.test", 200),
        ("10.0.0.1 GET / host:www.shop.test", 503),
        ("10.0.0.1 GET / host:shop.test", 503),
        ("11.0.0.1 GET / host:old.test", 403),
    ] {
        assert_eq!(request(pair.addresses[1], ask).status().await, status, "{ask}");
    }
    assert_eq!(pair.origin.count(), 1);
    let import =
        Import::with(config.replace("LISTEN;", "").replace("PASS", "proxy_pass http://a"), "--strict");
    import.fails("nginx.conf:4: server\n      This server answered its hosts itself");
    import.fails("nginx.conf:5: server\n");
}

#[test]
fn no_other_host_is_a_silent_way_round_the_sites_gates() {
    let config = |other: &str, gate: &str| {
        format!(
            "server {{ listen 443 ssl default_server; {other} }}
             server {{ listen 443 ssl; server_name a.test; location /a {{ {gate} proxy_pass http://a; }} }} {ZONE}"
        )
    };
    for (other, advice) in [
        ("return 301 https://a.test;", "through the gates of the server at nginx.conf:2"),
        ("location / { return 200; }", "through the gates of the server at nginx.conf:2"),
        (
            "if ($host = b.test) { return 301 /; } return 404;",
            "through the gates of the server at nginx.conf:2",
        ),
        ("root /var/www;", "Take `hosts` out"),
    ] {
        for gate in ["limit_req zone=z;", "allow 10.0.0.0/8; deny all;"] {
            let import = Import::with(config(other, gate), "--strict");
            import.fails(advice);
            assert!(import.section("Not carried over").contains("nginx.conf:1: server"), "{}", import.report);
        }
        Import::with(config(other, ""), "--strict").policy();
    }
    for other in ["deny all;", "location / { proxy_pass http://a; }"] {
        Import::with(config(other, "limit_req zone=z;"), "--strict").policy();
    }
    let policy = Import::with(config("ssl_reject_handshake on;", "limit_req zone=z;"), "--strict").policy();
    let last = policy["routes"].as_array().unwrap().last().unwrap();
    assert_eq!([&last["match"], &last["rules"][0]["action"]], [&json!({"prefix": "/"}), &json!("drop")]);

    let named =
        config("return 444;", "deny all;") + "\nserver { listen 443; server_name files.test; root /srv; }";
    Import::with(named, "--strict").fails("nginx.conf:3: server");
}

#[test]
fn a_server_that_only_its_address_guards_is_a_gap() {
    for address in ["127.0.0.1:80", "10.0.0.1:8080", "unix:/run/admin.sock"] {
        let config = format!(
            "server {{ listen 80; location / {{ proxy_pass http://a; }} }}
             server {{ listen {address}; server_name admin.test; location / {{ proxy_pass http://a; }} }}"
        );
        Import::with(&config, "--strict")
            .fails("nginx.conf:2: server\n      This server listens only on a private");
        Import::with(&config, &format!("--strict --listen {address}")).policy();
    }
}

#[test]
fn a_refusal_on_another_port_does_not_close_the_site() {
    let config = "server { listen 80; server_name a.test; return 404; }
                  server { listen 443 ssl; location / { proxy_pass http://a; } }";
    let import = Import::with(config, "--strict");
    assert_eq!(import.policy(), json!({"version": 1}));
    assert!(import.section("Notes").contains("nginx.conf:1: server"), "{}", import.report);
}

#[test]
fn an_answer_that_may_guard_and_is_not_carried_over_is_a_gap_and_refuses_nobody() {
    for (lines, advice) in [
        ("location /a { return 302 /login; }", "cannot redirect"),
        ("location /a { rewrite ^ https://b.test; }", "cannot redirect"),
        ("location /a { if ($cookie_id = '') { return 302 /login; } proxy_pass http://a; }", "elsewhere"),
        ("location /a { if ($remote_addr = 10.0.0.1) { proxy_pass http://a; } }", "elsewhere"),
        ("if ( $http_user_agent ~ bot ) { return 200; }", "elsewhere"),
        ("location /a { if ($host != in.test) { return 302 /; } proxy_pass http://a; }", "elsewhere"),
        ("location /a { if ($arg_key = a) { break; } return 302 /; }", "cannot redirect"),
        ("rewrite ^/admin /login redirect;", "cannot redirect"),
        ("location /a { try_files /open =403; }", "sees no files"),
        ("location /a { rewrite ^/a/b /b permanent; return 404; }", "may serve some"),
        ("location /a { rewrite ^/a/b /b last; return 404; }", "may serve some"),
        ("location /a { error_page 404 =200 /b; internal; }", "may serve some"),
        (
            "location /a { error_page 403 = @b; return 403; } location @b { proxy_pass http://a; }",
            "may serve some",
        ),
        ("rewrite ^/a/b /b; location /a { return 404; }", "may serve some"),
        ("rewrite ^/a/b /b; location /a { internal; }", "may serve some"),
    ] {
        let config = format!("location / {{ proxy_pass http://a; }}\n{lines}");
        let import = Import::of(&config);
        assert_eq!(import.policy(), json!({"version": 1}), "{lines}");
        let listed = import.section("Not carried over");
        assert!(listed.contains("nginx.conf:2: ") && listed.contains(advice), "{lines}\n{}", import.report);
    }
}

#[test]
fn an_answer_that_treats_all_clients_alike_gets_a_note() {
    for lines in [
        "location = /old { return 301 /new; }",
        "rewrite ^/old/?$ /new permanent;",
        "location /a { rewrite ^ / last; }",
        "location /ping { return 204; }",
        "if ($scheme != https) { return 301 https://$host$request_uri; }",
        "location /a { if ($request_method = 'OPTIONS') { return 204; } proxy_pass http://a; }",
    ] {
        let import = Import::with(format!("location / {{ proxy_pass http://a; }}\n{lines}"), "--strict");
        assert_eq!(import.policy(), json!({"version": 1}));
        assert!(import.section("Notes").contains("nginx.conf:2: "), "{lines}\n{}", import.report);
    }
    let import = Import::with("server { location /api/ { proxy_pass http://a; } }", "--strict");
    assert!(import.section("Notes").contains("proxied only some"), "{}", import.report);
}

#[test]
fn a_limit_in_an_internal_location_is_a_gap() {
    let config = format!("{ZONE} location /in {{ internal; limit_req zone=z; }}");
    Import::with(config, "--strict").fails("Only nginx's own redirects");
}
