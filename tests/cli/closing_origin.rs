//! An origin that closes its connections.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::envoy::Envoy;
use crate::support::process::eventually;
use crate::support::shell::{limited, logged};

type Seen = Arc<Mutex<Vec<String>>>;

/// Answers the first request of each connection, and closes as the second arrives, as when the two cross.
/// It never answers `/never`.
async fn start_origin() -> (SocketAddr, Seen) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let seen = Seen::default();
    let record = seen.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer_once(stream, record.clone()));
        }
    });
    (address, seen)
}

async fn answer_once(stream: TcpStream, seen: Seen) {
    let mut lines = BufReader::new(stream).lines();
    let mut has_answered = false;
    while let Ok(Some(line)) = lines.next_line().await {
        if let Some(request) = line.strip_suffix(" HTTP/1.1") {
            seen.lock().unwrap().push(request.into());
            if has_answered || request.ends_with("/never") {
                return;
            }
        } else if line.is_empty() {
            has_answered = true;
            lines.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        }
    }
}

#[tokio::test]
async fn only_what_is_safe_to_repeat_is_sent_again_and_a_503_is_logged() {
    let (origin, seen) = start_origin().await;
    let mut envoy = Envoy::builder(&limited(1), origin).workers(1).start().await;
    let times = |request: &str| seen.lock().unwrap().iter().filter(|it| *it == request).count();

    for method in ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"] {
        eventually("a request meets a connection that closes", async || {
            let before = times(&format!("{method} /"));
            assert_eq!(envoy.request(method, "/").status().await, 200);
            times(&format!("{method} /")) > before + 1
        })
        .await;
    }
    for method in ["POST", "PATCH", "LOCK"] {
        let request = envoy.request(method, "/never").header("x-envoy-retry-on", "reset");
        assert_eq!(request.from("198.51.100.7:50001").status().await, 503);
        assert_eq!(times(&format!("{method} /never")), 1);
    }
    logged(&mut envoy.process, "Z 198.51.100.7 POST /never 503 upstream_reset_before_response_started").await;
}

#[tokio::test]
async fn envoy_closes_an_idle_connection_before_the_origin_would() {
    let (origin, _) = start_origin().await;
    let envoy = Envoy::builder(&limited(1), origin).workers(1).start().await;
    for closed in 1..=2 {
        assert_eq!(envoy.post("/").status().await, 200);
        let count = async || envoy.stat("cluster.origin.upstream_cx_idle_timeout").await;
        eventually("Envoy closes the connection", async || count().await == closed).await;
    }
}
