//! Servers and locations, in nginx and in Envoy. Each has a status of its own, which shows that it was chosen.

use crate::import::ZONE;
use crate::pair::Pair;

/// Each request is the second of a new client.
async fn expect_statuses(pair: &Pair, asks: &[(&str, u16)]) {
    for (client, (ask, status)) in asks.iter().enumerate() {
        pair.expect(&[(&format!("10.0.0.{client} GET {ask}"), &[200, *status])]).await;
    }
}

#[tokio::test]
async fn locations_in_all_their_forms() {
    let config = r#"
        limit_req zone=z;
        server {
          LISTEN;
          location / { limit_req_status 410; PASS; }
          location =/a { limit_req_status 411; PASS; }
          location /a { limit_req_status 412; PASS; location ~ \.js$ { limit_req_status 413; PASS; } }
          location /ab { limit_req_status 414; PASS; }
          location ^~/static { limit_req_status 415; PASS; }
          location /static/open { limit_req_status 416; PASS; }
          location ~* \.(js|png)$ { limit_req_status 417; PASS; location ~ ^/big { limit_req_status 418; PASS; } }
          location ~ "^/n/\d{2}\Z" { limit_req_status 419; PASS; }
          location /. { limit_req_status 420; PASS; }
          location "/two words" { limit_req_status 421; PASS; }
          location = "/{x}/:y*" { limit_req_status 422; PASS; }
          location /100%25 { limit_req_status 423; PASS; }
          location relative { limit_req_status 424; PASS; }
        }"#;
    let asks = [
        ("/", 410),
        ("/a", 411),
        ("/b/../%61?x", 411),
        ("/A", 410),
        ("/a/", 412),
        ("/a;x", 412),
        ("/a/x.js", 413),
        ("/a/x.PNG", 417),
        ("/ab", 414),
        ("/ab/x.js", 417),
        ("//static/x.js", 415),
        ("/static%2Fopen", 416),
        ("/static/open/x.js", 417),
        ("/big.js", 418),
        ("/big", 410),
        ("/n/12", 419),
        ("/n/123", 410),
        ("/.git", 420),
        ("/two%20words", 421),
        ("/%7Bx%7D/:y*", 422),
        ("/other/:y*", 410),
        ("/100%2525", 423),
        ("/100%25", 410),
        ("/relative", 410),
    ];
    expect_statuses(&Pair::start(&format!("{ZONE}{config}")).await, &asks).await;
}

#[tokio::test]
async fn server_names_in_nginxs_order() {
    let servers = [
        (r"server_name ~^api\d+\. ~^www\.", 410),
        ("server_name www.shop.*", 411),
        ("server_name .shop.test first.test", 412),
        ("server_name *.eu.shop.test", 413),
        ("server_name exact.eu.shop.test first.test", 414),
        ("server_name odd.eu.shop.test", 412),
    ];
    let server = |(names, status)| {
        format!("server {{ LISTEN; {names}; limit_req_status {status}; location / {{ PASS; }} }}")
    };
    let config = format!(
        "{ZONE} limit_req zone=z; {}
         server {{ LISTEN default_server; server_name _; location / {{ PASS; }} }}
         server {{ LISTEN; server_name free.shop.test; limit_req_dry_run on; location / {{ PASS; }} }}",
        servers.map(server).concat()
    );
    let asks = [
        ("/ host:api7.other.test", 410),
        ("/ host:www.other.test", 410),
        ("/ host:www.shop.example", 411),
        ("/ host:www.shop.test", 412),
        ("/ host:SHOP.test.:8080", 412),
        ("/ host:first.test", 412),
        ("/ host:a.b.eu.shop.test", 413),
        ("/ host:exact.eu.shop.test", 414),
        ("/ host:odd.eu.shop.test", 412),
        ("/ host:free.shop.test", 200),
        ("/ host:unknown.test", 503),
    ];
    expect_statuses(&Pair::start(&config).await, &asks).await;
}

#[tokio::test]
async fn a_zone_is_shared_between_servers_unless_its_key_has_their_name() {
    let server = |name| format!("server {{ LISTEN; server_name {name}; location / {{ PASS; }} }}");
    let pair = Pair::start(&format!(
        "{ZONE} limit_req_zone $server_name zone=site:1m rate=1r/m;
         limit_req zone=z; limit_req zone=site burst=1 nodelay; {}",
        ["a.test alias.test", "b.test"].map(server).concat()
    ))
    .await;
    pair.expect(&[
        ("10.0.0.1 GET / host:a.test", &[200]),
        ("10.0.0.1 GET / host:b.test", &[503]),
        ("10.0.0.2 GET / host:alias.test", &[200]),
        ("10.0.0.3 GET / host:a.test", &[503]),
        ("10.0.0.3 GET / host:b.test", &[200]),
    ])
    .await;
}
