//! What a reader must know before trusting a replay's numbers.

use nilgate_engine::base::Mode;
use nilgate_engine::policy::Policy;

use super::log::{Fact, Facts, OWN_FORMAT, Options};
use super::order::Timeline;
use super::player::Player;
use super::report::LogSummary;
use super::tally::Tally;
use crate::offline::counted;

/// How many requests from a log's only client suggest that it is a proxy.
const MANY_FOR_ONE: u64 = 64;

pub fn on_logs(logs: &[LogSummary], facts: &Facts, options: &Options, policy: &Policy) -> Vec<String> {
    let has_forwarded_for = facts.contains(&Fact::Header("x-forwarded-for".into()));
    let mut notes = Vec::new();
    if policy.mode == Mode::Off {
        notes.push("The policy's `mode` is `off`, so no gate ran.".into());
    }
    if logs.iter().any(|log| log.format == OWN_FORMAT) {
        notes.push(
            "nilgate's own log has only the requests that it acted on, so limits see less than they did."
                .into(),
        );
    }
    if !facts.contains(&Fact::Zone) && options.time_zone.is_none() && !logs.is_empty() {
        notes.push("Times that name no zone are read as UTC. For another, give --time-zone.".into());
    }
    if options.proxies().is_some() && !has_forwarded_for {
        notes.push("The log has no X-Forwarded-For, so trusting proxies changes nothing.".into());
    }
    notes
}

pub fn on_run(timeline: &Timeline, player: &Player<'_>, tally: &Tally) -> Vec<String> {
    let events = player.memory.events();
    let requests: u64 = tally.chart.bars().map(|(_, bar)| bar.requests).sum();
    let mut notes = Vec::new();
    if events.contains("private_addresses") || (tally.everyone.count() == 1 && requests >= MANY_FOR_ONE) {
        notes.push(
            "At times nearly all requests came from very few addresses. If those are proxies, log \
             X-Forwarded-For and give --trusted-proxies."
                .into(),
        );
    }
    if timeline.steps_back() > 0 {
        notes.push(format!(
            "Time goes back {}, and counts start afresh there. Logs given as separate files are merged.",
            counted(timeline.steps_back().into(), "time")
        ));
    }
    if timeline.late > 0 {
        notes.push(format!("{} lay too far out of order, and ran late.", counted(timeline.late, "request")));
    }
    if player.ended_early > 0 {
        notes.push(format!(
            "{} ended early, as too many were in progress.",
            counted(player.ended_early, "request")
        ));
    }
    if events.iter().any(|event| event.ends_with("_evicted")) {
        notes.push(
            "An Envoy's tables overflowed, and forgot some counts. With Redis, more may be refused.".into(),
        );
    }
    if !tally.everyone.is_exact() {
        notes.push("Numbers of clients above 8,192 are estimates, within about 2%.".into());
    }
    if tally.clients.has_forgotten {
        notes.push("With so many clients, the counts of one may be too low.".into());
    }
    notes
}
