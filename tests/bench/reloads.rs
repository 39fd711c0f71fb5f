//! Envoy's resident memory while its policy is replaced again and again.

use std::net::SocketAddr;

use serde_json::json;

use crate::memory::is_flat;
use crate::scenario::limited;
use crate::support::envoy::Envoy;
use crate::support::load::Load;

pub const NAME: &str = "memory-reloads";
const RELOADS: u32 = 500;
const SAMPLE_EVERY: u32 = 100;

/// Returns whether it stayed flat.
pub async fn report(origin: SocketAddr) -> bool {
    let policy = |version: u32| json!({"routes": [limited(json!({"limit": 100_000 + version}))]});
    let envoy = Envoy::builder(&policy(0), origin).reloadable().start().await;
    println!("\n{NAME}: resident MiB\n");
    println!("| Reloads | Envoy |");
    println!("|--------:|------:|");
    let mut samples = Vec::new();
    for version in 1..=RELOADS {
        envoy.reload(&policy(version)).await;
        let statuses = Load::from(100).send(envoy.address, 0..100).await;
        assert_eq!(statuses[&200], 100);
        if version % SAMPLE_EVERY == 0 {
            samples.push(envoy.process.resident_mib());
            println!("| {version:7} | {:5.1} |", samples[samples.len() - 1]);
        }
    }
    is_flat(&samples)
}
