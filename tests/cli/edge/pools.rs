//! Which upstream a request reaches.

use axum::Router;
use serde_json::json;
use tokio::net::UnixListener;

use super::{listening, named};
use crate::support::client::{get, request};
use crate::support::envoy::Envoy;
use crate::support::process::free_address;
use crate::support::shell::Shell;

#[tokio::test]
async fn a_hosts_own_pools_come_first_and_then_the_longest_prefix() {
    let [site, api, two, shop] =
        [named("site").await, named("api").await, named("two").await, named("shop").await];
    let shell = Shell::with("{}");
    let socket = UnixListener::bind(shell.path("app.sock")).unwrap();
    tokio::spawn(async { axum::serve(socket, Router::new().fallback("socket")).await });
    let (listen, flags) = listening();
    let _run = shell
        .run(&format!(
            "{flags} --upstream {} --upstream /api={} --upstream /api/v2/={} --upstream Shop.test={} \
         --upstream *.test/s*=unix:app.sock",
            site.address, api.address, two.address, shop.address
        ))
        .await;
    for (host, path, reached) in [
        ("a.example", "/", "site"),
        ("a.example", "/api?x", "api"),
        ("a.example", "/apiary", "site"),
        ("a.example", "/api/v2/a%2Fb", "two"),
        ("a.example", "//api/x/../%762/", "two"),
        ("SHOP.test.:443", "/api", "shop"),
        ("b.test", "/sock", "socket"),
        ("b.test", "/api/a", "api"),
    ] {
        assert_eq!(get(listen, path).header("host", host).send().await.text(), reached, "{host}{path}");
    }
    let reply = get(listen, "/api/v2?a").header("host", "a.example").send().await;
    assert_eq!((reply.status, reply.header("location")), (301, Some("http://a.example/api/v2/?a")));
}

#[tokio::test]
async fn no_spelling_reaches_one_pool_through_anothers_gates() {
    let [site, api, shop] = [named("site").await, named("api").await, named("shop").await];
    for strict in [false, true] {
        let route = |name: &str, mut matcher: serde_json::Value| {
            matcher["strict"] = json!(strict);
            let rule = json!({"name": name, "when": {"from": "ip", "present": true}, "action": "flag"});
            json!({"name": name, "match": matcher, "rules": [rule]})
        };
        let routes = [
            route("shop", json!({"hosts": ["shop.test"]})),
            route("api", json!({"prefix": "/api/"})),
            route("site", json!({"prefix": "/"})),
        ];
        let envoy = Envoy::builder(&json!({"routes": routes}), site.address)
            .flag("--upstream", format!("/api/={}", api.address))
            .flag("--upstream", format!("shop.test={}", shop.address))
            .start()
            .await;
        let pieces = [
            "/api",
            "/API",
            "/%61pi",
            "/ap%C4%B1",
            "/x",
            "/",
            "/..",
            "/.",
            "/%2e%2E",
            "%2F",
            "%2f..",
            "%5C",
            "\\",
            ";a",
            "/..;",
        ];
        let hosts = [
            "a.test",
            "a.test",
            "a.test",
            "shop.test",
            "SHOP.test.:1",
            "shop.test..",
            "shop.test:x",
            "shop.test:",
            "shop.test:99999999999",
            "shop.test:+1",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..600 {
            let mut path = String::from(*random.choice(&pieces[..6]).unwrap());
            path.extend((0..random.usize(..5)).map(|_| *random.choice(&pieces).unwrap()));
            envoy.get(&path).header("host", random.choice(hosts).unwrap()).send().await;
        }
    }
    for (name, origin) in [("site", site), ("api", api), ("shop", shop)] {
        assert!(origin.count() > 20, "{name}");
        for seen in origin.seen() {
            assert_eq!(seen.header("x-nilgate-flag"), Some(name), "{seen:?}");
        }
    }
}

#[tokio::test]
async fn a_pool_skips_a_dead_member_and_with_no_default_other_hosts_get_404() {
    let [one, other] = [named("one").await, named("other").await];
    let shell = Shell::with("{}");
    let (listen, flags) = listening();
    let members =
        [one.address, free_address(), other.address].map(|it| format!(" --upstream shop.test={it}"));
    let _run = shell.run(&(flags + &members.concat())).await;
    for _ in 0..20 {
        assert_eq!(request(listen, "POST", "/").header("host", "shop.test").body("a").status().await, 200);
    }
    assert!(one.count() > 0 && other.count() > 0 && one.count() + other.count() == 20);
    assert_eq!(get(listen, "/").status().await, 404);
}
