//! What an operator's command plans, and what an Envoy makes of it.

use std::cell::RefCell;

use nilgate_engine::edge::{CallId, Output, Step};
use nilgate_engine::protocol::{
    Feed, FeedEntry, FeedHorizon, LookupRequest, LookupResponse, OperatorOrder, SPREAD_MS, SyncRequest,
    SyncResponse, Verdict, Verdicts,
};
use nilgate_limiter::operator::{CustomerQuery, OperatorAction};
use serde_json::{Value, json};

use crate::sim::{DAY_MS, START_MS, Sim, get, parse, reason};

const ADDRESS: &str = "198.51.100.1";
const HOUR_MS: u64 = 3_600_000;

/// An Envoy, and a stand-in for the limiter that refuses every request and keeps one list of marks.
struct Site {
    policy: Value,
    sim: Sim,
    marks: Vec<FeedEntry>,
    /// How many of `marks` the Envoy has read.
    read: usize,
    /// What its last poll said that it holds.
    held: Vec<FeedHorizon>,
    has_lost_marks: bool,
}

impl Site {
    fn new(after: u32) -> Self {
        let ban = json!({"after": after, "within": "1m", "for": "1h"});
        let policy = json!({
            "limiter": {"cluster": "limiters", "token": {"env": "TOKEN"}},
            "limits": [{"name": "it", "key": ["ip"], "limit": 1, "window": "1h", "ban": ban}],
        });
        let sim = Sim::new(&policy);
        Self { policy, sim, marks: Vec::new(), read: 0, held: Vec::new(), has_lost_marks: false }
    }

    fn send(&mut self) -> &'static str {
        match self.sim.begin(&get("/")) {
            Step::Decided(decision) => reason(&decision),
            _ => self.answer_callouts().unwrap(),
        }
    }

    /// Returns the reason of the ruling that they led to, if any.
    fn answer_callouts(&mut self) -> Option<&'static str> {
        let mut ruled = None;
        while let Some(output) = self.sim.edge.poll(self.sim.now()) {
            let call = match output {
                Output::Call(call) => call,
                Output::Decided(_, decision) => {
                    ruled = Some(reason(&decision));
                    continue;
                }
            };
            let answer = if call.id == CallId::Sync {
                json!(self.sync(serde_json::from_slice(&call.body).unwrap()))
            } else {
                let refusal = Verdict { waits_ms: vec![HOUR_MS], ..Verdict::default() };
                json!(Verdicts { verdicts: vec![Some(refusal)], is_full: false })
            };
            self.sim.edge.on_answer(call.id, Some(200), answer.to_string().as_bytes(), self.sim.now());
        }
        ruled
    }

    fn sync(&mut self, sync: SyncRequest) -> SyncResponse {
        self.marks.extend(sync.publish);
        if sync.cursor.is_none() {
            return SyncResponse::default();
        }
        let marks = self.marks[self.read..].to_vec();
        self.read = self.marks.len();
        self.held = sync.held;
        SyncResponse { marks, cursor: Some(self.read.to_string()), ..SyncResponse::default() }
    }

    fn wait_for_a_poll(&mut self) {
        self.sim.wait_ms(200);
        self.answer_callouts();
    }

    fn lose_marks(&mut self) {
        self.marks.clear();
        self.read = 0;
        self.has_lost_marks = true;
    }

    fn look_up(&mut self, lookup: LookupRequest) -> LookupResponse {
        if self.has_lost_marks {
            self.marks.extend(lookup.recalls);
            self.wait_for_a_poll();
        }
        let verdicts = vec![Some(Verdict::default()); lookup.batch.questions.len()];
        LookupResponse {
            marks: self.marks.clone(),
            is_partial: self.has_lost_marks,
            verdicts,
            ..LookupResponse::default()
        }
    }

    fn with_case<T>(&mut self, work: impl FnOnce(&CustomerQuery<'_>) -> T) -> T {
        let policy = parse(&self.policy.to_string()).unwrap();
        let now_ms = self.sim.now_us / 1000;
        let site = RefCell::new(self);
        let ask = |lookup| Ok(site.borrow_mut().look_up(lookup));
        work(&CustomerQuery::open(&policy, &[ADDRESS.into()], &ask, now_ms).unwrap())
    }

    /// The Envoy hears of it at its next poll.
    fn act(&mut self, deed: OperatorAction) -> String {
        let plan = self.with_case(|case| case.plan(&deed, "support", "").unwrap());
        self.marks.extend(plan.act.publish);
        plan.outcome
    }
}

