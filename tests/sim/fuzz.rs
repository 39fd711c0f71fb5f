//! Random input for the parsers. For a long run: `PROPTEST_CASES=1000000 PROPTEST_RNG_SEED=2 cargo test fuzz`.

use std::cell::RefCell;

use nilgate_engine::base::address_text;
use nilgate_engine::base::path::PathReading;
use nilgate_engine::edge::Output;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;

use crate::sim::{Call, SECRET, Sim, get, parse};
use crate::{stored, tags};

fn check<T: std::fmt::Debug>(input: impl Strategy<Value = T>, test: impl FnMut(T)) {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    let config =
        ProptestConfig { cases: config.cases.max(2000), rng_seed, failure_persistence: None, ..config };
    let test = RefCell::new(test);
    let run = TestRunner::new(config).run(&input, |value| {
        test.borrow_mut()(value);
        Ok(())
    });
    run.unwrap();
}

/// Pieces that mean something to a parser, split at `|`, with arbitrary bytes among them.
fn soup(pieces: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let piece = select(pieces.split('|').map(|piece| piece.as_bytes().to_vec()).collect::<Vec<_>>());
    prop::collection::vec(prop_oneof![9 => piece, 1 => any::<[u8; 1]>().prop_map(Vec::from)], 0..16)
        .prop_map(|it| it.concat())
}

/// `original` with a few runs of bytes replaced.
fn mutated(original: Vec<u8>, pieces: &'static str) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec((0..original.len(), 0..6_usize, soup(pieces), 0..8_usize), 1..3).prop_map(
        move |edits| {
            edits.into_iter().fold(original.clone(), |mut text, (at, cut, new, keep)| {
                text.splice(at.min(text.len())..(at + cut).min(text.len()), new.into_iter().take(keep));
                text
            })
        },
    )
}

/// The request passes or is blamed, and the next one is unaffected.
fn survives(sim: &mut Sim, call: &Call) {
    let status = sim.exchange(call, 200).0.reply.map_or(200, |reply| reply.status);
    assert!(status == 200 || (400..500).contains(&status), "{status}");
    assert_eq!(sim.send(&get("/health")), "passed");
}

fn reading(sources: &[serde_json::Value], matchers: &[serde_json::Value]) -> Sim {
    let limit = |(n, source)| json!({"name": format!("n{n}"), "key": [source], "on_missing": "skip", "mode": "shadow", "limit": 9, "window": "1ms"});
    let limits: Vec<_> = sources.iter().enumerate().map(limit).collect();
    let route = |(n, matcher)| json!({"name": format!("r{n}"), "match": matcher, "limits": limits});
    Sim::new(
        &json!({"secrets": [SECRET], "routes": matchers.iter().enumerate().map(route).collect::<Vec<_>>()}),
    )
}

#[test]
fn paths_and_hosts() {
    let matchers = [
        json!({"path": "/a/é{id}.json", "hosts": ["*.a"]}),
        json!({"path": "/a/{id}/", "strict": true}),
        json!({"path": "/a/a{id}a"}),
        json!({"regex": "^/(?<id>é+)"}),
        json!({"prefix": "/"}),
    ];
    let phone = json!({"from": "query:q", "as": "phone", "country": "RU"});
    let mut sim = reading(&[json!("path"), json!("path:2"), json!("host"), phone], &matchers);
    let path = soup("/|/|/a/|a|A|.|..|%2f|%2E|%5c|\\|%|%c3|%a9|é|É|İ|ẞ|K|;|?|#|q=|&|.json|+|8|٣|%00");
    check((path, soup("a|.|:|[|]|::1|80|É|*|@")), |(path, host)| {
        survives(&mut sim, &get(path).header(":authority", host))
    });
}

#[test]
fn no_spelling_of_a_path_escapes_its_route() {
    let mut sim =
        Sim::new(&json!({"routes": [{"name": "it", "match": {"path": "/a/b"}, "deny": ["0.0.0.0/0"]}]}));
    let slash = || select(vec!["/", "//", "/./", "/x/../", "/%2e/", "/x/%2E%2e/", ";p/", "/;p/", "/x/..;/"]);
    let spelling = (
        slash(),
        select(vec!["a", "A", "%61"]),
        slash(),
        select(vec!["b", "%42"]),
        select(vec!["", "/", ";x", "?/..", "/."]),
    );
    check(spelling, |(first, a, second, b, end)| {
        assert_ne!(sim.send(&get(["/", first, a, second, b, end].concat())), "passed")
    });
}

