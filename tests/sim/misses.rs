//! Remembered misses and their controller.

use nilgate_engine::features::existence::{OriginResults, TtlController};
use serde_json::{Value, json};

use crate::sim::{Call, DAY_MS, START_MS, Sim, call, get, parse, reason};

const REMEMBERED: &str = "remembered_miss";
pub const ID: u64 = (START_MS - DAY_MS) << 16 | 5;

pub fn policy(remember: Value) -> Value {
    json!({"routes": [
        {"name": "things", "match": {"prefix": "/things"}, "id": {"from": "path:2", "format": ["mastodon", "ulid"]},
         "empty": {"remember": remember}},
        {"name": "pages", "match": {"prefix": "/pages"}, "empty": {"status": [410], "remember": {}}},
    ]})
}

fn thing() -> Call {
    get(format!("/things/{ID}"))
}

/// What `second` gets after `first` was not found.
fn after_miss(remember: Value, first: &Call, second: &Call) -> &'static str {
    let mut sim = Sim::new(&policy(remember));
    assert_eq!(reason(&sim.exchange(first, 404).0), "passed");
    sim.send(second)
}

#[test]
fn a_miss_is_remembered_for_its_time_and_an_error_is_not() {
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&thing(), 503);
    assert_eq!(reason(&sim.exchange(&thing(), 404).0), "passed");
    sim.wait_ms(4990);
    assert_eq!(
        sim.send_all([
            thing(),
            call("HEAD", format!("/things/{ID}")),
            call("POST", format!("/things/{ID}")).from(1)
        ]),
        [REMEMBERED, REMEMBERED, "passed"]
    );
    sim.wait_ms(10);
    assert_eq!(sim.send(&thing()), "passed");

    sim.exchange(&get("/pages/a?b"), 410);
    assert_eq!(sim.exchange(&get("/pages/a?b"), 200).0.reply.unwrap().status, 410);
    assert_eq!(sim.send(&get("/pages/a?c")), "passed");
}

#[test]
fn a_miss_answers_only_the_spelling_that_was_sent() {
    let other = [
        format!("/things/0{ID}"),
        format!("/THINGS/{ID}"),
        format!("//things/{ID}"),
        format!("/things/{ID}/x"),
        format!("/things/{ID};x"),
        format!("/things/{ID}?page={ID}"),
        format!("/things/{ID}#x"),
    ];
    for target in &other {
        assert_eq!(after_miss(json!({}), &thing(), &get(target)), "passed", "{target}");
        assert_eq!(after_miss(json!({}), &get(target), &thing()), "passed", "{target}");
        assert_eq!(after_miss(json!({}), &get(target), &get(target)), REMEMBERED, "{target}");
    }
    for first in [thing().header(":authority", "other"), call("HEAD", format!("/things/{ID}"))] {
        assert_eq!(after_miss(json!({}), &first, &thing()), "passed");
    }
    let ulid = "/things/01KDQ0000000000000000000AB";
    assert_eq!(after_miss(json!({}), &get(ulid), &get(ulid.to_lowercase())), "passed");
}

