//! The demo's origin: a small cache in front of a "database" that counts its reads.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::process::supervise;

/// The sequence numbers, the low 16 bits of an ID, that exist on each day of the one business line.
pub const PUBLISHED: RangeInclusive<u16> = 1..=1000;
/// Answers with where the origin listens.
pub const ADDRESS_PATH: &str = "/demo-origin";
pub const DAY_MS: u64 = 86_400_000;
const BUSINESS_LINE: u64 = 7;
const CACHED_ARTICLES: usize = 256;

#[derive(clap::Args)]
pub struct OriginOptions {
    /// Where to serve /content/ID, /captcha and /stats; any other path answers 200
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

#[derive(Default)]
struct Site {
    cache: VecDeque<u64>,
    stats: Stats,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Stats {
    cache_hits: u64,
    database_reads: u64,
    /// Misses of tagged clients, which never reached the database.
    cache_only_misses: u64,
    other_requests: u64,
}

type Shared = State<Arc<Mutex<Site>>>;

/// Serves the origin alone, until a signal asks it to stop.
pub async fn serve_origin(OriginOptions { listen }: OriginOptions) -> anyhow::Result<()> {
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    say!("listening on http://{listen}");
    // As a container's first process it would otherwise ignore SIGTERM.
    supervise(async |_| Ok(serve(listener).await?)).await
}

pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let router = Router::new()
        .route(ADDRESS_PATH, get(listener.local_addr()?.to_string()))
        .route("/content/{id}", get(content))
        .route("/stats", get(stats))
        .fallback(other);
    axum::serve(listener, router.with_state(Arc::default()).merge(super::slider::router())).await
}

pub fn id(day: u64, sequence: u16) -> u64 {
    BUSINESS_LINE << 40 | day << 16 | u64::from(sequence)
}

/// Every ID that the example policy's `max_age` admits.
pub fn articles(now_ms: u64) -> impl Iterator<Item = u64> {
    let today = now_ms / DAY_MS;
    (today.saturating_sub(90)..=today).flat_map(|day| PUBLISHED.map(move |sequence| id(day, sequence)))
}

impl Site {
    /// Where the article was found, if it was.
    fn find(&mut self, id: u64, cache_only: bool) -> Option<&'static str> {
        if self.cache.contains(&id) {
            self.stats.cache_hits += 1;
            return Some("cache");
        }
        // All that an origin has to do for nilgate.
        if cache_only {
            self.stats.cache_only_misses += 1;
            return None;
        }
        self.stats.database_reads += 1;
        if id >> 40 != BUSINESS_LINE || !PUBLISHED.contains(&(id as u16)) {
            return None;
        }
        self.cache.truncate(CACHED_ARTICLES - 1);
        self.cache.push_front(id);
        Some("database")
    }
}

async fn content(State(site): Shared, Path(id): Path<u64>, headers: HeaderMap) -> Response {
    let cache_only = headers.contains_key("x-nilgate-cache-only");
    match site.lock().await.find(id, cache_only) {
        Some(source) => Json(json!({"id": id.to_string(), "from": source})).into_response(),
        None => (StatusCode::NOT_FOUND, Json(json!({"error": "no such article"}))).into_response(),
    }
}

async fn stats(State(site): Shared) -> Json<Stats> {
    Json(site.lock().await.stats)
}

async fn other(State(site): Shared) -> &'static str {
    site.lock().await.stats.other_requests += 1;
    "ok\n"
}
