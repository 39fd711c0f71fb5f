//! The rows of the report.

use serde_json::{Value, json};

use crate::load::Load;

pub struct Scenario {
    pub name: &'static str,
    /// The policy's one route.
    pub route: fn() -> Value,
    pub counting: Counting,
    /// With all that `nilgate envoy` puts around the filter.
    pub is_whole: bool,
    /// Other clients that are banned before the measuring starts.
    pub banned: u32,
    pub load: Load,
    /// What every measured request must get.
    pub status: u16,
    /// The most CPU, as a ratio to bare Envoy.
    pub target: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    NoFilter,
    Embedded,
    Redis,
}

const MANY: Load = Load { clients: 10_000, posts_json: false };
const ONE: Load = Load { clients: 1, ..MANY };
const POSTS: Load = Load { posts_json: true, ..MANY };

const KEYS: Scenario = Scenario {
    name: "keys",
    route: || limited(json!({})),
    counting: Counting::Redis,
    is_whole: false,
    banned: 0,
    load: MANY,
    status: 200,
    target: None,
};

const FLOOD: Scenario =
    Scenario { name: "flood", route: || limited(json!({"window": "1h"})), load: ONE, status: 429, ..KEYS };

/// A row is compared with the one of these that gets the same kind of request.
pub const BARE: &[Scenario] = &[
    Scenario { name: "bare", counting: Counting::NoFilter, ..KEYS },
    Scenario { name: "bare-post", counting: Counting::NoFilter, load: POSTS, ..KEYS },
];

pub const CPU: &[Scenario] = &[
    Scenario { target: Some(1.7), ..KEYS },
    Scenario { target: Some(0.85), ..FLOOD },
    Scenario { name: "whole-keys", is_whole: true, ..KEYS },
    Scenario { name: "whole-flood", is_whole: true, ..FLOOD },
    Scenario { name: "hot", route: || limited(json!({"limit": 1_000_000})), load: ONE, ..KEYS },
    Scenario { name: "all-gates", route: with_every_gate, ..KEYS },
    Scenario { name: "embedded", counting: Counting::Embedded, ..KEYS },
    Scenario { name: "no-route", route: elsewhere, counting: Counting::Embedded, ..KEYS },
    Scenario { name: "sliding_counter", route: || limited(json!({"algorithm": "sliding_counter"})), ..KEYS },
    Scenario { name: "fixed_window", route: || limited(json!({"algorithm": "fixed_window"})), ..KEYS },
    Scenario { name: "token_bucket", route: || limited(json!({"algorithm": "token_bucket"})), ..KEYS },
    Scenario { name: "leaky_bucket", route: || limited(json!({"algorithm": "leaky_bucket"})), ..KEYS },
    Scenario { name: "concurrency", route: || limited(json!({"algorithm": "concurrency"})), ..KEYS },
    Scenario { name: "bans-none", route: with_a_ban, ..KEYS },
    Scenario { name: "bans-100k", route: with_a_ban, banned: 100_000, ..KEYS },
    Scenario {
        name: "adaptive",
        route: || limited(json!({"adaptive": {"by": "typical", "min": 100}})),
        ..KEYS
    },
    Scenario {
        name: "json",
        route: || limited(json!({"key": ["json:/user"], "on_missing": "reject"})),
        load: POSTS,
        ..KEYS
    },
];

const ONE_OFF: Scenario = Scenario {
    route: || limited(json!({"window": "10s"})),
    load: Load { clients: 1_000_000, ..MANY },
    ..KEYS
};

pub const MEMORY: &[Scenario] = &[
    Scenario { name: "memory-redis", ..ONE_OFF },
    Scenario { name: "memory-table", counting: Counting::Embedded, ..ONE_OFF },
];

/// A route with one limit: 100 a minute for each address, but for these fields.
pub fn limited(fields: Value) -> Value {
    let mut limit = json!({"name": "per-client", "key": ["ip"], "limit": 100, "window": "1m"});
    limit.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"name": "content", "match": {"path": "/content/{id}"}, "limits": [limit]})
}

fn with_every_gate() -> Value {
    let mut route = limited(json!({}));
    let format = json!({"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": "1970-01-01T00:00:00Z"});
    route["id"] = json!({"from": "path:id", "format": format, "max_future": "1d"});
    route["empty"] = json!({"status": [404], "tag": {"after": 3}});
    route
}

/// A POST spends most of the limit, so that a second earns the ban.
fn with_a_ban() -> Value {
    let cost = json!({"from": "header:content-length", "measure": "value"});
    limited(json!({"cost": cost, "ban": {"after": 1, "within": "1m", "for": "1h"}}))
}

fn elsewhere() -> Value {
    let mut route = limited(json!({"limit": 1}));
    route["match"] = json!({"path": "/login"});
    route
}
