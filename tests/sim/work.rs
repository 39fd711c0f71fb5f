//! The work that one request can cause, counted in allocations and in steps of regular expressions.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nilgate_engine::base::{Body, Mode, Pattern};
use nilgate_engine::policy::{RoutedRequest, Router};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};
use serde_json::{Value, json};

use crate::json::merged;
use crate::sim::{Call, SECRET, Sim, call, get, parse, reason};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

thread_local! {
    /// Allocations, and their bytes.
    static ALLOCATED: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let [count, bytes] = ALLOCATED.get();
        ALLOCATED.set([count + 1, bytes + layout.size()]);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// An allocation counts as one, and so do 100 bytes of one: they take about as long.
fn work(sim: &mut Sim, request: &Call) -> usize {
    let before = ALLOCATED.get();
    sim.send(request);
    let after = ALLOCATED.get();
    after[0] - before[0] + (after[1] - before[1]) / 100
}

/// Sixteen limits, each on one of `sources`, so that whatever is read for each gate shows.
fn reading(sources: &[Value], more: Value) -> Sim {
    let limit = |n: usize| {
        let key = &sources[n % sources.len()];
        json!({"name": format!("n{n}"), "key": [key], "on_missing": "skip", "limit": 1, "window": "1ms", "action": "flag"})
    };
    Sim::new(&merged(json!({"secrets": [SECRET], "limits": Vec::from_iter((0..16).map(limit))}), more))
}

fn spelled(source: &str) -> Vec<Value> {
    vec![
        json!(source),
        json!({"from": source, "as": "email"}),
        json!({"from": source, "as": "phone", "country": "US"}),
    ]
}

/// A place in a request, and the pieces that mean something to whatever reads it.
struct Ground {
    name: &'static str,
    sim: Sim,
    bytes: usize,
    /// Starts and ends that keep the input valid, around any number of the piece between them.
    frames: &'static [[&'static str; 3]],
    pieces: &'static str,
    request: fn(&[u8]) -> Call,
}

