//! Who the client is: the realip module, `geo` with proxies, and the headers that proxies write.

use crate::import::{Import, ZONE};
use crate::pair::Pair;

const FORWARDED: &str = "real_ip_header X-Forwarded-For;";

#[tokio::test]
async fn with_every_proxy_trusted_a_client_cannot_forge_its_address() {
    let pair = Pair::start(&format!(
        "{ZONE} server {{ LISTEN; set_real_ip_from 0.0.0.0/0; location / {{ limit_req zone=z; PASS; }} }}"
    ))
    .await;
    pair.expect(&[
        ("11.0.0.1,10.0.0.1 GET /", &[200]),
        ("11.0.0.2,10.0.0.1 GET /", &[503]),
        ("11.0.0.2,10.0.0.2 GET /", &[200]),
    ])
    .await;
}

#[test]
fn each_way_of_finding_the_client_has_its_flag_and_is_a_gap_unless_that_does_the_same() {
    let hops = "--trusted-hops 1";
    let ranges = "--trusted-proxies 10.0.0.0/8";
    let nobody = "--trusted-proxies none";
    let geo = "geo $office { proxy 10.0.0.0/8; }";
    let cases = [
        ("", nobody, None),
        ("XFF", nobody, None),
        ("TRUST 10.0.0.0/8; XFF", ranges, None),
        ("TRUST 10.0.0.0/8; XFF allow 10.0.0.0/8; deny all;", ranges, None),
        (
            "TRUST 10.0.0.0/8; XFF allow 10.1.0.0/16; deny all;",
            ranges,
            Some("gets round `allow 10.1.0.0/16`"),
        ),
        ("TRUST 10.0.0.0/8; XFF RECURSIVE deny 10.0.0.1;", ranges, None),
        ("TRUST 0.0.0.0/0; TRUST ::/0; TRUST 10.0.0.1; XFF", hops, None),
        ("TRUST 0.0.0.0/1; TRUST 128.0.0.0/1; XFF", hops, None),
        ("TRUST ::/0; TRUST 10.0.0.0/8; XFF", ranges, Some("one address family")),
        ("TRUST 0.0.0.0/0; XFF RECURSIVE", hops, Some("the first address")),
        ("TRUST 10.0.0.0/8;", ranges, None),
        (
            "TRUST 0.0.0.0/0; real_ip_header CF-Connecting-IP;",
            hops,
            Some("believed cf-connecting-ip from anybody"),
        ),
        ("TRUST 10.0.0.0/8; TRUST unix:; XFF", ranges, Some("only addresses")),
        ("TRUST 10.0.0.0/8; real_ip_header proxy_protocol;", ranges, None),
        ("listen 80 proxy_protocol;", "--trusted-proxies YOUR_PROXIES", Some("from anybody")),
        ("XFF server { TRUST 10.0.0.0/8; } server { server_name b; TRUST 10.0.0.0/8; }", ranges, None),
        ("XFF server { TRUST 10.0.0.0/8; } server { listen 81; return 301 /; }", ranges, None),
        ("XFF server { TRUST 10.0.0.0/8; } server { server_name b; }", ranges, Some("differ in whom")),
        ("XFF TRUST 10.0.0.0/8; location /a { TRUST 0.0.0.0/0; }", ranges, Some("differ in whom")),
        ("GEO", ranges, Some("one `ip` for all")),
        ("GEO TRUST 11.0.0.1; XFF", "--trusted-proxies 11.0.0.1/32", Some("one `ip` for all")),
        ("GEO TRUST 10.0.0.0/8; XFF RECURSIVE", ranges, None),
    ];
    for (lines, flag, gap) in cases {
        let config = lines.replace("TRUST", "set_real_ip_from").replace("XFF", FORWARDED).replace("GEO", geo);
        let import =
            Import::with(config.replace("RECURSIVE", "real_ip_recursive on;") + " gzip on;", "--strict");
        assert_eq!(import.advised_flag(), flag, "{lines}");
        match gap {
            Some(text) => import.fails(text),
            None => assert_eq!(import.code, Some(0), "{lines}\n{}", import.report),
        }
    }
}

#[test]
fn a_key_on_what_envoy_changes_is_a_gap() {
    for (variable, advice) in [
        ("$http_x_forwarded_for", "use `ip`"),
        ("$http_X_Forwarded_For", "use `ip`"),
        ("$proxy_add_x_forwarded_for", "use `ip`"),
        ("$realip_remote_addr", "use `ip`"),
        ("$proxy_protocol_addr", "use `ip`"),
        ("$http_x_forwarded_proto", "sets or removes"),
        ("$http_x_request_id", "sets or removes"),
        ("$http_x_envoy_internal", "sets or removes"),
    ] {
        for table in [
            "map VARIABLE $key { default $remote_addr; 10.0.0.1 ''; }",
            "geo VARIABLE $key { default all; 10.0.0.1 ''; }",
            "set $key VARIABLE;",
        ] {
            let table = table.replace("VARIABLE", variable);
            let config = format!("{table} limit_req_zone $key zone=z:1m rate=1r/m; limit_req zone=z;");
            Import::with(config, "--strict").fails(advice);
        }
    }
}

#[tokio::test]
async fn other_headers_of_proxies_and_parameters_in_any_case_are_read_as_in_nginx() {
    let pair = Pair::start(
        "limit_req_zone $http_x_real_ip$http_x_forwarded_host$http_x_forwarded_port$arg_user zone=z:1m rate=1r/m;
         server { LISTEN; location / { limit_req zone=z; PASS; } }",
    )
    .await;
    pair.expect(&[
        ("10.0.0.1 GET /", &[200, 200]),
        ("10.0.0.1 GET / x-real-ip:11.0.0.1", &[200]),
        ("10.0.0.2 GET / x-real-ip:11.0.0.1", &[503]),
        ("10.0.0.1 GET /?user=ann", &[200]),
        ("10.0.0.1 GET /?USER=ann", &[503]),
    ])
    .await;
}
