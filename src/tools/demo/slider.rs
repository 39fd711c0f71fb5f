//! The site's own CAPTCHA, as an example of granting a pass. A real one must be harder for a script than this.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::HeaderMap;
use axum::http::header::CACHE_CONTROL;
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use serde::Deserialize;
use tokio::sync::Mutex;

const PAGE: &str = include_str!("slider.html");
const OPEN_PUZZLES: usize = 1024;
const TOLERANCE: u32 = 3;

type Puzzles = State<Arc<Mutex<VecDeque<u32>>>>;

#[derive(Deserialize)]
struct Visit {
    #[serde(rename = "return", default)]
    way_back: String,
}

#[derive(Deserialize)]
struct Attempt {
    puzzle: u32,
    position: u32,
}

pub fn router() -> Router {
    Router::new()
        .route("/captcha", get(async |puzzles| pose(puzzles, "").await).post(judge))
        .route_layer(middleware::from_fn(drop_foreign_return))
        .with_state(Arc::default())
}

/// Drops a `return` that another site chose. The redirect to it would pass for this site's own request.
async fn drop_foreign_return(request: Request, next: Next) -> Response {
    if request.uri().query().is_some() && is_foreign(request.headers()) {
        return Redirect::to("/captcha").into_response();
    }
    next.run(request).await
}

fn is_foreign(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(site) = text("sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    // On plain HTTP a browser tells no more than this, and a page can have it tell nothing.
    match text("origin").or(text("referer")) {
        Some(url) => url.split('/').nth(2) != text("host"),
        None => text("user-agent").is_some_and(|agent| agent.starts_with("Mozilla/")),
    }
}

fn gap(puzzle: u32) -> u32 {
    30 + puzzle % 61
}

async fn pose(State(puzzles): Puzzles, message: &str) -> Response {
    let puzzle = getrandom::u32().unwrap_or_default();
    let mut puzzles = puzzles.lock().await;
    puzzles.truncate(OPEN_PUZZLES - 1);
    puzzles.push_front(puzzle);
    let page = PAGE.replace("PUZZLE", &puzzle.to_string()).replace("GAP", &gap(puzzle).to_string());
    ([(CACHE_CONTROL, "no-store")], Html(page.replace("MESSAGE", message))).into_response()
}

async fn judge(puzzles: Puzzles, Query(visit): Query<Visit>, Form(attempt): Form<Attempt>) -> Response {
    let mut open = puzzles.lock().await;
    let known = open.iter().position(|puzzle| *puzzle == attempt.puzzle).and_then(|at| open.remove(at));
    drop(open);
    if known.is_none_or(|puzzle| gap(puzzle).abs_diff(attempt.position) > TOLERANCE) {
        return pose(puzzles, "That missed. Try this one.").await;
    }
    // Anyone can write the link, so the way back must be checked to stay on this site.
    let stays = visit.way_back.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && visit.way_back.bytes().all(|byte| byte.is_ascii_graphic());
    // All that an origin has to do for nilgate.
    ([("x-nilgate-pass", "members")], Redirect::to(if stays { &visit.way_back } else { "/" })).into_response()
}
