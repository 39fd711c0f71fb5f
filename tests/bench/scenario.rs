//! The rows of the report, and their targets.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::index::Layout;
use crate::support::json::merged;
use crate::support::load::Load;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub contender: Contender,
    pub policy: fn() -> Value,
    /// Other clients that are banned before the measuring starts.
    pub banned: u32,
    pub load: Load,
    /// What every measured request must get.
    pub status: u16,
    /// How many requests of a new client must pass before 429, where that is checked.
    pub allowance: Option<usize>,
    /// The row that this one's CPU is a ratio to.
    pub baseline: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// nilgate with no Redis.
    Embedded,
    /// nilgate with a limiter and Redis.
    Shared,
    /// The same, with all that `nilgate envoy` puts around the filter.
    Whole,
    /// The same, with another build of the module.
    Module(&'static Path),
    Bare,
    EmptyFilter,
    /// nilgate's host calls, with no decision.
    Floor,
    /// The same, with a limiter to call.
    AskingFloor,
    LocalRatelimit,
    Limitador,
    Nginx,
    NginxLua,
}

/// The most CPU that a row may take, as a ratio to another in the same round.
pub const TARGETS: &[(&str, &str, f64)] = &[
    ("keys", "embedded", 1.2),
    ("keys-1", "embedded-1", 1.2),
    ("embedded", "empty-filter", 1.2),
    ("flood", "floor-flood", 1.25),
];

const QUIET: Load = Load { connections: 1, ..KEYS.load };
const POSTS: Load = Load { posts_json: true, ..KEYS.load };
const CROWD: Load = Load { connections: 640, ..KEYS.load };

const KEYS: Scenario = Scenario {
    name: "keys",
    contender: Contender::Shared,
    policy: || one_limit(json!({})),
    banned: 0,
    load: Load::from(10_000),
    status: 200,
    allowance: Some(100),
    baseline: "bare",
};
/// For rows where a quick client does not get exactly 100.
const UNCHECKED: Scenario = Scenario { allowance: None, ..KEYS };
const HOT: Scenario = Scenario {
    name: "hot",
    policy: || one_limit(json!({"limit": 1_000_000})),
    load: Load::from(1),
    ..UNCHECKED
};
const FLOOD: Scenario = Scenario {
    name: "flood",
    // So long that a peer's token bucket gains no token during the run.
    policy: || one_limit(json!({"window": "100d"})),
    load: Load::from(1),
    status: 429,
    ..KEYS
};

const fn peer(name: &'static str, contender: Contender, like: Scenario) -> Scenario {
    let baseline = if matches!(contender, Contender::Nginx | Contender::NginxLua) { "nginx" } else { "bare" };
    Scenario { name, contender, baseline, ..like }
}