fn grounds() -> Vec<Ground> {
    let text = "1|+|0|a|A|é|ß|㎯|ﷺ|\u{301}|한|@|.| |(0)|%ff|%41|\\u0041|\\n";
    let costs = |measure: &str| {
        let limit = json!({"name": "n", "key": [], "limit": 9, "window": "1ms", "cost": {"from": "json:/a", "measure": measure}});
        Sim::new(&json!({"limits": [limit]}))
    };
    let routes = json!({"routes": [
        {"name": "template", "match": {"methods": ["GET"], "path": "/a/{id}/b"}},
        {"name": "prefix", "match": {"prefix": "/a/b/"}},
        {"name": "strict", "match": {"prefix": "/a/c", "strict": true}},
        {"name": "regex", "match": {"regex": r"/(?<id>\d+)\.php$"}},
    ]});
    let tagged = json!({"routes": [{"name": "all", "match": {}, "empty": {"tag": {}, "remember": {}}, "challenge": {},
        "rules": [{"name": "all", "when": {"from": "suspicion", "above": 0}, "action": "challenge"}]}]});
    let id = json!({"routes": [{"name": "all", "match": {}, "id": {"from": "query:a", "format": ["twitter", "ulid", "uuidv7", "ksuid"]}}]});
    let json_frames = &[
        ["{", "\"a\":1e308,", "\"a\":1}"],
        ["[", "0,", "0]"],
        ["{\"a\":[", "0,", "0]}"],
        ["{\"a\":\"", "1", "\"}"],
        ["{", "\"é\":{},", "\"a\":{\"b\":1}}"],
    ];
    let json_pieces =
        "\"a\":1,|\"A\":\"1\",|\"\\u0061\":0,|\"\":0,|\"a\":{\"b\":1},|[],|{},|1e308,|\"\",|[|]|{|}|\\\"|#|é";
    let form_frames = &[["", "a=1&", ""], ["a=", "1", ""], ["", "%41&", "a=1"], ["", "a[]=%31&", ""]];
    let form_pieces = "a=1&|A=+&|a|&|=|+|%|%ff|[]|_method=PUT&|é";
    let in_json: fn(&[u8]) -> Call = |input| call("POST", "/").body(JSON, input);
    let ground =
        |name, sim, bytes, frames, pieces, request| Ground { name, sim, bytes, frames, pieces, request };
    vec![
        ground(
            "JSON",
            reading(&[spelled("json:/a"), spelled("json:/a/b"), vec![json!("json:/0")]].concat(), json!({})),
            65_536,
            json_frames,
            json_pieces,
            in_json,
        ),
        ground("items", costs("items"), 65_536, json_frames, json_pieces, in_json),
        ground("depth", costs("depth"), 65_536, json_frames, json_pieces, in_json),
        ground("form", reading(&spelled("form:a"), json!({})), 65_536, form_frames, form_pieces, |input| {
            call("POST", "/").body(FORM, input)
        }),
        ground(
            "query",
            reading(&spelled("query:a"), routes.clone()),
            60_000,
            form_frames,
            form_pieces,
            |input| get([b"/?", input].concat()),
        ),
        ground("ID", Sim::new(&id), 60_000, form_frames, "a=1&|1|0|-|f|%31", |input| {
            get([b"/?", input].concat())
        }),
        ground(
            "multipart",
            reading(&spelled("form:a"), json!({})),
            65_536,
            &[
                ["", "--b\r\ncontent-disposition:form-data;name=a\r\n\r\n1\r\n", "--b--"],
                ["--b\r\ncontent-disposition:form-data;name=a", "\r\ncontent-length:", "\r\n\r\n\r\n--b--"],
            ],
            "--b\r\ncontent-disposition:form-data;name=c\r\ncontent-type:A\r\n\r\n\r\n|;filename|\r\n|--b|name|é",
            |input| call("POST", "/").body("multipart/form-data; boundary=b", input),
        ),
        ground(
            "spelling",
            reading(&spelled("header:a"), json!({})),
            8192,
            &[["", "1", ""], ["", "a", "@gmail.com"]],
            text,
            |input| get("/").header("a", input),
        ),
        ground(
            "path",
            reading(&[json!("path"), json!("path:2"), json!({"from": "path", "strict": true})], routes),
            8192,
            &[["/", "a/", ""], ["/%2f;", "a/", "\\"], ["/;", "%41/", ""]],
            "/|a|A|é|%41|%2f|\\|;|.|..|%ff|1.php",
            get_path,
        ),
        ground(
            "cookie",
            reading(&spelled("cookie:a"), tagged.clone()),
            60_000,
            &[["", "a=1;", ""], ["a=", "%31", ""], ["", "nilgate=AQ;", ""]],
            "a=1;|b=;|;|=|nilgate=|nilgate_pass=AQ;|%ff|\"",
            |input| get("/").header("cookie", input),
        ),
        ground(
            "other headers",
            reading(&["header:authorization", "suspicion", "host", "method"].map(Value::from), tagged),
            15_000,
            &[["", "a", ""]],
            "Bearer |A| |,|PUT,|.|é|:",
            |input| {
                let names = ["authorization", "user-agent", ":authority", "x-http-method-override"];
                names.iter().fold(get("/"), |request, name| request.header(name, input))
            },
        ),
    ]
}

fn get_path(input: &[u8]) -> Call {
    get(input)
}

fn filled([start, piece, end]: &[String; 3], bytes: usize) -> Vec<u8> {
    let count = bytes.saturating_sub(start.len() + end.len()) / piece.len().max(1);
    [start.as_str(), &piece.repeat(count), end].concat().into_bytes()
}

/// Climbs from each frame, by changing its parts and its size, towards the input that causes most work.
fn dearest(ground: &mut Ground, random: &mut TestRng) -> (usize, [String; 3], usize) {
    let rounds = std::env::var("NILGATE_SEARCH_ROUNDS").map_or(40, |text| text.parse().unwrap());
    let pieces = Vec::from_iter(ground.pieces.split('|'));
    let mut best = Vec::new();
    for frame in ground.frames {
        let mut measure = |parts: [String; 3], bytes: usize| {
            ground.sim.wait_ms(10);
            (work(&mut ground.sim, &(ground.request)(&filled(&parts, bytes))), parts, bytes)
        };
        let mut found = measure(frame.map(String::from), ground.bytes);
        for _ in 0..rounds {
            let (_, mut parts, mut bytes) = found.clone();
            let piece = pieces[random.next_u32() as usize % pieces.len()];
            match random.next_u32() % 6 {
                0 | 1 => parts[1] = piece.to_owned(),
                2 => parts[1].push_str(piece),
                3 => parts[0].push_str(piece),
                4 => parts[2].insert_str(0, piece),
                // A limit's edge may be dearer than what is refused past it.
                _ => bytes = ground.bytes >> (random.next_u32() % 5),
            }
            found = found.max(measure(parts, bytes));
        }
        best.push(found);
    }
    best.into_iter().max().unwrap()
}

