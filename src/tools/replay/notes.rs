//! What a reader must know before trusting a replay's numbers.

use nilgate_engine::base::Mode;
use nilgate_engine::policy::Policy;

use super::log::{Fact, Facts, OWN_FORMAT, Options};
use super::order::Timeline;
use super::player::Player;
use super::report::Input;
use super::tally::Tally;
use crate::offline::counted;

/// Requests in a log that has no other client.
const MANY_FOR_ONE: u64 = 64;

pub fn on_logs(logs: &[Input], facts: &Facts, options: &Options, policy: &Policy) -> Vec<String> {
    let has_forwarded_for = facts.contains(&Fact::Header("x-forwarded-for".into()));
    that_hold([
        (policy.mode == Mode::Off, "The policy's `mode` is `off`, so no gate ran.".into()),
        (
            logs.iter().any(|log| log.format == OWN_FORMAT),
            "nilgate's own log has only the requests that it acted on, so limits see less than they did."
                .into(),
        ),
        (
            options.proxies().is_some() && !has_forwarded_for,
            "The log has no X-Forwarded-For, so trusting proxies changes nothing.".into(),
        ),
    ])
}

pub fn on_run(timeline: &Timeline, player: &Player<'_>, tally: &Tally) -> Vec<String> {
    let events = player.memory.events();
    let requests: u64 = tally.chart.bars().map(|(_, bar)| bar.requests).sum();
    that_hold([
        (
            events.contains("private_addresses") || (tally.everyone.count() == 1 && requests >= MANY_FOR_ONE),
            "At times nearly all requests came from very few addresses. If those are proxies, log \
             X-Forwarded-For and give --trusted-proxies."
                .into(),
        ),
        (
            timeline.steps_back() > 0,
            format!(
                "Time goes back {}, and counts start afresh there. Logs given as separate files are merged.",
                counted(timeline.steps_back().into(), "time")
            ),
        ),
        (
            timeline.late > 0,
            format!("{} lay too far out of order, and ran late.", counted(timeline.late, "request")),
        ),
        (
            player.ended_early > 0,
            format!("{} ended early, as too many were in progress.", counted(player.ended_early, "request")),
        ),
        (
            events.iter().any(|event| event.ends_with("_evicted")),
            "An Envoy's tables overflowed, and forgot some counts. With Redis, more may be refused.".into(),
        ),
        (!tally.everyone.is_exact(), "Numbers of clients above 8,192 are estimates, within about 2%.".into()),
        (tally.clients.has_forgotten, "With so many clients, the counts of one may be too low.".into()),
    ])
}

fn that_hold(notes: impl IntoIterator<Item = (bool, String)>) -> Vec<String> {
    notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
}
