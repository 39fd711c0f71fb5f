//! What is read from each format.

use serde_json::{Value, json};

use super::{limiting, line, outcomes, replay, rows, run, totals};

/// One request, which began at midnight UTC, as each format writes it.
pub const SAMPLES: [(&str, &str); 12] = [
    (
        "HAProxy",
        r#"Jan  1 00:00:00 lb haproxy[14]: ::ffff:203.0.113.9:33317 [01/Jan/2026:00:00:00.000] in~ app/a 10/0/30/69/109 401 2750 - - ---- 1/1/1/1/0 0/0 {a b} "POST /login HTTP/1.1""#,
    ),
    (
        "CloudFront",
        "2026-01-01\t00:00:00\tLAX1\t392\t203.0.113.9\tPOST\td1.cloudfront.net\t/login\t401\t-\ta%20b\t-\t-\tMiss\tSOX4==\texample.com\thttps\t23\t0.001\t-\tTLSv1.2",
    ),
    (
        "Caddy",
        r#"{"level":"info","ts":1767225600.25,"msg":"handled request","request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.9","method":"POST","host":"example.com","uri":"/login","headers":{"User-Agent":["a"]}},"duration":0.25,"status":401}"#,
    ),
    (
        "Traefik",
        r#"{"ClientHost":"203.0.113.9","DownstreamStatus":401,"Duration":250000000,"RequestHost":"example.com","RequestMethod":"POST","RequestPath":"/login","StartUTC":"2026-01-01T00:00:00.000000001Z","time":"2026-01-01T00:00:00Z"}"#,
    ),
    ("common", r#"203.0.113.9 - - [01/Jan/2026:08:00:00 +0800] "POST /login HTTP/1.1" 401 12"#),
    (
        "nginx combined",
        r#"203.0.113.9 - - [31/Dec/2025:19:00:00 -0500] "POST /login HTTP/1.1" 401 12 "-" "a \x22b\x22""#,
    ),
    (
        "nginx main",
        r#"::ffff:203.0.113.9 - ann [01/Jan/2026:00:00:00 +0000] "POST /login HTTP/2.0" 401 12 "-" "a" "-""#,
    ),
    (
        "Envoy",
        r#"[2026-01-01T00:00:00.000Z] "POST /login HTTP/2" 401 - 9 12 250 249 "10.9.9.9,203.0.113.9" "a \" "id" "example.com" "10.0.0.1:80""#,
    ),
    (
        "Istio",
        r#"[2026-01-01T00:00:00.000Z] "POST /login HTTP/2" 401 - via_upstream - "-" 9 12 250 249 "-" "a" "id" "example.com" "10.0.0.1:80" inbound|80|| 127.0.0.6:4 10.0.0.1:80 203.0.113.9:5000 - default"#,
    ),
    (
        "nilgate",
        "2026-01-01T00:00:00.000Z 203.0.113.9 POST /login 401 route=login gate=g outcome=flagged reason=rule",
    ),
    (
        "JSON",
        r#"{"start_time":"2026-01-01T00:00:00Z","method":"POST","path":"\/login","response_code":401,"duration":250,"downstream_remote_address":"203.0.113.9:5000","authority":null}"#,
    ),
    (
        "JSON",
        r#"{"msec": "1767225600.250", "request_time": "0.250", "remote_addr": "203.0.113.9", "request": "POST /login HTTP/1.1", "status": "401", "caf\u00e9": 1}"#,
    ),
];

/// Flags the requests in which `source` has `value`.
fn expecting(values: &[(&str, &str)]) -> Value {
    let all = Value::from_iter(values.iter().map(|(source, value)| json!({"from": source, "in": [value]})));
    json!({"rules": [{"name": "read", "when": {"all": all}, "action": "flag"}]})
}

#[test]
fn each_known_format_is_recognised_and_read() {
    let login =
        json!({"name": "guesses", "key": ["ip"], "limit": 1, "window": "1m", "count": {"status": [401]}});
    let policy = json!({"routes": [{"name": "login", "match": {"methods": ["POST"], "path": "/login"}, "limits": [login]}]});
    for (format, sample) in SAMPLES {
        let report = replay(&policy, format!("{sample}\n{sample}\n"), &[]);
        assert_eq!(rows(&report["logs"], &["format"]), [format]);
        assert_eq!(report["from"], "2026-01-01T00:00:00Z", "{sample}");
        assert_eq!(
            rows(&report["top_clients"], &["client", "requests", "refused"]),
            ["203.0.113.9 2 1"],
            "{sample}"
        );
    }
}

#[test]
fn a_given_format_feeds_headers_cookies_and_the_query() {
    let policy = expecting(&[
        ("host", "a.example"),
        ("query:q", "1"),
        ("header:x-api-key", "k\"é"),
        ("cookie:sid", "7"),
    ]);
    let cases = [
        (
            r#"$time_local $remote_addr $upstream_addr $host$request_uri "$http_x_api_key" ${cookie_sid}"#,
            r#"01/Jan/2026:00:00:00 +0000 203.0.113.9 10.0.0.1:80, 10.0.0.2:80 a.example/?q=1 "k\x22\xC3\xA9" 7"#,
        ),
        (
            r#"{"t":$msec,"a":"$remote_addr","u":"$uri?$args","h":"$host","k":"$http_x_api_key","c":"$http_cookie"}"#,
            r#"{"t":1767225600.000,"a":"203.0.113.9","u":"/?q=1","h":"a.example","k":"k\"é","c":"a=b; sid=7"}"#,
        ),
        (
            r"%START_TIME(%s.%3f)%\t%DOWNSTREAM_REMOTE_ADDRESS%\t%REQ(:AUTHORITY)%\t%REQ(X-A?:PATH):256%\t%REQ(X-API-KEY)%\t%REQ(COOKIE)%\n",
            "1767225600.000\t[2001:db8::1]:443\ta.example\t/?q=1\tk\"é\tsid=7",
        ),
        (
            r#"{"t": "%START_TIME%", "a": "%DOWNSTREAM_REMOTE_ADDRESS%", "p": "%REQ(:PATH)%", "h": "%REQ(HOST)%", "k": "%REQ(X-API-KEY)%", "c": "%REQ(COOKIE)%"}"#,
            r#"{"a":"203.0.113.9:1","c":"sid=7","h":"a.example","k":"k\"\u00e9","p":"/?q=1","t":"2026-01-01T00:00:00Z"}"#,
        ),
    ];
    for (format, log) in cases {
        let report = replay(&policy, log, &["--log-format", format]);
        assert_eq!(outcomes(&report), ["- read flagged 1"], "{format}");
        assert_eq!(report["from"], "2026-01-01T00:00:00Z", "{format}");
    }
}

#[test]
fn a_format_that_cannot_serve_is_refused() {
    let refuses = |format, code, cause| {
        run(&json!({}), line(0, 1, "GET /", 200), &["--log-format", format]).fails(code, cause)
    };
    refuses(" - - [] ", 2, "is it in single quotes?");
    refuses("$remote_addr $time_local", 2, "it has no path");
    refuses("$time_local $request", 2, "it has no client's address");
    refuses("$remote_addr$time_local $request", 2, "nothing parts two variables");
    refuses("%START_TIME% %REQ(:PATH", 2, "no variable can be read");
    refuses("$remote_addr|$time_local|$request", 1, "no line fits --log-format");
}

#[test]
fn a_servers_own_messages_may_come_first() {
    let log = "[2026-01-01 00:00:00.000][1][info][main] starting\n".repeat(300) + SAMPLES[3].1;
    assert_eq!(totals(&replay(&json!({}), log, &[])), [1, 300, 0]);
}

#[test]
fn a_log_of_one_address_hints_at_a_proxy() {
    let notes = |count| replay(&json!({}), line(0, 1, "GET /", 200).repeat(count), &[])["notes"].to_string();
    assert_eq!(notes(3), "[]");
    assert!(notes(100).contains("--trusted-proxies"));
}

#[test]
fn forwarded_addresses_are_believed_only_as_told() {
    let log = line(0, 1, "GET /", 200).replace('\n', " \"192.0.2.1, 203.0.113.9, 11.0.0.2\"\n").repeat(3);
    let client = |flags| rows(&replay(&limiting(json!({})), &log, flags)["top_clients"], &["client"]);
    assert_eq!(client(&[]), ["11.0.0.1"]);
    assert_eq!(client(&["--trusted-proxies", "11.0.0.0/8"]), ["203.0.113.9"]);
    assert_eq!(client(&["--trusted-proxies", "11.0.0.2"]), ["11.0.0.1"]);
    assert_eq!(client(&["--trusted-hops", "2"]), ["203.0.113.9"]);
    assert_eq!(client(&["--trusted-hops", "9"]), ["11.0.0.1"]);
}

#[test]
fn a_format_names_nested_fields_and_a_time_with_no_zone_is_in_the_zone_given() {
    let format = r#"{"at": "$start_time", "http": {"from": "$remote_addr", "url": "$request_uri", "keys": ["$http_x_key"]}}"#;
    let log =
        r#"{"http": {"keys": ["a", "b"], "url": "/", "from": "203.0.113.9"}, "at": "2026-01-01 08:00:00"}"#;
    let at_midnight = json!({"all": [{"from": "header:x-key", "in": ["a"]}, {"time": {"from": "00:00", "to": "01:00", "zone": "UTC"}}]});
    let policy = json!({"rules": [{"name": "night", "when": at_midnight}]});
    let in_utc = replay(&policy, log, &["--log-format", format]);
    assert!(totals(&in_utc) == [1, 0, 0] && in_utc["notes"].to_string().contains("--time-zone"), "{in_utc}");
    assert_eq!(totals(&replay(&policy, log, &["--log-format", format, "--time-zone", "+08:00"])), [1, 0, 1]);
}