/// For a longer search: `NILGATE_SEARCH_ROUNDS=5000 cargo test --test sim work:: -- --nocapture`.
#[test]
fn a_search_finds_no_input_that_causes_much_work() {
    // The dearest inputs that it finds are rows of `make bench ARGS=dearest`, which shows what they cost.
    const MOST_WORK: usize = 50_000;
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut too_dear = Vec::new();
    for mut ground in grounds() {
        let (work, parts, bytes) = dearest(&mut ground, &mut random);
        println!("{}: {work} for {bytes} bytes of {parts:?}", ground.name);
        if work > MOST_WORK {
            too_dear.push(ground.name);
        }
    }
    assert_eq!(too_dear, [""; 0]);
}

#[test]
fn a_source_is_read_once_however_many_gates_use_it() {
    let request = call("POST", "/").body(FORM, "%61=1&".repeat(2000) + "user=" + &"é".repeat(2000));
    let rule = |n: usize| json!({"name": format!("r{n}"), "when": {"from": {"from": "form:user", "as": "email"}, "present": false}});
    let [one, many] = [1, 200]
        .map(|count| work(&mut Sim::new(&json!({"rules": Vec::from_iter((0..count).map(rule))})), &request));
    assert!(one > 2000 && many < one + 50, "{one} {many}");
}

#[test]
fn copies_and_fields_are_capped() {
    let send = |source: Value, request: Call| reading(&[source], json!({})).send(&request);
    let repeated =
        |count: usize| call("POST", "/").body(JSON, format!("{{{}\"b\":1}}", "\"a\":1e308,".repeat(count)));
    assert_eq!([16, 17].map(|count| send(json!("json:/a"), repeated(count))), ["passed", "value_conflict"]);
    let cookies = |count: usize| get("/").header("cookie", "a=1;".repeat(count));
    assert_eq!([16, 17].map(|count| send(json!("cookie:a"), cookies(count))), ["passed", "value_conflict"]);
    let members =
        |count: usize| call("POST", "/").body(JSON, format!("{{{}\"a\":1}}", "\"b\":1,".repeat(count - 1)));
    assert_eq!(
        [4096, 4097].map(|count| send(json!("json:/a"), members(count))),
        ["passed", "value_too_long"]
    );
    let fields = |count: usize| get(format!("/?{}", "a=1&".repeat(count)));
    assert_eq!([4096, 4097].map(|count| send(json!("query:a"), fields(count))), ["passed", "value_too_long"]);
}

fn regex_routes(count: usize, anchor: &str) -> Value {
    let route = |n: usize| json!({"name": format!("r{n}"), "match": {"regex": format!(r"{anchor}\.(gif|jpg|jpeg|png|css|js{n})$")}});
    json!({"routes": Vec::from_iter((0..count).map(route))})
}

fn words(bytes: usize) -> String {
    format!("/{}", &"word-".repeat(bytes)[..bytes - 1])
}

#[test]
fn regular_expressions_have_a_budget_and_an_ordinary_path_always_fits() {
    let awkward = |bytes: usize| format!("/a%2fb;c\\d{}", words(bytes - 10));
    for count in [20, 500] {
        let paths =
            [words(1000), format!("/{}/", "%C3%A9".repeat(166)), awkward(100), words(8000), awkward(1000)];
        let reasons = Sim::new(&regex_routes(count, "")).send_all(paths.map(get));
        assert_eq!(reasons, ["passed", "passed", "passed", "too_long_to_match", "too_long_to_match"]);
    }
    // A pattern that starts with plain text is tried only on the paths that do.
    for policy in [regex_routes(1, ""), regex_routes(500, "^/static/.*")] {
        let reasons = Sim::new(&policy).send_all([get(words(8000)), get(awkward(8000))]);
        assert_eq!(reasons, ["passed", "too_long_to_match"]);
    }
    let rule =
        |n: usize| json!({"name": format!("r{n}"), "when": {"from": "header:a", "regex": format!("bot{n}")}});
    let mut sim = Sim::new(&json!({"rules": Vec::from_iter((0..200).map(rule))}));
    let calls = [1000, 8000].map(|bytes| get("/").header("a", words(bytes)));
    assert_eq!(sim.send_all(calls), ["passed", "too_long_to_match"]);
}

