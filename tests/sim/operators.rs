//! What an operator's command plans.

use nilgate_engine::ban::Order;
use nilgate_engine::operator::{Case, Deed};
use nilgate_engine::protocol::Found;
use serde_json::json;

use crate::sim::{START_MS, parse};

#[test]
fn each_lift_lives_as_long_as_the_next_ban_of_its_own_gate_would() {
    let route = |name: &str, max: &str| {
        let ban = json!({"after": 1, "within": "1m", "for": "1h", "max": max});
        let limit = json!({"name": name, "key": ["ip"], "limit": 1, "window": "1m", "ban": ban});
        json!({"name": name, "match": {"path": format!("/{name}")}, "limits": [limit]})
    };
    let policy =
        parse(&json!({"routes": [route("mild", "2h"), route("stern", "180d")]}).to_string()).unwrap();
    let case = Case::open(&policy, &["192.0.2.1".into()], &|_| Ok(Found::default()), START_MS).unwrap();

    let marks = case.plan(Deed::Unban, "support", "").unwrap().act.publish;
    let mut lives = Vec::from_iter(marks.iter().map(|mark| {
        let Ok(Order::Ban(notice)) = serde_json::from_str(&mark.body) else { panic!("{}", mark.body) };
        format!("{}: {} s", notice.route, mark.ttl_ms / 1000)
    }));
    lives.sort();
    assert_eq!(lives, ["-: 10 s", "mild: 10800 s", "stern: 15555600 s"]);
}
