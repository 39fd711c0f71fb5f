//! Tells operators what happens, at a rate that no client can raise.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::outcome_counts::OutcomeCounts;
use crate::base::{Host, NO_NAME, Outcome, Peer, Signal, Time};
use crate::policy::Route;
use crate::protocol::AuditEvent;

/// Each kind of log line appears at most once in this time, for each worker.
const QUIET: Duration = Duration::from_secs(10);
const AUDIT_LINES_A_SECOND: u32 = 100;
const SAMPLE_REQUESTS: u32 = 64;
const FEW_ADDRESSES: usize = 8;

pub struct Telemetry {
    host: Rc<dyn Host>,
    /// When each kind was last logged, and how many were left out since.
    logged: BTreeMap<&'static str, (Time, u64)>,
    /// The second of the last audit line, counted from 1970, and the lines in that second.
    audit_second: u64,
    audit_lines: u32,
    /// The decisions that the limiter has yet to be told of. `None` when no statistics are kept.
    tallies: Option<OutcomeCounts>,
    /// `None` once the warning has been given.
    sample: Option<PeerSample>,
    no_name: Arc<str>,
}

#[derive(Default)]
struct PeerSample {
    requests: u32,
    from_few: u32,
    few: Vec<IpAddr>,
}

impl Telemetry {
    pub fn new(host: Rc<dyn Host>, keeps_tallies: bool) -> Self {
        let tallies = if keeps_tallies { Some(OutcomeCounts::default()) } else { None };
        Self {
            host,
            logged: BTreeMap::new(),
            audit_second: 0,
            audit_lines: 0,
            tallies,
            sample: Some(PeerSample::default()),
            no_name: NO_NAME.into(),
        }
    }

    pub fn signal(&self, signal: Signal<'_>) {
        self.host.signal(signal);
    }

    pub fn event(&self, event: &'static str) {
        self.signal(Signal::Event(event));
    }

    /// Counts what one gate did with a request.
    pub fn decision(&mut self, route: &Arc<str>, gate: &Arc<str>, outcome: Outcome) {
        self.signal(Signal::Decision { route, gate, outcome });
        if let Some(tallies) = &mut self.tallies {
            tallies.add(route, gate, outcome, 1);
        }
    }

    /// Counts an outcome that no one gate gave.
    pub fn route_decision(&mut self, route: &Arc<str>, outcome: Outcome) {
        self.decision(route, &self.no_name.clone(), outcome);
    }

    /// The name of `route` in metrics and logs.
    pub fn label(&self, route: Option<&Route>) -> Arc<str> {
        route.map_or(&self.no_name, |route| &route.name.0).clone()
    }

    /// Counts a fault in how Envoy or the origin is set up, and logs it now and then.
    pub fn complain(&mut self, event: &'static str, line: &str, now: Time) {
        self.event(event);
        self.log(event, line, now);
    }

    /// Writes a line, unless one of this `kind` was written lately.
    pub fn log(&mut self, kind: &'static str, line: impl Display, now: Time) {
        let (logged_at, left_out) = self.logged.entry(kind).or_default();
        if now.distance(*logged_at) < QUIET {
            *left_out += 1;
            return;
        }
        let more = if *left_out > 0 {
            format!(" ({left_out} more since the last such line)")
        } else {
            String::new()
        };
        *logged_at = now;
        *left_out = 0;
        self.signal(Signal::Log(&format!("{line}{more}")));
    }

    /// Writes an audit line to Envoy's log, for an Envoy with no limiter.
    pub fn audit(&mut self, event: &AuditEvent, now: Time) {
        let second = now.ms() / 1000;
        if second != self.audit_second {
            self.audit_second = second;
            self.audit_lines = 0;
        }
        self.audit_lines = self.audit_lines.saturating_add(1);
        if self.audit_lines > AUDIT_LINES_A_SECOND {
            self.event("report_dropped");
            return;
        }
        self.signal(Signal::Log(&format!("audit {}", serde_json::to_string(event).unwrap_or_default())));
    }

    pub fn take_counts(&mut self) -> OutcomeCounts {
        self.tallies.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Warns when Envoy seems to take a load balancer for the client.
    pub fn sample(&mut self, peer: Peer, now: Time) {
        let Some(sample) = &mut self.sample else { return };
        sample.requests += 1;
        if peer.is_private() && !peer.forwarded {
            if sample.few.len() < FEW_ADDRESSES && !sample.few.contains(&peer.address) {
                sample.few.push(peer.address);
            }
            sample.from_few += u32::from(sample.few.contains(&peer.address));
        }
        if sample.requests < SAMPLE_REQUESTS {
            return;
        }
        let PeerSample { from_few, few, .. } = std::mem::take(sample);
        if from_few * 100 >= SAMPLE_REQUESTS * 95 {
            self.sample = None;
            self.event("private_addresses");
            let advice = "If these are proxies, every client shares one limit: set --trusted-proxies.";
            let line = format_args!("nearly all requests come from the private addresses {few:?}. {advice}");
            self.log("private_addresses", line, now);
        }
    }
}