pub const CPU: &[Scenario] = &[
    peer("bare", Contender::Bare, UNCHECKED),
    peer("empty-filter", Contender::EmptyFilter, UNCHECKED),
    Scenario { name: "no-route", contender: Contender::Embedded, policy: elsewhere, ..UNCHECKED },
    KEYS,
    HOT,
    FLOOD,
    Scenario { name: "asking", policy: without_allowances, ..KEYS },
    Scenario { name: "all-gates", policy: every_gate, ..KEYS },
    Scenario { name: "bare-1", contender: Contender::Bare, load: QUIET, baseline: "bare-1", ..UNCHECKED },
    Scenario { name: "embedded-1", contender: Contender::Embedded, load: QUIET, baseline: "bare-1", ..KEYS },
    Scenario { name: "keys-1", load: QUIET, baseline: "bare-1", ..KEYS },
    Scenario { name: "embedded", contender: Contender::Embedded, ..KEYS },
    Scenario { name: "whole-keys", contender: Contender::Whole, ..KEYS },
    Scenario { name: "whole-flood", contender: Contender::Whole, ..FLOOD },
    peer("floor-no-route", Contender::Floor, UNCHECKED),
    peer("floor-keys", Contender::AskingFloor, UNCHECKED),
    peer("floor-flood", Contender::Floor, Scenario { policy: refusing, allowance: None, ..FLOOD }),
    peer("local-keys", Contender::LocalRatelimit, KEYS),
    peer("local-hot", Contender::LocalRatelimit, HOT),
    peer("local-flood", Contender::LocalRatelimit, FLOOD),
    peer("limitador-keys", Contender::Limitador, KEYS),
    peer("limitador-hot", Contender::Limitador, HOT),
    peer("limitador-flood", Contender::Limitador, FLOOD),
    peer("nginx", Contender::Nginx, UNCHECKED),
    peer("lua-keys", Contender::NginxLua, KEYS),
    peer("lua-hot", Contender::NginxLua, HOT),
    peer("lua-flood", Contender::NginxLua, FLOOD),
    Scenario { name: "routes-10", policy: || among_routes(10), ..KEYS },
    Scenario { name: "routes-1000", policy: || among_routes(1000), ..KEYS },
    Scenario { name: "keys-100k", load: Load::from(100_000), ..KEYS },
    Scenario { name: "bare-640", contender: Contender::Bare, load: CROWD, baseline: "bare-640", ..UNCHECKED },
    Scenario { name: "connections-640", load: CROWD, baseline: "bare-640", ..KEYS },
    Scenario {
        name: "sliding_counter",
        policy: || one_limit(json!({"algorithm": "sliding_counter"})),
        ..UNCHECKED
    },
    Scenario {
        name: "fixed_window",
        policy: || one_limit(json!({"algorithm": "fixed_window"})),
        ..UNCHECKED
    },
    Scenario {
        name: "token_bucket",
        policy: || one_limit(json!({"algorithm": "token_bucket"})),
        ..UNCHECKED
    },
    Scenario {
        name: "leaky_bucket",
        policy: || one_limit(json!({"algorithm": "leaky_bucket"})),
        ..UNCHECKED
    },
    Scenario { name: "concurrency", policy: || one_limit(json!({"algorithm": "concurrency"})), ..UNCHECKED },
    Scenario {
        name: "adaptive",
        policy: || one_limit(json!({"adaptive": {"by": "typical", "min": 100}})),
        ..KEYS
    },
    Scenario { name: "bans-none", policy: with_a_ban, ..UNCHECKED },
    Scenario { name: "bans-100k", policy: with_a_ban, banned: 100_000, ..UNCHECKED },
    Scenario {
        name: "bare-post",
        contender: Contender::Bare,
        load: POSTS,
        baseline: "bare-post",
        ..UNCHECKED
    },
    Scenario {
        name: "json",
        policy: || one_limit(json!({"key": ["json:/user"], "on_missing": "reject"})),
        load: POSTS,
        baseline: "bare-post",
        ..KEYS
    },
];

const ONE_OFF: Scenario =
    Scenario { policy: || one_limit(json!({"window": "10s"})), load: Load::from(1_000_000), ..KEYS };

pub const MEMORY: &[Scenario] = &[
    Scenario { name: "memory-redis", ..ONE_OFF },
    Scenario { name: "memory-table", contender: Contender::Embedded, ..ONE_OFF },
];

pub fn named(name: &str) -> Scenario {
    *CPU.iter().find(|row| row.name == name).unwrap()
}

/// A route with one limit: 100 a minute for each address, but for these fields.
pub fn limited(fields: Value) -> Value {
    let limit = json!({"name": "per-client", "key": ["ip"], "limit": 100, "window": "1m"});
    json!({"name": "content", "match": {"path": "/content/{id}"}, "limits": [merged(limit, fields)]})
}

fn one_limit(fields: Value) -> Value {
    json!({"routes": [limited(fields)]})
}

fn every_gate() -> Value {
    let mut policy = Layout::Days.policy(json!({}));
    policy["secrets"] = json!([{"env": "NILGATE_SECRET"}]);
    policy["limits"] = json!([{"name": "site", "key": ["ip"], "limit": 600, "window": "1m"}]);
    policy["routes"][0]["limits"] = limited(json!({}))["limits"].take();
    policy["routes"][0]["empty"] = json!({"tag": {"after": 3}});
    policy
}

/// The last route is the one that fits.
fn among_routes(count: usize) -> Value {
    let other = |number: usize| {
        let mut route = limited(json!({}));
        route["name"] = json!(format!("route-{number}"));
        route["match"] = match number % 3 {
            0 => json!({"prefix": format!("/section-{number}/")}),
            1 => json!({"path": format!("/kind-{number}/{{id}}")}),
            _ => json!({"path": format!("/content/{{id}}/part-{number}")}),
        };
        route
    };
    json!({"routes": Value::from_iter((1..count).map(other).chain([limited(json!({}))]))})
}

fn refusing() -> Value {
    merged((FLOOD.policy)(), json!({"namespace": "refusing"}))
}

fn without_allowances() -> Value {
    json!({"limiter": {"allowances": false}, "routes": [limited(json!({}))]})
}

/// A POST spends most of the limit, so that a second earns the ban.
fn with_a_ban() -> Value {
    let cost = json!({"from": "header:content-length", "measure": "value"});
    one_limit(json!({"cost": cost, "ban": {"after": 1, "within": "1m", "for": "1h"}}))
}

fn elsewhere() -> Value {
    let mut policy = one_limit(json!({"limit": 1}));
    policy["routes"][0]["match"] = json!({"path": "/login"});
    policy
}
