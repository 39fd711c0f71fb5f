//! An implementation admits exactly what the model does, and its waits are true to the millisecond.

use nilgate_engine::meter::{Algorithm, MAX_LIMIT, MAX_WINDOW_MS, Meter, Take};
use nilgate_engine::protocol::Change;
use proptest::collection::vec;
use proptest::prelude::*;

use super::model::{Admission, Model};
use super::subject::Subject;
use crate::rig::START_MS;

type Checked<T = ()> = Result<T, TestCaseError>;

#[derive(Debug)]
pub struct Case {
    meter: Meter,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Pass(u64),
    /// In one batch.
    Ask(Vec<Take>),
    /// If refused, tries again a millisecond early, and then on time.
    Insist(Take),
    /// Counts back from the latest admission.
    Refund(usize),
}

struct Run<'a, S> {
    subject: &'a mut S,
    model: Model,
    now_ms: u64,
    slots: u32,
}

pub fn case(algorithm: Algorithm) -> impl Strategy<Value = Case> {
    let has_items = matches!(algorithm, Algorithm::Concurrency | Algorithm::Distinct);
    let limit = if has_items { (1..8u32).boxed() } else { limit().boxed() };
    let window_ms = prop_oneof![1..40u64, 40..100_000u64, 1..=MAX_WINDOW_MS];
    let meter = (limit, window_ms, 0..12u64, any::<bool>()).prop_map(
        move |(limit, window_ms, quarters, refundable)| {
            let burst = (u64::from(limit) * quarters / 4).min(MAX_LIMIT.into()) as u32;
            let burst = burst.max((algorithm == Algorithm::TokenBucket).into());
            Meter { algorithm, limit, window_ms, offset_ms: 0, burst, refundable, low: 0 }
        },
    );
    meter.prop_flat_map(move |meter| {
        let most = meter.capacity();
        let cost = prop_oneof![4 => Just(1), 4 => 1..=most.div_ceil(3), 1 => 1..=most + 1];
        let take = (cost, 0..10u32)
            .prop_map(move |(cost, item)| Take { cost: if has_items { 1 } else { cost }, item });
        let pause = prop_oneof![1..3u64, 0..=meter.window_ms / 4, meter.window_ms - 1..meter.window_ms + 2];
        let step = prop_oneof![
            4 => pause.prop_map(Step::Pass),
            4 => vec(take.clone(), 1..6).prop_map(Step::Ask),
            2 => take.prop_map(Step::Insist),
            1 => (0..6usize).prop_map(Step::Refund),
        ];
        vec(step, 1..60).prop_map(move |steps| Case { meter, steps })
    })
}

/// Small, around the size at which a sliding window starts to merge entries, or huge.
fn limit() -> impl Strategy<Value = u32> {
    prop_oneof![4 => 1..12u32, 1 => 995..1005u32, 1 => 1..=MAX_LIMIT]
}

impl Case {
    pub fn check(&self, subject: &mut impl Subject) -> Checked {
        subject.begin(self.meter);
        let model = Model { meter: self.meter, admissions: Vec::new() };
        let mut run = Run { subject, model, now_ms: START_MS, slots: 0 };
        for step in &self.steps {
            match step {
                Step::Pass(ms) => run.now_ms += ms,
                Step::Ask(takes) => _ = run.ask(takes)?,
                Step::Insist(take) => run.insist(*take)?,
                Step::Refund(back) => run.refund(*back),
            }
        }
        prop_assert!(run.model.is_within_bound());
        Ok(())
    }
}

impl<S: Subject> Run<'_, S> {
    /// Returns the last wait.
    fn ask(&mut self, takes: &[Take]) -> Checked<u64> {
        let takes: Vec<_> = takes.iter().map(|take| self.with_own_slot(*take)).collect();
        let (model, now_ms) = (&mut self.model, self.now_ms);
        let answers = self.subject.decide(now_ms, &[], &takes);
        for (&take, answer) in takes.iter().zip(&answers) {
            prop_assert_eq!(answer.wait_ms == 0, model.fits(now_ms, take), "{:?} for {:?}", answer, take);
            if answer.wait_ms == 0 {
                prop_assert_eq!(answer.delay_ms, model.delay_ms(now_ms));
                model.admissions.push(Admission {
                    at_ms: now_ms,
                    take,
                    delay_ms: answer.delay_ms,
                    refunded: false,
                });
            } else if take.cost > model.meter.capacity() {
                prop_assert_eq!(answer.wait_ms, model.meter.window_ms);
            } else {
                prop_assert!(model.fits(now_ms + answer.wait_ms, take), "{:?} is too short", answer);
                prop_assert!(!model.fits(now_ms + answer.wait_ms - 1, take), "{:?} is too long", answer);
            }
        }
        Ok(answers[answers.len() - 1].wait_ms)
    }

    fn insist(&mut self, take: Take) -> Checked {
        let wait_ms = self.ask(&[take])?;
        if wait_ms > 0 && take.cost <= self.model.meter.capacity() {
            self.now_ms += wait_ms - 1;
            prop_assert_eq!(self.ask(&[take])?, 1);
            self.now_ms += 1;
            prop_assert_eq!(self.ask(&[take])?, 0);
        }
        Ok(())
    }

    fn refund(&mut self, back: usize) {
        let Model { meter, admissions } = &mut self.model;
        let Some(index) = admissions.len().checked_sub(back + 1) else { return };
        let Admission { at_ms, take, refunded, .. } = admissions[index];
        // A member that came twice keeps its later time when that visit is refunded, which errs on the strict side.
        let is_regular = meter.algorithm == Algorithm::Distinct
            && admissions.iter().filter(|it| it.take.item == take.item && !it.refunded).count() > 1;
        if meter.refundable && !refunded && !is_regular {
            admissions[index].refunded = true;
            self.subject.decide(self.now_ms, &[(take, Change::Refund(at_ms))], &[]);
        }
    }

    fn with_own_slot(&mut self, take: Take) -> Take {
        self.slots += 1;
        match self.model.meter.algorithm {
            Algorithm::Concurrency => Take { item: self.slots, ..take },
            _ => take,
        }
    }
}
