//! The routes, and what a callout must pass before it costs Redis anything.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::body::{HttpBody, to_bytes};
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::{get, post};
use nilgate_engine::protocol::{
    ACT_PATH, AdmissionReport, BATCH_PATH, Batch, IDS_PATH, LEASE_PATH, LOOKUP_PATH, LeaseRequest,
    LeaseResponse, MAX_BODY_BYTES, REPORT_PATH, ReportReceipt, SYNC_PATH, SyncRequest, SyncResponse,
    Verdicts,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::access::{Denial, Role, Takes};
use super::admin;
use super::publishing::PublishRequest;
use super::refusal::Refusal;
use super::validate::{self, Invalid};
use crate::allowance::{lease, report};
use crate::index::{IndexName, Published};
use crate::{Service, console, decide, now_ms, sync};

/// How long a body may take, so that a sender that stalls gives up its place.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// The header that makes Envoy stop choosing this node without waiting for its next health check.
const LEAVING: &str = "x-envoy-immediate-health-check-fail";

pub type Shared = State<Arc<Service>>;

pub fn router(service: Arc<Service>) -> Router {
    let publish = post(async |State(it): Shared, Path(names), request| {
        respond(&it, publish(&it, names, request).await)
    });
    Router::new()
        .route(&format!("{IDS_PATH}/{{namespace}}"), publish.clone())
        .route(&format!("{IDS_PATH}/{{namespace}}/{{index}}"), publish)
        .route(
            BATCH_PATH,
            post(async |State(it): Shared, request| respond(&it, answer_batch(&it, request).await)),
        )
        .route(SYNC_PATH, post(async |State(it): Shared, request| respond(&it, exchange(&it, request).await)))
        .route(
            REPORT_PATH,
            post(async |State(it): Shared, request| respond(&it, take_report(&it, request).await)),
        )
        .route(
            LEASE_PATH,
            post(async |State(it): Shared, request| respond(&it, answer_lease(&it, request).await)),
        )
        .route(
            LOOKUP_PATH,
            post(async |State(it): Shared, request| {
                respond(&it, operate(&it, request, Role::Reader, admin::look_up).await)
            }),
        )
        .route(
            ACT_PATH,
            post(async |State(it): Shared, request| {
                respond(&it, operate(&it, request, Role::Admin, admin::act).await)
            }),
        )
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(console::router())
        .with_state(service)
}

async fn answer_batch(service: &Service, request: Request) -> Result<Verdicts, Refusal> {
    let arrived = Instant::now();
    let (asked, permit): (Batch, _) = admit(service, &service.token, request).await?;
    validate::batch(&asked).map_err(Refusal::Invalid)?;
    service.usable()?;
    let answer = decide::decide(&service.store, &service.catalog, asked, arrived, permit).await;
    service.metrics.decided(&answer.verdicts, arrived.elapsed());
    if answer.verdicts.iter().all(Option::is_none) {
        service.usable()?;
    }
    Ok(answer)
}

async fn exchange(service: &Service, request: Request) -> Result<SyncResponse, Refusal> {
    let from = peer(&request);
    let (report, _permit): (SyncRequest, _) = admit(service, &service.token, request).await?;
    validate::sync(&report).map_err(Refusal::Invalid)?;
    service.usable()?;
    service.metrics.tally(&report.namespace, &report.tallies);
    for event in &report.events {
        service.audit.write(event);
    }
    let (response, receipt) = tokio::join!(
        sync::exchange(&service.store, &service.catalog, &report),
        service.record(&report, from)
    );
    Ok(SyncResponse { bulletin_lost: receipt.is_lost, wants_policy: receipt.wants_policy, ..response })
}

async fn take_report(service: &Service, request: Request) -> Result<ReportReceipt, Refusal> {
    let (admissions, _permit): (AdmissionReport, _) = admit(service, &service.token, request).await?;
    validate::admissions(&admissions).map_err(Refusal::Invalid)?;
    service.usable()?;
    Ok(report::store(&service.store, &admissions).await)
}

async fn answer_lease(service: &Service, request: Request) -> Result<LeaseResponse, Refusal> {
    let (asked, _permit): (LeaseRequest, _) = admit(service, &service.token, request).await?;
    validate::lease(&asked).map_err(Refusal::Invalid)?;
    service.usable()?;
    Ok(lease::exchange(&service.store, &asked).await)
}

async fn publish(service: &Service, names: Vec<String>, request: Request) -> Result<Published, Refusal> {
    let (message, _permit): (PublishRequest, _) = admit(service, &service.publish_token, request).await?;
    let (ids, watermark_ms) = message.read(&names).map_err(Refusal::Invalid)?;
    let published = match names.as_slice() {
        [namespace, name] => {
            let index = IndexName { namespace: namespace.as_str().into(), name: name.as_str().into() };
            service.catalog.publish(&index, &ids, watermark_ms).await
        }
        names => service.catalog.end_misses(&names.concat(), &ids).await.map(|()| Published::default()),
    };
    published.map_err(|_| Refusal::Unfinished)
}

/// An operator's call of [`LOOKUP_PATH`] or [`ACT_PATH`].
async fn operate<T: DeserializeOwned, R>(
    service: &Service,
    request: Request,
    least: Role,
    work: impl AsyncFnOnce(&Service, T) -> Result<R, Refusal>,
) -> Result<R, Refusal> {
    require(authorize(service, &request, Takes::Token)?, least)?;
    let (message, _) = read(service, request).await?;
    work(service, message).await
}

/// Answers `/readyz`. The first line says whether the limiter is ready, or why not; any others are warnings.
async fn ready(State(service): Shared) -> Response {
    if service.draining.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "draining\n").into_response();
    }
    if let Err(refusal) = service.usable() {
        return refusal.into_response();
    }
    let mut warnings = service.store.warnings();
    warnings.extend(service.catalog.store.warnings());
    if let Err(cause) = service.catalog.store.readiness() {
        warnings.insert(format!("the index's Redis is not usable: {cause}"));
    }
    let lines = warnings.iter().map(|warning| format!("warning: {warning}\n"));
    format!("ready\n{}", String::from_iter(lines)).into_response()
}

