//! Accepts connections, and bounds how many there are and how long each may go without a request.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::Request;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::routes;
use crate::{Service, exposure, lock};

/// How long a connection may take over each request's head, waiting included. It is no round number, so that
/// a close does not meet a health check or a scrape.
const HEAD_TIMEOUT: Duration = Duration::from_secs(7);
/// The same for a connection that has shown a token. Envoy closes an idle one after an hour, and should be first.
const TRUSTED_TIMEOUT: Duration = Duration::from_secs(65 * 60);
/// How long a closing connection has to take its last answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: u64 = 32_768;
/// A full server closes one connection in this many, so that it need not choose again for each new one.
const EVICT_ONE_IN: usize = 16;

/// When a connection will be closed, unless a request puts that off.
struct Deadline(Mutex<Instant>);

struct Connection {
    service: Arc<Service>,
    routes: Router,
    peer: SocketAddr,
    deadline: Arc<Deadline>,
    stop: watch::Receiver<bool>,
}

/// Serves until `stop` is true, and then until the requests in progress have their answers.
pub async fn serve(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    service: Arc<Service>,
    mut stop: watch::Receiver<bool>,
) {
    let routes = routes::router(service.clone());
    let max_connections = max_connections();
    let mut tasks = JoinSet::new();
    let mut open = HashMap::new();
    loop {
        tokio::select! {
            _ = stop.changed() => break,
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            (stream, peer) = Listener::accept(&mut listener), if tasks.len() <= max_connections => {
                if tls.is_none() {
                    exposure::check_peer(peer);
                }
                if open.len() >= max_connections {
                    evict(&mut open);
                }
                let deadline = Arc::new(Deadline(Mutex::new(Instant::now() + HEAD_TIMEOUT)));
                let connection = Connection {
                    service: service.clone(),
                    routes: routes.clone(),
                    peer,
                    deadline: deadline.clone(),
                    stop: stop.clone(),
                };
                let task = tasks.spawn(connection.accept(stream, tls.clone()));
                open.insert(task.id(), (task, deadline));
            }
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

/// The most connections to hold. It leaves a quarter of the descriptors for Redis, DNS and the logs.
fn max_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4 * 3).clamp(1, MAX_CONNECTIONS) as usize
}

/// Closes the connections nearest to their deadlines. So those that have shown a token go last.
fn evict(open: &mut HashMap<Id, (AbortHandle, Arc<Deadline>)>) {
    let mut by_deadline = Vec::from_iter(open.iter().map(|(id, (_, deadline))| (deadline.get(), *id)));
    by_deadline.sort_unstable_by_key(|(deadline, _)| *deadline);
    for (_, id) in &by_deadline[..open.len().div_ceil(EVICT_ONE_IN)] {
        if let Some((task, _)) = open.remove(id) {
            task.abort();
        }
    }
}

impl Connection {
    async fn accept(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.serve(stream).await };
        if let Ok(Ok(stream)) = timeout_at(self.deadline.get(), tls.accept(stream)).await {
            self.serve(stream).await;
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let Self { service, routes, peer, deadline, mut stop } = self;
        let routes = TowerToHyperService::new(routes);
        // Each request in progress holds a receiver.
        let in_progress = watch::Sender::new(());
        let answer = service_fn(|mut request: Request<Incoming>| {
            let is_trusted = routes::has_service_token(&service, request.headers());
            deadline.extend(if is_trusted { TRUSTED_TIMEOUT } else { HEAD_TIMEOUT });
            request.extensions_mut().insert(ConnectInfo(peer));
            let receiver = in_progress.subscribe();
            let response = routes.call(request);
            async move {
                let response = response.await;
                drop(receiver);
                response
            }
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
        // Biased, so that after a pause of this process a request that is waiting is read first.
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = deadline.passed() => {}
            _ = stop.changed() => {}
        }

        // A graceful close waits for the peer, which may never finish its head or read its answer.
        connection.as_mut().graceful_shutdown();
        let given_up = async {
            loop {
                in_progress.closed().await;
                sleep(CLOSE_TIMEOUT).await;
                if in_progress.is_closed() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            _ = connection => {}
            () = given_up => {}
        }
    }
}

impl Deadline {
    fn get(&self) -> Instant {
        *lock(&self.0)
    }

    fn extend(&self, from_now: Duration) {
        let mut deadline = lock(&self.0);
        *deadline = (*deadline).max(Instant::now() + from_now);
    }

    async fn passed(&self) {
        while self.get() > Instant::now() {
            sleep_until(self.get()).await;
        }
    }
}
