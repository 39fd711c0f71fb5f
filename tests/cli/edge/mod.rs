//! `run` and `envoy` with no nginx in front.

mod clients;
mod lifecycle;
mod pools;
mod tls;

use std::net::SocketAddr;

use crate::support::origin::Origin;
use crate::support::process::free_address;

/// A free address for clients, and the flags that listen there.
fn listening() -> (SocketAddr, String) {
    let listen = free_address();
    (listen, format!("--listen {listen} --admin {} --workers 2", free_address()))
}

/// An origin that answers with its name.
async fn named(name: &'static str) -> Origin {
    Origin::with(move |_| async move { name }).await
}
