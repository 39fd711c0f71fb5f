//! Keys made of variables, `map` and `geo`, in nginx and in Envoy.

use crate::pair::Pair;

const COUNTED: &[u16] = &[200, 503];
const FREE: &[u16] = &[200, 200];
/// Its key is that of an earlier step.
const SPENT: &[u16] = &[503];

/// A location `/NAME`, which admits one request for each value of its key.
async fn keyed(tables: &str, keys: &[(&str, &str)]) -> Pair {
    let each = |text: fn(&str, &str) -> String| String::from_iter(keys.iter().map(|it| text(it.0, it.1)));
    let zones = each(|name, key| format!("limit_req_zone {key} zone={name}:1m rate=1r/m;\n"));
    let locations = each(|name, _| format!("location /{name} {{ limit_req zone={name}; PASS; }}\n"));
    Pair::start(&format!("{zones} server {{ LISTEN; set $user $arg_user; {locations} }} {tables}")).await
}

#[tokio::test]
async fn variables_and_empty_keys() {
    let keys = [
        ("header", "$http_x_api_key"),
        ("cookie", "$cookie_SID"),
        ("set", "${user}"),
        ("pair", "$binary_remote_addr$http_x_a"),
        ("either", "$http_x_a$arg_b"),
        ("fixed", "user:$http_x_a"),
        ("host", "$host$http_x_a"),
        ("uri", "$uri"),
        ("target", "$request_uri"),
    ];
    let steps = [
        ("10.0.0.1 GET /header", FREE),
        ("10.0.0.1 GET /header x-api-key:one", COUNTED),
        ("10.0.0.2 GET /header x-api-key:one", SPENT),
        ("10.0.0.1 GET /header x-api-key:ONE", COUNTED),
        ("10.0.0.1 GET /cookie cookie:other=1", FREE),
        ("10.0.0.1 GET /cookie cookie:SID=1", COUNTED),
        ("10.0.0.1 GET /cookie cookie:sid=1", SPENT),
        ("10.0.0.1 GET /cookie cookie:Sid=2", COUNTED),
        ("10.0.0.1 GET /set", FREE),
        ("10.0.0.1 GET /set?user=ann", COUNTED),
        ("10.0.0.1 GET /pair", COUNTED),
        ("10.0.0.1 GET /pair x-a:1", COUNTED),
        ("10.0.0.2 GET /pair x-a:1", COUNTED),
        ("10.0.0.1 GET /either", FREE),
        ("10.0.0.1 GET /either x-a:1", COUNTED),
        ("10.0.0.1 GET /either?b=2", COUNTED),
        ("10.0.0.1 GET /either?b=2 x-a:1", COUNTED),
        ("10.0.0.1 GET /fixed", COUNTED),
        ("10.0.0.2 GET /fixed", SPENT),
        ("10.0.0.2 GET /fixed x-a:1", COUNTED),
        ("10.0.0.1 GET /host host:a.test", COUNTED),
        ("10.0.0.1 GET /host host:b.test", COUNTED),
        ("10.0.0.1 GET /host host:b.test x-a:1", COUNTED),
        ("10.0.0.1 GET /uri/a", COUNTED),
        ("10.0.0.1 GET /uri//%61?b", SPENT),
        ("10.0.0.1 GET /uri/A", COUNTED),
        ("10.0.0.1 GET /uri/a/", COUNTED),
        ("10.0.0.1 GET /target?a", COUNTED),
        ("10.0.0.1 GET /target?b", COUNTED),
    ];
    keyed("", &keys).await.expect(&steps).await;
}