#[test]
fn a_retry_while_a_reset_spreads_earns_no_ban() {
    let mut site = Site::new(2);
    assert_eq!(site.send(), "limit");
    assert_eq!(site.act(OperatorAction::Reset), "counts reset: 1");
    assert_eq!([site.send(), site.send()], ["limit", "banned"], "the Envoy has not heard of it yet");
    site.wait_for_a_poll();
    assert_eq!([(); 5].map(|()| site.send()), ["limit"; 5]);
    assert!(!site.with_case(|case| case.inspect().unwrap()).blocked);

    site.sim.wait_ms(SPREAD_MS);
    assert_eq!([(); 3].map(|()| site.send()), ["limit", "limit", "banned"], "strikes count again, from none");
}

#[test]
fn a_reset_leaves_a_ban_in_force_and_says_so() {
    let mut site = Site::new(1);
    assert_eq!(site.send(), "limit");
    site.wait_for_a_poll();
    assert_eq!(
        site.act(OperatorAction::Reset),
        "counts reset: 1; bans still in force: 1 (`unban` lifts them)"
    );
    site.wait_for_a_poll();
    assert_eq!(site.send(), "banned");
}

#[test]
fn a_ban_that_redis_has_lost_is_still_found_and_lifted() {
    let mut site = Site::new(1);
    assert_eq!(site.send(), "limit");
    site.wait_for_a_poll();
    site.wait_for_a_poll();
    assert_eq!(site.held, [FeedHorizon { feed: Feed::Bans, ttl_ms: HOUR_MS + DAY_MS - 200 }]);

    site.lose_marks();
    let answer = site.with_case(|case| case.inspect().unwrap());
    assert_eq!((answer.blocked, answer.until.as_deref()), (true, Some("2026-01-01T01:00:00Z")));
    assert!(answer.unchecked[0].contains("incomplete"));

    site.lose_marks();
    assert!(
        site.act(OperatorAction::Unban)
            .starts_with("bans lifted: 1; tags lifted: 0; the list from Redis is incomplete")
    );
    site.wait_for_a_poll();
    assert_eq!(site.send(), "limit");
}

#[test]
fn each_lift_lives_as_long_as_the_next_ban_of_its_own_gate_would() {
    let route = |name: &str, max: &str| {
        let ban = json!({"after": 1, "within": "1m", "for": "1h", "max": max});
        let limit = json!({"name": name, "key": ["ip"], "limit": 1, "window": "1m", "ban": ban});
        json!({"name": name, "match": {"path": format!("/{name}")}, "limits": [limit]})
    };
    let policy =
        parse(&json!({"routes": [route("mild", "2h"), route("stern", "180d")]}).to_string()).unwrap();
    let case =
        CustomerQuery::open(&policy, &["192.0.2.1".into()], &|_| Ok(LookupResponse::default()), START_MS)
            .unwrap();

    let marks = case.plan(&OperatorAction::Unban, "support", "").unwrap().act.publish;
    let mut lives = Vec::from_iter(marks.iter().map(|mark| {
        let Ok(OperatorOrder::Ban(notice)) = serde_json::from_str(&mark.body) else {
            panic!("{}", mark.body)
        };
        format!("{}: {} s", notice.route, mark.ttl_ms / 1000)
    }));
    lives.sort();
    assert_eq!(lives, ["-: 10 s", "mild: 10800 s", "stern: 15555600 s"]);
}