#[test]
fn one_users_404_is_never_served_to_another() {
    let with = |name: &str, value: &str| thing().header(name, value);
    let cases = [
        (json!({}), "authorization", ["a", "b"], "passed"),
        (json!({}), "cookie", ["session=a", "nilgate=x; session=b"], "passed"),
        (json!({}), "cookie", ["a", "b"], "passed"),
        (json!({"vary": ["cookie:theme"]}), "cookie", ["theme=1; session=a", "theme=1; session=b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "x-key", ["a", "b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "authorization", ["a", "b"], "passed"),
        (json!({"credentials": ["header:x-key"]}), "cookie", ["session=a", "session=b"], "passed"),
        (json!({"vary": ["header:Authorization"]}), "authorization", ["a", "b"], REMEMBERED),
        (json!({"vary": ["cookie:session"]}), "cookie", ["session=a", "session=b"], REMEMBERED),
        (json!({"vary": ["header:x-key"], "credentials": ["header:x-key"]}), "x-key", ["a", "b"], REMEMBERED),
    ];
    for (remember, name, [one, other], own_repeat) in cases {
        let (one, other) = (with(name, one), with(name, other));
        for (first, second) in [(&one, &other), (&one, &thing()), (&thing(), &one)] {
            assert_eq!(
                after_miss(remember.clone(), first, second),
                "passed",
                "{remember} {first:?} {second:?}"
            );
        }
        assert_eq!(after_miss(remember.clone(), &one, &one), own_repeat, "{remember}");
    }
    assert_eq!(after_miss(json!({}), &thing(), &with("cookie", "nilgate=x")), REMEMBERED);
    assert_eq!(
        after_miss(json!({"credentials": ["cookie:session"]}), &thing(), &with("cookie", "_ga=1")),
        REMEMBERED
    );
}

#[test]
fn a_header_or_a_parameter_that_is_not_known_to_be_harmless_separates_users() {
    let mut pairs = Vec::new();
    for (name, one, other) in [
        ("x-api-key", "a", "b"),
        ("x-tenant", "a", "b"),
        ("x-forwarded-host", "a", "b"),
        ("x-forwarded-user", "a", "b"),
        ("x-forwarded-client-cert", "a", "b"),
        ("cf-access-jwt-assertion", "a", "b"),
        ("cf-ipcountry", "DE", "FR"),
        ("forwarded", "for=192.0.2.1;Host=a", "for=192.0.2.1;Host=b"),
        ("accept", "application/vnd.site.v1+json", "application/vnd.site.v2+json"),
        ("accept", "application/vnd.site.v1+json, */*;q=0.1", "application/json, */*"),
    ] {
        pairs.push([one, other].map(|value| thing().header(name, value)));
    }
    for query in ["token=", "utm_source=a&sig=", "utm_source=a;token=", "xutm_a="] {
        pairs.push(["a", "b"].map(|value| get(format!("/things/{ID}?{query}{value}"))));
    }
    for [one, other] in &pairs {
        for (first, second) in [(one, other), (one, &thing()), (&thing(), one)] {
            assert_eq!(after_miss(json!({}), first, second), "passed", "{first:?} {second:?}");
        }
        assert_eq!(after_miss(json!({}), one, one), REMEMBERED, "{one:?}");
    }
    let search = thing().body("application/json", "{}");
    assert_eq!(after_miss(json!({}), &search, &search), "passed");
}

#[test]
fn what_browsers_tracers_proxies_and_advertisers_add_separates_nobody() {
    let visit = |path: &str, n: u32| {
        let headers = [
            "user-agent",
            "accept-language",
            "referer",
            "sec-ch-ua-platform",
            "sec-fetch-site",
            "if-none-match",
            "traceparent",
            "x-request-id",
            "x-b3-spanid",
            "x-forwarded-for",
            "cf-ray",
            "x-edge-id",
        ];
        let call = get(format!("{path}?utm_source={n}&gclid={n}&Bust={n}")).from(n);
        let call = call.header("accept", format!("text/html,*/*;q=0.{n}"));
        headers.iter().fold(call, |call, name| call.header(name, n.to_string()))
    };
    let remember = json!({"ignore": ["header:X-Edge-Id", "query:bust"]});
    let path = format!("/things/{ID}");
    for (first, second) in [(visit(&path, 1), visit(&path, 2)), (visit(&path, 1), thing())] {
        assert_eq!(after_miss(remember.clone(), &first, &second), REMEMBERED);
        assert_eq!(after_miss(remember.clone(), &second, &first), REMEMBERED);
    }
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&get("/pages/a?utm_medium=1&b"), 410);
    assert_eq!(sim.send(&get("/pages/a?b&fbclid=2")), REMEMBERED);
}

