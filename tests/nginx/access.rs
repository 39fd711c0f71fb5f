//! `allow` and `deny`, in nginx and in Envoy.

use fastrand::Rng;

use crate::import::ZONE;
use crate::pair::Pair;

#[tokio::test]
async fn the_first_rule_decides_and_an_allowed_client_is_still_limited() {
    let pair = Pair::start(&format!(
        "{ZONE} deny 11.0.0.0/8;
         server {{
           LISTEN;
           location / {{ PASS; }}
           location /order {{ deny 10.0.0.5; allow 10.0.0.0/24; deny 10.0.0.6; allow 2001:db8::/32; deny all; PASS; }}
           location /open {{ allow all; PASS; }}
           location /shut {{ deny all; PASS; }}
           location /limited {{ allow 10.0.0.0/8; deny all; limit_req zone=z; PASS; }}
           location /read {{ limit_except GET {{ allow 10.0.0.1; deny all; }} PASS; }}
           location /hidden {{ deny all; error_page 403 =404 @hidden; PASS; }}
           location @hidden {{ return 200 nothing; }}
           location /answered {{ deny all; return 200; }}
         }}"
    ))
    .await;
    pair.expect(&[
        ("11.0.0.1 GET /", &[403]),
        ("12.0.0.1 GET /", &[200]),
        ("11.0.0.1 GET /open", &[200]),
        ("10.0.0.5 GET /order", &[403]),
        ("10.0.0.6 GET /order", &[200]),
        ("10.0.1.1 GET /order", &[403]),
        ("2001:db8::1 GET /order", &[200]),
        ("2001:db9::1 GET /order", &[403]),
        ("12.0.0.1 GET /shut", &[403]),
        ("2001:db8::1 GET /shut", &[403]),
        ("10.0.0.1 GET /limited", &[200, 503]),
        ("12.0.0.1 GET /limited", &[403]),
        ("12.0.0.1 HEAD /read", &[200]),
        ("11.0.0.1 GET /read", &[403]),
        ("12.0.0.1 POST /read", &[403]),
        ("10.0.0.1 POST /read", &[200]),
        ("12.0.0.1 GET /hidden", &[404]),
        ("11.0.0.1 GET /answered", &[200]),
    ])
    .await;
}

#[tokio::test]
async fn random_lists() {
    const LISTS: usize = 30;
    let mut random = Rng::with_seed(7);
    let mut rule = || {
        let network = match random.u8(..10) {
            0 => "all".to_owned(),
            _ => format!("10.0.0.{}/{}", random.u8(..16), random.u8(28..=32)),
        };
        format!("{} {network};", if random.bool() { "allow" } else { "deny" })
    };
    let location = |list| format!("location = /{list} {{ {} PASS; }}\n", [(); 6].map(|()| rule()).concat());
    let pair =
        Pair::start(&format!("server {{ LISTEN; {} }}", String::from_iter((0..LISTS).map(location)))).await;
    let mut denied = 0;
    for (list, client) in (0..LISTS).flat_map(|list| (0..=16).map(move |client| (list, client))) {
        denied += usize::from(pair.status(&format!("10.0.0.{client} GET /{list}")).await == 403);
    }
    assert!((LISTS * 4..LISTS * 13).contains(&denied), "{denied} were denied");
}
