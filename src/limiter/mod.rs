//! The limiter service: answers filters' callouts from Redis. It holds no policy and no state.

mod admin;
mod audit;
mod batch;
mod http;
mod keys;
mod lua;
mod metrics;
mod store;
mod sync;
mod validate;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use audit::AuditLog;
use metrics::Metrics;
pub use store::RedisSettings;
use store::Store;

const STRONG_TOKEN_BYTES: usize = 32;
/// How long the first callouts are held back for Redis, so that a start does not look like an outage.
const FIRST_CONTACT: Duration = Duration::from_millis(250);
/// How long work in progress may take once the port has closed.
const LAST_CALLS: Duration = Duration::from_secs(5);

pub struct Settings {
    pub listen: SocketAddr,
    /// What filters must present; `None` switches their routes off.
    pub token: Option<String>,
    /// Likewise for operators.
    pub admin_token: Option<String>,
    /// `None` for standard output.
    pub audit_log: Option<PathBuf>,
    pub max_in_flight: usize,
    pub drain: Duration,
    pub redis: RedisSettings,
}

struct Service {
    store: Arc<Store>,
    metrics: Metrics,
    token: Option<String>,
    admin_token: Option<String>,
    audit: AuditLog,
    /// One permit for each callout in progress.
    room: Arc<Semaphore>,
    draining: AtomicBool,
}

/// Serves until SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if settings.token.is_none() {
        warn!("NILGATE_TOKEN is not set, so /v1/batch and /v1/sync are off: no filter gets a verdict");
    }
    for (name, token) in [("NILGATE_TOKEN", &settings.token), ("NILGATE_ADMIN_TOKEN", &settings.admin_token)]
    {
        if token.as_ref().is_some_and(|token| token.len() < STRONG_TOKEN_BYTES) {
            warn!("{name} is shorter than {STRONG_TOKEN_BYTES} bytes, and may be guessed");
        }
    }
    let differ = settings.token.is_none() || settings.token != settings.admin_token;
    ensure!(differ, "NILGATE_ADMIN_TOKEN must differ from NILGATE_TOKEN, which every Envoy has");
    let (audit, _flushes_on_drop) = AuditLog::open(settings.audit_log.as_deref())?;
    let service = Arc::new(Service {
        store: Store::open(settings.redis)?,
        metrics: Metrics::new(),
        token: settings.token,
        admin_token: settings.admin_token,
        audit,
        room: Arc::new(Semaphore::new(settings.max_in_flight)),
        draining: AtomicBool::new(false),
    });
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("listening on {}", settings.listen))?;
    info!("listening on {}", listener.local_addr()?);
    let _ = timeout(FIRST_CONTACT, service.store.settled()).await;

    let (close, closed) = oneshot::channel::<()>();
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, http::router(service.clone()).into_make_service())
        .with_graceful_shutdown(async { drop(closed.await) });
    let server = tokio::spawn(server.into_future());

    let grace = tokio::select! {
        _ = terminate.recv() => settings.drain,
        _ = interrupt.recv() => Duration::ZERO,
    };
    info!("draining");
    service.draining.store(true, Ordering::Relaxed);
    tokio::select! {
        () = sleep(grace) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(close);
    let finished = async {
        let _ = server.await;
        // Refunds outlive their callouts.
        let _ = service.room.acquire_many(settings.max_in_flight as u32).await;
    };
    if timeout(LAST_CALLS, finished).await.is_err() {
        warn!("stopped with connections still open");
    }
    Ok(())
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