#[tokio::test]
async fn maps() {
    let tables = r#"
        map $request_method $post { POST $binary_remote_addr; }
        map $http_authorization $fallback { "" $http_x_device; default $http_authorization; }
        map $http_x_app $chain { "" $fallback; default ""; }
        map $http_user_agent $bot { default ""; ~^Good ""; ~*bot crawlers; robot-one ""; "~^x{2}$" others; }
        map $uri $page { ~/Dear/$ $binary_remote_addr; /page/exact $binary_remote_addr; }
        map $host $site { hostnames; .free.test ""; *.not.free.test $host; www.* ""; default $host; }
        map $request_method $writes { default 1; GET 0; HEAD 0; }
        map $cookie_staff $staff { "" 0; default 1; }
        map $writes:$staff $both { ~^1:0 $binary_remote_addr; }
        map "$writes:$cookie_id" $guests { 1: all; 0:bot all; }
        map "$request_method:$uri" $joined { ~^(POST|PUT):/joined/a $binary_remote_addr; get:/joined/b all; }"#;
    let keys = ["post", "chain", "bot", "page", "site", "both", "joined", "guests"]
        .map(|name| (name, format!("${name}")));
    let steps = [
        ("10.0.0.1 GET /post", FREE),
        ("10.0.0.1 POST /post", COUNTED),
        ("10.0.0.1 GET /chain", FREE),
        ("10.0.0.1 GET /chain x-device:1", COUNTED),
        ("10.0.0.1 GET /chain x-device:1 authorization:a", COUNTED),
        ("10.0.0.1 GET /chain x-device:2 authorization:a", SPENT),
        ("10.0.0.1 GET /chain x-app:1 authorization:a", FREE),
        ("10.0.0.1 GET /bot", FREE),
        ("10.0.0.1 GET /bot user-agent:Goodbot", FREE),
        ("10.0.0.1 GET /bot user-agent:ROBOT-ONE", FREE),
        ("10.0.0.1 GET /bot user-agent:goodBOT", COUNTED),
        ("10.0.0.2 GET /bot user-agent:robot-two", SPENT),
        ("10.0.0.2 GET /bot user-agent:xx", COUNTED),
        ("10.0.0.1 GET /page/dear/", FREE),
        ("10.0.0.1 GET /page/Dear", FREE),
        ("10.0.0.1 GET /page/Dear/", COUNTED),
        ("10.0.0.1 GET /page/EXACT", SPENT),
        ("10.0.0.1 GET /page/exact/", FREE),
        ("10.0.0.1 GET /site host:free.test", FREE),
        ("10.0.0.1 GET /site host:a.free.test", FREE),
        ("10.0.0.1 GET /site host:www.other.test", FREE),
        ("10.0.0.1 GET /site host:www.not.free.test", COUNTED),
        ("10.0.0.1 GET /site host:other.test", COUNTED),
        ("10.0.0.1 GET /both", FREE),
        ("10.0.0.1 PUT /both cookie:staff=1", FREE),
        ("10.0.0.1 PUT /both cookie:STAFF=1", FREE),
        ("10.0.0.1 PUT /both", COUNTED),
        ("10.0.0.1 GET /guests", FREE),
        ("10.0.0.1 PUT /guests cookie:id=bot", FREE),
        ("10.0.0.1 PUT /guests", COUNTED),
        ("10.0.0.1 GET /guests cookie:id=BOT", SPENT),
        ("10.0.0.1 GET /guests cookie:ID=bot", SPENT),
        ("10.0.0.1 GET /joined/a", FREE),
        ("10.0.0.1 POST /joined/b", FREE),
        ("10.0.0.1 PUT /joined/a/1", COUNTED),
        ("10.0.0.1 GET /joined/b", COUNTED),
    ];
    keyed(tables, &keys.each_ref().map(|(name, key)| (*name, &**key))).await.expect(&steps).await;
}

#[tokio::test]
async fn geo() {
    let tables = r#"
        geo $outside { 10.1.2.0/24 0; default 1; 10.0.0.0/8 0; 10.1.0.0/16 1; 2001:db8::/32 0; 11.0.0.1 0; delete 11.0.0.1; }
        map $outside $exempt { 0 ""; 1 $binary_remote_addr; }
        geo $office { ranges; 10.0.0.5-10.0.0.9 north; 10.0.1.0-10.0.1.255 south; }
        geo $http_x_client $told { default all; 10.0.0.0/8 ""; }"#;
    let steps = [
        ("10.0.0.1 GET /exempt", FREE),
        ("10.1.0.1 GET /exempt", COUNTED),
        ("10.1.2.1 GET /exempt", FREE),
        ("11.0.0.1 GET /exempt", COUNTED),
        ("2001:db8::1 GET /exempt", FREE),
        ("2001:db9::1 GET /exempt", COUNTED),
        ("10.0.0.4 GET /office", FREE),
        ("10.0.0.5 GET /office", COUNTED),
        ("10.0.0.9 GET /office", SPENT),
        ("10.0.0.10 GET /office", FREE),
        ("10.0.1.7 GET /office", COUNTED),
        ("11.0.0.1 GET /told x-client:10.0.0.1", FREE),
        ("10.0.0.1 GET /told", COUNTED),
        ("10.0.0.1 GET /told x-client:nonsense", SPENT),
    ];
    keyed(tables, &[("exempt", "$exempt"), ("office", "$office"), ("told", "$told")])
        .await
        .expect(&steps)
        .await;
}
