//! What is shown, and what `--suggest` proposes.

use serde_json::json;

use super::{START_S, limiting, line, replay, rows, run};

#[test]
fn the_report_shows_gates_clients_and_time() {
    let log = line(0, 1, "GET /", 200).repeat(3) + &line(2, 1, "GET /", 404) + &line(2, 2, "GET /", 200);
    let outcome = run(&limiting(json!({})), log + "\x1b[2Jcleared\u{202e}\n", &[]).succeeds();
    let expected = r"5 requests from 2 clients, 2026-01-01T00:00:00Z to 2026-01-01T00:00:02Z (nginx combined)
2 (40.0%) would be refused, from 1 client.
1 line skipped.

Gates
  Route   Requests  Gate  Outcome  Times  Clients  Had succeeded
  (none)         5  site  refused      2        1              1

Clients most affected
  Client    Requests  Refused  In shadow  Marked  Last by
  11.0.0.1         4        2          0       0  -/site

Every 1s (# is refused)
  From                  Requests  Refused
  2026-01-01T00:00:00Z         3        1  ##############..........................
  2026-01-01T00:00:01Z         0        0
  2026-01-01T00:00:02Z         2        1  ##############.............

Skipped lines, and the first of each kind
  1  not in the log's format
     access.log:6: \u{1b}[2Jcleared\u{202e}
";
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (expected, ""));
}

#[test]
fn an_abuser_stays_in_view_among_more_clients_than_are_kept() {
    let crowd = (1..=60_000).map(|client| line(i64::from(client) / 100, client, "GET /", 200));
    let log = line(0, 0, "GET /", 200).repeat(50) + &String::from_iter(crowd);
    let report = replay(&json!({"deny": ["11.0.0.0"]}), log, &[]);
    assert_eq!(rows(&report["top_clients"], &["client", "refused"]), ["11.0.0.0 50"]);
    assert!(report["clients"].as_u64().unwrap().abs_diff(60_000) < 1800, "{}", report["clients"]);
    assert_eq!((&report["period_seconds"], report["periods"].as_array().unwrap().len()), (&json!(30), 21));
}

#[test]
fn a_suggested_limit_touches_as_many_clients_as_it_says() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut log = line(0, 500, "GET /", 200).repeat(400);
    for client in 0..200 {
        for _ in 0..1 + random.usize(..8).pow(2) {
            log += &line(random.i64(0..180), client, "GET /", 200);
        }
    }
    let suggestions = &replay(&json!({}), &log, &["--suggest"])["suggestions"];
    assert_eq!(
        rows(&suggestions["limits"], &["route", "window", "clients", "highest_peak"]),
        ["- 10s 201 400", "- 1m 201 400"]
    );
    for advice in suggestions["limits"].as_array().unwrap() {
        assert_eq!(advice["suggested"]["clients_touched"], 1);
        for proposal in [&advice["tight"], &advice["suggested"]] {
            let policy = limiting(json!({"limit": proposal["limit"], "window": advice["window"]}));
            assert_eq!(
                replay(&policy, &log, &[])["clients_refused"],
                proposal["clients_touched"],
                "{advice}"
            );
        }
    }
}

#[test]
fn each_max_age_shows_the_successes_that_it_would_refuse() {
    let id = json!({"from": "path:id", "format": "mastodon", "max_age": "10d"});
    let policy = json!({"routes": [{"name": "post", "match": {"path": "/{id}"}, "id": id}]});
    let aged = |(days, status): (i64, u16)| {
        line(0, 1, &format!("GET /{}", ((START_S - days * 86_400) * 1000) << 16), status)
    };
    let log = String::from_iter([(0, 200), (2, 200), (20, 304), (400, 200), (400, 404)].map(aged));
    let report = replay(&policy, log, &["--suggest"]);
    let expected = [
        "1d 3 false",
        "7d 2 false",
        "10d 2 true",
        "30d 1 false",
        "90d 1 false",
        "365d 1 false",
        "1825d 0 false",
    ];
    assert_eq!(rows(&report["suggestions"]["max_age"], &["max_age", "refused", "in_policy"]), expected);
    assert_eq!(rows(&report["gates"], &["gate", "requests", "succeeded"]), ["id 3 2"]);
}

#[test]
fn the_summary_counts_what_was_not_tried_and_the_host_is_asked_for_once() {
    let mut policy = limiting(json!({"key": ["header:x-api-key"], "on_missing": "reject"}));
    let route = |name| json!({"name": name, "match": {"hosts": [name]}, "deny": ["11.0.0.1"]});
    policy["routes"] = json!([route("a.test"), route("b.test")]);
    let text = |policy, flags| run(policy, line(0, 1, "GET /", 200), flags).succeeds().stdout;
    let hostless = text(&policy, &[]);
    for expected in [
        "None would be refused by the gates that were tried.\n2 routes and 1 gate could not be tried on this log.\n",
        "No request took: a.test, b.test\n",
        "  2 routes  left out  the log has no host; give --host\n",
    ] {
        assert!(hostless.contains(expected), "{hostless}");
    }
    assert_eq!(hostless.matches("give --host").count(), 1);
    assert!(text(&policy, &["--host", "a.test"]).contains("from 1 client.\n1 gate could not be tried"));
    assert!(text(&limiting(json!({})), &[]).contains("None would be refused.\n\n"));
}
