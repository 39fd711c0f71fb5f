//! The whole limiter with no sockets, for a simulated fleet: callouts come as calls, and scripts go to a stand-in.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::http::header::AUTHORIZATION;
use futures_util::future::BoxFuture;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use redis::Value;
use tokio::sync::Semaphore;

use crate::api::routes;
use crate::{Access, AuditLog, Catalog, Fleet, Metrics, Policies, Service, Store};

const MAX_IN_FLIGHT: usize = 4096;

/// Stands in for Redis, and for the limiter's time of day.
pub trait SimulatedRedis: Send + Sync {
    /// Runs a script. `None` if no answer comes.
    fn eval<'a>(
        &'a self,
        source: &'static str,
        keys: &'a [String],
        arguments: &'a [Vec<u8>],
    ) -> BoxFuture<'a, Option<Value>>;
    /// Whether keys with different hash tags must go in different calls, as on a cluster.
    fn is_sharded(&self) -> bool;
    fn is_up(&self) -> bool;
    fn now_ms(&self) -> u64;
}

#[derive(Clone)]
pub struct SimulatedLimiter {
    routes: TowerToHyperService<Router>,
}

impl SimulatedLimiter {
    /// `token` serves both filters and operators.
    pub fn new(redis: Arc<dyn SimulatedRedis>, token: &str) -> anyhow::Result<Self> {
        let store = Store::simulated(redis)?;
        let service = Service {
            catalog: Catalog::new(store.clone()),
            store,
            metrics: Metrics::new(),
            fleet: Fleet::new(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 0)),
            policies: Policies::new(Vec::new()),
            token: Some(token.into()),
            access: Access::new(Some(token.into()), None),
            publish_token: None,
            audit: AuditLog::open(Some(Path::new("/dev/null")))?.0,
            room: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            draining: AtomicBool::new(false),
        };
        Ok(Self { routes: TowerToHyperService::new(routes::router(Arc::new(service))) })
    }

    /// The status and the body of the answer to a POST.
    pub async fn post(&self, path: &str, token: &str, body: Vec<u8>) -> anyhow::Result<(u16, Vec<u8>)> {
        let request =
            Request::post(path).header(AUTHORIZATION, format!("Bearer {token}")).body(Body::from(body))?;
        let response = self.routes.call(request).await?;
        Ok((response.status().as_u16(), to_bytes(response.into_body(), usize::MAX).await?.into()))
    }
}
