//! Envoy counts a trap under the name that the alert reads.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::prometheus::Prometheus;
use crate::support::client;
use crate::support::envoy::{self, output};
use crate::support::origin::Origin;
use crate::support::process::{Process, eventually, free_address, nilgate};

#[tokio::test]
async fn a_trap_raises_the_alert() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let (address, admin) = (free_address(), free_address());
    fs::write(folder.path().join("policy.json"), json!({"version": 1}).to_string()).unwrap();
    fs::write(folder.path().join("nilgate.wasm"), module_that_traps()).unwrap();
    let flags =
        format!("--policy policy.json --upstream {} --listen {address} --admin {admin}", origin.address);
    let yaml = output(nilgate().arg("envoy").args(flags.split(' ')).current_dir(folder.path()));
    let config = folder.path().join("envoy.json");
    fs::write(&config, serde_norway::from_str::<Value>(&yaml).unwrap().to_string()).unwrap();
    // Not `Envoy`, which takes a trap for a failure of the test.
    let mut process =
        Process::spawn(envoy::command(&config).args(["--concurrency", "1"]).current_dir(folder.path()));
    process.listening(address).await;

    let prometheus = Prometheus::start(&[admin], &[]).await;
    eventually("Envoy restarts the module", async || {
        assert_eq!(client::get(address, "/").status().await, 503);
        envoy::stat(admin, "wasm.nilgate.vm_reload_success").await > 0
    })
    .await;
    prometheus.finds(r#"ALERTS{alertname="NilgateModuleRestarted", alertstate="firing"}"#).await;
    assert_eq!(origin.count(), 0);
}

/// The least that Envoy loads, with a request callback that is one `unreachable`.
fn module_that_traps() -> Vec<u8> {
    const I32: u8 = 0x7f;
    let (function, memory, end) = (0, 2, 0x0b);
    // Every length here is below 128, so it takes one byte.
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let section = |id: u8, items: &[Vec<u8>]| {
        [vec![id], sized(&[vec![items.len() as u8], items.concat()].concat())].concat()
    };
    let signature = |takes: &[u8], gives: &[u8]| [vec![0x60], sized(takes), sized(gives)].concat();
    let export = |name: &str, kind: u8, index: u8| [sized(name.as_bytes()), vec![kind, index]].concat();
    let (nothing, unreachable) = (sized(&[0, end]), sized(&[0, 0x00, end]));
    let exports = [
        export("proxy_abi_version_0_2_1", function, 0),
        export("proxy_on_memory_allocate", function, 1),
        export("proxy_on_request_headers", function, 2),
        export("memory", memory, 0),
    ];
    [
        b"\0asm\x01\0\0\0".to_vec(),
        section(1, &[signature(&[], &[]), signature(&[I32], &[I32]), signature(&[I32; 3], &[I32])]),
        section(3, &[vec![0], vec![1], vec![2]]),
        section(5, &[vec![0, 1]]),
        section(7, &exports),
        section(10, &[nothing, unreachable.clone(), unreachable]),
    ]
    .concat()
}
