//! A scenario under way, once its contender has shown that it gives the right answers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::scenario::Scenario;
use crate::stack::Stack;
use crate::support::client;
use crate::support::index::{Desk, Layout};
use crate::support::load::{self, IDS, Load};

/// Enough for V8 to optimise the hot code, and for a flood to use up its limit.
const WARM_UP: u32 = 20_000;

pub struct Trial {
    pub scenario: Scenario,
    pub stack: Stack,
    pub sent: u32,
}

impl Trial {
    pub async fn start(scenario: Scenario, origin: SocketAddr) -> Self {
        let policy = (scenario.policy)();
        let stack = Stack::start(scenario.contender, policy.clone(), origin).await;
        if policy["indexes"].is_object() {
            // The other days show that the export is whole.
            Desk::new(&policy, &stack.redis().url())
                .load(&Vec::from_iter((0..IDS).map(load::id).chain(Layout::Days.ids(0..200))));
            let guess = format!("/content/{}", load::id(0) + u64::from(IDS));
            assert_eq!(client::get(stack.address(), &guess).send().await.status, 404, "{}", scenario.name);
        }
        if scenario.banned > 0 {
            ban(&stack, scenario.banned).await;
        }
        if let Some(allowance) = scenario.allowance {
            check_allowance(&scenario, &stack, allowance).await;
        }
        scenario.load.send(stack.address(), 0..WARM_UP).await;
        Self { scenario, stack, sent: WARM_UP }
    }

    /// Checks every answer.
    pub async fn send(&mut self, count: u32) {
        let Scenario { name, load, status, .. } = self.scenario;
        let statuses = load.send(self.stack.address(), self.sent..self.sent + count).await;
        assert_eq!(statuses, BTreeMap::from([(status, count as usize)]), "{name}");
        self.sent += count;
    }
}

/// One request at a time, as not every peer is exact under a burst.
async fn check_allowance(scenario: &Scenario, stack: &Stack, allowance: usize) {
    let (load, mut statuses) = (Load { clients: u32::MAX, connections: 1, ..scenario.load }, Vec::new());
    let stranger = 3_000_000;
    for _ in 0..allowance + 5 {
        statuses.extend(load.send(stack.address(), stranger..stranger + 1).await.into_keys());
    }
    assert_eq!(statuses, [vec![200; allowance], vec![429; 5]].concat(), "{}", scenario.name);
}

async fn ban(stack: &Stack, count: u32) {
    let (load, first) = (Load { posts_json: true, ..Load::from(u32::MAX) }, 1_000_000);
    for start in (first..first + count).step_by(10_000) {
        for _ in 0..2 {
            load.send(stack.address(), start..start + 10_000).await;
        }
    }
    let banned = stack.envoy().metric("nilgate_decisions_total", &[("outcome", "banned")]).await;
    assert_eq!(banned, u64::from(count));
}
