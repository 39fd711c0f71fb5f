//! Resident memory while every request comes from a new client.

use std::net::SocketAddr;

use crate::scenario::Scenario;
use crate::trial::Trial;

const SAMPLES: u32 = 5;
/// From the first sample to the last. Keeping even 8 bytes for each client would pass it.
const MAX_GROWTH_MIB: f64 = 6.0;

/// Returns whether Envoy and the limiter stayed flat. Redis holds each key for its window, and is only shown.
pub async fn report(scenario: &'static Scenario, origin: SocketAddr) -> bool {
    let mut trial = Trial::start(*scenario, origin).await;
    println!("\n{}: resident MiB\n", scenario.name);
    println!("| Clients | Envoy | Limiter | Redis |");
    println!("|--------:|------:|--------:|------:|");
    let mut samples = Vec::new();
    for sample in 1..=SAMPLES {
        trial.send(scenario.load.clients / SAMPLES * sample - trial.sent).await;
        let [envoy, limiter, redis] = trial.stack.resident_mib();
        println!("| {:7} | {envoy:5.1} | {limiter:7.1} | {redis:5.1} |", trial.sent);
        samples.push(envoy + limiter);
    }
    is_flat(&samples)
}

pub fn is_flat(samples_mib: &[f64]) -> bool {
    let growth = samples_mib[samples_mib.len() - 1] - samples_mib[0];
    let flat = growth <= MAX_GROWTH_MIB;
    println!("\nGrew by {growth:.1} MiB: {}", if flat { "flat" } else { "NOT FLAT" });
    flat
}
