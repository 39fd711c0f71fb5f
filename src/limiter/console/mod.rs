//! The console: its page, which holds no data, and the calls that the page makes.
//!
//! It sets no cookie. Every call carries `authorization`, which no other site can make a browser send.

mod board;
mod clients;
mod fleet;
mod groups;
mod policies;
mod snapshot;
mod view;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Json, Response};
use axum::routing::{get, post};
use serde::Serialize;
use serde_json::json;

pub use self::fleet::{Fleet, Series, Span, Table};
pub use self::policies::{KEY_SECRET_VARIABLE, Policies};
use crate::api::access::{Role, Takes};
use crate::api::refusal::Refusal;
use crate::api::routes::{Shared, authorize, read, require};
use crate::{Service, now_ms};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!(concat!("assets/", $name)))),+),+]
    };
}

pub fn router() -> Router<Arc<Service>> {
    let page = ("/", "text/html; charset=utf-8", include_str!("assets/index.html"));
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "base.css", "parts.css";
        "text/javascript; charset=utf-8": "main.js", "api.js", "dom.js", "format.js", "parts.js", "charts.js",
            "overview.js", "fleet.js", "routes.js", "clients.js", "lookup.js";
    };
    let serve = |router: Router<_>, (path, kind, text): (&str, &'static str, &'static str)| {
        let asset = async move |State(it): Shared| match it.access {
            Some(_) => ([(CONTENT_TYPE, kind)], text).into_response(),
            None => Refusal::NoConsole.into_response(),
        };
        router.route(path, get(asset))
    };
    (assets.into_iter().chain([page]).fold(Router::new(), serve))
        .route("/v1/console/session", post(async |State(it): Shared, request| answer(sign_in(&it, &request))))
        .route("/v1/console/view", post(async |State(it): Shared, request| answer(show(it, request).await)))
        .route(
            "/v1/console/client",
            post(async |State(it): Shared, request| answer(handle_client(it, request).await)),
        )
        .layer(map_response(async |mut response: Response| {
            let headers =
                HEADERS.map(|(name, it)| (HeaderName::from_static(name), HeaderValue::from_static(it)));
            response.headers_mut().extend(headers);
            response
        }))
}

/// Trades the token for a session, which the page keeps in its place.
fn sign_in(service: &Service, request: &Request) -> Result<impl Serialize + use<>, Refusal> {
    let role = authorize(service, request, Takes::Token)?;
    let session = service.access.as_ref().and_then(|access| access.session(role, now_ms()));
    Ok(json!({"session": session, "read_only": role == Role::Reader}))
}

async fn show(service: Arc<Service>, request: Request) -> Result<impl Serialize, Refusal> {
    authorize(&service, &request, Takes::TokenOrSession)?;
    let (query, _permit) = read(&service, request).await?;
    view::view(service, query).await
}

async fn handle_client(service: Arc<Service>, request: Request) -> Result<impl Serialize, Refusal> {
    let role = authorize(&service, &request, Takes::TokenOrSession)?;
    let (asked, _permit): (clients::ClientRequest, _) = read(&service, request).await?;
    if asked.action.is_some() {
        require(role, Role::Admin)?;
    }
    clients::handle(service, asked).await
}

fn answer(outcome: Result<impl Serialize, Refusal>) -> Response {
    outcome.map(Json).into_response()
}

/// Runs `work` on another thread, so that verdicts do not wait for the console's sums.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Refusal::Unfinished)
}
