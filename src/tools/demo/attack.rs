//! A mixed attack on the demo's own Envoy, so that the console has something to show.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::try_join_all;
use nilgate_engine::base::Span;
use tokio::io::{self, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::Output;
use crate::drill::{self, DrillOptions};

/// Requests a second.
const DRILL_RATE: u32 = 240;
const DRILL_DURATION: Span = Span::seconds(90);
/// Each client's address, what it asks for, and its pause in milliseconds: password guessers, and scrapers.
const PESTS: [(&str, &str, u64); 5] = [
    ("203.0.113.66", "POST /login", 90),
    ("203.0.113.67", "POST /login", 250),
    ("198.51.100.23", "POST /login", 900),
    ("198.51.100.140", "GET /search", 110),
    ("192.0.2.201", "GET /search", 400),
];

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
        outcome = try_join_all(PESTS.map(|pest| pester(site, pest))) => Ok(outcome.map(drop)?),
    }
}

async fn pester(site: SocketAddr, (address, asks, pause_ms): (&str, &str, u64)) -> io::Result<()> {
    let request =
        format!("{asks} HTTP/1.1\r\nhost: {site}\r\nx-forwarded-for: {address}\r\nconnection: close\r\n\r\n");
    loop {
        let mut stream = TcpStream::connect(site).await?;
        stream.write_all(request.as_bytes()).await?;
        io::copy(&mut stream, &mut io::sink()).await?;
        sleep(Duration::from_millis(fastrand::u64(..2 * pause_ms))).await;
    }
}
