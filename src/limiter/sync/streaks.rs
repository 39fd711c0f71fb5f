//! Calls of `streaks.lua`, one for each place.

use std::collections::HashMap;

use nilgate_engine::protocol::{StreakReport, SyncRequest};
use tokio::time::Instant;

use crate::redis::keys::{self, Cell, Cells};
use crate::redis::lua::{self, Call};
use crate::redis::{Place, Store};

const COMPLETED: i64 = 1;
const ENDED: i64 = 2;

#[derive(Default)]
struct Program<'a> {
    cells: Cells<'a>,
    text: Vec<u8>,
    /// Indexes into [`SyncRequest::streaks`].
    reports: Vec<u16>,
}

/// The reports that completed a streak, and those that ended one.
pub async fn merge(store: &Store, sync: &SyncRequest, deadline: Instant) -> (Vec<u16>, Vec<u16>) {
    let place = store.placer();
    let mut programs = HashMap::<Place, Program>::new();
    for (index, report) in (0..).zip(&sync.streaks) {
        programs.entry(place(report.key)).or_default().add(index, report);
    }
    let calls: Vec<_> = programs.values().map(|program| program.call(&sync.namespace)).collect();
    let mut outcomes = Vec::new();
    for (program, reply) in programs.values().zip(store.run(&calls, deadline).await) {
        let codes: Vec<i64> = reply.and_then(|reply| redis::from_redis_value(reply).ok()).unwrap_or_default();
        outcomes.extend(program.reports.iter().copied().zip(codes));
    }
    outcomes.sort_unstable();
    let with =
        |wanted| outcomes.iter().filter(|(_, code)| *code == wanted).map(|(index, _)| *index).collect();
    (with(COMPLETED), with(ENDED))
}

impl<'a> Program<'a> {
    fn add(&mut self, index: u16, report: &'a StreakReport) {
        let cell = self.cells.number(Cell { kind: keys::STREAK, name: &report.name, key: report.key });
        self.reports.push(index);
        self.text.extend(cell.to_be_bytes());
        self.text.extend(&report.after.to_be_bytes()[2..]);
        self.text.extend(lua::six_bytes(report.within_ms));
        self.text.extend(&report.reset_us.to_be_bytes()[1..]);
        self.text.extend([report.completes.into(), report.misses.len() as u8]);
        for miss in &report.misses {
            self.text.extend(&miss.at_us.to_be_bytes()[1..]);
            self.text.extend(miss.id.to_be_bytes());
        }
    }

    fn call(&self, namespace: &str) -> Call {
        Call { script: &lua::STREAKS, keys: self.cells.names(namespace), arguments: vec![self.text.clone()] }
    }
}