#[test]
fn a_miss_speaks_for_no_more_requests_than_its_vary_allows() {
    let reader = |language: &str| thing().header("accept-language", language);
    for (remember, vary, [same, other]) in [
        (json!({}), "Accept-Encoding, Cookie, X-Key", [REMEMBERED, REMEMBERED]),
        (json!({}), "Accept-Encoding, Accept-Language", [REMEMBERED, "passed"]),
        (json!({}), "*", ["passed", "passed"]),
        (json!({}), "X-Forwarded-For", ["passed", "passed"]),
        (json!({"ignore": ["header:x-key"]}), "X-Key", ["passed", "passed"]),
        (json!({"vary": ["header:x-real-ip"]}), "X-Real-IP", [REMEMBERED, REMEMBERED]),
    ] {
        let mut sim = Sim::new(&policy(remember));
        let ask = |language| reason(&sim.exchange_with(&reader(language), 404, &[("vary", vary)]).0);
        assert_eq!(["de", "de", "fr"].map(ask), ["passed", same, other], "{vary}");
    }
}

#[test]
fn a_private_miss_is_remembered_only_where_the_policy_says_what_it_depends_on() {
    for (remember, repeat) in [(json!({}), "passed"), (json!({"vary": ["ip"]}), REMEMBERED)] {
        let mut sim = Sim::new(&policy(remember));
        sim.exchange_with(&thing(), 404, &[("cache-control", "no-store, Private")]);
        assert_eq!(sim.send_all([thing(), thing().from(1)]), [repeat, "passed"]);
    }
}

#[test]
fn a_maker_sees_what_it_made_at_once_and_then_everybody_does() {
    let signed_in = |call: Call| call.header("cookie", "session=1");
    let keyed = |call: Call| call.header("x-api-key", "1");
    for maker in [|call| call, signed_in, keyed] as [fn(Call) -> Call; 3] {
        for (read, status) in [(thing(), 404), (get("/pages/a"), 410)] {
            let mut sim = Sim::new(&policy(json!({})));
            sim.exchange(&read.clone().from(1), status);
            sim.exchange(&maker(read.clone()), status);
            sim.exchange(&maker(call("POST", "/graphql")), 200);
            let reads = [read.clone().from(2), maker(read.clone()), read.clone().from(2)];
            assert_eq!(sim.send_all(reads), [REMEMBERED, "passed", "passed"]);
        }
    }
}

#[test]
fn a_write_that_names_what_it_made_ends_its_misses() {
    let location = format!("https://site.test/things/{ID}/");
    for (write, status, location, [for_thing, for_page]) in [
        (call("PUT", "/pages/a"), 204, None, [REMEMBERED, "passed"]),
        (call("POST", "/pages/a"), 201, None, [REMEMBERED, "passed"]),
        (call("POST", "/new"), 201, Some("//site.test/pages/a"), [REMEMBERED, "passed"]),
        (call("POST", "/new"), 201, Some(&*location), ["passed", REMEMBERED]),
        (call("PUT", "/pages/a"), 403, None, [REMEMBERED, REMEMBERED]),
    ] {
        let mut sim = Sim::new(&policy(json!({})));
        sim.exchange(&thing(), 404);
        sim.exchange(&get("/pages/a"), 410);
        sim.exchange_with(&write.from(1), status, &Vec::from_iter(location.map(|it| ("location", it))));
        assert_eq!(sim.send_all([thing(), get("/pages/a")]), [for_thing, for_page], "{status} {location:?}");
    }
}

#[test]
fn a_writer_is_answered_from_memory_again_once_its_misses_would_have_ended() {
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&call("POST", "/new"), 200);
    for (wait_ms, repeat) in [(29_000, "passed"), (7000, REMEMBERED)] {
        sim.wait_ms(wait_ms);
        sim.exchange(&thing().from(1), 404);
        assert_eq!(reason(&sim.exchange(&thing(), 404).0), repeat);
    }
}

