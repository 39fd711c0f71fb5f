//! The figures in docs/performance.md, and their targets. Linux only.
//!
//! Arguments choose rows by name; a name that ends in `-` chooses all that start so, and `all` every row.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bans;
mod batches;
mod chart;
mod cpu;
mod dearest;
mod faults;
mod index;
mod key_bytes;
mod latency;
mod lists;
mod memory;
mod pages;
mod peers;
// Only its clock is used here.
#[allow(dead_code)]
#[path = "../limiter/rig/relay.rs"]
mod relay;
mod reloads;
mod replay;
mod scenario;
mod size;
mod spreading;
mod stack;
#[path = "../support/mod.rs"]
mod support;
mod throughput;
mod trial;

use std::env;
use std::net::SocketAddr;
use std::process::ExitCode;

use futures_util::future::LocalBoxFuture;

use self::scenario::{Contender, Scenario};

/// Takes the origin's address, prints its figures, and returns whether they met their targets.
type Report = fn(SocketAddr) -> LocalBoxFuture<'static, bool>;

/// The rows that run with no arguments: those that have a target, and the peers.
const USUAL: &str = "empty-filter embedded keys asking all-gates embedded-1 keys-1 flood floor-flood local-keys local-flood \
    lua-keys lua-flood limitador-keys limitador-flood latency drill lists";

/// The rows that are no [`Scenario`].
const REPORTS: &[(&str, Report)] = &[
    (latency::NAME, |origin| Box::pin(latency::report(origin))),
    (throughput::NAME, |_| Box::pin(throughput::report())),
    (dearest::NAME, |origin| Box::pin(dearest::report(origin))),
    (batches::NAME, |_| Box::pin(batches::report())),
    (size::NAME, |_| Box::pin(size::report())),
    (key_bytes::NAME, |_| Box::pin(key_bytes::report())),
    (index::LOAD, |_| Box::pin(index::report_load())),
    (index::DRILL, |_| Box::pin(index::report_drill())),
    (index::LAYOUTS, |_| Box::pin(index::report_layouts())),
    (index::DJANGO, |_| Box::pin(index::report_django())),
    (reloads::NAME, |origin| Box::pin(reloads::report(origin))),
    (lists::NAME, |origin| Box::pin(lists::report(origin))),
    (bans::NAME, |_| Box::pin(bans::report())),
    (replay::NAME, |_| Box::pin(async { replay::report() })),
    (faults::NAME, |_| Box::pin(faults::report())),
    (spreading::NAME, |_| Box::pin(spreading::report())),
    (pages::CHALLENGE, |_| Box::pin(pages::report_challenge())),
    (pages::CONSOLE, |_| Box::pin(pages::report_console())),
];

/// One thread serves as both the clients and the origin, which leaves the most for what is measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut words = Vec::from_iter(env::args().skip(1).filter(|word| word != "--bench"));
    if words.is_empty() {
        words.extend(USUAL.split(' ').map(String::from));
    }
    let scenarios = scenario::CPU.iter().chain(scenario::MEMORY).map(|row| row.name);
    let names = Vec::from_iter(scenarios.chain(REPORTS.iter().map(|(name, _)| *name)));
    if let Some(word) = words.iter().find(|word| !names.iter().any(|name| chooses(word, name))) {
        eprintln!("no row is called {word}; there are: all, cpu, {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let wanted = |name: &str| words.iter().any(|word| chooses(word, name));
    let (origin, _server) = support::origin::serve(axum::Router::new().fallback(async || "ok"));
    let rows = scenario::CPU.iter().copied().filter(|row| wanted(row.name) && is_at_hand(row));
    let rows = Vec::from_iter(rows.flat_map(with_other_modules));
    let mut on_target = rows.is_empty() || cpu::report(&rows, origin).await;
    for scenario in scenario::MEMORY.iter().filter(|row| wanted(row.name)) {
        on_target &= memory::report(scenario, origin).await;
    }
    for (_, report) in REPORTS.iter().filter(|(name, _)| wanted(name)) {
        on_target &= report(origin).await;
    }
    if on_target { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn chooses(word: &str, name: &str) -> bool {
    word == name
        || word == "all"
        || (word.ends_with('-') && name.starts_with(word))
        || (word == "cpu" && scenario::CPU.iter().any(|row| row.name == name))
}

fn is_at_hand(row: &Scenario) -> bool {
    row.contender != Contender::Limitador || peers::limitador::program().is_some()
}

/// To judge a change: each module that NILGATE_OTHER_MODULES lists gets the rows that have a limiter too.
fn with_other_modules(row: Scenario) -> Vec<Scenario> {
    let listed = env::var_os("NILGATE_OTHER_MODULES").filter(|_| row.contender == Contender::Shared);
    let others = listed.iter().flat_map(env::split_paths).map(|path| Scenario {
        name: format!("{}@{}", row.name, path.file_stem().unwrap().display()).leak(),
        contender: Contender::Module(path.leak()),
        ..row
    });
    [row].into_iter().chain(others).collect()
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
