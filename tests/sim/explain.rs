//! `explain` beside the filter, which is watched only from outside: by its metrics, and by what it asks a limiter.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use nilgate_engine::base::{Body, Host, Mode, Outcome, Signal, Time};
use nilgate_engine::decision::{Decision, GateResult};
use nilgate_engine::edge::{CallId, Edge, GateStep, Output, Step};
use nilgate_engine::protocol::{Batch, QueryTarget, Verdict, Verdicts};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::sim::{Call, Memory, SECRET, START_MS, call, parse, reason};

const NOW: Time = Time::from_ms(START_MS);
/// Twitter's, from the moment of the test.
const ID: u64 = (START_MS - 1_288_834_974_657) << 22;

#[derive(Default)]
struct Watched {
    memory: Memory,
    decisions: RefCell<BTreeSet<(String, Outcome)>>,
}

impl Host for Watched {
    fn load(&self, cell: &str) -> (Vec<u8>, u32) {
        self.memory.load(cell)
    }

    fn store(&self, cell: &str, value: &[u8], version: u32) -> bool {
        self.memory.store(cell, value, version)
    }

    fn signal(&self, signal: Signal<'_>) {
        if let Signal::Decision { gate, outcome, .. } = signal
            && !matches!(
                outcome,
                Outcome::Passed | Outcome::Unknown | Outcome::MissingByIp | Outcome::MissingSkipped
            )
        {
            self.decisions.borrow_mut().insert((gate.to_owned(), outcome));
        }
    }
}

/// What the filter did with a request, by gates' names.
#[derive(Debug, Default, PartialEq)]
struct Seen {
    reason: &'static str,
    decisions: BTreeSet<(String, Outcome)>,
    counted: BTreeSet<String>,
    looked_up: BTreeSet<String>,
}

fn filter(policy: &Value, call: &Call) -> Seen {
    let mut policy = policy.clone();
    policy["limiter"] = json!({"cluster": "limiter", "token": SECRET});
    let host = Rc::new(Watched::default());
    let mut edge = Edge::new(parse(&policy.to_string()).unwrap(), host.clone(), b"filter");
    let mut seen = Seen::default();
    if let Step::Decided(decision) = edge.on_request(1, &call.request(Body::Whole(b"")), NOW) {
        seen.reason = reason(&decision);
    }
    while let Some(output) = edge.poll(NOW) {
        match output {
            Output::Decided(_, decision) => seen.reason = reason(&decision),
            Output::Call(callout) if matches!(callout.id, CallId::Sync | CallId::Lease) => {}
            Output::Call(callout) => {
                let batch: Batch = serde_json::from_slice(&callout.body).unwrap();
                for counter in &batch.counters {
                    seen.counted.insert(counter.name.split(['/', '~']).nth(1).unwrap().to_owned());
                }
                for query in &batch.looks {
                    seen.looked_up.insert(
                        if matches!(query.about, QueryTarget::Miss { .. }) { "remember" } else { "index" }
                            .into(),
                    );
                }
                let answer = Verdicts { verdicts: vec![Some(Verdict::default())], is_full: false };
                edge.on_answer(callout.id, Some(200), &serde_json::to_vec(&answer).unwrap(), NOW);
            }
        }
    }
    // That is no gate's result.
    host.decisions.borrow_mut().retain(|(_, outcome)| *outcome != Outcome::Waited);
    Seen { decisions: host.decisions.take(), ..seen }
}

fn explain(policy: &Value, call: &Call) -> (Decision, Vec<GateStep>) {
    let mut edge = Edge::new(parse(&policy.to_string()).unwrap(), Rc::new(Memory::default()), b"explain");
    let (Step::Decided(decision), trace) = edge.explain(1, &call.request(Body::Whole(b"")), NOW) else {
        panic!("it waits")
    };
    (decision, trace.steps)
}

fn as_seen(decision: &Decision, steps: &[GateStep]) -> Seen {
    let mut seen = Seen { reason: reason(decision), ..Seen::default() };
    for step in steps {
        let name = step.gate.name.to_string();
        // Of the enforced gates, metrics name only the one that refused.
        if let Some(hit) = &step.hit
            && (seen.reason == "passed" || hit.stops() || hit.gate.mode == Mode::Shadow)
        {
            seen.decisions.insert((name.clone(), hit.outcome()));
        }
        match step.result {
            GateResult::Counted | GateResult::Peeked => seen.counted.insert(name),
            GateResult::LookedUp => seen.looked_up.insert(name),
            _ => false,
        };
    }
    seen
}

fn mode() -> impl Strategy<Value = &'static str> {
    select(vec!["enforce", "enforce", "enforce", "enforce", "shadow", "off"])
}

fn condition() -> impl Strategy<Value = Value> {
    select(vec![
        json!({"from": "header:x-a", "present": true}),
        json!({"from": "method", "in": ["PUT"]}),
        json!({"from": "query:n", "above": 1}),
        json!({"from": "ip", "cidr": ["203.0.113.0/24"]}),
    ])
}