async fn metrics(State(service): Shared, headers: HeaderMap) -> impl IntoResponse {
    service.metrics.refresh(&service.store, &service.catalog, service.audit.dropped());
    let accepts = headers.get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let (content_type, text) = service.metrics.render(accepts);
    ([(CONTENT_TYPE, content_type)], text)
}

/// Checks the token, and only then reads the body.
async fn admit<T: DeserializeOwned>(
    service: &Service,
    token: &Option<String>,
    request: Request,
) -> Result<(T, OwnedSemaphorePermit), Refusal> {
    let token = token.as_deref().ok_or(Refusal::Off)?;
    if !offers(request.headers(), token) {
        return Err(Refusal::Unauthorized);
    }
    read(service, request).await
}

/// Whether the caller is a filter or a publisher. The admin token is left out, as guesses at it are counted.
pub fn has_service_token(service: &Service, headers: &HeaderMap) -> bool {
    service.token.iter().chain(&service.publish_token).any(|token| offers(headers, token))
}

/// Lets an operator in. A call that offers nothing is no guess, so another site's page cannot use up the guesses.
pub fn authorize(service: &Service, request: &Request, takes: Takes) -> Result<Role, Refusal> {
    let access = service.access.as_ref().ok_or(Refusal::Off)?;
    let offered = bearer(request.headers()).ok_or(Refusal::Unauthorized)?;
    match access.check(offered, takes, peer(request), now_ms()) {
        Ok(role) => Ok(role),
        Err(Denial::Wrong) => Err(Refusal::Unauthorized),
        Err(Denial::Locked(seconds)) => Err(Refusal::Locked(seconds)),
    }
}

pub fn require(role: Role, least: Role) -> Result<(), Refusal> {
    if role == Role::Reader && least == Role::Admin { Err(Refusal::ReadOnly) } else { Ok(()) }
}

/// Takes a place, and then reads the body.
pub async fn read<T: DeserializeOwned>(
    service: &Service,
    request: Request,
) -> Result<(T, OwnedSemaphorePermit), Refusal> {
    let permit = service.take_place()?;
    let too_large =
        || Refusal::Invalid(Invalid::TooLarge(format!("a body has at most {MAX_BODY_BYTES} bytes")));
    let body = request.into_body();
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let read = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.map_err(|_| Refusal::Stalled)?;
    // The other way for a read to fail is that the sender left, and then nobody sees the answer.
    let message = serde_json::from_slice(&read.map_err(|_| too_large())?);
    match message {
        Ok(message) => Ok((message, permit)),
        Err(error) => Err(Refusal::Invalid(Invalid::Malformed(error.to_string()))),
    }
}

fn offers(headers: &HeaderMap, token: &str) -> bool {
    bearer(headers).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    if scheme.eq_ignore_ascii_case(SCHEME) { Some(token) } else { None }
}

fn peer(request: &Request) -> IpAddr {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical())
}

fn respond(service: &Service, outcome: Result<impl Serialize, Refusal>) -> Response {
    let (label, mut response) = match outcome {
        Ok(answer) => ("answered", Json(answer).into_response()),
        Err(refusal) => (refusal.label(), refusal.into_response()),
    };
    service.metrics.callout(label);
    if service.draining.load(Ordering::Relaxed) {
        response.headers_mut().insert(LEAVING, HeaderValue::from_static("true"));
    }
    response
}
