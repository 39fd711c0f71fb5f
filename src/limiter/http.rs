//! The routes, and what a callout must pass before it costs Redis anything.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::body::{HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::{get, post};
use nilgate_engine::audit::{Event, timestamp};
use nilgate_engine::protocol::{
    ACT_PATH, Act, BATCH_PATH, Batch, Found, LOOKUP_PATH, Lookup, MAX_BODY_BYTES, SYNC_PATH, Sync, Synced,
    Verdicts,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::validate::{self, Invalid};
use super::{Service, admin, batch, now_ms, sync};

/// A sender that stalls must not keep its place among the callouts in progress.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// Makes Envoy stop choosing this node without waiting for its next health check.
const LEAVING: &str = "x-envoy-immediate-health-check-fail";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Shared = State<Arc<Service>>;

enum Refusal {
    Off,
    Unauthorized,
    Shed,
    Stalled,
    Invalid(Invalid),
    NoRedis,
    Unfinished,
}

pub fn router(service: Arc<Service>) -> Router {
    Router::new()
        .route(BATCH_PATH, post(async |State(it): Shared, request| respond(&it, decide(&it, request).await)))
        .route(SYNC_PATH, post(async |State(it): Shared, request| respond(&it, exchange(&it, request).await)))
        .route(
            LOOKUP_PATH,
            post(async |State(it): Shared, request| respond(&it, look_up(&it, request).await)),
        )
        .route(ACT_PATH, post(async |State(it): Shared, request| respond(&it, act(&it, request).await)))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(service)
}

async fn decide(service: &Service, request: Request) -> Result<Verdicts, Refusal> {
    let arrived = Instant::now();
    let (batch, permit): (Batch, _) = admit(service, &service.token, request).await?;
    validate::batch(&batch).map_err(Refusal::Invalid)?;
    usable(service)?;
    let verdicts = batch::decide(&service.store, batch, arrived, permit).await;
    service.metrics.decided(&verdicts, arrived.elapsed());
    if verdicts.iter().all(Option::is_none) {
        usable(service)?;
    }
    Ok(Verdicts { verdicts })
}

async fn exchange(service: &Service, request: Request) -> Result<Synced, Refusal> {
    let (report, _permit): (Sync, _) = admit(service, &service.token, request).await?;
    validate::sync(&report).map_err(Refusal::Invalid)?;
    usable(service)?;
    service.metrics.tally(&report.namespace, &report.tallies);
    report.events.iter().for_each(|event| service.audit.write(event));
    Ok(sync::exchange(&service.store, &report).await)
}

async fn look_up(service: &Service, request: Request) -> Result<Found, Refusal> {
    let (lookup, permit): (Lookup, _) = admit(service, &service.admin_token, request).await?;
    validate::lookup(&lookup).map_err(Refusal::Invalid)?;
    admin::look_up(&service.store, lookup, permit).await.ok_or(Refusal::NoRedis)
}

async fn act(service: &Service, request: Request) -> Result<(), Refusal> {
    let (act, _permit): (Act, _) = admit(service, &service.admin_token, request).await?;
    validate::act(&act).map_err(Refusal::Invalid)?;
    usable(service)?;
    // First, as an act that fails may yet have been done in part.
    service.audit.write(&Event { time: timestamp(now_ms()), ..act.event.clone() });
    admin::act(&service.store, &act).await.ok_or(Refusal::Unfinished)
}

async fn ready(State(service): Shared) -> (StatusCode, &'static str) {
    if service.draining.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if service.store.is_usable() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no Redis node is usable\n")
    }
}

async fn metrics(State(service): Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPEN_METRICS)], service.metrics.render(&service.store, service.audit.dropped()))
}

/// Checks the token and takes a place before any of the body is read.
async fn admit<T: DeserializeOwned>(
    service: &Service,
    token: &Option<String>,
    request: Request,
) -> Result<(T, OwnedSemaphorePermit), Refusal> {
    if !bears(request.headers(), token.as_deref().ok_or(Refusal::Off)?) {
        return Err(Refusal::Unauthorized);
    }
    let permit = service.room.clone().try_acquire_owned().map_err(|_| Refusal::Shed)?;
    let too_large =
        || Refusal::Invalid(Invalid::TooLarge(format!("a body has at most {MAX_BODY_BYTES} bytes")));
    let body = request.into_body();
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let read = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.map_err(|_| Refusal::Stalled)?;
    // The other way for a read to fail is that the sender left, and then nobody sees the answer.
    let message = serde_json::from_slice(&read.map_err(|_| too_large())?);
    Ok((message.map_err(|error| Refusal::Invalid(Invalid::Malformed(error.to_string())))?, permit))
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    const SCHEME: &[u8] = b"bearer ";
    let offered =
        headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(SCHEME.len()));
    offered.is_some_and(|(scheme, rest)| {
        scheme.eq_ignore_ascii_case(SCHEME) && rest.ct_eq(token.as_bytes()).into()
    })
}

fn usable(service: &Service) -> Result<(), Refusal> {
    service.store.is_usable().then_some(()).ok_or(Refusal::NoRedis)
}

fn respond(service: &Service, outcome: Result<impl Serialize, Refusal>) -> Response {
    let (label, mut response) = match outcome {
        Ok(answer) => ("answered", Json(answer).into_response()),
        Err(refusal) => refusal.explain(),
    };
    service.metrics.callout(label);
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if service.draining.load(Ordering::Relaxed) {
        response.headers_mut().insert(LEAVING, HeaderValue::from_static("true"));
    }
    response
}

impl Refusal {
    /// The label to count it under, and the reply.
    fn explain(&self) -> (&'static str, Response) {
        let (label, status, cause) = match self {
            Self::Off => (
                "off",
                StatusCode::NOT_FOUND,
                "this route is off, as its token is not set: NILGATE_TOKEN or NILGATE_ADMIN_TOKEN",
            ),
            Self::Unauthorized => ("unauthorized", StatusCode::UNAUTHORIZED, "the token is missing or wrong"),
            Self::Shed => ("shed", StatusCode::SERVICE_UNAVAILABLE, "too many callouts are in progress"),
            Self::Stalled => ("invalid", StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
            Self::Invalid(Invalid::Malformed(cause)) => ("invalid", StatusCode::BAD_REQUEST, &**cause),
            Self::Invalid(Invalid::TooLarge(cause)) => ("invalid", StatusCode::PAYLOAD_TOO_LARGE, &**cause),
            Self::Unfinished => {
                ("no_redis", StatusCode::SERVICE_UNAVAILABLE, "Redis is full or did not answer; try again")
            }
            Self::NoRedis => ("no_redis", StatusCode::SERVICE_UNAVAILABLE, "no Redis node is usable"),
        };
        (label, (status, format!("{cause}\n")).into_response())
    }
}
