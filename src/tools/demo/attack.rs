//! A mixed attack on the demo's own Envoy, so that the console has something to show.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::{Method, Request};
use nilgate_engine::base::Span;
use tokio::time::sleep;

use crate::Output;
use crate::drill::{self, DrillOptions};
use crate::http::HttpClient;

/// Requests a second.
const DRILL_RATE: u32 = 240;
const DRILL_DURATION: Span = Span::seconds(90);
/// Password guessers, and scrapers.
const PESTS: [Pest; 5] = [
    ("203.0.113.66", Method::POST, "/login", 90),
    ("203.0.113.67", Method::POST, "/login", 250),
    ("198.51.100.23", Method::POST, "/login", 900),
    ("198.51.100.140", Method::GET, "/search", 110),
    ("192.0.2.201", Method::GET, "/search", 400),
];

/// A client's address, its method and path, and its mean pause in milliseconds.
type Pest = (&'static str, Method, &'static str, u64);

/// Plays round after round, each with a calm start and end. It returns only if it fails.
pub async fn play(site: SocketAddr, output: &dyn Output) -> anyhow::Result<()> {
    let drills = async {
        loop {
            let report = drill::run(DrillOptions::on_demo(site, DRILL_RATE, DRILL_DURATION)).await?;
            output.print(&report.to_string())?;
        }
    };
    tokio::select! {
        outcome = drills => outcome,
        outcome = try_join_all(PESTS.map(|pest| pester(site, pest))) => outcome.map(drop),
    }
}

async fn pester(site: SocketAddr, (address, method, path, pause_ms): Pest) -> anyhow::Result<()> {
    let client = HttpClient::default();
    let request = Request::builder()
        .method(method)
        .uri(format!("http://{site}{path}"))
        .header("x-forwarded-for", address)
        .body(Bytes::new())?;
    loop {
        // A policy may drop the request, and the attack goes on.
        let _ = client.send(request.clone()).await;
        sleep(Duration::from_millis(fastrand::u64(..2 * pause_ms))).await;
    }
}
