//! Runs properties from a fixed seed.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::runtime::{Builder, Runtime};

pub fn for_all<S: Strategy>(cases: u32, values: S, test: impl FnMut(S::Value) -> Result<(), TestCaseError>) {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let test = RefCell::new(test);
    if let Err(failure) = TestRunner::new(config).run(&values, |value| test.borrow_mut()(value)) {
        panic!("{failure}");
    }
}

/// Has a thread of its own, so that a relay goes on passing probes between cases.
pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}
