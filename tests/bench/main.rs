//! CPU per request, as a ratio to bare Envoy; Redis bytes a key; memory over a million clients. Linux only.
//!
//! Arguments choose rows: those whose names hold any of them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cpu;
mod load;
mod memory;
mod reloads;
mod scenario;
mod size;
mod stack;
#[path = "../support/mod.rs"]
mod support;
mod trial;

use std::process::ExitCode;

use self::scenario::Scenario;

/// One thread serves as both the clients and the origin, which leaves the most for what is measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let chosen = |table: &'static [Scenario]| Vec::from_iter(table.iter().filter(|row| wanted(row.name)));
    let (cpu, memory) = (chosen(scenario::CPU), chosen(scenario::MEMORY));
    let names = Vec::from_iter(
        scenario::CPU.iter().chain(scenario::MEMORY).map(|row| row.name).chain([size::NAME, reloads::NAME]),
    );
    if !names.iter().copied().any(wanted) {
        eprintln!("no such row; there are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let (origin, _server) = support::origin::serve(axum::Router::new().fallback(async || "ok"));
    let mut on_target = cpu.is_empty() || cpu::report(&cpu, origin).await;
    if wanted(size::NAME) {
        size::report().await;
    }
    for scenario in memory {
        on_target &= memory::report(scenario, origin).await;
    }
    if wanted(reloads::NAME) {
        on_target &= reloads::report(origin).await;
    }
    if on_target { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
