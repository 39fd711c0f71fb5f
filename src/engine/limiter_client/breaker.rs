//! Stops requests waiting for a limiter that does not answer. All of an Envoy's workers share it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Signal, Time};
use crate::state::{Chore, Store, Telemetry, cell_name};

const FAILURES_TO_OPEN: u8 = 3;
const PROBE_PERIOD: Duration = Duration::from_millis(200);

pub struct Breaker {
    store: Store,
    cell: String,
    cluster: String,
    /// Whether it was open when it was last read. This spares each request a read.
    open: bool,
    probes: Chore,
    /// A callout has failed in a way that may not be the limiter's fault.
    is_in_doubt: bool,
}

/// Failed callouts in a row.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Failures(u8);

impl Breaker {
    pub fn new(store: &Store, cluster: &str) -> Self {
        let probes = Chore::new(store, &format!("probe.{cluster}"), PROBE_PERIOD);
        let cell = cell_name("breaker", cluster);
        let mut breaker = Self {
            store: store.clone(),
            cell,
            cluster: cluster.to_owned(),
            open: false,
            probes,
            is_in_doubt: false,
        };
        breaker.refresh();
        breaker
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn refresh(&mut self) {
        self.change(|count| count);
    }

    pub fn should_probe(&mut self, now: Time) -> bool {
        let is_due = (self.open || self.is_in_doubt) && self.probes.take(now);
        if is_due {
            self.is_in_doubt = false;
        }
        is_due
    }

    /// Leaves it to a probe to say whether the limiter has failed.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    pub fn succeeded(&mut self, telemetry: &Telemetry) {
        self.is_in_doubt = false;
        if self.change(|_| 0) {
            telemetry.signal(Signal::Outage(false));
            telemetry.signal(Signal::Log(&format!(
                "outage over: the limiter cluster `{}` answers again",
                self.cluster
            )));
        }
    }

    /// Ends a run of failures, but not an outage.
    pub fn forgive(&mut self) {
        self.change(|count| if count < FAILURES_TO_OPEN { 0 } else { count });
    }

    /// Counts a failed callout. `status` is `None` when Envoy could not make the call.
    pub fn failed(&mut self, status: Option<u16>, telemetry: &Telemetry) {
        if !self.change(|count| (count + 1).min(FAILURES_TO_OPEN)) {
            return;
        }
        let cause = match status {
            None => "is unknown to Envoy, has no host, or cut its answer short".to_owned(),
            Some(200) => "does not answer as a nilgate limiter does".to_owned(),
            Some(401 | 403) => "refuses `limiter.token`, which must equal its NILGATE_TOKEN".to_owned(),
            Some(503) => "cannot be reached, is overloaded, or has no Redis".to_owned(),
            Some(504) => "does not answer within `limiter.timeout`".to_owned(),
            Some(status) => format!("answers {status}"),
        };
        telemetry.signal(Signal::Outage(true));
        let line = format!("outage: the limiter cluster `{}` {cause}; `on_failure` applies", self.cluster);
        telemetry.signal(Signal::Log(&line));
    }

    /// Changes the count of failures. Returns whether this opened or closed the breaker, which only one worker sees.
    fn change(&mut self, next: impl Fn(u8) -> u8) -> bool {
        let (was_open, is_open) = self.store.update(&self.cell, |Failures(count): &mut Failures| {
            let before = std::mem::replace(count, next(*count));
            (before >= FAILURES_TO_OPEN, *count >= FAILURES_TO_OPEN)
        });
        self.open = is_open;
        was_open != is_open
    }
}
