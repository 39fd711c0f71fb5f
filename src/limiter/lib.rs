//! The limiter service: answers filters' callouts from Redis. It holds no policy and no state.
//!
//! A call comes in through `api`, and goes to `decide`, `allowance`, `sync`, `index` or `console`. Those reach Redis through
//! `redis`. `operator` works out what to ask and do about one customer, for the console and the commands.

#![deny(clippy::print_stderr, clippy::print_stdout)]

mod allowance;
mod api;
mod console;
mod decide;
mod exposure;
pub mod index;
pub mod log_file;
pub mod operator;
mod redis;
pub mod simulation;
mod sync;
pub mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use self::api::access::Access;
use self::api::audit::AuditLog;
use self::api::metrics::Metrics;
use self::api::refusal::Refusal;
use self::api::server;
pub use self::api::validate;
pub use self::console::KEY_SECRET_VARIABLE;
use self::console::{Fleet, Policies};
use self::index::Catalog;
pub use self::redis::{RedisSettings, Store};
use self::tls::CertificateFiles;

const BACKLOG: u32 = 1024;
const STRONG_TOKEN_BYTES: usize = 32;
/// How long the first callouts are held back for Redis, so that a start does not look like an outage.
const FIRST_CONTACT: Duration = Duration::from_millis(250);
/// How long work in progress may take once the port has closed.
const LAST_CALLS: Duration = Duration::from_secs(5);
/// How long the audit log may then take, if its reader has stalled.
const LAST_LINES: Duration = Duration::from_secs(2);

pub struct Settings {
    pub listen: SocketAddr,
    /// Another limiter of this user may listen there too, while one replaces the other.
    pub shares_port: bool,
    /// `None` serves plain HTTP.
    pub certificate: Option<CertificateFiles>,
    /// What filters must present; `None` switches their routes off.
    pub token: Option<String>,
    /// What operators must present; `None` switches their routes and the console off.
    pub admin_token: Option<String>,
    /// What lets support staff look, and change nothing.
    pub read_token: Option<String>,
    /// What applications must present to publish IDs; `None` switches that off.
    pub publish_token: Option<String>,
    /// The `key_secret` of each policy whose clients the console may look up.
    pub key_secrets: Vec<String>,
    /// Where the audit log goes; `None` for standard output.
    pub audit_log: Option<PathBuf>,
    pub max_in_flight: usize,
    pub drain: Duration,
    pub redis: RedisSettings,
    /// The Redis for indexes and misses; `None` keeps them in `redis`.
    pub index_redis: Option<RedisSettings>,
}

/// What all calls share.
struct Service {
    store: Arc<Store>,
    catalog: Arc<Catalog>,
    metrics: Metrics,
    fleet: Fleet,
    policies: Policies,
    token: Option<String>,
    /// The check of operators; `None` with no token for them.
    access: Option<Access>,
    publish_token: Option<String>,
    audit: AuditLog,
    /// One permit for each callout in progress.
    room: Arc<Semaphore>,
    draining: AtomicBool,
}

impl Service {
    fn take_place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.room.clone().try_acquire_owned().map_err(|_| Refusal::Shed)
    }

    fn usable(&self) -> Result<(), Refusal> {
        self.store.readiness().map_err(|cause| Refusal::NotReady(format!("no Redis node is usable: {cause}")))
    }
}

/// Serves until SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    if settings.token.is_none() {
        warn!("NILGATE_TOKEN is not set, so /v1/batch and /v1/sync are off: no filter gets a verdict");
    }
    check_tokens(&settings)?;
    let tls = settings.certificate.map(tls::acceptor).transpose()?;
    let (audit, flushes_on_drop) = AuditLog::open(settings.audit_log.as_deref())?;
    let store = Store::open_with_advice(settings.redis)?;
    let index_store =
        settings.index_redis.map(Store::open_with_advice).transpose().context("--index-redis")?;
    let listener = listen(settings.listen, settings.shares_port)
        .with_context(|| format!("listening on {}", settings.listen))?;
    let service = Arc::new(Service {
        catalog: Catalog::new(index_store.unwrap_or_else(|| store.clone())),
        store,
        publish_token: settings.publish_token,
        metrics: Metrics::new(),
        token: settings.token,
        access: Access::new(settings.admin_token, settings.read_token),
        fleet: Fleet::new(listener.local_addr()?),
        policies: Policies::new(settings.key_secrets),
        audit,
        room: Arc::new(Semaphore::new(settings.max_in_flight)),
        draining: AtomicBool::new(false),
    });
    info!("listening on {}", listener.local_addr()?);
    if tls.is_none() {
        exposure::check_listener(listener.local_addr()?);
    }
    let _ = timeout(FIRST_CONTACT, service.store.settled()).await;
    tokio::spawn(service.catalog.clone().keep());
    tokio::spawn(service.catalog.clone().doubt_after_moves());
    tokio::spawn(service.clone().announce());

    let (stop, stopped) = watch::channel(false);
    let server = tokio::spawn(server::serve(listener, tls, service.clone(), stopped));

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
    stop.send_replace(true);
    let finished = async {
        let _ = server.await;
        // Refunds outlive their callouts.
        let _ = service.room.acquire_many(settings.max_in_flight as u32).await;
    };
    if timeout(LAST_CALLS, finished).await.is_err() {
        warn!("stopped with connections still open");
    }
    let _ = timeout(LAST_LINES, tokio::task::spawn_blocking(|| drop(flushes_on_drop))).await;
    Ok(())
}

fn listen(address: SocketAddr, shares_port: bool) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(shares_port)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn check_tokens(settings: &Settings) -> anyhow::Result<()> {
    let tokens = [
        ("NILGATE_TOKEN", &settings.token),
        ("NILGATE_ADMIN_TOKEN", &settings.admin_token),
        ("NILGATE_READ_TOKEN", &settings.read_token),
        ("NILGATE_PUBLISH_TOKEN", &settings.publish_token),
    ];
    for (at, (name, token)) in tokens.iter().enumerate() {
        let Some(text) = token else { continue };
        if text.len() < STRONG_TOKEN_BYTES {
            warn!("{name} is shorter than {STRONG_TOKEN_BYTES} bytes, and may be guessed");
        }
        if let Some((other, _)) = tokens[..at].iter().find(|(_, other)| other == token) {
            bail!("{name} must differ from {other}, whose holders must not do its job");
        }
    }
    Ok(())
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