#[test]
fn a_path_that_holds_a_url_is_ordinary_too() {
    let path = format!("/image/https%3A%2F%2Fa.test{}", words(970));
    assert_eq!(Sim::new(&regex_routes(20, "")).send(&get(path)), "passed");
}

#[test]
fn patterns_in_shadow_use_up_nothing_that_the_enforced_ones_need() {
    let mut policy = regex_routes(20, "");
    let routes = policy["routes"].as_array_mut().unwrap();
    routes.iter_mut().for_each(|route| route["mode"] = json!("shadow"));
    let rule = |mode: &str| json!({"name": mode, "mode": mode, "when": {"from": "path", "regex": "bot"}});
    routes
        .push(json!({"name": "rest", "match": {"regex": "^/w"}, "rules": [rule("shadow"), rule("enforce")]}));
    let mut sim = Sim::new(&policy);
    assert_eq!(sim.send_all([get(words(5000)), get(words(5000) + "bot")]), ["passed", "rule"]);
    assert_eq!(sim.memory.count("shadow_refused"), 2);
}

#[test]
fn routing_scans_an_ordinary_path_once_for_each_pattern() {
    let mut policy = regex_routes(5, "");
    policy["routes"].as_array_mut().unwrap().push(json!({"name": "put", "match": {"methods": ["PUT"]}}));
    let policy = parse(&policy.to_string()).unwrap();
    let steps = |target: String| {
        let call = get(target);
        let request = call.request(Body::Whole(&[]));
        let mut routed = RoutedRequest::new(&policy, &request);
        Router::default().route(&mut routed, None);
        routed.reader.budget(Mode::Enforce).steps_spent()
    };
    let once = 5 * 1001 * r"\.(gif|jpg|jpeg|png|css|js0)(?:/?$)".len();
    assert_eq!([steps(words(1000)), steps(words(1000) + "?_method=PUT")], [once; 2]);
}

#[test]
fn a_client_that_is_shut_out_is_refused_before_its_path_is_read() {
    let ban = json!({"after": 1, "within": "1m", "for": "1h", "scope": "site"});
    let limit = json!({"name": "n", "key": ["ip"], "limit": 1, "window": "1h", "ban": ban});
    let mut policy = merged(regex_routes(20, ""), json!({"deny": ["11.0.0.9"], "limits": [limit]}));
    let mut sim = Sim::new(&policy);
    assert_eq!(sim.send_all(vec![get("/").from(1); 3]), ["passed", "limit", "banned"]);
    let dear = |client: u32| get(format!("/{}%2f;\\.gif", "%41/".repeat(200))).from(client);
    assert_eq!(sim.send_all([dear(9), dear(1)]), ["listed", "banned"]);
    assert!(work(&mut sim, &dear(9)).max(work(&mut sim, &dear(1))) * 5 < work(&mut sim, &dear(2)));

    // Unless its route would have let it by.
    policy["routes"][0]["allow"] = json!(["11.0.0.0/24"]);
    sim.reload(&policy);
    let spared = |client: u32| get(words(500) + ".gif").from(client);
    assert_eq!([9, 1].map(|client| reason(&sim.exchange(&spared(client), 200).0)), ["passed"; 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_scan_finds_what_two_would(
        pattern in prop::collection::vec(select(vec!["a", "/", "$", r"\$", r"\z", r"\\", "[$a]", "[^$]", "[]$]", "|", ".*", "^", "(a|$)", "+"]), 1..6),
        path in prop::collection::vec(select(vec!["a", "/b", "$", "\\", "z"]), 0..4),
    ) {
        if let Ok(pattern) = Pattern::new(&pattern.concat(), true) {
            let (bare, with_slash) = (format!("/x{}", path.concat()), format!("/x{}/", path.concat()));
            let in_either = pattern.0.is_match(&bare) || pattern.0.is_match(&with_slash);
            prop_assert_eq!(pattern.for_either_ending(true).unwrap().0.is_match(&with_slash), in_either);
        }
    }
}