#[test]
fn the_origins_header_ends_a_miss_and_shadow_only_counts() {
    let mut sim = Sim::new(&policy(json!({})));
    sim.exchange(&thing(), 404);
    sim.exchange_with(&call("POST", "/new"), 201, &[("x-nilgate-publish", &format!("{ID}, nowhere=1"))]);
    assert_eq!(reason(&sim.exchange(&thing(), 404).0), "passed");
    assert_eq!((sim.send(&thing()), sim.memory.count("bad_publish")), ("passed", 1));

    let mut sim = Sim::new(&policy(json!({"mode": "shadow"})));
    sim.exchange(&thing(), 404);
    assert_eq!(sim.send(&thing()), "passed");
    assert_eq!(["shadow_refused", "wrongly_absent"].map(|outcome| sim.memory.count(outcome)), [1, 1]);
    sim.reload(&policy(json!({})));
    assert_eq!(sim.send(&thing()), "passed");
}

/// A site with 100 hits a second, and bots that ask for each of their IDs again as soon as it is forgotten.
/// Returns the remembered time, the empty share and the load, for each minute of each stage.
fn control(stages: &[(u32, u64, f64)]) -> Vec<Vec<(f64, f64, f64)>> {
    let remember = json!({"adaptive": {}});
    let policy = parse(&policy(remember).to_string()).unwrap();
    let control = policy.routes[0].remember().unwrap().control.as_ref().unwrap();
    let (mut controller, mut now_ms, mut until) = (TtlController::default(), START_MS, Vec::new());
    let mut lasts_ms = 30_000;
    let mut minute = |ids: u64, base_load: f64| {
        let (mut misses, mut loads) = (0.0, 0.0);
        until.resize(ids as usize, 0);
        for _ in 0..60 {
            now_ms += 1000;
            let forgotten = until.iter_mut().filter(|until_ms| **until_ms <= now_ms).take(50);
            let empty = forgotten.map(|until_ms| *until_ms = now_ms + lasts_ms).count() as f64;
            let (count, load) = (100.0 + empty, base_load + 10.0 * empty);
            let results = OriginResults { count, empty, reports: count, load: load * count };
            lasts_ms = controller.absorb(results, control, 30_000, now_ms);
            (misses, loads) = (misses + empty, loads + load);
        }
        (lasts_ms as f64 / 1000.0, misses / (6000.0 + misses), loads / 60.0)
    };
    stages.iter().map(|&(minutes, ids, load)| (0..minutes).map(|_| minute(ids, load)).collect()).collect()
}

#[test]
fn the_controller_settles_after_each_step_and_keeps_off_its_ends() {
    let stages = control(&[(15, 0, 20.0), (40, 100, 20.0), (40, 100, 45.0), (40, 30, 20.0), (20, 0, 20.0)]);
    assert_eq!([stages[0][14].0, stages[4][19].0], [5.0, 5.0]);
    for stage in &stages[1..4] {
        let settled = &stage[15..];
        let mean =
            |part: fn(&(f64, f64, f64)) -> f64| settled.iter().map(part).sum::<f64>() / settled.len() as f64;
        let (lasts, empty, load) = (mean(|it| it.0), mean(|it| it.1), mean(|it| it.2));
        assert!(empty < 0.02 && load < 60.0, "{stage:.3?}");
        assert!(settled.iter().all(|it| (0.7 * lasts..1.3 * lasts).contains(&it.0)), "{stage:.3?}");
        assert!(stage.iter().all(|it| it.0 > 5.0 && it.0 < 300.0), "{stage:.3?}");
    }
}

#[test]
fn the_load_that_the_origin_reports_lengthens_the_time() {
    let remembered_after_20_s = |load: &str| {
        let mut sim = Sim::new(&policy(json!({"for": "10s", "local": "60s", "adaptive": {}})));
        for _ in 0..120 {
            sim.wait_ms(1000);
            sim.exchange_with(&thing(), 200, &[("x-nilgate-load", load)]);
        }
        sim.exchange(&thing(), 404);
        sim.wait_ms(20_000);
        sim.send(&thing())
    };
    assert_eq!(["30", "95%"].map(remembered_after_20_s), ["passed", REMEMBERED]);
}