#[test]
fn the_short_cuts_agree_with_the_long_ways() {
    check(("[/ab.;%\\\\?#é]{0,8}", any::<std::net::IpAddr>()), |(path, client)| {
        if let Some(plain) = PathReading::plain(path.as_bytes()) {
            assert_eq!([plain], *PathReading::all(path.as_bytes()).unwrap());
        }
        assert_eq!(address_text(client), client.to_string().as_bytes());
    });
}

#[test]
fn cookies() {
    let mut sim = reading(&[json!({"from": "cookie:id", "as": "email"})], &[json!({})]);
    check(soup("id|nilgate|=|=|;| |\"|%|@|+|AQ|é|.|,"), |line| {
        survives(&mut sim, &get("/").header("cookie", line))
    });
}

#[test]
fn a_changed_cookie_is_no_cookie() {
    let mut sim = Sim::new(&tags::policy(json!({})));
    let value = stored::COOKIE.strip_prefix("nilgate=").unwrap();
    check(mutated(value.into(), "A|Q|_|-|=|0"), |changed| {
        let is_whole = changed.windows(value.len()).any(|part| part == value.as_bytes());
        assert!(
            is_whole
                || !tags::is_tagged(
                    &mut sim,
                    &get("/").header("cookie", [b"nilgate=", &changed[..]].concat())
                )
        );
    });
}

#[test]
fn ids() {
    let formats = json!(["twitter", "sonyflake", "mastodon", "ulid", "uuidv7", "objectid", "ksuid", {"time_shift": 0, "time_bits": 64, "unit": "366d", "epoch": 0}]);
    let id = json!({"from": "header:id", "format": formats, "max_age": "1d"});
    let mut sim = Sim::new(&json!({"routes": [{"name": "it", "match": {"path": "/"}, "id": id}]}));
    let samples = [
        "18446744073709551615",
        "7ZZZZZZZZZZZZZZZZZZZZZZZZZ",
        "ffffffff-ffff-7fff-bfff-ffffffffffff",
        "ffffffffffffffffffffffff",
        "aWgEPTl1tmebfsQzFP4bxwgy80V",
    ];
    let ids = select(samples.to_vec()).prop_flat_map(|id| mutated(id.into(), "0|9|f|z|Z|-|+|é"));
    check(ids, |id| survives(&mut sim, &get("/").header("id", id)));
}

#[test]
fn bodies() {
    let mut sim = reading(&[json!("json:/a/0"), json!("form:a")], &[json!({})]);
    let part = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b--\r\n";
    let pieces = "{|}|[|]|\"a\"|:|,|1e999|-|\\u|d800|\"|a=|&|%|--b|\r\n|;|name=|é";
    let body = prop_oneof![
        soup(pieces),
        mutated(part.into(), pieces),
        mutated(br#"{"a":["x",{"a":1.5}]}"#.into(), pieces)
    ];
    let kind = prop_oneof![
        mutated("multipart/form-data; boundary=b".into(), "\"|;|=|é|İ|charset"),
        soup("application/json|text/plain")
    ];
    check((kind, body), |(kind, body)| {
        survives(&mut sim, &get("/").body(&String::from_utf8_lossy(&kind), body))
    });
}

#[test]
fn policies() {
    check(mutated(stored::POLICY.into(), "0|9999999999|-|\"|{|}|[|]|/|:|é|d|.|*|,"), |text| {
        match parse(&String::from_utf8_lossy(&text)) {
            Ok(policy) => assert!(policy.warnings(u64::MAX / 2).iter().all(|warning| warning.contains(": "))),
            Err(error) => assert!(!error.cause.is_empty()),
        }
    });
}

#[test]
fn the_limiters_answers() {
    let mut policy = tags::policy(json!({}));
    policy["limiter"] = json!({"cluster": "limiters", "token": {"env": "TOKEN"}});
    policy["limits"] =
        json!([{"name": "n", "key": ["ip"], "limit": 2, "window": "1m", "count": {"status": [401]}}]);
    let answer = r#"{"verdicts":[{"waits_ms":[0],"at_ms":[5],"delay_ms":0}],"completed":[0],"ended":[1],"struck_out":[0],"cursor":"1","marks":[{"feed":"resets","ttl_ms":9,"body":"{}"}]}"#;
    check(mutated(answer.into(), "0|1|18446744073709551615|,|null|[|]"), |answer| {
        let (mut sim, mut decisions) = (Sim::new(&policy), 0);
        sim.begin(&get("/items/0"));
        for _ in 0..3 {
            while let Some(output) = sim.edge.poll(sim.now()) {
                match output {
                    Output::Call(call) => sim.edge.on_answer(call.id, Some(200), &answer, sim.now()),
                    Output::Decided(..) => decisions += 1,
                }
            }
            sim.wait_ms(120_000);
        }
        assert_eq!(decisions, 1);
    });
}