/// The gates that the top level and a route have alike. Their names start with `prefix`.
fn level(prefix: &'static str) -> impl Strategy<Value = Value> {
    let actions = ["refuse", "flag", "cache_only", "challenge", "drop", "allow"];
    let rule = (condition(), select(actions.to_vec()), mode())
        .prop_map(|(when, action, mode)| json!({"when": when, "action": action, "mode": mode}));
    let key = select(vec!["ip", "header:x-a", "query:n"]);
    let ban = select(vec![json!(null), json!("route"), json!("site")]);
    let limit = (key, select(vec!["reject", "ip", "skip"]), prop::option::of(condition()), select(actions[..5].to_vec()), mode(), ban)
        .prop_map(|(key, on_missing, when, action, mode, scope)| {
            let ban = if scope.is_null() { scope } else { json!({"after": 9, "within": "1m", "for": "1m", "scope": scope}) };
            json!({"key": key, "on_missing": on_missing, "when": when, "action": action, "mode": mode, "limit": 9, "window": "1m", "ban": ban})
        });
    let list = || select(vec![json!(null), json!(null), json!(["192.0.2.0/24"]), json!(["192.0.2.1"])]);
    (list(), list(), prop::collection::vec(rule, 0..3), prop::collection::vec(limit, 0..3), mode()).prop_map(
        move |(allow, deny, mut rules, mut limits, mode)| {
            for (position, gate) in rules.iter_mut().chain(&mut limits).enumerate() {
                gate["name"] = json!(format!("{prefix}{position}"));
            }
            json!({"allow": allow, "deny": deny, "rules": rules, "limits": limits, "mode": mode})
        },
    )
}

fn route(name: &'static str, matcher: Value) -> impl Strategy<Value = Value> {
    (level(name), any::<bool>(), prop::option::of(mode()), prop::option::of(mode())).prop_map(
        move |(mut route, inherit, id, empty)| {
            route["name"] = json!(name);
            route["match"] = matcher.clone();
            route["inherit"] = json!(inherit);
            route["id"] = json!(
                id.map(|mode| json!({"from": "path:2", "format": "twitter", "index": "ids", "mode": mode}))
            );
            route["empty"] = json!(empty.map(|mode| json!({"tag": {}, "remember": {"mode": mode}})));
            route
        },
    )
}

fn policy() -> impl Strategy<Value = Value> {
    let routes = [
        route("put", json!({"prefix": "/a", "methods": ["PUT"]})).boxed(),
        route("any", json!({"prefix": "/a"})).boxed(),
        route("regex", json!({"regex": "^/b/"})).boxed(),
    ];
    (level("top"), routes).prop_map(|(mut policy, routes)| {
        policy["routes"] = json!(routes);
        policy["secrets"] = json!([SECRET]);
        policy["indexes"] = json!({"ids": {}});
        policy
    })
}

fn request() -> impl Strategy<Value = Call> {
    let paths = vec![
        format!("/a/{ID}"),
        format!("/b/{ID}"),
        "/a/x".into(),
        "/c".into(),
        "/b/%41".into(),
        "/c%2F..%2Fa".into(),
    ];
    let headers = [("x-a", "1"), ("x-http-method-override", "PUT"), ("cookie", "a=1")];
    let addresses = vec!["198.51.100.1", "198.51.100.1", "203.0.113.1", "192.0.2.1", "192.0.2.2"];
    let method = select(vec!["GET", "GET", "PUT", "POST", "OPTIONS"]);
    (method, select(paths), select(vec!["", "?n=1", "?n=2", "?n=x"]), any::<[bool; 3]>(), select(addresses))
        .prop_map(move |(method, path, query, has, address)| {
            let mut call = call(method, path + query).at(address);
            if method == "OPTIONS" {
                call = call.header("origin", "https://a.test").header("access-control-request-method", "PUT");
            }
            headers
                .iter()
                .zip(has)
                .filter(|(_, has)| *has)
                .fold(call, |call, ((name, value), _)| call.header(name, value))
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_gives_each_gate_the_result_that_the_filter_gave(policy in policy(), calls in prop::collection::vec(request(), 12)) {
        for call in calls {
            let (decision, steps) = explain(&policy, &call);
            prop_assert_eq!(as_seen(&decision, &steps), filter(&policy, &call), "{:?}", call);
        }
    }

    /// A rule that lets a request by leaves no trace. So each in turn is made to refuse everything.
    #[test]
    fn it_names_as_reached_exactly_the_rules_that_the_filter_ran(policy in policy(), call in request()) {
        let (_, steps) = explain(&policy, &call);
        for level in ["", "/routes/0", "/routes/1", "/routes/2"] {
            for (position, rule) in policy.pointer(&format!("{level}/rules")).unwrap().as_array().unwrap().iter().enumerate() {
                let mut probe = policy.clone();
                let changed = probe.pointer_mut(&format!("{level}/rules/{position}")).unwrap();
                changed["when"] = json!({"from": "ip", "present": true});
                // One that allows stays so, as routing takes account of that.
                if changed["action"] != "allow" {
                    changed["action"] = json!("refuse");
                }
                let has_run = filter(&probe, &call).decisions.iter().any(|(gate, _)| rule["name"] == **gate);
                let is_reached = |step: &GateStep| !matches!(step.result, GateResult::NotReached | GateResult::Off);
                prop_assert_eq!(steps.iter().any(|step| rule["name"] == *step.gate.name && is_reached(step)), has_run, "{}", rule);
            }
        }
    }
}
