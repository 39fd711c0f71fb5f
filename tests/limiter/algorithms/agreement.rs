//! The Lua answers as the engine does where no plain model applies: extreme sizes, forced spends, renewals,
//! stray refunds, and a clock that steps back.

use nilgate_engine::meter::{Algorithm, MAX_ITEMS, MAX_LIMIT, MAX_WINDOW_MS, Meter, Take};
use nilgate_engine::protocol::Change;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::subject::{Embedded, Scripted, Subject};
use crate::rig::START_MS;

#[derive(Debug)]
pub struct Case {
    meter: Meter,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    pause_ms: i64,
    changes: Vec<(Take, Kind)>,
    takes: Vec<Take>,
}

#[derive(Clone, Debug)]
enum Kind {
    Spend,
    /// Quotes the time of some step so far.
    Refund(Index),
    Reset,
}

pub fn case(algorithm: Algorithm) -> impl Strategy<Value = Case> {
    let has_items = matches!(algorithm, Algorithm::Concurrency | Algorithm::Distinct);
    let size = |most: u32| prop_oneof![4 => 1..6u32, 1 => 1..=most, 1 => Just(most)];
    let window_ms = prop_oneof![1..40u64, 40..100_000u64, 1..=MAX_WINDOW_MS, Just(MAX_WINDOW_MS)];
    let sizes = (size(if has_items { MAX_ITEMS } else { MAX_LIMIT }), window_ms, size(MAX_LIMIT));
    (sizes, any::<bool>()).prop_flat_map(move |((limit, window_ms, burst), refundable)| {
        let offset_ms = if algorithm == Algorithm::FixedWindow { window_ms / 3 } else { 0 };
let meter = Meter { algorithm, limit, window_ms, offset_ms, burst, refundable, low: 0 };
        let meter = Meter { low: if refundable { meter.capacity() } else { 0 }, ..meter };
        let cost = prop_oneof![10 => 0..3u32, 5 => 1..=meter.capacity(), 1 => any::<u32>()];
        let take = (cost, 0..8u32).prop_map(|(cost, item)| Take { cost, item });
        let kind = prop_oneof![8 => Just(Kind::Spend), 8 => any::<Index>().prop_map(Kind::Refund), 1 => Just(Kind::Reset)];
        let window_ms = window_ms as i64;
        let step_back_ms = prop_oneof![-3..0i64, -window_ms..0, -100_000..0i64, -(MAX_WINDOW_MS as i64)..0];
        let pause_ms = prop_oneof![4 => 0..3i64, 4 => 0..=window_ms / 8, 1 => 0..=window_ms, 2 => step_back_ms];
        let step = (pause_ms, vec((take.clone(), kind), 0..3), vec(take, 0..4))
            .prop_map(|(pause_ms, changes, takes)| Step { pause_ms, changes, takes });
        vec(step, 1..50).prop_map(move |steps| Case { meter, steps })
    })
}

impl Case {
    pub fn check(&self, scripted: &mut Scripted) -> Result<(), TestCaseError> {
        let (mut embedded, mut now_ms, mut times) = (Embedded::default(), START_MS, Vec::new());
        embedded.begin(self.meter);
        scripted.begin(self.meter);
        for Step { pause_ms, changes, takes } in &self.steps {
            now_ms = now_ms.saturating_add_signed(*pause_ms);
            times.push(now_ms);
            let change = |kind: &Kind| match kind {
                Kind::Spend => Change::Spend,
                Kind::Refund(index) => Change::Refund(*index.get(&times)),
                Kind::Reset => Change::Reset,
            };
            let changes: Vec<_> = changes.iter().map(|(take, kind)| (*take, change(kind))).collect();
            if !changes.is_empty() || !takes.is_empty() {
                let expected = embedded.decide(now_ms, &changes, takes);
                prop_assert_eq!(scripted.decide(now_ms, &changes, takes), expected, "step {}", times.len());
            }
        }
        Ok(())
    }
}
