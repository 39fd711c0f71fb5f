//! A scenario under way.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::load::Load;
use crate::scenario::{Counting, Scenario};
use crate::stack::Stack;

/// Enough for V8 to optimise the hot code, and for a flood to use up its limit.
const WARM_UP: u32 = 10_000;

pub struct Trial {
    pub scenario: &'static Scenario,
    pub stack: Stack,
    pub sent: u32,
}

impl Trial {
    pub async fn start(scenario: &'static Scenario, origin: SocketAddr) -> Self {
        let stack = Stack::start((scenario.route)(), scenario.counting, scenario.is_whole, origin).await;
        ban(&stack, scenario.banned).await;
        scenario.load.send(stack.envoy.address, 0..WARM_UP).await;
        if scenario.counting == Counting::Redis {
            let saving: String = stack.redis().run(&["INFO", "persistence"]).await;
            assert!(
                !saving.contains("rdb_changes_since_last_save:0"),
                "{}: nothing reached Redis",
                scenario.name
            );
        }
        Self { scenario, stack, sent: WARM_UP }
    }

    /// Checks every answer.
    pub async fn send(&mut self, count: u32) {
        let Scenario { name, load, status, .. } = *self.scenario;
        let statuses = load.send(self.stack.envoy.address, self.sent..self.sent + count).await;
        assert_eq!(statuses, BTreeMap::from([(status, count as usize)]), "{name}");
        self.sent += count;
    }
}

async fn ban(stack: &Stack, count: u32) {
    let (load, first) = (Load { clients: u32::MAX, posts_json: true }, 1_000_000);
    for start in (first..first + count).step_by(10_000) {
        for _ in 0..2 {
            load.send(stack.envoy.address, start..start + 10_000).await;
        }
    }
    let banned = stack.envoy.metric("nilgate_decisions_total", &[("outcome", "banned")]).await;
    assert_eq!(banned, u64::from(count));
}
